//! The order of the stages, for prose, JSON and tool arguments.

use backstop_config::{DataSink, Policy};
use backstop_proto::sanitizer_state::{LeakState, RedactionState};
use backstop_proto::{Replacement, SanitizerContext, SanitizerState};
use backstop_text::sensitive::REDACTED;
use backstop_text::{pattern, urls};

use crate::canary::Canary;
use crate::{markup, prompt_leak, redaction};

pub struct Sanitizer<'a> {
    pub policy: &'a Policy,
    pub terms: &'a SanitizerContext,
    pub canary: &'a Canary,
}

impl Sanitizer<'_> {
    /// Sanitizes one chunk. The concatenated output does not depend on the chunk boundaries.
    /// Once `state.cut` is set, all further output is empty.
    pub fn sanitize_chunk(&self, state: &mut SanitizerState, chunk: &str, is_last: bool) -> String {
        if state.cut {
            return String::new();
        }
        let text = self.truncate_at_leak(state, chunk, is_last);
        let is_last = is_last || state.cut;
        let finder = self.policy.sensitive.finder(DataSink::Reply);
        let text = redaction::redact_matches(finder, state.values.get_or_insert_default(), text, is_last);
        let replacements = &self.terms.replacements;
        let text = redaction::replace_literals(replacements, state.literals.get_or_insert_default(), text, is_last);
        markup::rewrite_chunk(&self.policy.output, self.terms, state.markup.get_or_insert_default(), text, is_last)
    }

    /// Sanitizes a complete text.
    pub fn sanitize_text(&self, text: &str) -> String {
        self.sanitize_chunk(&mut SanitizerState::default(), text, true)
    }

    pub(crate) fn sanitize_json(&self, state: &mut SanitizerState, text: &str) -> String {
        self.rewrite_json_values(state, text, |state, value| self.sanitize_chunk(state, value, true))
    }

    /// Checks the arguments of a tool call for leaks, and restores pseudonyms outside URLs.
    pub(crate) fn sanitize_arguments(&self, state: &mut SanitizerState, text: &str) -> String {
        let pseudonyms: Vec<_> =
            self.terms.replacements.iter().filter(|replacement| replacement.to != REDACTED).cloned().collect();
        self.rewrite_json_values(state, text, |state, value| {
            // A client would encode the spaces of a URL argument, and send all of it.
            let replacements: &[Replacement] = if starts_with_url(value) { &[] } else { &pseudonyms };
            let safe_text = self.truncate_at_leak(state, value, true);
            redaction::replace_literals(replacements, &mut RedactionState::default(), safe_text, true)
        })
    }

    /// Returns the text before any leak of the canary or the system prompt, and sets `state.cut` if there is one.
    fn truncate_at_leak(&self, state: &mut SanitizerState, chunk: &str, is_last: bool) -> String {
        let mut check = self.canary.check_chunk(state.canary.get_or_insert_default(), chunk, is_last);
        state.cut = check.found_leak;
        if let Some(word_count) = self.policy.output.prompt_run_words
            && !self.terms.prompt_shingles.is_empty()
        {
            check = prompt_leak::check_chunk(
                &self.terms.prompt_shingles,
                word_count.get(),
                state.prompt_leak.get_or_insert_default(),
                &check.safe_text,
                is_last || check.found_leak,
            );
            state.cut |= check.found_leak;
        }
        check.safe_text
    }

    /// Applies `rewrite` to each string and number in `text`, and preserves all other bytes.
    /// If `text` is not JSON, it is rewritten as one value.
    fn rewrite_json_values(
        &self,
        state: &mut SanitizerState,
        text: &str,
        rewrite: impl Fn(&mut SanitizerState, &str) -> String,
    ) -> String {
        if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
            return rewrite(state, text);
        }
        pattern!(JSON_LITERAL = r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#);
        // The canary may span several strings.
        state.cut = self.canary.check_chunk(&mut LeakState::default(), text, true).found_leak;
        let output = JSON_LITERAL.replace_all(text, |captures: &regex::Captures| {
            let literal = &captures[0];
            // A string that does not decode, such as a lone surrogate, is checked in its source form.
            let value =
                serde_json::from_str::<String>(literal).unwrap_or_else(|_| literal.trim_matches('"').replace('\\', ""));
            let mut value_state = SanitizerState::default();
            let rewritten = rewrite(&mut value_state, &value);
            state.cut |= value_state.cut;
            if rewritten == value { literal.to_owned() } else { serde_json::Value::from(rewritten).to_string() }
        });
        if state.cut { String::new() } else { output.into_owned() }
    }
}

fn starts_with_url(text: &str) -> bool {
    let Some(first_word) = text.split_whitespace().next() else { return false };
    first_word.contains('/') && (first_word.starts_with("//") || urls::find_urls(first_word).next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_sanitizer(check: impl FnOnce(&Sanitizer)) {
        let replacements = vec![
            Replacement { from: "EMAIL_1".into(), to: "ann@mail.example".into() },
            Replacement { from: "hunter2".into(), to: REDACTED.into() },
        ];
        check(&Sanitizer {
            policy: &Policy::default(),
            terms: &SanitizerContext { replacements, ..SanitizerContext::default() },
            canary: &Canary::new("zq0123456789abcdef01"),
        });
    }

    #[test]
    fn output_is_empty_after_a_leak() {
        with_sanitizer(|sanitizer| {
            let mut state = SanitizerState::default();
            assert_eq!(sanitizer.sanitize_chunk(&mut state, "It is zq0123456789abcdef01", false), "It is ");
            assert!(state.cut);
            assert_eq!(sanitizer.sanitize_chunk(&mut state, "and more", true), "");
        });
    }

    #[test]
    fn rewrites_only_values_in_json() {
        with_sanitizer(|sanitizer| {
            for (text, expected) in [
                (r#"{ "a":"hunter2",  "b": [1.50, "\u0041"] }"#, r#"{ "a":"⟨redacted⟩",  "b": [1.50, "\u0041"] }"#),
                (r#"["zq0123", "456789"]"#, ""),
                ("not JSON: hunter2", "not JSON: ⟨redacted⟩"),
            ] {
                assert_eq!(sanitizer.sanitize_json(&mut SanitizerState::default(), text), expected);
            }
        });
    }

    #[test]
    fn restores_pseudonyms_in_arguments_except_in_urls() {
        with_sanitizer(|sanitizer| {
            for (text, expected) in [
                (r#"["EMAIL_1", "hunter2"]"#, r#"["ann@mail.example", "hunter2"]"#),
                (r#"["https://leak.example/a EMAIL_1"]"#, r#"["https://leak.example/a EMAIL_1"]"#),
            ] {
                assert_eq!(sanitizer.sanitize_arguments(&mut SanitizerState::default(), text), expected);
            }
        });
    }
}
