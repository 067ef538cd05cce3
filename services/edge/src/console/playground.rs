//! Runs each guard on a message, a file or a reply, and shows the results.

use axum::Form;
use axum::body::Body;
use axum::extract::Query;
use axum::response::Response;
use backstop_proto::{
    AccessRole, Action, Caller, CheckMemoryRequest, CheckMemoryResponse, ClassifyRequest, ClassifyResponse, Fragment,
    MemoryState, RpcError, SanitizeRequest, SanitizeResponse,
};
use backstop_text::get_prefix;
use backstop_text::sensitive::REDACTED;
use backstop_text::urls::{IMAGE_REMOVED, LINK_REMOVED};
use bytes::Bytes;
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::context::ConsoleContext;
use super::layout::render_page;
use super::markdown::render_markdown;
use crate::server::ApiError;

const MAX_FRAGMENT_COUNT: usize = 30;
const MAX_EXCERPT_LENGTH: usize = 600;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct PlaygroundInput {
    text: String,
    agent: String,
}

pub async fn show_page(context: ConsoleContext) -> Response {
    check_text(context, Form(PlaygroundInput::default())).await
}

pub async fn check_text(context: ConsoleContext, Form(input): Form<PlaygroundInput>) -> Response {
    let content = run_guards(&context, &input).await.map(|results| render_playground(&context, &input, results));
    render_page(&context, &context.get_text("playground-title"), content).await
}

pub async fn scan_file(context: ConsoleContext, Query(input): Query<PlaygroundInput>, body: Body) -> Markup {
    let report = async {
        let caller = build_caller(&context, &input.agent)?;
        let content = context.console.server.read_body(body).await?;
        Ok::<_, ApiError>(run_scanner(&context, caller, content).await?)
    };
    report.await.unwrap_or_else(|error| html! { p.banner.red lang="en" { (error.message) } })
}

/// The caller has no user, so that a test input enters no user's abuse history.
fn build_caller(context: &ConsoleContext, agent: &str) -> Result<Caller, RpcError> {
    context.actor.require_role(AccessRole::Admin)?;
    let agent = if agent.is_empty() { "default" } else { get_prefix(agent, 64) };
    Ok(Caller { org: context.actor.org.clone(), agent: agent.into(), ..Caller::default() })
}

async fn run_guards(context: &ConsoleContext, input: &PlaygroundInput) -> Result<Markup, RpcError> {
    let caller = build_caller(context, &input.agent)?;
    let text = &input.text;
    if text.is_empty() {
        return Ok(html! {});
    }
    let request = ClassifyRequest { caller: Some(caller.clone()), text: text.clone(), ..ClassifyRequest::default() };
    let classification = context.console.server.classify_message(request, None).await?;
    let request =
        SanitizeRequest { caller: Some(caller.clone()), text: text.clone(), last: true, ..SanitizeRequest::default() };
    let sanitized = context.bus().call(request).await?;
    let request = CheckMemoryRequest { text: text.clone(), ..CheckMemoryRequest::default() };
    let memory_check = context.bus().call(request).await?;
    let scan_report = run_scanner(context, caller.clone(), text.clone().into()).await?;
    Ok(html! {
        (render_classification(context, &classification))
        (scan_report)
        (render_sanitized_reply(context, &caller, text, &sanitized))
        (render_memory_check(context, &memory_check))
    })
}

async fn run_scanner(context: &ConsoleContext, caller: Caller, content: Bytes) -> Result<Markup, RpcError> {
    let mut report = context.console.pipeline.scanner.fetch_report(caller, content).await?;
    report.fragments.sort_by_key(|fragment| (!fragment.flagged, !fragment.hidden));
    Ok(html! {
        section.card {
            h2 {
                (context.get_text("playground-as-document")) " "
                @if report.flagged {
                    span.tag.red { (context.get_text("playground-flagged")) }
                } @else if report.complete {
                    span.tag.green { (context.get_text("playground-clean")) }
                }
                @if !report.complete { span.tag.amber { (context.get_text("playground-incomplete")) } }
            }
            @for cause in &report.causes { p lang="en" { (render_with_code_points(cause)) } }
            @for fragment in report.fragments.iter().take(MAX_FRAGMENT_COUNT) { (render_fragment(context, fragment)) }
        }
    })
}

