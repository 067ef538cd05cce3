//! Requests that continue a stored response or conversation.

use backstop_proto::Call;
use serde_json::{Value, json};

use super::items::ORIGIN_FIELD;
use crate::adapter::ResponseChaining;
use crate::calls::parse_wire;
use crate::json::{get_str, get_vec_mut, remove_field};

const PREVIOUS_ID_FIELD: &str = "previous_response_id";
const REJECTION_MESSAGE: &str = "This call was not approved, and did not run.";
const ONE_PIXEL_PNG_URL: &str = concat!(
    "data:image/png;base64,",
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==",
);

pub(super) struct StoredResponses;

impl ResponseChaining for StoredResponses {
    fn get_previous_response_id<'a>(&self, request: &'a Value) -> &'a str {
        get_str(request, PREVIOUS_ID_FIELD)
    }

    fn set_previous_response_id(&self, request: &mut Value, id: &str) {
        if id.is_empty() {
            remove_field(request, PREVIOUS_ID_FIELD);
        } else {
            request[PREVIOUS_ID_FIELD] = id.into();
        }
    }

    fn get_conversation_id<'a>(&self, request: &'a Value) -> Option<&'a str> {
        let conversation = &request["conversation"];
        conversation.as_str().or(conversation["id"].as_str())
    }

    fn is_stored(&self, request: &Value) -> bool {
        request["store"] != false
    }

    fn prepend_rejected_results(&self, request: &mut Value, calls: &[Call]) {
        if let Some(input) = get_vec_mut(request, "input") {
            input.splice(..0, calls.iter().map(build_rejected_result));
        }
    }

    fn get_origin_response_id(&self, call: &Call) -> String {
        get_str(&parse_wire(call), ORIGIN_FIELD).into()
    }
}

fn build_rejected_result(call: &Call) -> Value {
    let item = parse_wire(call);
    let item_type = get_str(&item, "type");
    if item_type == "mcp_approval_request" {
        return json!({"type": "mcp_approval_response", "approval_request_id": item["id"], "approve": false});
    }
    let mut result = json!({"type": format!("{item_type}_output"), "call_id": call.id, "output": REJECTION_MESSAGE});
    match item_type {
        "shell_call" => {
            let outcome = json!({"type": "exit", "exit_code": 1});
            result["output"] = json!([{"stdout": "", "stderr": REJECTION_MESSAGE, "outcome": outcome}]);
        }
        "apply_patch_call" => result["status"] = "failed".into(),
        "local_shell_call" => result["id"] = call.id.clone().into(),
        "computer_call" => result["output"] = json!({"type": "computer_screenshot", "image_url": ONE_PIXEL_PNG_URL}),
        _ => {}
    }
    result
}
