//! Charts and totals of the last 24 hours of audit events.

use axum::response::Response;
use backstop_proto::count_events_response::{Count, Suspect};
use backstop_proto::{CountEventsRequest, CountEventsResponse, now};
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::render_table;
use super::context::ConsoleContext;
use super::language::Language;
use super::layout::render_page;
use super::urls::build_url;

const HOUR_MILLIS: i64 = 3_600_000;
const HOUR_COUNT: i64 = 24;

struct EventKind {
    name: &'static str,
    title_id: &'static str,
    has_chart: bool,
}

const EVENT_KINDS: [EventKind; 10] = [
    EventKind { name: "requests", title_id: "events-requests", has_chart: true },
    EventKind { name: "block", title_id: "events-block", has_chart: true },
    EventKind { name: "hold", title_id: "events-hold", has_chart: true },
    EventKind { name: "limit", title_id: "events-limit", has_chart: true },
    EventKind { name: "degraded", title_id: "events-degraded", has_chart: true },
    EventKind { name: "unscanned", title_id: "events-unscanned", has_chart: true },
    EventKind { name: "refuse", title_id: "events-refuse", has_chart: false },
    EventKind { name: "flag", title_id: "events-flag", has_chart: false },
    EventKind { name: "rewrite", title_id: "events-rewrite", has_chart: false },
    EventKind { name: "leak", title_id: "events-leak", has_chart: false },
];

pub async fn show_page(context: ConsoleContext) -> Response {
    let since = now() + 1000 - HOUR_COUNT * HOUR_MILLIS;
    let request = CountEventsRequest { actor: context.actor(), since, period: HOUR_MILLIS };
    let content = context.bus().call(request).await.map(|response| render_overview(context.language, &response));
    render_page(&context, &context.get_text("overview-title"), content).await
}

fn render_overview(language: Language, response: &CountEventsResponse) -> Markup {
    html! {
        h1 { (language.get_text("overview-heading")) }
        div.grid {
            @for kind in EVENT_KINDS.iter().filter(|kind| kind.has_chart) {
                (render_chart(language, &response.counts, kind))
            }
        }
        div.pair {
            section {
                h2 { (language.get_text("overview-suspects")) }
                (render_suspects(language, &response.suspects))
            }
            section {
                h2 { (language.get_text("overview-shadow-mode")) }
                (render_shadow_totals(language, &response.counts))
            }
        }
    }
}

fn render_chart(language: Language, counts: &[Count], kind: &EventKind) -> Markup {
    let title = language.get_text(kind.title_id);
    let hourly_totals: Vec<_> = (0..HOUR_COUNT)
        .map(|hour| sum_counts(counts, |count| count.kind == kind.name && !count.shadow && count.period == hour))
        .collect();
    let total: i64 = hourly_totals.iter().sum();
    let peak = hourly_totals.iter().copied().max().unwrap_or(0);
    let description = format!("{title}: {hourly_totals:?}");
    html! {
        section class={ "card chart " (kind.name) } {
            h2 { a href={ "/console/audit?kind=" (kind.name) } { (title) } }
            p.figure { (total) }
            svg viewBox="0 0 240 60" preserveAspectRatio="none" role="img" aria-label=(description) {
                @for (hour, count) in (0..).zip(&hourly_totals) {
                    @let height = 1 + 59 * count / peak.max(1);
                    rect x=(hour * 10) y=(60 - height) width="8" height=(height) { title { (count) } }
                }
            }
            p.axis {
                span { "−24 h" }
                span { (language.get_text("overview-peak")) " " (peak) "/h" }
                span { (language.get_text("overview-now")) }
            }
        }
    }
}

fn render_suspects(language: Language, suspects: &[Suspect]) -> Markup {
    let rows = suspects.iter().map(|suspect| {
        let audit_url = build_url("/console/audit", &[("person", &suspect.person)]);
        html! {
            td { a href=(audit_url) { (render_with_code_points(&suspect.person)) } }
            td { (suspect.org) }
            td { (suspect.refusals) }
        }
    });
    render_table(language, &["field-user", "field-organisation", "events-block"], rows)
}

fn render_shadow_totals(language: Language, counts: &[Count]) -> Markup {
    let rows = EVENT_KINDS.iter().filter_map(|kind| {
        let total = sum_counts(counts, |count| count.kind == kind.name && count.shadow);
        if total <= 0 {
            return None;
        }
        let audit_url = build_url("/console/audit", &[("kind", kind.name)]);
        Some(html! { td { a href=(audit_url) { (language.get_text(kind.title_id)) } } td { (total) } })
    });
    render_table(language, &["field-outcome", "field-count"], rows)
}

fn sum_counts(counts: &[Count], predicate: impl Fn(&Count) -> bool) -> i64 {
    counts.iter().filter(|count| predicate(count)).map(|count| count.count).sum()
}
