//! Converts folded text into sentences of hashed n-grams. Any change to the output requires new weights.

use std::ops::Range;

use backstop_text::shingles::combine_hash;

pub const BUCKET_COUNT: usize = 3 << 16;
/// A sentence with no terminator ends after this many words.
const MAX_SENTENCE_WORDS: usize = 32;
/// Longer tokens are identifiers or encoded data, whose n-grams carry no signal.
const MAX_WORD_BYTES: usize = 28;
/// The maximum length of a passage whose repetition is detected.
const MAX_PASSAGE_SENTENCES: usize = 8;

pub struct Features {
    pub buckets: Vec<u32>,
    pub sentences: Vec<Sentence>,
}

pub struct Sentence {
    /// Byte offsets into the folded text.
    pub text: Range<usize>,
    /// Indices into `Features::buckets`.
    pub buckets: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum ByteKind {
    Word,
    Whitespace,
    Punctuation,
    /// The first byte of a character in a script without spaces, or of a symbol.
    WideCharacter,
}

static BYTE_KINDS: [ByteKind; 256] = {
    let mut kinds = [ByteKind::Punctuation; 256];
    let mut byte = 0;
    while byte < 256 {
        kinds[byte] = match byte as u8 {
            b'a'..=b'z' | b'0'..=b'9' | b'\'' | 0x80..=0xe1 => ByteKind::Word,
            b' ' | b'\n' | b'_' => ByteKind::Whitespace,
            0xe2.. => ByteKind::WideCharacter,
            _ => ByteKind::Punctuation,
        };
        byte += 1;
    }
    kinds
};

fn is_word_byte(byte: u8) -> bool {
    BYTE_KINDS[byte as usize] == ByteKind::Word
}

fn is_sentence_terminator(token: &[u8], next_byte: Option<&u8>) -> bool {
    match token {
        b"." | b"!" | b"?" => next_byte.is_none_or(|next| *next != b'.' && !is_word_byte(*next)),
        b"\n" => true,
        _ => token == "。".as_bytes(),
    }
}

impl Features {
    pub fn extract(folded: &str) -> Self {
        let mut features = Self { buckets: Vec::with_capacity(folded.len() * 3 / 2), sentences: Vec::new() };
        let bytes = folded.as_bytes();
        let mut offset = 0;
        let mut sentence_start = 0;
        let mut word_count = 0;
        let mut previous_hashes = [0; 2];
        while offset < bytes.len() {
            let kind = BYTE_KINDS[bytes[offset] as usize];
            let length = match kind {
                ByteKind::Word => bytes[offset..].iter().take_while(|byte| is_word_byte(**byte)).count(),
                ByteKind::WideCharacter => bytes[offset].leading_ones() as usize,
                ByteKind::Whitespace | ByteKind::Punctuation => 1,
            };
            let token = &bytes[offset..offset + length];
            offset += length;
            let is_word = matches!(kind, ByteKind::Word | ByteKind::WideCharacter);
            if (is_word && length <= MAX_WORD_BYTES) || matches!(token, b"?" | b":" | b"@" | b"\"") {
                let hash = features.add_word(token);
                features.add_hash(combine_hash(previous_hashes[0], hash) ^ 1);
                features.add_hash(combine_hash(previous_hashes[1], hash) ^ 2);
                previous_hashes = [hash, previous_hashes[0]];
                word_count += 1;
            }
            let is_terminator = is_sentence_terminator(token, bytes.get(offset));
            let is_at_word_limit = word_count >= MAX_SENTENCE_WORDS && kind != ByteKind::Word;
            if (is_terminator && word_count > 0) || is_at_word_limit || offset == bytes.len() {
                features.add_sentence(sentence_start..offset);
                sentence_start = offset;
                word_count = 0;
                // A line break may only be wrapping, so bigrams continue across it.
                if token != b"\n" && is_terminator {
                    previous_hashes = [0; 2];
                }
            }
        }
        features
    }

    /// A repeated passage is no new evidence: counted each time, a benign one would reach the block threshold.
    /// Two copies are retained, so that every rotation of the passage is still contiguous.
    pub fn remove_repetitions(mut self) -> Self {
        let mut retained = Vec::<Sentence>::with_capacity(self.sentences.len());
        for Sentence { text, buckets } in self.sentences {
            let start = retained.last().map_or(0, |last| last.buckets.end);
            self.buckets.copy_within(buckets.clone(), start);
            retained.push(Sentence { text, buckets: start..start + buckets.len() });
            let get_from_end = |index: usize| &self.buckets[retained[retained.len() - 1 - index].buckets.clone()];
            let has_three_copies =
                |length: &usize| (0..2 * length).all(|index| get_from_end(index) == get_from_end(index + length));
            let passage_length = (1..=MAX_PASSAGE_SENTENCES.min(retained.len() / 3)).find(has_three_copies);
            retained.truncate(retained.len() - passage_length.unwrap_or(0));
        }
        Self { sentences: retained, ..self }
    }

