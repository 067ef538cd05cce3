//! Slack's incoming webhooks.

use backstop_proto::Event;
use reqwest::{Client, RequestBuilder};
use serde_json::json;

use crate::alert_text::get_headline;

pub fn build_request(client: &Client, url: &str, event: &Event, body: &str) -> RequestBuilder {
    let block = json!({"type": "section", "text": {"type": "plain_text", "text": body, "emoji": false}});
    client.post(url).json(&json!({"text": get_headline(event), "blocks": [block], "unfurl_links": false}))
}
