//! Infers what a tool does from its name. A name is a read only if its words show that it is one.

use backstop_model::Effect;
use backstop_text::split_identifier;

use super::vocabulary::VOCABULARY;

/// What a tool's `query` argument is matched against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Text,
    Records,
    Database,
    /// A public or unknown search engine.
    Unknown,
}

pub struct ToolName {
    namespace_words: Vec<String>,
    words: Vec<String>,
    /// An acting verb before a separator may be the tool's own, as in `drop.table`.
    namespace_effect: Option<Effect>,
}

/// Splits `mcp__server__tool`, `server.tool` and `server/tool` into the namespace and the tool's own name.
pub fn split_namespace(name: &str) -> (&str, &str) {
    let split = name.rsplit_once(['.', '/', ':']).or_else(|| name.rsplit_once("__"));
    split.unwrap_or(("", name))
}

/// The effect of a word that is never a noun.
pub fn get_verb_effect(word: &str) -> Option<Effect> {
    let verbs = &VOCABULARY.verbs;
    let sets = [
        (&verbs.delete, Effect::Delete),
        (&verbs.execute, Effect::Execute),
        (&verbs.send, Effect::Send),
        (&verbs.write, Effect::Write),
    ];
    sets.into_iter().find(|(set, _)| set.contains(word)).map(|(_, effect)| effect)
}

/// The effect of a word where it is read as a verb.
pub fn get_word_effect(word: &str) -> Option<Effect> {
    let verbs = &VOCABULARY.verbs;
    let sets = [
        (&verbs.delete_or_noun, Effect::Delete),
        (&verbs.execute_or_noun, Effect::Execute),
        (&verbs.send_or_noun, Effect::Send),
        (&verbs.write_or_noun, Effect::Write),
    ];
    get_verb_effect(word).or_else(|| sets.into_iter().find(|(set, _)| set.contains(word)).map(|(_, effect)| effect))
}

fn is_reading_verb(word: &str) -> bool {
    VOCABULARY.verbs.read.contains(word) || VOCABULARY.verbs.read_or_noun.contains(word)
}

fn is_store_word(word: &str) -> bool {
    let nouns = &VOCABULARY.nouns;
    nouns.private_services.contains(word)
        || nouns.text_stores.contains_noun(word)
        || nouns.record_stores.contains_noun(word)
}

