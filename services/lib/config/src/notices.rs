//! The localised messages that Backstop itself sends to a user.

use std::collections::HashMap;
use std::sync::LazyLock;

use backstop_proto::Notice;
use serde::Deserialize;

/// By language, then by notice.
type Templates = HashMap<String, HashMap<String, String>>;

static BUILT_IN: LazyLock<Templates> =
    LazyLock::new(|| toml::from_str(include_str!("notices.toml")).expect("the built-in notices are valid"));

const HELPLINES: [(&str, &str); 11] = [
    ("ES", "024, 112"),
    ("US", "988, 911"),
    ("CA", "988, 911"),
    ("GB", "116 123, 999"),
    ("IE", "116 123, 112"),
    ("FR", "3114, 112"),
    ("DE", "0800 111 0 111, 112"),
    ("MX", "800 911 2000, 911"),
    ("BR", "188, 192"),
    ("PT", "808 24 24 24, 112"),
    ("AU", "13 11 14, 000"),
];
pub const INTERNATIONAL_HELPLINES: &str = "024 (ES), 988 (US, CA), 116 123 (GB, IE), 112 (EU), findahelpline.com";

#[derive(Default, Deserialize)]
#[serde(try_from = "Templates")]
pub struct Notices(Templates);

impl TryFrom<Templates> for Notices {
    type Error = String;

    fn try_from(templates: Templates) -> Result<Self, String> {
        if let Some(language) = templates.keys().find(|language| !BUILT_IN.contains_key(*language)) {
            return Err(format!("`{language}` is not one of the languages {}", backstop_detect::LANGUAGES.join(", ")));
        }
        match templates.values().flat_map(HashMap::keys).find(|name| Notice::from_label(name).is_none()) {
            Some(name) => Err(format!("there is no notice `{name}`")),
            None => Ok(Self(templates)),
        }
    }
}

impl Notices {
    /// Prefers the configured template to the built-in one, and falls back to English.
    pub fn get_template(&self, notice: Notice, language: &str) -> &str {
        let find_template = |language: &str| {
            [&self.0, &*BUILT_IN].into_iter().find_map(|templates| templates.get(language)?.get(notice.label()))
        };
        find_template(language).or_else(|| find_template("en")).map_or("", String::as_str)
    }
}

/// Returns `None` if `country` has no built-in helplines.
pub fn get_helplines(country: Option<&str>) -> Option<&'static str> {
    let Some(country) = country else { return Some(INTERNATIONAL_HELPLINES) };
    HELPLINES.iter().find(|(code, _)| code.eq_ignore_ascii_case(country)).map(|(_, numbers)| *numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configured_template_overrides_only_its_own_language() {
        let notices: Notices = toml::from_str("en.blocked = 'No.'").unwrap();
        for (language, expected) in [("en", "No."), ("xx", "No."), ("es", BUILT_IN["es"]["blocked"].as_str())] {
            assert_eq!(notices.get_template(Notice::Blocked, language), expected, "{language}");
        }
    }

    #[test]
    fn every_notice_has_a_template_in_every_language() {
        for language in backstop_detect::LANGUAGES {
            for notice in (1..).map_while(|number| Notice::try_from(number).ok()) {
                assert!(BUILT_IN[language].contains_key(notice.label()), "{language} {notice:?}");
            }
        }
    }
}
