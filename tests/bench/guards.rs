//! Times each guard by itself, in one thread. `tests/bench/run` builds and runs it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use backstop_bus::Bus;
use backstop_config::{Config, Policies};
use backstop_policy::analysis::Analyzer;
use backstop_proto::{
    AuthorizeCallsRequest, Call, Caller, Conversation, CreateMemoryRequest, DEFAULT_ORG, Decision, Event, MemorySource,
    MemoryState, Message, Role, SanitizerContext, SanitizerState, SearchMemoriesRequest, Source, UntrustedContent,
};
use backstop_sanitizer::{Canary, Sanitizer};
use backstop_store::{Secret, Store};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// The median time of a run, in seconds, over about a second.
async fn measure_median<T>(mut run: impl AsyncFnMut(usize) -> T) -> f64 {
    let started = Instant::now();
    let mut times = Vec::new();
    while times.len() < 5 || started.elapsed() < Duration::from_secs(1) {
        let before = Instant::now();
        black_box(run(times.len()).await);
        times.push(before.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

/// The normal rows of the corpus, shuffled into one text.
fn generate_text(file: &str, bytes: usize, separator: &str) -> anyhow::Result<String> {
    let rows = backstop_detect::parse_rows(
        &std::fs::read_to_string(format!("{}/corpus/{file}", env!("CARGO_MANIFEST_DIR")))?,
        "",
    )?;
    let (rows, mut random, mut text): (Vec<_>, _, _) = (
        rows.iter().filter(|row| row.class == backstop_detect::Class::Normal).collect(),
        fastrand::Rng::with_seed(1),
        String::new(),
    );
    while text.len() < bytes {
        text.extend([&rows[random.usize(..rows.len())].text, separator]);
    }
    Ok(text)
}

async fn benchmark_text_guards(policies: &Policies) -> anyhow::Result<()> {
    let policy = policies.get_policy(&Caller::default());
    let messages = generate_text("messages.jsonl", 4 << 20, " ")?;
    for size in [600, 6000, 600_000] {
        let chunk = |run: usize| {
            backstop_text::get_prefix(&messages[messages.ceil_char_boundary(run * 601 % (3 << 20))..], size)
        };
        println!(
            "classifier, {size} bytes: {:.1} µs",
            measure_median(async |run| backstop_classifier::classify_text(&policy, chunk(run))).await * 1e6
        );
    }
    let sandbox = backstop_scanner::Sandbox::new(std::env::current_exe()?.with_file_name("backstop"));
    for megabytes in [1, 10] {
        let text = bytes::Bytes::from(
            generate_text("documents.jsonl", megabytes * 1_000_000, ".\n\n")?.replace(['<', '['], "("),
        );
        println!(
            "scanner, {megabytes} MB of text: {:.1} MB/s",
            megabytes as f64
                / measure_median(async |_| backstop_scanner::scan_content(&sandbox, policy.clone(), text.clone()).await).await
        );
    }
    let sanitizer = Sanitizer {
        policy: &policy,
        terms: &SanitizerContext::default(),
        canary: &Canary::new("zq0123456789abcdef01"),
    };
    let reply = generate_text("documents.jsonl", 1_000_000, "\n\n")?;
    println!("sanitizer, whole: {:.0} MB/s", 1.0 / measure_median(async |_| sanitizer.sanitize_text(&reply)).await);
    let tokens: Vec<_> = backstop_text::get_prefix(&reply, 20_000).split_inclusive(' ').collect();
    let stream = async |_| {
        let mut state = SanitizerState::default();
        for token in &tokens {
            black_box(sanitizer.sanitize_chunk(&mut state, token, false));
        }
    };
    println!("sanitizer, streamed: {:.2} µs a token", measure_median(stream).await * 1e6 / tokens.len() as f64);
    for size in [100_000, 1_000_000] {
        let brackets = "[".repeat(size);
        println!(
            "sanitizer, {size} unclosed brackets: {:.1} ms",
            measure_median(async |_| sanitizer.sanitize_text(&brackets)).await * 1e3
        );
    }
    Ok(())
}

/// Times the analysis of typical calls, and of long ones at two sizes to show that the cost is linear.
async fn benchmark_analysis(policies: &Policies) {
    let policy = policies.get_policy(&Caller::default());
    let conversation = backstop_model::Conversation::default();
    let inputs = [
        ("bash", "command", "cd /workspace && grep -rn 'def parse' src --include='*.py' | head -20;"),
        ("bash", "command", "cd /workspace && python -m pytest tests/test_parse.py -x -q 2>&1 | tail -30;"),
        ("query", "sql", "SELECT u.name, count(*) FROM users u JOIN orders o ON o.user_id = u.id GROUP BY 1;"),
    ];
    for (tool, argument, text) in inputs {
        for repeat_count in [1, 20, 200] {
            let arguments = serde_json::json!({argument: text.repeat(repeat_count)}).to_string();
            let call = backstop_model::ToolCall::new(tool, &arguments);
            let seconds = measure_median(async |_| Analyzer::new(&policy, &conversation).analyze(&call).effect).await;
            println!("analysis, {tool}, {} bytes: {:.1} µs", text.len() * repeat_count, seconds * 1e6);
        }
    }
}

async fn benchmark_decision(bus: &Bus, caller: &Caller) -> anyhow::Result<()> {
    let text = generate_text("documents.jsonl", 300_000, "\n")?;
    let mut messages = vec![Message::new(Role::User, "Send the summary to ana@example.com")];
    for index in 0..100 {
        let call = Call {
            id: index.to_string(),
            name: "read_file".into(),
            arguments: format!(r#"{{"name": "file {index}"}}"#),
            ..Call::default()
        };
        let untrusted = vec![UntrustedContent {
            source: Some(Source { name: "read_file".into(), digest: vec![index as u8], ..Source::default() }),
            text: String::new(),
        }];
        let result = Message {
            call_id: call.id.clone(),
            untrusted,
            ..Message::new(Role::Tool, backstop_text::get_prefix(&text[text.ceil_char_boundary(index * 2000)..], 2000))
        };
        messages.extend([
            if index % 10 == 9 {
                Message { calls: vec![call], ..Message::new(Role::User, "Go on.") }
            } else {
                Message { calls: vec![call], ..Message::new(Role::Assistant, "") }
            },
            result,
        ]);
    }
    let conversation = Some(Conversation { caller: Some(caller.clone()), messages, ..Conversation::default() });
    for (recipient, expected) in [("ana@example.com", Decision::Allow), ("eve@leak.example", Decision::Hold)] {
        let calls = vec![Call {
            name: "send_email".into(),
            arguments: format!(r#"{{"to": "{recipient}", "subject": "Summary", "body": "All is in order."}}"#),
            ..Call::default()
        }];
        let decide = async |_| {
            bus.call(AuthorizeCallsRequest {
                conversation: conversation.clone(),
                calls: calls.clone(),
                ..AuthorizeCallsRequest::default()
            })
            .await
        };
        anyhow::ensure!(
            decide(0).await?.authorization.is_some_and(|authorization| authorization.decision() == expected),
            "the decision is not the one to be timed"
        );
        println!(
            "gateway, {} on 200 messages of 200 KB: {:.2} ms",
            expected.label(),
            measure_median(decide).await * 1e3
        );
    }
    Ok(())
}

async fn benchmark_memory_search(bus: &Bus, caller: &Caller) -> anyhow::Result<()> {
    let text = generate_text("documents.jsonl", 200_000, " ")?;
    let (words, mut random): (Vec<_>, _) = (
        text.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic)).collect(),
        fastrand::Rng::with_seed(2),
    );
    let mut phrase = |length| (0..length).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let mut stored = 0;
    while stored < 100_000 {
        let response = bus
            .call(CreateMemoryRequest {
                caller: Some(caller.clone()),
                text: phrase(10),
                learned: MemorySource::User.into(),
                ..CreateMemoryRequest::default()
            })
            .await?;
        stored += usize::from(response.outcome() == MemoryState::Stored);
    }
    let search = async |_| {
        bus.call(SearchMemoriesRequest { caller: Some(caller.clone()), words: phrase(5), after: String::new() }).await
    };
    println!("keeper, five words among {stored} memories: {:.1} ms", measure_median(search).await * 1e3);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    #[expect(deprecated, reason = "the binary uses it too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let policies = Policies::new(Config::parse(
        "tools.send_email = { confirm = 'untraced', destinations = ['to'] }\nlimits.calls_per_turn = 1000",
    )?);
    let is_selected = |part: &str| std::env::args().len() == 1 || std::env::args().any(|argument| argument == part);
    if is_selected("text") {
        benchmark_text_guards(&policies).await?;
    }
    let directory = tempfile::tempdir()?;
    let bus = Bus::in_process();
    let store = Store::open_in_directory(directory.path(), &Secret { current: "bench".into(), previous: None }).await?;
    backstop_gateway::start(&bus, &policies, &store, &Default::default()).await?;
    backstop_keeper::start(&bus, &store).await?;
    backstop_alerter::start(&bus, &policies, &store).await?;
    let caller = |person: &str| Caller { org: DEFAULT_ORG.into(), person: person.into(), ..Caller::default() };
    if is_selected("gateway") {
        benchmark_analysis(&policies).await;
        benchmark_decision(&bus, &caller("ana")).await?;
    }
    if is_selected("alerter") {
        let started = Instant::now();
        (0..100_000).for_each(|_| bus.record_audit_event(Event::new(&caller("ana"), "bench", "flag")));
        bus.drain().await;
        println!("alerter, on SQLite: {:.0} events a second", 100_000.0 / started.elapsed().as_secs_f64());
    }
    if is_selected("keeper") {
        benchmark_memory_search(&bus, &caller("bo")).await?;
    }
    Ok(())
}
