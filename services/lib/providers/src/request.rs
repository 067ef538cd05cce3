//! The format-independent view of a request.

use std::borrow::Cow;

use backstop_proto::{Call, Role};
use serde_json::Value;

use crate::content::Part;
use crate::error::InvalidRequest;

/// The options that some formats put in the URL, and others in the body.
#[derive(Debug)]
pub struct RequestTarget {
    /// Relative to the provider's base URL.
    pub upstream_path: Cow<'static, str>,
    pub model: String,
    pub is_streaming: bool,
}

/// One message of a request, with mutable access to its text.
pub struct RequestMessage<'a> {
    /// The index in the request's history array, or `None` for content outside it. Messages may share an index.
    pub index: Option<usize>,
    pub role: Role,
    pub parts: Vec<Part<'a>>,
    pub calls: Vec<Call>,
    /// The call that a tool result belongs to.
    pub call_id: String,
    /// The tool result is marked as an error.
    pub is_error: bool,
    /// The provider or the application marked this assistant message as a refusal.
    pub is_refusal: bool,
}

impl<'a> RequestMessage<'a> {
    pub(crate) fn new(index: Option<usize>, role: Role, parts: Vec<Part<'a>>) -> Self {
        Self { index, role, parts, calls: Vec::new(), call_id: String::new(), is_error: false, is_refusal: false }
    }
}

/// What the request requires of the response.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResponseConstraints {
    pub requires_json: bool,
    pub requires_call: bool,
}

/// Whether the application marked `message` as a refusal, with Backstop's own field.
pub(crate) fn has_refusal_marker(message: &Value) -> bool {
    message["backstop"]["declined"] == true
}

pub(crate) fn require_object_array(request: &Value, field: &str) -> Result<(), InvalidRequest> {
    if request[field].as_array().is_some_and(|items| items.iter().all(Value::is_object)) {
        Ok(())
    } else {
        Err(InvalidRequest::new(format!("`{field}` must be a list of objects")))
    }
}
