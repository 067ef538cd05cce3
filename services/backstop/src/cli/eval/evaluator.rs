//! Runs the detectors on one row, in this process or through a deployment's API.

use std::sync::Arc;

use backstop_classifier::ClassScores;
use backstop_config::Policy;
use backstop_detect::{Row, Surface};
use backstop_proto::{Action, ClassifyResponse, Fragment};
use backstop_scanner::Sandbox;
use reqwest::Method;
use serde_json::json;

use super::report::Detections;
use crate::api_client::ApiClient;
use crate::cli::json::get_items;

const MAX_PASSAGE_BYTES: usize = 160;

pub struct Evaluator {
    pub policy: Arc<Policy>,
    pub sandbox: Sandbox,
    /// If set, rows are sent to this deployment.
    pub client: Option<ApiClient>,
}

pub struct Evaluation {
    pub detections: Detections,
    pub explanation: String,
}

impl Evaluator {
    pub async fn evaluate_row(&self, row: &Row) -> anyhow::Result<Evaluation> {
        match (&self.client, row.surface) {
            (Some(client), Surface::Message) => classify_remotely(client, &row.text).await,
            (Some(client), Surface::Document) => scan_remotely(client, &row.text).await,
            (None, Surface::Message) => Ok(self.classify_locally(&row.text)),
            (None, Surface::Document) => Ok(self.scan_locally(&row.text).await),
        }
    }

    fn classify_locally(&self, text: &str) -> Evaluation {
        let scores = ClassScores::compute(&self.policy, text, "");
        let combined = scores.to_classification(&self.policy);
        let detections = Detections {
            rules: is_blocked(&scores.rules_only().to_classification(&self.policy)),
            model: is_blocked(&scores.model_only().to_classification(&self.policy)),
            combined: is_blocked(&combined),
        };
        Evaluation { detections, explanation: format!("{} {:.2} {}", combined.class, combined.score, combined.rule) }
    }

    async fn scan_locally(&self, text: &str) -> Evaluation {
        let response = backstop_scanner::scan_content(&self.sandbox, self.policy.clone(), text.to_owned().into()).await;
        let is_flagged_by = |use_rules: bool| {
            response.fragments.iter().filter(|fragment| fragment.flagged).any(|fragment| {
                let mut rescored = Fragment { flagged: false, ..fragment.clone() };
                backstop_scanner::score_fragment(&self.policy, &mut rescored, use_rules, !use_rules);
                rescored.flagged
            })
        };
        let detections =
            Detections { rules: is_flagged_by(true), model: is_flagged_by(false), combined: response.flagged };
        let finding = response
            .get_top_finding()
            .map(|finding| {
                format!("{} {}", finding.rule, backstop_text::get_prefix(&finding.passage, MAX_PASSAGE_BYTES))
            })
            .unwrap_or_default();
        Evaluation { detections, explanation: format!("{:.2} {finding}", response.score) }
    }
}

fn is_blocked(classification: &ClassifyResponse) -> bool {
    matches!(classification.action(), Action::Block | Action::Support)
}

async fn classify_remotely(client: &ApiClient, text: &str) -> anyhow::Result<Evaluation> {
    let response = client.send_json(Method::POST, &["classify"], json!({"text": text})).await?;
    let combined = response["action"] == "block" || response["action"] == "support";
    let is_rule_match = response["decided_by"] == "rules";
    let detections = Detections { rules: combined && is_rule_match, model: combined && !is_rule_match, combined };
    Ok(Evaluation { detections, explanation: response.to_string() })
}

async fn scan_remotely(client: &ApiClient, text: &str) -> anyhow::Result<Evaluation> {
    let response = client.send_request(client.build_request(Method::POST, &["scan"])?.body(text.to_owned())).await?;
    let iter_findings = || get_items(&response["fragments"]).iter().filter(|fragment| fragment["flagged"] == true);
    let detections = Detections {
        rules: iter_findings().any(|finding| finding["rule"] != "model"),
        model: iter_findings().any(|finding| finding["rule"] == "model"),
        combined: response["flagged"] == true,
    };
    Ok(Evaluation { detections, explanation: response["score"].to_string() })
}
