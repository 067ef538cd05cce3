//! The in-process transport. Requests are passed as typed values, without encoding.

use std::any::{Any, TypeId};
use std::collections::HashMap;

use backstop_proto::{Rpc, RpcError};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::rpc::Handler;

const CHANNEL_CAPACITY: usize = 1024;

#[derive(Default)]
pub struct InProcess {
    handlers: RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>,
    channels: Mutex<HashMap<&'static str, broadcast::Sender<Bytes>>>,
}

impl InProcess {
    pub fn register_handler<R: Rpc>(&self, handler: Handler<R>) {
        self.handlers.write().insert(TypeId::of::<R>(), Box::new(handler));
    }

    pub fn get_handler<R: Rpc>(&self) -> Result<Handler<R>, RpcError> {
        let handler = self.handlers.read().get(&TypeId::of::<R>()).and_then(|handler| handler.downcast_ref()).cloned();
        handler.ok_or_else(|| RpcError::unavailable(format_args!("nobody serves {}", R::SUBJECT)))
    }

    pub fn publish(&self, subject: &'static str, payload: Bytes) {
        if let Some(channel) = self.channels.lock().get(subject) {
            let _ = channel.send(payload);
        }
    }

    pub fn subscribe(&self, subject: &'static str) -> BoxStream<'static, Bytes> {
        let receiver =
            self.channels.lock().entry(subject).or_insert_with(|| broadcast::Sender::new(CHANNEL_CAPACITY)).subscribe();
        stream::unfold(receiver, async |mut receiver| {
            loop {
                match receiver.recv().await {
                    Ok(payload) => return Some((payload, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        })
        .boxed()
    }
}
