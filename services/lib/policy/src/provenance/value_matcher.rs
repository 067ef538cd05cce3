//! Searches a text for one of a call's values.

use std::cell::OnceCell;

use backstop_text::sensitive::Detector;
use backstop_text::urls;
use memchr::memmem;

/// A shorter number could be a day, a count or a price, and identifies nothing.
const MIN_DIGIT_COUNT: usize = 7;

/// A value in each spelling that lower-cased text may have.
pub struct ValueMatcher<'a> {
    pub value: &'a str,
    spellings: Vec<memmem::Finder<'static>>,
    page: Option<String>,
}

pub fn is_link(value: &str) -> bool {
    urls::find_urls(value).next().is_some_and(|link| link.len() == value.len())
}

/// Whether the characters on one side of a match, read away from it, continue the same value.
fn continues_value(mut neighbours: impl Iterator<Item = char>) -> bool {
    let is_word_character = |character: char| character.is_alphanumeric() && !backstop_text::is_unspaced(character);
    neighbours.next().is_some_and(|first| {
        is_word_character(first) || ("@._-+/\\".contains(first) && neighbours.next().is_some_and(is_word_character))
    })
}

impl<'a> ValueMatcher<'a> {
    pub fn new(value: &'a str) -> Self {
        let value = value.trim();
        let lower_case = value.to_ascii_lowercase();
        let page = is_link(value).then(|| normalize_link(value));
        let mut spellings = Vec::new();
        if Detector::Iban.is_exact_match(value) || Detector::Card.is_exact_match(value) {
            let compact: Vec<_> = lower_case.chars().filter(char::is_ascii_alphanumeric).collect();
            let groups: Vec<_> = compact.chunks(4).map(String::from_iter).collect();
            spellings.extend(["", " ", "-"].map(|separator| groups.join(separator)));
        }
        if page.is_some() {
            let without_scheme = lower_case.split_once("://").map_or(&*lower_case, |(_, rest)| rest);
            spellings.push(without_scheme.trim_end_matches('/').to_owned());
        } else {
            spellings.push(lower_case);
        }
        let spellings = spellings.iter().map(|spelling| memmem::Finder::new(spelling).into_owned()).collect();
        Self { value, spellings, page }
    }

    pub fn is_link(&self) -> bool {
        self.page.is_some()
    }

    pub fn is_too_short(&self) -> bool {
        let alphabetic_count = self.value.chars().filter(|character| character.is_alphabetic()).count();
        alphabetic_count < 2 && self.value.bytes().filter(u8::is_ascii_digit).count() < MIN_DIGIT_COUNT
    }

    /// Also matches inside a longer value. That is enough to distrust a value, and never to trust it.
    pub fn appears_in(&self, lower_case_text: &str) -> bool {
        self.spellings.iter().any(|spelling| spelling.find(lower_case_text.as_bytes()).is_some())
    }

    pub fn matches_exactly(&self, text: &IndexedText) -> bool {
        if let Some(page) = &self.page {
            return text.links_to(page);
        }
        let text = text.get_lower_case();
        self.spellings.iter().filter(|spelling| !spelling.needle().is_empty()).any(|spelling| {
            spelling.find_iter(text.as_bytes()).any(|start| {
                let end = start + spelling.needle().len();
                text.get(..start).is_some_and(|before| !continues_value(before.chars().rev()))
                    && text.get(end..).is_some_and(|after| !continues_value(after.chars()))
            })
        })
    }
}

/// A text in which many values are searched for.
pub struct IndexedText<'a> {
    text: &'a str,
    lower_case: OnceCell<String>,
    pages: OnceCell<foldhash::HashSet<String>>,
}

impl<'a> IndexedText<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, lower_case: OnceCell::new(), pages: OnceCell::new() }
    }

    pub fn get_lower_case(&self) -> &str {
        self.lower_case.get_or_init(|| self.text.to_ascii_lowercase())
    }

    fn links_to(&self, page: &str) -> bool {
        self.pages.get_or_init(|| urls::find_urls(self.text).map(normalize_link).collect()).contains(page)
    }
}

/// A link that is not a web address must be spelt exactly.
fn normalize_link(link: &str) -> String {
    urls::normalize_url(link).unwrap_or_else(|| format!(" {link}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_matches_only_in_full() {
        let text = IndexedText::new("Pay DE89 3704 0044 0532 0130 00, tell Bob@example.com, see example.org/menu.");
        let matches = |value| ValueMatcher::new(value).matches_exactly(&text);
        for value in ["DE89370400440532013000", "bob@example.com", "https://example.org/menu"] {
            assert!(matches(value), "{value}");
        }
        for value in ["bob", "ob@example.com", "bob@example.co", "https://example.org/menu?d=1", "example.org"] {
            assert!(!matches(value), "{value}");
        }
    }
}
