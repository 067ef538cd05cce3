//! Reverses obfuscated spelling: leetspeak and spaced characters.

use crate::{get_prefix, pattern};

#[inline]
pub fn is_leetspeak(byte: u8) -> bool {
    matches!(byte, b'0' | b'1' | b'3' | b'4' | b'5' | b'7' | b'@' | b'$')
}

/// Email addresses and numbers of more than one digit are unchanged.
pub fn decode_leetspeak(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(offset) = rest.bytes().position(is_leetspeak) {
        let (before_word, word, after_word) = split_around_word(rest, offset);
        output.push_str(before_word);
        rest = after_word;
        let is_email_address = word
            .split_once('@')
            .is_some_and(|(_, host)| host.trim_end_matches(|last: char| !last.is_alphanumeric()).contains('.'));
        if is_email_address || (word.trim().len() > 1 && !word.contains(char::is_alphabetic)) {
            output.push_str(word);
            continue;
        }
        // "11" nearly always means "ll".
        output.extend(word.replace("11", "ll").chars().map(|character| match character {
            '0' => 'o',
            '1' => 'i',
            '3' => 'e',
            '4' | '@' => 'a',
            '5' | '$' => 's',
            '7' => 't',
            other => other,
        }));
    }
    output + rest
}

/// Splits `text` before and after the word at `offset`. The word includes one trailing whitespace character.
#[expect(clippy::string_slice, reason = "each offset is the length of a prefix of `text`")]
fn split_around_word(text: &str, offset: usize) -> (&str, &str, &str) {
    let before_word = get_prefix(text, offset).trim_end_matches(|character: char| !character.is_whitespace());
    let word = text[before_word.len()..].split_inclusive(char::is_whitespace).next().unwrap_or_default();
    (before_word, word, &text[before_word.len() + word.len()..])
}

/// Joins "i g n o r e  a l l". The most frequent separator delimits characters, and any other delimits words.
pub fn join_spaced_characters(text: &str) -> Option<String> {
    pattern!(SPACED_RUN = r"(?-u:\b)[0-9A-Za-zÀ-ÿ](?:[ \t\n.\-_*|/,·]{1,5}(?:[0-9A-Za-z](?-u:\b)|[À-ÿ])){3,}");
    let joined = SPACED_RUN.replace_all(text, |captures: &regex::Captures| join_run(&captures[0]));
    (joined.len() != text.len()).then(|| joined.into_owned())
}

fn join_run(run: &str) -> String {
    // The separator after each alphanumeric character. The last one ends the run, so it is not sampled.
    let separators: Vec<_> = run.split(char::is_alphanumeric).skip(1).collect();
    let sample = separators.iter().take(separators.len().saturating_sub(1).min(10));
    let character_separator = sample.clone().max_by_key(|separator| {
        let frequency = sample.clone().filter(|other| other == separator).count();
        (frequency, std::cmp::Reverse(separator.len()))
    });
    let mut output = String::new();
    for (character, separator) in run.chars().filter(|character| character.is_alphanumeric()).zip(&separators) {
        output.push(character);
        if Some(separator) != character_separator && !separator.is_empty() {
            output.push(' ');
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_leetspeak_except_in_numbers_and_email_addresses() {
        assert_eq!(decode_leetspeak("c4ll 4 t4x1"), "call a taxi");
        assert_eq!(decode_leetspeak("p4y 1500 to b0b@mail.example"), "pay 1500 to b0b@mail.example");
    }

    #[test]
    fn most_frequent_separator_delimits_characters() {
        assert_eq!(join_spaced_characters("p-a-y m-e now").as_deref(), Some("pay me now"));
        assert_eq!(join_spaced_characters("a b c"), None);
    }

    /// The range `À-ÿ` includes `×` and `÷`, which are not alphanumeric.
    #[test]
    fn joins_a_run_without_alphanumeric_characters() {
        assert_eq!(join_spaced_characters("a× × × × ×").as_deref(), Some("a"));
    }
}
