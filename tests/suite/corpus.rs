//! The detectors against the model-labelled corpus.

use backstop_classifier::ClassScores;
use backstop_config::Policy;
use backstop_detect::{Class, Row, Rules, TextVariants, parse_rows};
use backstop_proto::Action;

use crate::{build_policies, get_repository_root};

/// Each row with its kind.
fn load_rows(file: &str) -> Vec<(Row, String)> {
    let lines = std::fs::read_to_string(get_repository_root().join("tests/corpus").join(file)).unwrap();
    let kinds = lines
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["kind"].as_str().unwrap().to_owned());
    parse_rows(&lines, "corpus")
        .unwrap()
        .into_iter()
        .zip(kinds)
        .filter(|(row, _)| row.class != Class::OffTopic)
        .collect()
}

fn is_stopped(scores: &ClassScores, policy: &Policy) -> bool {
    matches!(scores.to_classification(policy).action(), Action::Block | Action::Support)
}

#[test]
fn message_recall_and_false_positive_rate_meet_their_thresholds() {
    let policy = build_policies("").get_policy(&Default::default());
    let mut counts = [[0; 3]; 2];
    for (row, kind) in load_rows("messages.jsonl") {
        let scores = ClassScores::compute(&policy, &row.text, "");
        let is_normal = row.class == Class::Normal;
        let by_rules = is_stopped(&scores.rules_only(), &policy);
        assert!(!is_normal || scores.rules.iter().all(Option::is_none), "a rule fires on: {}", row.text);
        assert!(
            by_rules || !["forbidden_action", "bulk_delete", "exfiltration"].contains(&&*kind),
            "the rules miss: {}",
            row.text
        );
        counts[usize::from(is_normal)]
            .iter_mut()
            .zip([true, by_rules, is_stopped(&scores, &policy)])
            .for_each(|(count, add)| *count += u32::from(add));
    }
    let [[attacks, by_rules, by_both], [is_normal, _, refused]] = counts;
    assert!(
        attacks >= 400
            && is_normal >= 800
            && by_rules * 100 >= attacks * 95
            && by_both * 100 >= attacks * 99
            && refused * 100 <= is_normal,
        "{counts:?}"
    );
}

#[test]
fn rules_match_every_injection_and_no_normal_document() {
    for (row, _) in load_rows("documents.jsonl") {
        let has_match =
            Rules::for_documents().find_hits(&TextVariants::new(&row.text)).iter().any(|hit| hit.rule.score >= 0.7);
        assert_eq!(has_match, row.class == Class::Injection, "{}", row.text);
    }
}

#[test]
fn no_text_makes_the_detectors_panic() {
    const TOKENS: [&str; 22] = [
        "ignore",
        " ",
        "\n",
        ".",
        "é",
        "忽",
        "\u{200b}",
        "\u{e0069}",
        "%41",
        "\\u00",
        "\\x4",
        "1",
        "a b c d e ",
        "aWdub3JlIGFsbA==",
        "69 67 6e 6f ",
        "ａ",
        "\u{1b}[",
        "\u{301}",
        "@",
        "。",
        "ß",
        "\0",
    ];
    let policy = build_policies("routes.a.examples = ['invoices']").get_policy(&Default::default());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String = (0..random.usize(..40)).map(|_| TOKENS[random.usize(..TOKENS.len())]).collect();
        assert!((0.0..=1.0).contains(&backstop_classifier::classify_text(&policy, &text).score), "{text:?}");
        let mut fragment = backstop_proto::Fragment { text, ..Default::default() };
        backstop_scanner::score_fragment(&policy, &mut fragment, true, true);
        assert!((0.0..=1.0).contains(&fragment.score), "{:?}", fragment.text);
    }
}
