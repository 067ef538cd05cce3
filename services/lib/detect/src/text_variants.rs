//! The input of the rules and the model.

use backstop_text::{TextVariant, deobfuscate_text, normalize_text};

/// A text folded for matching, with every deobfuscated variant that a language model might infer from it.
pub struct TextVariants {
    folded: String,
    /// Also folded. The rules search all of them, and the model scores those that were decoded.
    deobfuscated: Vec<TextVariant>,
}

impl TextVariants {
    pub fn new(text: &str) -> Self {
        let mut deobfuscated = deobfuscate_text(text);
        for variant in &mut deobfuscated {
            variant.text = normalize_text(&variant.text);
        }
        Self { folded: normalize_text(text), deobfuscated }
    }

    pub fn normalized(&self) -> &str {
        &self.folded
    }

    pub(crate) fn deobfuscated(&self) -> &[TextVariant] {
        &self.deobfuscated
    }

    pub(crate) fn decoded_texts(&self) -> impl Iterator<Item = &str> {
        self.deobfuscated.iter().filter(|variant| variant.decoded).map(|variant| variant.text.as_str())
    }
}
