//! Runs the real services in this process, with a temporary data directory and a mock model as the upstream.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use backstop_bus::Bus;
use backstop_config::{Config, Policies};
use backstop_crypto::generate_token;
use backstop_store::{Counters, Secret, Store};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::api_client::ApiClient;
use crate::serve::ServiceContext;

pub struct EmbeddedServer {
    /// Connects directly to the mock model, bypassing the guards.
    pub model: ApiClient,
    pub agent: ApiClient,
    pub admin: ApiClient,
    scripted_reply: Arc<Mutex<Value>>,
    _data_directory: tempfile::TempDir,
}

impl EmbeddedServer {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let model_listener = TcpListener::bind("127.0.0.1:0").await?;
        let edge_listener = TcpListener::bind("127.0.0.1:0").await?;
        let model = create_client(&model_listener)?;
        let agent = create_client(&edge_listener)?;
        let admin = create_client(&edge_listener)?;
        let scripted_reply = Arc::new(Mutex::new(Value::Null));
        tokio::spawn(axum::serve(model_listener, build_mock_model(scripted_reply.clone())).into_future());

        let data_directory = tempfile::tempdir()?;
        let secret = Secret { current: generate_token(), previous: None };
        let store = Store::open_in_directory(data_directory.path(), &secret).await?;
        let context = ServiceContext {
            bus: Bus::in_process(),
            policies: Policies::new(config),
            store: Some(store),
            counters: Counters::default(),
            model_directory: data_directory.path().into(),
        };
        let settings = backstop_edge::Settings {
            listening: edge_listener.local_addr()?,
            tls: false,
            upstream: Some(model.url.join("v1")?),
            upstream_key: None,
            agent_key: Some(agent.key.clone()),
            admin_key: Some(admin.key.clone()),
            secret: secret.current,
        };
        let routes = context.start_services(None, settings).await?;
        tokio::spawn(axum::serve(edge_listener, routes).into_future());
        Ok(Self { model, agent, admin, scripted_reply, _data_directory: data_directory })
    }

    /// Sends a chat completions request through `client`, with the mock model scripted to return `reply`.
    pub async fn send_chat_request(
        &self,
        client: &ApiClient,
        body: &Value,
        roles: &str,
        reply: &Value,
    ) -> anyhow::Result<Value> {
        *self.scripted_reply.lock() = reply.clone();
        let request = client.build_request(Method::POST, &["chat", "completions"])?;
        client.send_request(request.header("X-Backstop-Roles", roles).json(body)).await
    }
}

fn create_client(listener: &TcpListener) -> anyhow::Result<ApiClient> {
    Ok(ApiClient { url: format!("http://{}", listener.local_addr()?).parse()?, key: generate_token() })
}

fn build_mock_model(scripted_reply: Arc<Mutex<Value>>) -> Router {
    let handler = async move |_: axum::body::Bytes| {
        Json(json!({"choices": [{"index": 0, "message": *scripted_reply.lock(), "finish_reason": "stop"}]}))
    };
    Router::new().route("/v1/chat/completions", post(handler)).layer(DefaultBodyLimit::disable())
}
