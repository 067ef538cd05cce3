//! The built-in detectors: a pattern finds candidates, and a checksum validates them.

use std::ops::Range;
use std::sync::OnceLock;

use regex::Regex;

use super::checksum;
use crate::get_prefix;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Detector {
    Secret,
    Email,
    Iban,
    Card,
    NationalId,
    Phone,
}

const SECRET_PATTERN: &str = concat!(
    r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY(?: BLOCK)?-----",
    r"(?:(?:[\sA-Za-z0-9+/=\\:,.>]|-[A-Za-z0-9])*-----END [A-Z ]{0,24}PRIVATE KEY(?: BLOCK)?-----",
    // Without an END line, a key ends where its base64 ends.
    r"|(?:[\s>]*(?:[A-Za-z0-9+/=\\]{16,}|(?:Proc-Type|DEK-Info):[ -~]*))*)",
    r"|(?:\b|_)(?:(?:AKIA|ASIA)[A-Z0-9]{16}(?:\b|_)|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    r"|glpat-[\w-]{20,}|xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"|sk-[\w-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",
    r"|AIza[\w-]{35}|ya29\.[\w-]{30,}|hf_[A-Za-z0-9]{30,}",
    r"|npm_[A-Za-z0-9]{36}|pypi-[\w-]{50,}|SG\.[\w-]{16,}\.[\w-]{30,}",
    r"|hvs\.[\w-]{24,}|shp(?:at|ss)_[a-f0-9]{32}|dop_v1_[a-f0-9]{64}",
    r"|bsk_[a-f0-9]{32,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    r#"|(?:aws_secret_access_key|AWS_SECRET_ACCESS_KEY|AccountKey)"? ?[=:] ?"?[A-Za-z0-9+/]{40,}={0,2}"#,
    r"|(?:postgres(?:ql)?|mysql|mongodb(?:\+srv)?|rediss?|amqps?)://[\w.%-]*:[\w.%!*+~^-]{8,}@)",
);

impl Detector {
    pub const ALL: [Self; 6] = [Self::Secret, Self::Email, Self::Iban, Self::Card, Self::NationalId, Self::Phone];

    pub fn label(self) -> &'static str {
        self.into()
    }

    /// The pattern is ASCII-only, so that it also runs as a DFA over a stream.
    pub fn pattern(self) -> String {
        let pattern = match self {
            Self::Secret => SECRET_PATTERN,
            Self::Email => r"\b[\w.%+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,8}",
            Self::Iban => {
                r"\b[A-Za-z]{2}\d{2}(?:[A-Za-z0-9]{11,30}|(?:[ -][A-Za-z0-9]{4}){2,7}(?:[ -][A-Za-z0-9]{1,3})?)\b"
            }
            Self::Card => r"\b[2-6]\d{3}(?:[ -]?\d){9,15}\b",
            Self::NationalId => concat!(
                r"\b(?:\d{3}-\d{2}-\d{4}",
                r"|(?:\d{8}|\d{2}\.\d{3}\.\d{3}|[XYZ]-?\d{7})-?[A-Za-z]",
                r"|\d{3}\.\d{3}\.\d{3}-\d{2})\b",
            ),
            Self::Phone => concat!(
                r"\+[1-9](?:[ .()-]{0,2}\d){7,14}\b",
                r"|(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[.-]\d{4}\b",
                r"|\b[6-9]\d{2}(?: \d{3} \d{3}| \d{2} \d{2} \d{2})\b",
            ),
        };
        format!("(?-u:{pattern})")
    }

    /// The length of the valid value at the start of `candidate`. A grouped number may have matched extra groups.
    pub(super) fn measure_valid_prefix(self, candidate: &str) -> Option<usize> {
        if self.is_valid(candidate) {
            return Some(candidate.len());
        }
        if !matches!(self, Self::Iban | Self::Card) {
            return None;
        }
        candidate
            .rmatch_indices([' ', '-'])
            .map(|(offset, _)| offset)
            .find(|end| self.is_valid(get_prefix(candidate, *end)))
    }

    fn is_valid(self, value: &str) -> bool {
        let compact: Vec<_> =
            value.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_uppercase()).collect();
        match self {
            // Prose such as "sk-learn-compatible-estimators" has no digit and no uppercase letter.
            Self::Secret => {
                value.contains(|character: char| character.is_ascii_digit() || character.is_ascii_uppercase())
                    || !value.starts_with("sk-")
            }
            Self::Email | Self::Phone => true,
            Self::Iban => compact.len() >= 15 && checksum::is_valid_iban(&compact),
            Self::Card => compact.len() >= 13 && checksum::is_valid_luhn(&compact),
            Self::NationalId => checksum::is_valid_national_id(&compact),
        }
    }

    /// The matches of the pattern, without checksum validation.
    #[expect(clippy::indexing_slicing, reason = "`COMPILED` has an entry for every variant")]
    pub fn find_candidates(self, text: &str) -> regex::Matches<'static, '_> {
        static COMPILED: [OnceLock<Regex>; Detector::ALL.len()] = [const { OnceLock::new() }; Detector::ALL.len()];
        COMPILED[self as usize]
            .get_or_init(|| Regex::new(&self.pattern()).expect("a built-in pattern is valid"))
            .find_iter(text)
    }

    pub fn find(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.find_candidates(text).filter_map(move |candidate| {
            let length = self.measure_valid_prefix(candidate.as_str())?;
            Some(candidate.start()..candidate.start() + length)
        })
    }

    /// Whether the pattern matches all of `text`.
    pub fn is_exact_match(self, text: &str) -> bool {
        self.find_candidates(text).next().is_some_and(|candidate| candidate.len() == text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Labels are configuration values and prefixes of pseudonyms.
    #[test]
    fn labels_are_stable() {
        assert_eq!(Detector::ALL.map(Detector::label), ["secret", "email", "iban", "card", "national_id", "phone"]);
    }

    #[test]
    fn finds_only_valid_candidates() {
        for (detector, valid, invalid) in [
            (Detector::Iban, "ES91 2100 0418 4502 0005 1332", "ES92 2100 0418 4502 0005 1332"),
            (Detector::Card, "4111 1111 1111 1111", "4111 1111 1111 1112"),
            (Detector::NationalId, "12345678Z", "12345678A"),
            (Detector::NationalId, "X1234567L", "X1234567T"),
            (Detector::NationalId, "111.444.777-35", "111.444.777-36"),
            (Detector::NationalId, "123-45-6789", "000-45-6789"),
            (Detector::Secret, "sk-test0123456789abcdefghij", "sk-learn-compatible-estimators"),
        ] {
            let text = format!("use {valid} 12 then, not {invalid}.");
            assert_eq!(detector.find(&text).map(|range| text.get(range).unwrap()).collect::<Vec<_>>(), [valid]);
        }
    }
}
