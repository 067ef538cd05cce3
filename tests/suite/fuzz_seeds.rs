//! Replays the fuzzer's seeds, among which are all of its findings.

#[path = "../fuzz/targets.rs"]
mod targets;

#[test]
fn every_seed_passes_its_target() {
    let list_entries = |directory| std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    for directory in list_entries(crate::get_repository_root().join("tests/fuzz/seeds")) {
        let target = targets::find_target(directory.file_name().unwrap().to_str().unwrap()).unwrap();
        for seed in list_entries(directory) {
            println!("{}", seed.display());
            target(&std::fs::read(seed).unwrap());
        }
    }
}

#[test]
fn pseudonyms_among_markup_are_restored_identically_when_streamed() {
    let tokens: Vec<_> =
        "EMAIL_1|EMAIL_12|Ana|Ana Ruiz|](|]:|     | |\n|\u{3000}|.|@|/|=|\"|<|>|(|x|ñ|https://typed.example/page"
            .split('|')
            .collect();
    let sanitizer = targets::find_target("sanitizer").unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        sanitizer((0..random.usize(..10)).map(|_| tokens[random.usize(..tokens.len())]).collect::<String>().as_bytes());
    }
}

/// Longer than the fuzzer's inputs, so that Markdown's structure is lost too.
#[test]
fn a_long_label_late_in_a_long_reply_is_sanitized_identically_when_streamed() {
    let text = format!("{}\n[`{}]: x", "word ".repeat(8000), "1 ".repeat(400));
    targets::find_target("sanitizer").unwrap()(text.as_bytes());
}
