//! The messages of a request.

use backstop_proto::Role;
use serde_json::Value;

use super::calls::{parse_call, parse_field_call};
use crate::content::{Attachment, FileContent, Part, parse_content_field};
use crate::json::{get_array, get_array_mut, get_str};
use crate::openai::{has_refusal_part, parse_role};
use crate::request::{RequestMessage, has_refusal_marker};

/// Some servers insert these request fields directly into the prompt.
const DOCUMENT_FIELDS: [&str; 2] = ["documents", "data_sources"];
/// A part whose type contains one of these may refer to any content.
const MEDIA_KEYWORDS: [&str; 6] = ["audio", "video", "image", "url", "file", "document"];

pub(super) fn parse_messages(request: &mut Value) -> Vec<RequestMessage<'_>> {
    let documents: Vec<_> = DOCUMENT_FIELDS
        .into_iter()
        .filter(|field| !request[field].is_null())
        .map(|field| Part::Unknown { name: field.into(), json: request[field].to_string() })
        .collect();
    let documents = (!documents.is_empty()).then(|| RequestMessage::new(None, Role::System, documents));
    let history = get_array_mut(request, "messages").iter_mut().enumerate();
    documents.into_iter().chain(history.map(|(index, message)| parse_message(index, message))).collect()
}

fn parse_message(index: usize, source: &mut Value) -> RequestMessage<'_> {
    let mut message = RequestMessage::new(Some(index), parse_role(source), Vec::new());
    if message.role == Role::Assistant {
        message.calls.extend(get_array(source, "tool_calls").iter().map(parse_call));
        if source["function_call"].is_object() {
            message.calls.push(parse_field_call("function_call", &source["function_call"]));
        }
        message.is_refusal =
            has_refusal_marker(source) || !get_str(source, "refusal").is_empty() || has_refusal_part(source);
    } else if message.role == Role::Tool {
        let id_field = if source["role"] == "function" { "name" } else { "tool_call_id" };
        message.call_id = get_str(source, id_field).into();
    }
    message.parts = parse_content_field(source, parse_attachment);
    message
}

fn parse_attachment(part: &Value) -> Option<Attachment<'_>> {
    match get_str(part, "type") {
        "image_url" => {
            let url = part["image_url"].get("url").unwrap_or(&part["image_url"]);
            Some(Attachment { name: "image", content: FileContent::parse_inline(url) })
        }
        "file" => {
            let file = &part["file"];
            let content = if file["file_id"].is_null() {
                FileContent::parse_inline(&file["file_data"])
            } else {
                FileContent::Unavailable
            };
            Some(Attachment { name: get_str(file, "filename"), content })
        }
        part_type if MEDIA_KEYWORDS.iter().any(|keyword| part_type.contains(keyword)) => {
            Some(Attachment { name: "", content: FileContent::Unavailable })
        }
        _ => None,
    }
}
