//! Finds thousands of short literals at once.
//!
//! An automaton for them takes megabytes, and would miss the CPU cache at every byte. This table fits in the cache.

use foldhash::HashMap;

pub const MIN_LITERAL_BYTES: usize = 3;
/// A longer literal is matched by its prefix, which filters nearly as well.
const MAX_LITERAL_BYTES: usize = size_of::<u64>();

const IS_PREFIX: u8 = 1;
const IS_LITERAL: u8 = 1 << 4;

pub struct LiteralMatcher {
    /// Keyed by the literal's bytes, packed into a little-endian integer.
    ids: HashMap<u64, u32>,
    /// Indexed by the hash of packed bytes: whether they may be a literal, and whether they may be a prefix of one.
    hints: Box<[u8; 1 << 16]>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    pub offset: u32,
    pub literal_id: u32,
}

fn take_prefix(packed: u64, length: usize) -> u64 {
    packed & (u64::MAX >> (8 * (MAX_LITERAL_BYTES - length)))
}

fn get_hint_index(packed: u64, length: usize) -> usize {
    (backstop_text::shingles::combine_hash(0, take_prefix(packed, length)) >> 48) as usize
}

/// Lengths use different bits of a hint, which reduces false positives.
fn get_hint_shift(length: usize) -> usize {
    length % 4
}

impl Default for LiteralMatcher {
    fn default() -> Self {
        Self { ids: HashMap::default(), hints: Box::new([0; 1 << 16]) }
    }
}

impl LiteralMatcher {
    pub fn literal_count(&self) -> usize {
        self.ids.len()
    }

    /// Returns the literal's id.
    pub fn add_literal(&mut self, literal: &[u8]) -> u32 {
        let length = literal.len().min(MAX_LITERAL_BYTES);
        let packed = literal[..length].iter().rev().fold(0, |packed, byte| packed << 8 | u64::from(*byte));
        for prefix_length in MIN_LITERAL_BYTES..=length {
            let flag = if prefix_length == length { IS_LITERAL } else { IS_PREFIX };
            self.hints[get_hint_index(packed, prefix_length)] |= flag << get_hint_shift(prefix_length);
        }
        let next_id = self.literal_count() as u32;
        *self.ids.entry(packed).or_insert(next_id)
    }

    /// Returns every occurrence, sorted by offset.
    pub fn find_occurrences(&self, text: &[u8]) -> Vec<Occurrence> {
        let padded = [text, &[0; MAX_LITERAL_BYTES]].concat();
        let read_packed = |offset: usize| padded[offset..].first_chunk().copied().map_or(0, u64::from_le_bytes);
        let mut offsets: Vec<_> = (0..text.len() as u32).collect();
        let mut length_masks = vec![0u8; text.len()];
        // Each length leaves fewer offsets. No branch depends on the text, since it would be mispredicted.
        for length in MIN_LITERAL_BYTES..=MAX_LITERAL_BYTES {
            let mut retained_count = 0;
            for index in 0..offsets.len() {
                let offset = offsets[index];
                let hint = self.hints[get_hint_index(read_packed(offset as usize), length)] >> get_hint_shift(length);
                length_masks[offset as usize] |= u8::from(hint & IS_LITERAL != 0) << (length - MIN_LITERAL_BYTES);
                offsets[retained_count] = offset;
                retained_count += usize::from(hint & IS_PREFIX);
            }
            offsets.truncate(retained_count);
        }
        let mut occurrences = Vec::with_capacity(text.len() / 2);
        for (offset, mut length_mask) in length_masks.into_iter().enumerate() {
            while length_mask != 0 {
                let length = MIN_LITERAL_BYTES + length_mask.trailing_zeros() as usize;
                if let Some(&literal_id) = self.ids.get(&take_prefix(read_packed(offset), length)) {
                    occurrences.push(Occurrence { offset: offset as u32, literal_id });
                }
                length_mask &= length_mask - 1;
            }
        }
        occurrences
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_result_equals_that_of_a_naive_search() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_bytes = |min_length: usize, max_length: usize| -> Vec<u8> {
            (0..rng.usize(min_length..max_length)).map(|_| b"ab \xc3"[rng.usize(..4)]).collect()
        };
        let literals: Vec<_> = (0..300).map(|_| generate_bytes(MIN_LITERAL_BYTES, 12)).collect();
        let mut matcher = LiteralMatcher::default();
        let ids: Vec<_> = literals.iter().map(|literal| matcher.add_literal(literal)).collect();
        for text in (0..100).map(|_| generate_bytes(0, 60)) {
            let mut expected = BTreeSet::new();
            for (literal, &literal_id) in literals.iter().zip(&ids) {
                let prefix = &literal[..literal.len().min(MAX_LITERAL_BYTES)];
                let offsets = (0..text.len()).filter(|offset| text[*offset..].starts_with(prefix));
                expected.extend(offsets.map(|offset| Occurrence { offset: offset as u32, literal_id }));
            }
            let actual = matcher.find_occurrences(&text);
            assert!(actual.is_sorted_by_key(|occurrence| occurrence.offset));
            assert_eq!(BTreeSet::from_iter(actual), expected);
        }
    }
}
