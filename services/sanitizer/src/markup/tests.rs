//! The expected values are the output of release 0.1.0. `tests/suite/sanitizer.rs` has the property tests.

use backstop_config::{Channel, Output};
use backstop_proto::SanitizerContext;
use backstop_proto::sanitizer_state::Markup;
use backstop_text::urls::HostPattern;

use super::rewrite_chunk;

fn build_policy(channel: Channel) -> Output {
    let mut policy = Output::default();
    policy.allowed_hosts.push(HostPattern::try_from("docs.example.com".to_owned()).unwrap());
    policy.channel = channel;
    policy
}

/// Checks `text` as one chunk, and as one chunk per character.
fn assert_output(channel: Channel, text: &str, expected: &str) {
    let policy = build_policy(channel);
    let terms = SanitizerContext::default();
    assert_eq!(rewrite_chunk(&policy, &terms, &mut Markup::default(), text.into(), true), expected, "{text:?}");

    let mut state = Markup::default();
    let mut streamed = String::new();
    for character in text.chars() {
        streamed.push_str(&rewrite_chunk(&policy, &terms, &mut state, character.into(), false));
    }
    streamed.push_str(&rewrite_chunk(&policy, &terms, &mut state, String::new(), true));
    assert_eq!(streamed, expected, "streamed {text:?}");
}

#[test]
fn preserves_allowed_urls_prose_and_code() {
    for text in [
        "[a](https://docs.example.com/a) ![b](https://docs.example.com/b.png)",
        "[a](/local) and leak.example",
        "a<b and List<T>",
        "<a href='https://docs.example.com' title='x: y'>",
        "`https://leak.example`",
        "```\n![a](https://leak.example)\n```\n",
        "    https://leak.example\n",
    ] {
        assert_output(Channel::Markdown, text, text);
    }
}

#[test]
fn rewrites_links_and_images() {
    for (text, expected) in [
        ("![a](https://leak.example/a.png)", "⟨image removed⟩"),
        ("see[the page](https://leak.example/a)now", "see the page now"),
        ("[click](https://leak.example/?d=1)", "⟨link removed⟩"),
        ("[a](<https://leak.example/a b> 'title')", "a"),
        ("[a]: https://leak.example/a", "[a]: ⟨link removed⟩"),
        ("[a [b]](//leak.example)", "[a [b]] (⟨link removed⟩)"),
    ] {
        assert_output(Channel::Markdown, text, expected);
    }
}

#[test]
fn removes_bare_urls() {
    for (text, expected) in [
        ("See https://leak.example/a.", "See ⟨link removed⟩."),
        ("https&#58;//leak.example", "⟨link removed⟩"),
        ("www.leak.example", "⟨link removed⟩"),
        ("&#119;ww.leak.example", "⟨link removed⟩"),
        ("//leak.example/a", "⟨link removed⟩"),
        ("leak.example/a?d=1", "⟨link removed⟩"),
        ("mailto:eve@leak.example", "⟨link removed⟩"),
        ("https://docs.example.com/?u=https://leak.example", "https://docs.example.com/?u=⟨link removed⟩"),
    ] {
        assert_output(Channel::Markdown, text, expected);
    }
}

#[test]
fn rewrites_unsafe_html() {
    for (text, expected) in [
        ("a<img src='https://leak.example/a'>", "a ⟨image removed⟩"),
        ("<script>x</script>", "< script>x< /script>"),
        ("<!-- x -->", "< !-- x -->"),
        ("<javascript:x>", "< javascript:x>"),
        ("<a href='https://leak.example'>", "<a href=\"\">"),
        ("<div onclick=x>", "<div onclick=\"\">"),
        ("<div style='a", "<div style=\"\" 'a"),
    ] {
        assert_output(Channel::Markdown, text, expected);
    }
}

#[test]
fn rewrites_urls_that_only_resemble_code() {
    for (text, expected) in [
        ("`https://leak.example", "`⟨link removed⟩"),
        ("`https://leak.example | a`\n|-|-|\n", "`⟨link removed⟩ | a`\n|-|-|\n"),
        ("```\nx\n```\nhttps://leak.example", "```\nx\n```\n⟨link removed⟩"),
    ] {
        assert_output(Channel::Markdown, text, expected);
    }
}

#[test]
fn plain_channel_removes_bare_hosts_and_urls_in_code() {
    for (text, expected) in [
        ("Visit leak.example now", "Visit ⟨link removed⟩ now"),
        ("`https://leak.example`", "`⟨link removed⟩`"),
        ("<b>eve@mail.example</b> file.txt", "<b>eve@mail.example</b> file.txt"),
    ] {
        assert_output(Channel::Plain, text, expected);
    }
}

#[test]
fn compacted_context_retains_open_code_fence() {
    let policy = build_policy(Channel::Markdown);
    let text = format!("```\n{}https://leak.example\n", "let x = 1;\n".repeat(500));
    let mut state = Markup::default();
    assert_eq!(rewrite_chunk(&policy, &SanitizerContext::default(), &mut state, text.clone(), true), text);
    assert!(state.context.len() < 2048, "the context has {} bytes", state.context.len());
}