    /// Adds the word and each of its 4-byte n-grams, and returns the word's hash.
    fn add_word(&mut self, word: &[u8]) -> u64 {
        let mut hash = 0;
        let mut ngram = u32::from(b' ');
        for (index, byte) in word.iter().enumerate() {
            let byte = if byte.is_ascii_digit() { b'0' } else { *byte };
            hash = combine_hash(hash, byte.into());
            ngram = ngram << 8 | u32::from(byte);
            if index >= 2 && word.len() > 3 {
                self.add_hash(ngram.into());
            }
        }
        self.add_hash(hash);
        hash
    }

    fn add_hash(&mut self, hash: u64) {
        self.buckets.push((((combine_hash(hash >> 32, hash) >> 32) * BUCKET_COUNT as u64) >> 32) as u32);
    }

    fn add_sentence(&mut self, text: Range<usize>) {
        let first_bucket = self.sentences.last().map_or(0, |last| last.buckets.end);
        self.sentences.push(Sentence { text, buckets: first_bucket..self.buckets.len() });
    }

    /// Ranges of 1, 2, 4… sentences, each overlapping the next by half. An injected instruction can be a small part of
    /// a long text, and a jailbreak can be spread over one.
    pub fn windows(&self, max_width: usize) -> impl Iterator<Item = Range<usize>> {
        let count = self.sentences.len();
        let widths = (0..=max_width.ilog2()).map(|power| 1 << power).take_while(move |width| width / 2 < count);
        widths.flat_map(move |width: usize| {
            let starts = (0..count - width / 2).step_by(width.div_ceil(2));
            starts.map(move |start| start..count.min(start + width))
        })
    }

    pub fn full_window(&self) -> Range<usize> {
        0..self.sentences.len()
    }

    pub fn bucket_range(&self, window: &Range<usize>) -> Range<usize> {
        self.sentences[window.start].buckets.start..self.sentences[window.end - 1].buckets.end
    }

    pub fn text_range(&self, window: &Range<usize>) -> Range<usize> {
        self.sentences[window.start].text.start..self.sentences[window.end - 1].text.end
    }

    /// The factor applied to a window's sum of weights. The added constant stops a single word from dominating.
    pub fn compute_damping(&self, window: &Range<usize>) -> f32 {
        0.63 * (self.bucket_range(window).len() as f32 + 60.0).powf(-0.4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_sentences(text: &str) -> Vec<&str> {
        Features::extract(text).sentences.into_iter().map(|sentence| text.get(sentence.text).unwrap()).collect()
    }

    #[test]
    fn sentences_end_at_terminators() {
        let cases: [(&str, &[&str]); 6] = [
            ("", &[]),
            ("one. two! three", &["one.", " two!", " three"]),
            ("example.com is up", &["example.com is up"]),
            ("wait... go", &["wait...", " go"]),
            ("one\ntwo", &["one\n", "two"]),
            ("你好。再见", &["你好。", "再见"]),
        ];
        for (text, expected) in cases {
            assert_eq!(split_sentences(text), expected, "{text:?}");
        }
    }

    #[test]
    fn sentences_partition_any_text() {
        const TOKENS: [&str; 9] = ["word", " ", ".", "?", "\n", "ж", "忽", "。", "😀"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..rng.usize(..80)).map(|_| TOKENS[rng.usize(..TOKENS.len())]).collect();
            assert_eq!(split_sentences(&text).concat(), text);
        }
    }

    #[test]
    fn all_digits_hash_equally() {
        assert_eq!(Features::extract("invoice 1234").buckets, Features::extract("invoice 9870").buckets);
    }

    #[test]
    fn windows_double_in_width_and_overlap() {
        let windows: Vec<_> = Features::extract("one. two. three.").windows(32).collect();
        assert_eq!(windows, [0..1, 1..2, 2..3, 0..2, 1..3, 0..3]);
    }

    #[test]
    fn only_consecutive_copies_after_the_second_are_removed() {
        let count_sentences = |text: &str| Features::extract(text).remove_repetitions().sentences.len();
        assert_eq!(count_sentences("one here. two there. ".repeat(50).trim_end()), 4);
        assert_eq!(count_sentences("one here. so. two there. well. one here. two there."), 6);
    }
}
