//! How a stream's bytes are divided into events.

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};

use crate::error::StreamError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    ServerSentEvents,
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// Always a JSON object.
    Event(Value),
    /// A frame without data, such as a keep-alive.
    Empty,
    /// The end-of-stream marker, `[DONE]`.
    End,
}

pub type FrameStream = BoxStream<'static, Result<Frame, StreamError>>;

impl Framing {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::ServerSentEvents => "text/event-stream",
        }
    }

    /// A frame that clients ignore.
    pub fn keep_alive_frame(self) -> &'static [u8] {
        match self {
            Self::ServerSentEvents => b": waiting\n\n",
        }
    }

    pub fn decode_frames<E>(self, body: BoxStream<'static, Result<Bytes, E>>) -> FrameStream
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        match self {
            Self::ServerSentEvents => SseByteStream::new(body).map(decode_sse_frame).boxed(),
        }
    }
}

fn decode_sse_frame(frame: Result<Sse, sse_stream::Error>) -> Result<Frame, StreamError> {
    let data = match frame {
        Ok(frame) => frame.data.unwrap_or_default(),
        Err(sse_stream::Error::Body(error)) => return Err(StreamError::Body(error)),
        Err(_) => return Err(StreamError::InvalidFrame),
    };
    match data.trim() {
        "[DONE]" => Ok(Frame::End),
        "" => Ok(Frame::Empty),
        _ => {
            serde_json::from_str(&data).ok().filter(Value::is_object).map(Frame::Event).ok_or(StreamError::InvalidJson)
        }
    }
}

/// Omits a `name` that contains a line break, which would inject a field.
pub(crate) fn write_sse_event(name: Option<&str>, event: &Value, output: &mut Vec<u8>) {
    if let Some(name) = name.filter(|name| !name.contains(['\n', '\r'])) {
        output.extend(b"event: ");
        output.extend(name.as_bytes());
        output.push(b'\n');
    }
    output.extend(b"data: ");
    serde_json::to_writer(&mut *output, event).expect("writing JSON to a Vec cannot fail");
    output.extend(b"\n\n");
}

pub(crate) fn write_sse_end(output: &mut Vec<u8>) {
    output.extend(b"data: [DONE]\n\n");
}

/// Decodes `bytes` as if they arrived in chunks of `chunk_size`.
#[cfg(test)]
pub(crate) fn decode_in_chunks(framing: Framing, bytes: &[u8], chunk_size: usize) -> Vec<Result<Frame, StreamError>> {
    use futures::FutureExt;

    let chunks: Vec<_> = bytes.chunks(chunk_size).map(Bytes::copy_from_slice).collect();
    let body = futures::stream::iter(chunks).map(Ok::<_, std::convert::Infallible>);
    let mut frames = framing.decode_frames(body.boxed()).collect();
    // The decoder may yield between chunks, although all of them are ready.
    std::iter::repeat_with(|| (&mut frames).now_or_never()).flatten().next().unwrap()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sse_data_is_classified() {
        let cases = [
            ("data: {\"a\": 1}\n\n", Some(Frame::Event(json!({"a": 1})))),
            ("data: [DONE] \r\n\r\n", Some(Frame::End)),
            ("data:  \n\n", Some(Frame::Empty)),
            ("data: [1]\n\n", None),
            ("data: {\n\n", None),
        ];
        for (input, expected) in cases {
            let frame = decode_in_chunks(Framing::ServerSentEvents, input.as_bytes(), 64).remove(0);
            assert_eq!(frame.ok(), expected, "{input:?}");
        }
    }

    #[test]
    fn events_round_trip_for_any_name_and_chunk_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text: String = (0..8).filter_map(|_| rng.choice(["a", "ñ", "\n", "\r", "data: "])).collect();
            let event = json!({"text": text});
            let mut output = Vec::new();
            write_sse_event(Some(&text), &event, &mut output);
            write_sse_end(&mut output);

            let frames = decode_in_chunks(Framing::ServerSentEvents, &output, rng.usize(1..20));
            let frames: Vec<_> = frames.into_iter().map(Result::unwrap).collect();
            assert_eq!(frames, [Frame::Event(event), Frame::End]);
        }
    }
}