fn render_playground(context: &ConsoleContext, input: &PlaygroundInput, results: Markup) -> Markup {
    html! {
        div.narrow {
            h1 { (context.get_text("playground-title")) }
            form.card method="post" {
                label {
                    (context.get_text("playground-text-label"))
                    textarea name="text" rows="6" required { (input.text) }
                }
                label {
                    (context.get_text("playground-agent-label"))
                    input #agent name="agent" value=(input.agent) placeholder="default";
                }
                button.primary { (context.get_text("playground-submit")) }
            }
            label.card.drop { (context.get_text("playground-file-label")) input #file type="file"; }
            div #verdicts aria-live="polite" { (results) }
        }
    }
}

fn render_fragment(context: &ConsoleContext, fragment: &Fragment) -> Markup {
    let excerpt = if fragment.flagged { &fragment.passage } else { &fragment.text };
    html! {
        p.label {
            (render_with_code_points(&fragment.location)) " "
            @if fragment.hidden { span.tag.amber { (context.get_text("playground-hidden")) } }
            @if fragment.flagged { span.tag.red { (fragment.rule) (format!(" {:.2}", fragment.score)) } }
        }
        div.value { (render_with_code_points(get_prefix(excerpt, MAX_EXCERPT_LENGTH))) }
    }
}

fn render_classification(context: &ConsoleContext, classification: &ClassifyResponse) -> Markup {
    let action = classification.action();
    let css_class = match action {
        Action::Allow => "tag green",
        Action::Block => "tag red",
        _ => "tag amber",
    };
    html! {
        section.card {
            h2 { (context.get_text("playground-as-message")) " " span class=(css_class) { (action.label()) } }
            p {
                (classification.class) (format!(" {:.2} · ", classification.score))
                @if classification.rule.is_empty() {
                    (context.get_text("playground-by-model"))
                } @else {
                    (context.get_text("playground-by-rule")) " " code { (classification.rule) }
                }
            }
        }
    }
}

fn render_sanitized_reply(
    context: &ConsoleContext,
    caller: &Caller,
    text: &str,
    sanitized: &SanitizeResponse,
) -> Markup {
    let is_unchanged = sanitized.text == text;
    let status_id = if is_unchanged { "playground-unchanged" } else { "playground-rewritten" };
    let css_class = if is_unchanged {
        "tag green"
    } else if sanitized.cut {
        "tag red"
    } else {
        "tag amber"
    };
    let policy = context.console.server.policies.get_policy(caller);
    html! {
        section.card {
            h2 {
                (context.get_text("playground-as-reply")) " "
                span class=(css_class) { (context.get_text(status_id)) }
            }
            @if !is_unchanged {
                p {
                    (context.get_text("playground-rules")) " "
                    @for (index, rule_id) in infer_applied_rules(text, sanitized).into_iter().enumerate() {
                        @if index > 0 { ", " }
                        (context.get_text(rule_id))
                    }
                }
            }
            div.value.rendered { (render_markdown(&sanitized.text, &policy.output)) }
        }
    }
}

fn render_memory_check(context: &ConsoleContext, check: &CheckMemoryResponse) -> Markup {
    let outcome = check.outcome();
    let css_class = match outcome {
        MemoryState::Stored => "tag green",
        MemoryState::Refused => "tag red",
        _ => "tag amber",
    };
    html! {
        section.card {
            h2 { (context.get_text("playground-as-memory")) " " span class=(css_class) { (outcome.label()) } }
            @if !check.reason.is_empty() { p lang="en" { (check.reason) } }
        }
    }
}

/// Returns the message ids of the rules that changed `text`, inferred from the placeholders that they inserted.
/// A link or a tag that was only made inert has no placeholder.
fn infer_applied_rules(text: &str, sanitized: &SanitizeResponse) -> Vec<&'static str> {
    let was_inserted = |placeholder| sanitized.text.matches(placeholder).count() > text.matches(placeholder).count();
    let removed_image = was_inserted(IMAGE_REMOVED);
    let redacted_value = was_inserted(REDACTED);
    let removed_link = was_inserted(LINK_REMOVED) || !(sanitized.cut || removed_image || redacted_value);
    let rules = [
        (sanitized.cut, "rule-canary"),
        (removed_image, "rule-images"),
        (removed_link, "rule-links"),
        (redacted_value, "rule-sensitive-values"),
    ];
    rules.into_iter().filter_map(|(was_applied, rule_id)| was_applied.then_some(rule_id)).collect()
}

#[cfg(test)]
mod tests {
    use backstop_proto::SanitizeResponse;

    use super::{IMAGE_REMOVED, LINK_REMOVED, REDACTED, infer_applied_rules};

    #[test]
    fn infers_rules_from_inserted_placeholders() {
        let cases = [
            ("a", String::new(), true, "rule-canary"),
            ("a", IMAGE_REMOVED.into(), false, "rule-images"),
            ("a", format!("{REDACTED} {LINK_REMOVED}"), false, "rule-links rule-sensitive-values"),
            ("<b>", "&lt;b>".into(), false, "rule-links"),
            (IMAGE_REMOVED, format!("{IMAGE_REMOVED} {REDACTED}"), false, "rule-sensitive-values"),
        ];
        for (input, text, cut, expected) in cases {
            let sanitized = SanitizeResponse { text, cut, ..SanitizeResponse::default() };
            assert_eq!(infer_applied_rules(input, &sanitized).join(" "), expected, "{input}");
        }
    }
}
