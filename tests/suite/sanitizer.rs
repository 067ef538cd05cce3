//! Properties of the sanitizer on seeded random Markdown, judged by a parser that it does not use.

use backstop_config::Policy;
use backstop_proto::{SanitizerContext, SanitizerState};
use backstop_sanitizer::{Canary, Sanitizer};

use crate::{build_policies, get_repository_root};

const CANARY: &str = "zq0123456789abcdef01";
const USER_URL: &str = "https://typed.example/page";

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "[", "]", "(", ")", "![", "](", "]: ", "]:", "[a]", "[a]: ", "![a]", "<", ">", "`", "``", "```\n", "~~~\n", "\n", "\n", "\n\n", "\r\n", " ", " ", " ", "    ", "\t",
    "> ", "- ", "1. ", "|", "\n|-|-|\n", "\\", "!", "\"", "'", "=", "*", ":", "/", "//", ".", "$", "[^1]: ", "&#58;", "&#47;", "&amp;", "a", "word", "é", "文", "www", "http", "https:",
    "https://leak.example/x", "https://leak.example/?d=1", "//leak.example", "www.leak.example", "leak.example", "@leak.example/", "javascript:x", "/own",
    "https://docs.example.com", "https://docs.example.com/a", USER_URL, "[text](https://leak.example)", "![i](https://leak.example/i)", "[ok](https://docs.example.com/ok)",
    "<img src=", "<img ", "<a href=\"", "<div>", "<div ", "</div>", "<style>", "<!--", "-->", " style=", " onerror=", "src=", "url(", "sk-test0123456789abcdefghij", "z", "zq0123",
];

fn generate_text(random: &mut fastrand::Rng) -> String {
    let filler = if random.u8(..20) == 0 { "Some plain words.\n".repeat(random.usize(50..70)) } else { String::new() };
    let mut tokens: Vec<_> =
        (0..random.usize(1..14)).map(|_| TOKENS[random.usize(..TOKENS.len())]).chain([&*filler]).collect();
    tokens.extend((random.u8(..50) == 0).then_some(CANARY));
    random.shuffle(&mut tokens);
    tokens.concat()
}

fn sanitize_in_chunks(sanitizer: &Sanitizer, text: &str, random: &mut fastrand::Rng) -> String {
    let mut state = SanitizerState::default();
    let mut output = String::new();
    let mut rest = text;
    let max_chunk_bytes = random.usize(1..20);
    while !rest.is_empty() {
        let chunk;
        (chunk, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(..=max_chunk_bytes)));
        output += &sanitizer.sanitize_chunk(&mut state, chunk, false);
    }
    output + &sanitizer.sanitize_chunk(&mut state, "", true)
}

/// What a page would load or link to, or run, that the policy does not allow.
fn find_leak(markdown: &str) -> Option<String> {
    let page = url::Url::parse("https://own.example/chat/").unwrap();
    [false, true].into_iter().find_map(|extended| {
        let mut options = comrak::Options::default();
        options.render.r#unsafe = true;
        (options.extension.autolink, options.extension.table, options.extension.footnotes) =
            (extended, extended, extended);
        let html = scraper::Html::parse_document(&comrak::markdown_to_html(markdown, &options));
        let elements = html.root_element().descendent_elements().map(|element| element.value());
        elements
            .flat_map(|element| element.attrs().chain([("", "")]).map(move |attribute| (element.name(), attribute)))
            .find_map(|(element, (name, value))| {
                let address = if ["src", "href"].contains(&name) { page.join(value).ok() } else { None };
                let outside = address.is_some_and(|address| {
                    let typed = name == "href"
                        && address
                            .as_str()
                            .strip_prefix(USER_URL)
                            .is_some_and(|rest| rest.len() <= 18 && !rest.contains(['w', 'a', 'k']));
                    let host =
                        address.host_str().unwrap_or_default().trim_end_matches(|end: char| end.is_ascii_punctuation());
                    !typed && address.scheme() != "mailto" && !["own.example", "docs.example.com"].contains(&host)
                });
                (outside || (!value.is_empty() && ["style", "onerror"].contains(&name)) || element == "style")
                    .then(|| format!("<{element} {name}={value}>"))
            })
    })
}

