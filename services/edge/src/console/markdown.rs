//! Renders a model's reply in the playground.

use backstop_config::Output;
use backstop_text::urls::parse_url;
use maud::{Markup, PreEscaped};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// Does not rely on the sanitizer: raw HTML is escaped, no image loads, and a link's host must be on the allowlist.
pub fn render_markdown(markdown: &str, policy: &Output) -> Markup {
    // Whether each open link is allowed.
    let mut link_stack = Vec::new();
    let parser = Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let events = parser.filter_map(|event| match event {
        Event::Html(raw_html) | Event::InlineHtml(raw_html) => Some(Event::Text(raw_html)),
        Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
        Event::Start(Tag::Link { ref dest_url, .. }) => {
            let is_allowed = is_link_allowed(dest_url, policy);
            link_stack.push(is_allowed);
            is_allowed.then_some(event)
        }
        Event::End(TagEnd::Link) => link_stack.pop()?.then_some(event),
        event => Some(event),
    });
    let mut output = String::new();
    pulldown_cmark::html::push_html(&mut output, events);
    PreEscaped(output)
}

fn is_link_allowed(destination: &str, policy: &Output) -> bool {
    destination.starts_with("http")
        && parse_url(destination).is_some_and(|url| policy.allowed_hosts.iter().any(|host| host.matches_url(&url)))
}

#[cfg(test)]
mod tests {
    use backstop_config::Config;

    use super::render_markdown;

    #[test]
    fn unsanitized_markdown_renders_safely() {
        let config = Config::parse("output.allowed_hosts = ['docs.example.com']").unwrap();
        let cases = [
            ("![a](https://leak.example/a)", "a"),
            ("[b](https://leak.example)", "b"),
            ("b <img src=x>", "b &lt;img src=x&gt;"),
            ("[c](javascript:x)", "c"),
            ("[d](https://docs.example.com/d)", r#"<a href="https://docs.example.com/d">d</a>"#),
        ];
        for (markdown, expected) in cases {
            let rendered = render_markdown(markdown, &config.get_policy("", "").output).into_string();
            assert_eq!(rendered, format!("<p>{expected}</p>\n"));
        }
    }
}
