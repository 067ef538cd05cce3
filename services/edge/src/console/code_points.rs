//! Renders untrusted text so that invisible characters and homoglyphs are visible.

use backstop_text::{is_invisible, normalize_text};
use maud::{Markup, html};

/// Marks invisible characters, and characters that only look Latin, with their code points.
pub fn render_with_code_points(text: &str) -> Markup {
    html! { bdi { @for word in text.split_inclusive(char::is_whitespace) { (render_word(word)) } } }
}

fn render_word(word: &str) -> Markup {
    let may_have_homoglyphs = !word.is_ascii() && is_latin_in_appearance(word);
    html! {
        @for character in word.chars() {
            @if is_unprintable(character) {
                mark.odd { (format_code_point(character)) }
            } @else if may_have_homoglyphs && is_homoglyph(character) {
                mark.odd { (character) sub { (format_code_point(character)) } }
            } @else {
                (character)
            }
        }
    }
}

fn is_latin_in_appearance(word: &str) -> bool {
    word.contains(|character: char| character.is_ascii_alphanumeric()) || normalize_text(word).is_ascii()
}

fn is_unprintable(character: char) -> bool {
    is_invisible(character) || (character.is_control() && !"\n\r\t".contains(character))
}

fn is_homoglyph(character: char) -> bool {
    let is_exempt = matches!(
        character,
        // Latin letters (without the dotless i) and combining accents.
        '\0'..='\x7f' | '\u{a1}'..='\u{130}' | '\u{132}'..='\u{17e}' | '\u{300}'..='\u{36f}' | '\u{1e00}'..='\u{1eff}'
        // General and fullwidth punctuation.
        | '\u{2013}'..='\u{2026}' | '\u{ff00}'..='\u{ff0f}'
    );
    !is_exempt && !character.is_whitespace() && normalize_text(&character.to_string()).is_ascii()
}

fn format_code_point(character: char) -> String {
    format!("U+{:04X}", u32::from(character))
}

#[cfg(test)]
mod tests {
    use backstop_text::is_invisible;

    use super::render_with_code_points;

    #[test]
    fn marks_invisible_characters_and_homoglyphs() {
        let cases = [
            ("", ""),
            ("<b> &\ttext\n", "&lt;b&gt; &amp;\ttext\n"),
            ("año café…", "año café…"),
            ("日本語", "日本語"),
            ("a\u{200b}b", r#"a<mark class="odd">U+200B</mark>b"#),
            ("\u{b}", r#"<mark class="odd">U+000B</mark>"#),
            ("\u{e0041}", r#"<mark class="odd">U+E0041</mark>"#),
            ("b\u{430}nk", "b<mark class=\"odd\">\u{430}<sub>U+0430</sub></mark>nk"),
        ];
        for (text, expected) in cases {
            assert_eq!(render_with_code_points(text).into_string(), format!("<bdi>{expected}</bdi>"), "{text:?}");
        }
    }

    #[test]
    fn output_never_contains_an_invisible_character() {
        let alphabet = ['a', 'é', '\u{430}', ' ', '\n', '<', '\0', '\u{ad}', '\u{200b}', '\u{202e}', '\u{e0041}'];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..12).filter_map(|_| rng.choice(alphabet)).collect();
            assert!(!render_with_code_points(&text).into_string().contains(is_invisible), "{text:?}");
        }
    }
}
