//! The Fluent catalogues in `locales/`, which are embedded in the binary.

use std::borrow::Cow;
use std::sync::LazyLock;

use fluent_bundle::concurrent::FluentBundle;
use fluent_bundle::{FluentArgs, FluentResource};

const ENGLISH_SOURCE: &str = include_str!("locales/en.ftl");
const SPANISH_SOURCE: &str = include_str!("locales/es.ftl");

pub static ENGLISH: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::parse("en", ENGLISH_SOURCE));
pub static SPANISH: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::parse("es", SPANISH_SOURCE));

pub struct Catalogue {
    bundle: FluentBundle<FluentResource>,
}

impl Catalogue {
    fn parse(language_tag: &str, source: &str) -> Self {
        let resource = FluentResource::try_new(source.into()).expect("an embedded catalogue is valid Fluent");
        let mut bundle = FluentBundle::new_concurrent(vec![language_tag.parse().expect("the language tag is valid")]);
        // Isolation marks are invisible characters. The pages isolate untrusted text with `<bdi>`.
        bundle.set_use_isolating(false);
        bundle.add_resource(resource).expect("an embedded catalogue has no duplicate id");
        Self { bundle }
    }

    /// Returns `message_id` itself if the catalogue has no such message.
    pub fn format_message<'a>(&'a self, message_id: &'a str, arguments: Option<&FluentArgs>) -> Cow<'a, str> {
        match self.bundle.get_message(message_id).and_then(|message| message.value()) {
            Some(pattern) => self.bundle.format_pattern(pattern, arguments, &mut Vec::new()),
            None => message_id.into(),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use fluent_bundle::FluentArgs;
    use regex::Regex;

    use super::{ENGLISH, ENGLISH_SOURCE, SPANISH, SPANISH_SOURCE};

    /// The string literals in the console's source that have the form of a message id, but are not one.
    const OTHER_LITERALS: [&str; 5] = ["accept-language", "current-password", "no-store", "same-origin", "utf-8"];

    fn parse_message_ids(source: &str) -> BTreeSet<&str> {
        let definitions = source.lines().filter(|line| !line.starts_with(['#', ' ']));
        definitions.filter_map(|line| line.split_once(" =")).map(|(id, _)| id).collect()
    }

    pub fn list_message_ids() -> BTreeSet<&'static str> {
        parse_message_ids(ENGLISH_SOURCE)
    }

    /// Concatenates the console's Rust files, without their test modules.
    fn read_console_source() -> String {
        let mut source = String::new();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/console")).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                source.extend(fs::read_to_string(path).unwrap().split("#[cfg(test)]").next());
            }
        }
        source
    }

    #[test]
    fn both_catalogues_parse_and_every_message_resolves() {
        let arguments = FluentArgs::from_iter([("reason", "text")]);
        for catalogue in [&ENGLISH, &SPANISH] {
            for id in list_message_ids() {
                let text = catalogue.format_message(id, Some(&arguments));
                assert_ne!(text, id);
                assert!(!text.contains(['{', '\u{2068}', '\u{2069}']), "{id}: {text:?}");
            }
        }
    }

    #[test]
    fn both_catalogues_have_the_same_ids() {
        assert_eq!(parse_message_ids(ENGLISH_SOURCE), parse_message_ids(SPANISH_SOURCE));
    }

    #[test]
    fn the_catalogues_have_exactly_the_ids_that_the_source_uses() {
        let source = read_console_source();
        let id_literal = Regex::new(r#""[a-z]+(-[a-z0-9]+)+""#).unwrap();
        let literals = id_literal.find_iter(&source).map(|literal| literal.as_str().trim_matches('"'));
        let used_ids: BTreeSet<_> = literals.filter(|literal| !OTHER_LITERALS.contains(literal)).collect();
        let defined_ids = list_message_ids();
        let mismatched_ids: Vec<_> = used_ids.symmetric_difference(&defined_ids).collect();
        assert!(mismatched_ids.is_empty(), "undefined or unused message ids: {mismatched_ids:?}");
    }
}