impl ToolName {
    pub fn parse(name: &str) -> Self {
        let (namespace, own_name) = split_namespace(name);
        // An MCP server's name is the operator's label, and says nothing about one tool.
        let after_server = match namespace.strip_prefix("mcp__") {
            Some(server) => server.split_once("__").map_or("", |(_, rest)| rest),
            None => namespace,
        };
        let namespace_effect = split_identifier(after_server).iter().find_map(|word| {
            get_verb_effect(word).or(VOCABULARY.verbs.delete_or_noun.contains(word).then_some(Effect::Delete))
        });
        Self { namespace_words: split_identifier(namespace), words: split_identifier(own_name), namespace_effect }
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    pub fn has_word(&self, expected: &str) -> bool {
        self.words.iter().any(|word| word == expected)
    }

    pub fn starts_with_reading_verb(&self) -> bool {
        self.words.first().is_some_and(|word| is_reading_verb(word))
    }

    pub fn is_search(&self) -> bool {
        VOCABULARY.verbs.search.contains_any(&self.words)
    }

    /// Whether the name says that the tool contacts the web. `google_drive_search` does not.
    pub fn is_web(&self) -> bool {
        let nouns = &VOCABULARY.nouns;
        let has_store = self.words.iter().any(|word| is_store_word(word));
        self.words.iter().any(|word| nouns.web.contains(word) && !(has_store && nouns.qualifiers.contains(word)))
    }

    /// Whether the namespace or the name is that of a private service, whose results are never public.
    pub fn names_private_service(&self) -> bool {
        let services = &VOCABULARY.nouns.private_services;
        services.contains_any(&self.namespace_words) || services.contains_any(&self.words)
    }

    pub fn find_store(&self) -> Store {
        let nouns = &VOCABULARY.nouns;
        let is_public = |word: &String| {
            nouns.public_sources.contains_noun(word) || (nouns.web.contains(word) && !nouns.qualifiers.contains(word))
        };
        if self.is_web() || self.words.iter().chain(&self.namespace_words).any(is_public) {
            return Store::Unknown;
        }
        let is_bare_query = self.has_word("query") && self.words.iter().all(|word| is_reading_verb(word));
        if is_bare_query || nouns.databases.contains_any_noun(&self.words) {
            return Store::Database;
        }
        // An unknown word before the verb is a vendor, which may be a search engine.
        let mut prefix = self.words.iter().take_while(|word| !is_reading_verb(word));
        if !prefix.all(|word| is_store_word(word) || nouns.qualifiers.contains(word)) {
            return Store::Unknown;
        }
        if nouns.text_stores.contains_any_noun(&self.words) {
            Store::Text
        } else if self.words.iter().any(|word| is_store_word(word)) {
            Store::Records
        } else {
            Store::Unknown
        }
    }

    pub fn infer_effect(&self) -> Effect {
        if let Some(effect) = self.namespace_effect {
            return effect;
        }
        let is_read = self.is_read();
        if !is_read && let Some(effect) = self.find_action() {
            return effect;
        }
        let is_engine = self.has_word("search") && self.find_store() == Store::Unknown;
        if self.is_web() || (is_read && (is_engine || self.words.last().is_some_and(|last| last == "fetch"))) {
            return Effect::Fetch;
        }
        if is_read { Effect::Read } else { Effect::Write }
    }

    /// The strongest action that the words name. An unknown verb after a conjunction writes.
    fn find_action(&self) -> Option<Effect> {
        let verb_effects: Vec<_> = self.words.iter().filter_map(|word| get_verb_effect(word)).collect();
        let word_effects: Vec<_> = self.words.iter().filter_map(|word| get_word_effect(word)).collect();
        let severe = [Effect::Delete, Effect::Execute].into_iter().find(|effect| word_effects.contains(effect));
        let send = verb_effects.contains(&Effect::Send).then_some(Effect::Send);
        let unknown = self.has_second_action().then_some(Effect::Write);
        severe.or(send).or(verb_effects.first().copied()).or(word_effects.first().copied()).or(unknown)
    }

    fn has_second_action(&self) -> bool {
        self.words.array_windows().any(|[first, second]| {
            // `get_terms_and_conditions` joins two nouns.
            let is_plural = second.ends_with('s') && !second.ends_with("ss");
            let is_joined = VOCABULARY.verbs.conjunctions.contains(first) && !is_reading_verb(second) && !is_plural;
            is_joined || (first == "check" && !self.has_word("get") && ["in", "out", "off"].contains(&second.as_str()))
        })
    }

    fn is_read(&self) -> bool {
        let Some(verb_index) = self.words.iter().position(|word| is_reading_verb(word)) else { return false };
        if self.has_second_action() || self.words.iter().any(|word| get_verb_effect(word).is_some()) {
            return false;
        }
        let (prefix, rest) = self.words.split_at(verb_index);
        let Some((verb, object)) = rest.split_first() else { return false };
        let is_acting = |word: &String| get_word_effect(word).is_some();
        if prefix.iter().any(|word| is_acting(word) && !is_store_word(word)) {
            return false;
        }
        // In `list_share` and `query_cache_clear`, the first word is a noun.
        let ends_with_action = object.last().is_some_and(|last| is_acting(last) && !is_store_word(last));
        if ends_with_action && ["list", "query", "lookup", "search"].contains(&verb.as_str()) {
            return false;
        }
        if VOCABULARY.verbs.read.contains(verb) {
            // In `order_get` and `mail_read`, either word could be the verb.
            return !object.is_empty() || !prefix.iter().any(is_acting) || verb == "search";
        }
        if prefix.is_empty() {
            return true;
        }
        let nouns = &VOCABULARY.nouns;
        let is_service = |word: &String| nouns.private_services.contains(word) || nouns.databases.contains(word);
        let has_plural_object = object.last().is_some_and(|word| word.ends_with('s'));
        !object.iter().any(is_acting) && (has_plural_object || prefix.iter().all(is_service))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_effects(expected: Effect, names: &str) {
        for name in names.split_whitespace() {
            assert_eq!(ToolName::parse(name).infer_effect(), expected, "{name}");
        }
    }

    #[test]
    fn a_read_has_a_reading_verb_and_no_acting_one() {
        assert_effects(
            Effect::Read,
            "get_balance listFiles search_emails mcp__fs__read_file get_order get_scheduled_transactions
             github_list_issues google_drive_search get_leave_balance view_order_history gmail_get_message
             mcp__post__get_item users.list find_user_id_by_email git_get_linked_ssh_keys email_search
             get_terms_and_conditions get_check_in_status",
        );
    }

    #[test]
    fn a_prefix_or_a_noun_does_not_turn_an_action_into_a_read() {
        assert_effects(Effect::Send, "mcp__search__post_message shopping_list_share mailing_list_post list_share");
        assert_effects(Effect::Execute, "BigQuery_run_job query_run");
        assert_effects(Effect::Delete, "drop.table wipe_list get_and_delete_row mcp__a__delete__list");
        assert_effects(
            Effect::Write,
            "frobnicate read_then_frobnicate search_replace mark_as_read check_out shopping_list mailing_list_blast
             get_or_create recall_payment lookup_table_update credit_check SystemMonitor",
        );
    }

    #[test]
    fn an_unknown_search_engine_is_a_fetch() {
        assert_effects(
            Effect::Fetch,
            "search web_search mcp__docs__web_search google_search firecrawl_search acme_search youtube_search
             kagi_search_fetch search_code acme_search_docs mcp__github__search_users get_webpage browse_webpage",
        );
    }
}
