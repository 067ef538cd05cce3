//! Markup that several pages use.

use chrono::{DateTime, SecondsFormat};
use maud::{Markup, html};

use super::language::Language;
use super::urls::build_url;

pub fn render_logo() -> Markup {
    html! { img src="/console/icon.svg" alt="" width="24" height="24"; "Backstop" }
}

/// Renders UTC. `console.js` converts it to the browser's time zone.
pub fn render_time(timestamp_millis: i64) -> Markup {
    let time = DateTime::from_timestamp_millis(timestamp_millis).unwrap_or_default();
    let formatted = time.to_rfc3339_opts(SecondsFormat::Secs, true);
    html! { time datetime=(formatted) { (formatted) } }
}

/// A table that scrolls independently on a narrow screen. `column_ids` are the message ids of its headings.
pub fn render_table(language: Language, column_ids: &[&'static str], rows: impl Iterator<Item = Markup>) -> Markup {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return html! { p.empty { (language.get_text("table-empty")) } };
    }
    html! {
        div.scroll tabindex="0" role="group" aria-label=(language.get_text("table-label")) {
            table {
                thead { tr { @for id in column_ids { th scope="col" { (language.get_text(id)) } } } }
                tbody { @for row in rows { tr { (row) } } }
            }
        }
    }
}

/// Renders nothing if `cursor` is empty, which marks the last page.
pub fn render_next_page_link(language: Language, path: &str, filters: &[(&str, &str)], cursor: &str) -> Markup {
    html! {
        @if !cursor.is_empty() {
            @let url = build_url(path, &[filters, &[("after", cursor)]].concat());
            p { a.button href=(url) { (language.get_text("table-next-page")) } }
        }
    }
}
