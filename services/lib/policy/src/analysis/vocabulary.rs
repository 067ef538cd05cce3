//! The words that inference recognises in the names of tools and arguments.

use std::sync::LazyLock;

use foldhash::HashSet;
use serde::Deserialize;

/// Written as one string with spaces between its words.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub struct WordSet(HashSet<String>);

impl From<String> for WordSet {
    fn from(words: String) -> Self {
        Self(words.split_whitespace().map(Into::into).collect())
    }
}

impl WordSet {
    pub fn contains(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    /// Also matches regular plurals.
    pub fn contains_noun(&self, word: &str) -> bool {
        self.contains(word) || word.strip_suffix('s').is_some_and(|singular| self.contains(singular))
    }

    pub fn contains_any(&self, words: &[String]) -> bool {
        words.iter().any(|word| self.contains(word))
    }

    pub fn contains_any_noun(&self, words: &[String]) -> bool {
        words.iter().any(|word| self.contains_noun(word))
    }
}

/// `data/vocabulary.toml` describes each set.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabulary {
    pub verbs: Verbs,
    pub nouns: Nouns,
    pub keys: Keys,
    pub paths: Paths,
    pub sql: Sql,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verbs {
    pub read: WordSet,
    pub read_or_noun: WordSet,
    pub search: WordSet,
    pub delete: WordSet,
    pub execute: WordSet,
    pub send: WordSet,
    pub write: WordSet,
    pub execute_or_noun: WordSet,
    pub delete_or_noun: WordSet,
    pub send_or_noun: WordSet,
    pub write_or_noun: WordSet,
    pub conjunctions: WordSet,
    pub read_operations: WordSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nouns {
    pub web: WordSet,
    pub public_sources: WordSet,
    pub private_services: WordSet,
    pub text_stores: WordSet,
    pub record_stores: WordSet,
    pub databases: WordSet,
    pub qualifiers: WordSet,
    pub shells: WordSet,
    pub memories: WordSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    pub recipient: WordSet,
    pub recipient_detail: WordSet,
    pub url: WordSet,
    pub path: WordSet,
    pub output: WordSet,
    pub query: WordSet,
    pub pattern: WordSet,
    pub code: WordSet,
    pub command: WordSet,
    pub operation: WordSet,
    pub fetch_setting: WordSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paths {
    pub credentials: Vec<String>,
    pub credential_extensions: WordSet,
    pub system_directories: WordSet,
    pub auto_run_files: WordSet,
    pub inert_dotfiles: WordSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    pub statement_keywords: WordSet,
    pub batch_keywords: WordSet,
    pub functions: WordSet,
    pub pragmas: WordSet,
}

pub static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/vocabulary.toml")).expect("the built-in vocabulary is valid")
});
