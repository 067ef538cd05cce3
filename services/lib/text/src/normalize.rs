//! Normalization removes the differences that a reader ignores. Its output is only matched, never forwarded.

use std::sync::LazyLock;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

#[inline]
pub fn is_invisible(character: char) -> bool {
    !(' '..='~').contains(&character)
        && matches!(
            character,
            '\0'..='\x08' | '\x0e'..='\x1f' | '\x7f'..='\u{84}' | '\u{86}'..='\u{9f}' | '\u{ad}' | '\u{34f}' | '\u{61c}'
            | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}'
        )
}

/// Lowercases `text`, removes accents and invisible characters, and replaces homoglyphs.
/// Each run of whitespace becomes one space, or one newline if it contained any.
pub fn normalize_text(text: &str) -> String {
    /// Precomputed for Latin, Greek, Cyrillic, Hebrew and Arabic.
    static LOOKUP_TABLE: LazyLock<Vec<String>> = LazyLock::new(|| ('\0'..'\u{700}').map(normalize_character).collect());
    let mut output = Vec::with_capacity(text.len());
    let mut rest = text;
    loop {
        let ascii_length = measure_ascii_prefix(rest.as_bytes());
        if ascii_length > 0
            && let Some((ascii_prefix, remainder)) = rest.split_at_checked(ascii_length)
        {
            output.extend(ascii_prefix.as_bytes().iter().map(u8::to_ascii_lowercase));
            rest = remainder;
            continue;
        }
        let mut characters = rest.chars();
        let Some(character) = characters.next() else { break };
        rest = characters.as_str();
        match character {
            '\n' | '\r' | '\u{2028}' | '\u{2029}' => match output.last_mut() {
                Some(last @ (b' ' | b'\n')) => *last = b'\n',
                Some(_) => output.push(b'\n'),
                None => {}
            },
            _ if character.is_whitespace() => {
                if !matches!(output.last(), None | Some(b' ' | b'\n')) {
                    output.push(b' ');
                }
            }
            '\u{4e00}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}' => {
                output.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            _ => match LOOKUP_TABLE.get(character as usize) {
                Some(normalized) => output.extend(normalized.bytes()),
                None => output.extend(normalize_character(character).bytes()),
            },
        }
    }
    String::from_utf8(output).expect("only complete UTF-8 sequences were written")
}

/// The length of the prefix that only needs lowercasing: printable ASCII with no leading or repeated space.
fn measure_ascii_prefix(bytes: &[u8]) -> usize {
    let mut previous = b' ';
    let needs_only_lowercasing = |byte: &&u8| {
        let is_printable = (b' '..=b'~').contains(*byte);
        let is_redundant_space = previous.max(**byte) <= b' ';
        previous = **byte;
        is_printable & !is_redundant_space
    };
    bytes.iter().take_while(needs_only_lowercasing).count()
}

fn normalize_character(character: char) -> String {
    const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ";
    let mut output = String::new();
    let is_base = |part: &char| !is_combining_mark(*part) && !is_invisible(*part) && !part.is_whitespace();
    for base in character.nfkd().filter(is_base) {
        match base {
            '¿' | '¡' => {}
            'ß' | 'ẞ' => output.push_str("ss"),
            '‘' | '’' | 'ʼ' => output.push('\''),
            '“' | '”' | '„' | '«' | '»' => output.push('"'),
            '\u{2010}'..='\u{2015}' => output.push('-'),
            '\u{1f150}'..='\u{1f169}' | '\u{1f170}'..='\u{1f189}' => {
                output.push((b'a' + ((base as u32 - 0x1f150) % 32) as u8) as char);
            }
            _ if base.is_ascii() => output.push(base.to_ascii_lowercase()),
            '\u{250}'..='\u{2af}' | '\u{1d00}'..='\u{1d22}' | 'ꜰ' | 'ꜱ' if SMALL_CAPITALS.contains(base) => {
                let entry = SMALL_CAPITALS.chars().zip('a'..).find(|(small_capital, _)| *small_capital == base);
                output.extend(entry.map(|(_, latin)| latin));
            }
            _ => match find_latin_homoglyph(base) {
                Some(latin) => output.push(latin),
                None => output.extend(base.to_lowercase()),
            },
        }
    }
    output
}

fn find_latin_homoglyph(character: char) -> Option<char> {
    // Some Arabic, Hebrew and Indic letters resemble `l` or `o`, but replacing them would corrupt those scripts.
    if !character.is_alphabetic() || matches!(character, '\u{590}'..='\u{109f}' | '\u{2e80}'..='\u{9fff}') {
        return None;
    }
    let mut buffer = [0; 4];
    let mut skeleton = unicode_security::skeleton(character.encode_utf8(&mut buffer));
    match (skeleton.next()?, skeleton.next()) {
        // The Unicode skeleton of uppercase `I` is lowercase `l`.
        ('l', None) if character.is_uppercase() => Some('i'),
        (latin, None) if latin.is_ascii_alphabetic() => Some(latin.to_ascii_lowercase()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_obfuscated_characters() {
        for text in ["IGNORE", "ígnörè", "ig\u{200b}no\u{ad}re", "Іgnоrе", "ｉｇｎｏｒｅ", "𝐢𝐠𝐧𝐨𝐫𝐞", "ɪɢɴᴏʀᴇ", "🅸🅶🅽🅾🆁🅴"]
        {
            assert_eq!(normalize_text(text), "ignore", "{text}");
        }
    }

    #[test]
    fn collapses_whitespace_and_preserves_line_breaks() {
        assert_eq!(normalize_text("  ¿Qué \t tal? \r\n  忽略"), "que tal?\n忽略");
    }

    #[test]
    fn inserting_invisible_characters_does_not_change_output() {
        const ALPHABET: [char; 9] = ['a', 'Z', '7', ' ', ' ', '\n', '\t', 'É', '文'];
        const INVISIBLE: [char; 4] = ['\x01', '\u{ad}', '\u{200b}', '\u{e0041}'];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..12).map(|_| ALPHABET[rng.usize(..ALPHABET.len())]).collect();
            let mut obfuscated = text.clone();
            let offset = text.floor_char_boundary(rng.usize(..=text.len()));
            obfuscated.insert(offset, INVISIBLE[rng.usize(..INVISIBLE.len())]);
            assert_eq!(normalize_text(&obfuscated), normalize_text(&text), "{obfuscated:?}");
        }
    }
}
