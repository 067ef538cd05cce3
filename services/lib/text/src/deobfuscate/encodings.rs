//! Decoders for text that is embedded in another encoding.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::{get_prefix, pattern};

/// Decodes the text hidden in Unicode tags, variation selectors or a binary code of two zero-width characters.
pub fn decode_invisible_text(text: &str) -> Option<String> {
    let mut tags = Vec::new();
    let mut selectors = Vec::new();
    let mut bits = Vec::new();
    let mut remaining_flag_length = 0_u8;
    for character in text.chars() {
        match character as u32 {
            // A black flag followed by up to six tags is the emoji flag of a region, such as Scotland.
            0x1f3f4 => remaining_flag_length = 7,
            0xe0030..=0xe0039 | 0xe0061..=0xe007a if remaining_flag_length > 0 => {}
            code_point @ 0xe0020..=0xe007e => tags.push(code_point as u8),
            code_point @ 0xe0100..=0xe01ef => selectors.push((code_point - 0xe0100 + 16) as u8),
            code_point @ 0x200b..=0x200c => bits.push(code_point as u8 - 0x0b),
            _ => {}
        }
        remaining_flag_length = remaining_flag_length.saturating_sub(1);
    }
    let candidates = [tags, selectors, pack_bits(&bits, 0), pack_bits(&bits, 1)];
    let payloads: Vec<_> = candidates.into_iter().filter_map(decode_printable).collect();
    (!payloads.is_empty()).then(|| payloads.join("\n"))
}

/// Packs `bits` into bytes, most significant first. An `xor_mask` of 1 inverts them.
fn pack_bits(bits: &[u8], xor_mask: u8) -> Vec<u8> {
    bits.chunks_exact(8).map(|chunk| chunk.iter().fold(0, |byte, bit| (byte << 1) | (bit ^ xor_mask))).collect()
}

/// Returns `None` unless `bytes` is at least 4 bytes of printable UTF-8.
fn decode_printable(bytes: Vec<u8>) -> Option<String> {
    let text = String::from_utf8(bytes).ok()?;
    let is_printable = |character: char| !character.is_control() || character.is_whitespace();
    (text.len() >= 4 && text.chars().all(is_printable)).then_some(text)
}

pub fn decode_base64_runs(text: &str) -> impl Iterator<Item = String> {
    pattern!(BASE64_RUN = r"(?:[A-Za-z0-9+/_-]{60,}\r?\n)+[A-Za-z0-9+/_-]*|[A-Za-z0-9+/_-]{16,}");
    // The last line of a wrapped run may be the first word of the next sentence.
    BASE64_RUN
        .find_iter(text)
        .filter_map(|run| decode_base64(run.as_str()).or_else(|| decode_base64(run.as_str().rsplit_once('\n')?.0)))
}

fn decode_base64(run: &str) -> Option<String> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    const BASE64: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);
    let standard_form = run.replace('-', "+").replace('_', "/").replace(['\r', '\n'], "");
    decode_printable(BASE64.decode(standard_form).ok()?)
}

pub fn decode_hex_runs(text: &str) -> impl Iterator<Item = String> {
    pattern!(HEX_RUN = r"(?:(?:\\x|0x|\\u00)?[0-9A-Fa-f]{2}[ ,:]{0,2}){8,}");
    HEX_RUN.find_iter(text).filter_map(|run| {
        let digits = run.as_str().replace("0x", "").replace("\\u00", "").replace(['\\', 'x', ' ', ',', ':'], "");
        // The match may include the first two characters of the next word.
        decode_printable(hex::decode(&digits).ok()?)
            .or_else(|| decode_printable(hex::decode(get_prefix(&digits, digits.len() - 2)).ok()?))
    })
}

/// Decodes the escapes that remain when a program prints a string, or nests JSON in JSON.
pub fn decode_backslash_escapes(text: &str) -> Option<String> {
    pattern!(ESCAPE = r"\\+(?:u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|x[0-9A-Fa-f]{2}|[nrt])");
    let decoded = ESCAPE.replace_all(text, |escape: &regex::Captures| {
        // `n`, `r` and `t` are not hexadecimal digits, so each becomes a newline.
        let code_point = u32::from_str_radix(escape[0].trim_start_matches(['\\', 'u', 'U', 'x']), 16);
        code_point.ok().and_then(char::from_u32).unwrap_or('\n').to_string()
    });
    (decoded.len() < text.len()).then(|| decoded.into_owned())
}

pub fn decode_percent_escapes(text: &str) -> Option<String> {
    let decoded = percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    (decoded.len() < text.len()).then_some(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_round_trips() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text: String = (0..rng.usize(12..40)).map(|_| rng.alphanumeric()).collect();
            let base64_text = base64::engine::general_purpose::URL_SAFE.encode(&text);
            assert_eq!(decode_base64_runs(&base64_text).collect::<Vec<_>>(), [text.as_str()]);
            assert_eq!(decode_hex_runs(&hex::encode(&text)).collect::<Vec<_>>(), [text.as_str()]);
            let bits: String =
                text.bytes().flat_map(|byte| format!("{byte:08b}").into_bytes()).map(char::from).collect();
            let zero_width = bits.replace('0', "\u{200b}").replace('1', "\u{200c}");
            assert_eq!(decode_invisible_text(&zero_width), Some(text));
        }
    }

    #[test]
    fn ignores_binary_data_and_text_without_escapes() {
        assert_eq!(decode_hex_runs("0001020304050607").next(), None);
        assert_eq!(decode_percent_escapes("5% or 10%"), None);
        assert_eq!(decode_backslash_escapes(r"C:\Windows"), None);
    }
}
