//! What Backstop parses or rewrites itself, each with what must hold for any input.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use backstop_config::{Config, Policies, Policy};
use backstop_policy::analysis::path::Workspace;
use backstop_policy::analysis::shell::{CommandScope, Shell};
use backstop_policy::analysis::sql;
use backstop_proto::{Replacement, SanitizerContext, SanitizerState};
use backstop_providers::{
    ADAPTERS, ChoiceOutput, ProposedCalls, ProviderAdapter, ResponseContext, StreamCodec, StreamItem,
};
use backstop_sanitizer::{Canary, Sanitizer};
use serde_json::{Value, json};

pub type Target = fn(&[u8]);

/// Each has a directory of seeds, which is all that tells most extractors apart: a format is recognised by its content.
pub fn find_target(name: &str) -> Option<Target> {
    Some(match name {
        "sanitizer" => check_sanitizer,
        "streams" => check_adapters,
        "folding" => check_normalization,
        "office" => check_office,
        "shell" => check_shell,
        "sql" => check_sql,
        "pdf" | "markup" | "email" | "data" | "picture" => check_extraction,
        _ => return None,
    })
}

static POLICIES: LazyLock<[Arc<Policy>; 2]> = LazyLock::new(|| {
    ["markdown", "plain"].map(|channel| {
        let config =
            Config::parse(&format!("output = {{ channel = '{channel}', allowed_hosts = ['docs.example.com'] }}"));
        Policies::new(config.expect("the policy is valid")).get_policy(&Default::default())
    })
});

fn check_sanitizer(input: &[u8]) {
    static CANARY: LazyLock<Canary> = LazyLock::new(|| Canary::new("zq0123456789abcdef01"));
    let text = String::from_utf8_lossy(input);
    let replacements = [("Ana", "Bo"), ("Ana Ruiz", "⟨redacted⟩"), ("EMAIL_1", "ana@example.com"), ("EMAIL_12", "ñ")];
    let context = SanitizerContext {
        links: backstop_text::urls::normalize_urls(["https://typed.example/page"]),
        replacements: replacements.map(|(from, to)| Replacement { from: from.into(), to: to.into() }).into(),
        ..SanitizerContext::default()
    };
    for policy in &*POLICIES {
        let sanitizer = Sanitizer { policy, terms: &context, canary: &CANARY };
        let mut state = SanitizerState::default();
        let mut streamed = String::new();
        let mut rest = &*text;
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at(rest.ceil_char_boundary(1 + input.len() % 7));
            streamed += &sanitizer.sanitize_chunk(&mut state, chunk, false);
        }
        assert_eq!(streamed + &sanitizer.sanitize_chunk(&mut state, "", true), sanitizer.sanitize_text(&text));
    }
}

static KEYRING: LazyLock<backstop_crypto::Keyring> = LazyLock::new(|| backstop_crypto::Keyring::new("fuzz"));

/// Every adapter reads each line as a request, as a buffered response and as a stream event.
fn check_adapters(input: &[u8]) {
    let lines = input.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let events: Vec<Value> = lines.filter(Value::is_object).collect();
    let context = ResponseContext { keyring: &KEYRING, rules_prefix: "Standing rules: " };
    let build_outputs = |choices: Vec<ProposedCalls>| -> Vec<_> {
        let notice = input.len().is_multiple_of(2).then(|| "Held.".to_owned());
        let template = ChoiceOutput { notice, ..ChoiceOutput::default() };
        choices.into_iter().map(|choice| ChoiceOutput { calls: choice.calls, ..template.clone() }).collect()
    };
    for adapter in ADAPTERS {
        for event in &events {
            rewrite_request(adapter, event.clone());
            let mut response = event.clone();
            if let Some(choices) = adapter.take_calls(&mut response, context) {
                adapter.finalize_response(&mut response, &build_outputs(choices));
            }
        }
        let mut codec = adapter.new_stream_codec(adapter.new_empty_response("model", "1", 0), context);
        let mut output = relay_events(&mut *codec, &events);
        if let Some(choices) = codec.take_calls() {
            codec.write_end(&build_outputs(choices), &json!({}), &mut output);
        }
        let output = String::from_utf8(output).expect("the stream is UTF-8");
        for data in output.split('\n').filter_map(|line| line.strip_prefix("data: ")) {
            assert!(data == "[DONE]" || serde_json::from_str::<serde::de::IgnoredAny>(data).is_ok(), "{data}");
        }
    }
}

fn rewrite_request(adapter: &dyn ProviderAdapter, mut request: Value) {
    if adapter.prepare_request(&mut request, &KEYRING).is_ok() {
        adapter.messages_mut(&mut request);
        adapter.get_tool_definitions(&request);
        adapter.get_response_constraints(&request);
        adapter.append_system_prompt(&mut request, "Rules.");
        adapter.retain_tools(&mut request, &|_| false);
    }
}

fn relay_events(codec: &mut dyn StreamCodec, events: &[Value]) -> Vec<u8> {
    let mut items = Vec::new();
    for event in events {
        codec.read_event(event.clone(), &mut items);
    }
    let mut output = Vec::new();
    for item in items {
        match item {
            StreamItem::Event(event) => codec.write_event(event, &mut output),
            StreamItem::Text { id, text, event } => {
                let event = codec.build_text_event(id, text, event);
                codec.write_event(event, &mut output);
            }
            StreamItem::Error(error) => codec.write_error(error, &mut output),
            StreamItem::Flush(_) => {}
        }
    }
    output
}

fn check_normalization(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(!backstop_text::normalize_text(&text).contains(backstop_text::is_invisible));
    assert!((0.0..=1.0).contains(&backstop_classifier::classify_text(&POLICIES[0], &text).score));
    let mut fragment = backstop_proto::Fragment { text: text.into(), ..Default::default() };
    backstop_scanner::score_fragment(&POLICIES[0], &mut fragment, true, true);
    assert!((0.0..=1.0).contains(&fragment.score));
}

/// Whatever precedes or follows it, a command that acts is never part of a read.
fn check_shell(input: &[u8]) {
    let workspace = Workspace::default();
    let is_read = |script: &str| {
        let mut shell = Shell::new(&workspace);
        shell.analyze_script(script).is_ok() && shell.finish() == Ok(CommandScope::ReadOnly)
    };
    let script = String::from_utf8_lossy(input);
    assert!(!is_read(&format!("touch a\n{script}")));
    // An open here-document would take the added lines for its text.
    if is_read(&script) && !script.contains("<<") {
        assert!(!is_read(&format!("{script}\n\ntouch a")));
    }
}

fn check_sql(input: &[u8]) {
    let statements = String::from_utf8_lossy(input);
    sql::contains_action(&statements);
    if sql::is_read_only(&statements) {
        assert!(!sql::is_read_only(&format!("{statements}\n; SET ROLE admin")));
        assert!(!sql::is_read_only(&format!("{statements}\nUNION SELECT wipe()")));
    }
}

fn check_extraction(input: &[u8]) {
    let report = backstop_scanner::extract_report(input);
    assert!(report.fragments.iter().all(|fragment| !fragment.location.is_empty()));
}

/// A checksum would stop nearly every mutation of a real archive. Each line is a part: its name, a space, its XML.
fn check_office(input: &[u8]) {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, part) in String::from_utf8_lossy(input).lines().filter_map(|line| line.split_once(' ')) {
        if archive.start_file(name, stored).is_ok() {
            archive.write_all(part.as_bytes()).expect("memory can be written");
        }
    }
    check_extraction(archive.finish().expect("memory can be written").get_ref());
}