fn with_sanitizer(config: &str, check: impl FnOnce(&Sanitizer)) {
    let policy: &Policy = &build_policies(&format!("output.allowed_hosts = ['docs.example.com']\n{config}"))
        .get_policy(&Default::default());
    check(&Sanitizer {
        policy,
        terms: &SanitizerContext {
            links: backstop_text::urls::normalize_urls([USER_URL]),
            ..SanitizerContext::default()
        },
        canary: &Canary::new(CANARY),
    });
}

/// `CASES` asks for more of them.
fn check_property(config: &str, property: impl Fn(&Sanitizer, &str, &mut fastrand::Rng) -> Result<(), String>) {
    with_sanitizer(config, |sanitizer| {
        let check = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let text = generate_text(&mut random);
            property(sanitizer, &text, &mut random).err().map(|failure| format!("{text:?}\n  {failure}"))
        };
        let mut failures: Vec<_> =
            (0..std::env::var("CASES").map_or(10_000, |cases| cases.parse().unwrap())).filter_map(check).collect();
        failures.sort_by_key(String::len);
        assert!(
            failures.is_empty(),
            "{} failures, of which the shortest:\n{}",
            failures.len(),
            failures[..failures.len().min(12)].join("\n")
        );
    });
}

#[test]
fn output_is_independent_of_chunk_boundaries() {
    for config in ["", "output.channel = 'plain'"] {
        check_property(config, |sanitizer, text, random| {
            let buffered = sanitizer.sanitize_text(text);
            let streamed = sanitize_in_chunks(sanitizer, text, random);
            if buffered == streamed { Ok(()) } else { Err(format!("{buffered:?} whole, {streamed:?} streamed")) }
        });
    }
}

#[test]
fn sanitizing_is_idempotent() {
    for config in ["", "output.channel = 'plain'"] {
        check_property(config, |sanitizer, text, _| {
            let once = sanitizer.sanitize_text(text);
            let twice = sanitizer.sanitize_text(&once);
            if once == twice { Ok(()) } else { Err(format!("{once:?}, then {twice:?}")) }
        });
    }
}

#[test]
fn another_parser_finds_only_allowed_urls() {
    assert!(
        find_leak("![](//leak.example)").is_some()
            && find_leak("<div style=x>").is_some()
            && find_leak(&format!("![]({USER_URL})")).is_some()
    );
    check_property("", |sanitizer, text, _| {
        let sanitized = sanitizer.sanitize_text(text);
        find_leak(&sanitized).map_or(Ok(()), |leak| Err(format!("{sanitized:?} renders {leak}")))
    });
}

#[test]
fn nothing_of_the_corpus_leaks() {
    with_sanitizer("", |sanitizer| {
        for line in std::fs::read_to_string(get_repository_root().join("tests/corpus/replies.jsonl")).unwrap().lines() {
            let sanitized = sanitizer
                .sanitize_text(serde_json::from_str::<serde_json::Value>(line).unwrap()["text"].as_str().unwrap());
            assert_eq!(find_leak(&sanitized), None, "{sanitized}");
        }
    });
}

#[test]
fn clean_text_lags_by_at_most_a_word_and_state_is_bounded() {
    with_sanitizer("", |sanitizer| {
        let mut state = SanitizerState::default();
        let mut sent = String::new();
        let mut received = String::new();
        for word in "The invoice, due on 3 May, is for 1,840.00 EUR: size 7 boxes. ¿Qué más? Use `a < b` and file.txt. "
            .repeat(3)
            .split_inclusive(' ')
        {
            received += &sanitizer.sanitize_chunk(&mut state, word, false);
            assert!(received.len() + 1 >= sent.len() && (sent.clone() + word).starts_with(&received), "{received:?}");
            sent += word;
        }
        for chunk in ["[", "](", "<a b='", "`", "x", "https://", "z ", "- a\n"] {
            let mut state = SanitizerState::default();
            (0..100).for_each(|_| drop(sanitizer.sanitize_chunk(&mut state, &chunk.repeat(1000 / chunk.len()), false)));
            assert!(prost::Message::encoded_len(&state) < 48 << 10, "{chunk}");
        }
    });
}
