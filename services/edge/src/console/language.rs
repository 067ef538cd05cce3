//! The console's languages, and which one a request gets.

use std::borrow::Cow;

use fluent_bundle::FluentArgs;

use super::catalogue::{self, Catalogue};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    English,
    Spanish,
}

impl Language {
    /// The cookie overrides the header. The first supported tag is used, and quality values are ignored.
    pub fn negotiate(cookie_value: Option<&str>, accept_language: &str) -> Self {
        let mut tags = cookie_value.unwrap_or(accept_language).split(',').map(str::trim);
        let match_tag =
            |tag: &str| [Self::English, Self::Spanish].into_iter().find(|language| tag.starts_with(language.tag()));
        tags.find_map(match_tag).unwrap_or(Self::English)
    }

    pub fn tag(self) -> &'static str {
        match self {
            Self::English => "en",
            Self::Spanish => "es",
        }
    }

    /// The language that the footer offers to switch to.
    pub fn get_alternative(self) -> Self {
        match self {
            Self::English => Self::Spanish,
            Self::Spanish => Self::English,
        }
    }

    pub fn get_text(self, message_id: &'static str) -> Cow<'static, str> {
        self.get_catalogue().format_message(message_id, None)
    }

    pub fn format_text(self, message_id: &'static str, arguments: &FluentArgs) -> Cow<'static, str> {
        self.get_catalogue().format_message(message_id, Some(arguments))
    }

    fn get_catalogue(self) -> &'static Catalogue {
        match self {
            Self::English => &catalogue::ENGLISH,
            Self::Spanish => &catalogue::SPANISH,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{self, English, Spanish};

    #[test]
    fn prefers_the_cookie_and_then_the_first_supported_tag() {
        let cases = [
            (None, "", English),
            (None, "es", Spanish),
            (None, "fr, es-MX;q=0.8, en;q=0.5", Spanish),
            (None, "en-GB,es", English),
            (None, "de,fr", English),
            (Some("es"), "en", Spanish),
            (Some("en"), "es", English),
            (Some("fr"), "es", English),
        ];
        for (cookie_value, header, expected) in cases {
            assert_eq!(Language::negotiate(cookie_value, header), expected, "{cookie_value:?} {header:?}");
        }
    }
}
