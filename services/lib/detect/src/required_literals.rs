//! Derives from a pattern the literals that each of its matches must contain, and their offsets.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use crate::literal_matcher::MIN_LITERAL_BYTES;

pub type LiteralSet = BTreeSet<Vec<u8>>;

/// The assumed upper bounds of a match, and of a word in a match.
pub const MAX_MATCH_BYTES: usize = 400;
const MAX_WORD_BYTES: usize = 48;
const MAX_CLASS_SIZE: usize = 4;
const MAX_LITERAL_COUNT: usize = 24;
const MAX_SEQUENCE_COUNT: usize = 12;

/// One of `alternatives` occurs in a segment of the match. If every segment had its maximum length, this one would
/// span `start..end`.
#[derive(Clone)]
pub struct RequiredLiteral {
    pub alternatives: LiteralSet,
    pub start: usize,
    pub end: usize,
}

/// Longer literals filter better, and then fewer alternatives.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Selectivity {
    min_length: usize,
    alternative_count: Reverse<usize>,
}

impl RequiredLiteral {
    fn selectivity(&self) -> Selectivity {
        let min_length = self.alternatives.iter().map(|literal| literal.trim_ascii().len()).min().unwrap_or(0);
        Selectivity { min_length: min_length.min(6), alternative_count: Reverse(self.alternatives.len()) }
    }
}

/// The literals that one path through a pattern requires, in order.
#[derive(Clone, Default)]
pub struct LiteralSequence {
    pub literals: Vec<RequiredLiteral>,
    pub max_length: usize,
}

impl LiteralSequence {
    fn append(&mut self, next: &Self) {
        let offset = self.max_length;
        self.literals.extend(next.literals.iter().map(|literal| RequiredLiteral {
            alternatives: literal.alternatives.clone(),
            start: offset + literal.start,
            end: offset + literal.end,
        }));
        self.max_length += next.max_length;
    }

    /// Returns one sequence that is satisfied whenever any of `sequences` is.
    fn merge(sequences: Vec<Self>) -> Self {
        let max_length = sequences.iter().map(|sequence| sequence.max_length).max().unwrap_or(0);
        let mut alternatives = LiteralSet::new();
        for sequence in sequences {
            let Some(most_selective) = sequence.literals.into_iter().max_by_key(RequiredLiteral::selectivity) else {
                return Self { literals: Vec::new(), max_length };
            };
            alternatives.extend(most_selective.alternatives);
        }
        Self { literals: vec![RequiredLiteral { alternatives, start: 0, end: max_length }], max_length }
    }
}

/// Every match of `pattern` satisfies one of the returned sequences.
pub fn extract_sequences(pattern: &Hir) -> Vec<LiteralSequence> {
    Constraint::from_hir(pattern).into_sequences()
}

/// What a subexpression implies about the text that it matches.
enum Constraint {
    Equals(LiteralSet),
    Contains(Vec<LiteralSequence>),
}

fn is_word_class(hir: &Hir) -> bool {
    let HirKind::Class(Class::Bytes(class)) = hir.kind() else { return false };
    let is_word_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_'-".contains(&byte);
    class.iter().all(|range| (range.start()..=range.end()).all(is_word_byte))
}

impl Constraint {
    fn from_max_length(max_length: usize) -> Self {
        Self::Contains(vec![LiteralSequence { literals: Vec::new(), max_length }])
    }

    fn from_hir(hir: &Hir) -> Self {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => Self::Equals([Vec::new()].into()),
            HirKind::Literal(literal) => Self::Equals([literal.0.to_vec()].into()),
            HirKind::Class(Class::Bytes(class)) => {
                let bytes: Vec<_> =
                    class.iter().flat_map(|range| range.start()..=range.end()).take(MAX_CLASS_SIZE + 1).collect();
                if bytes.len() <= MAX_CLASS_SIZE {
                    Self::Equals(bytes.into_iter().map(|byte| vec![byte]).collect())
                } else {
                    Self::from_max_length(1)
                }
            }
            HirKind::Class(Class::Unicode(_)) => Self::from_max_length(4),
            HirKind::Capture(capture) => Self::from_hir(&capture.sub),
            HirKind::Repetition(repetition) => Self::from_repetition(repetition),
            HirKind::Concat(segments) => Self::from_concatenation(segments),
            HirKind::Alternation(branches) => Self::from_alternation(branches),
        }
    }

    fn from_repetition(repetition: &Repetition) -> Self {
        match Self::from_hir(&repetition.sub) {
            Self::Equals(mut literals) if repetition.min == 0 && repetition.max == Some(1) => {
                literals.insert(Vec::new());
                Self::Equals(literals)
            }
            constraint => {
                let default_max = if is_word_class(&repetition.sub) { MAX_WORD_BYTES } else { MAX_MATCH_BYTES };
                let max_count = repetition.max.map_or(default_max, |max| max as usize);
                let mut sequence = LiteralSequence::merge(constraint.into_sequences());
                sequence.max_length = MAX_MATCH_BYTES.min(sequence.max_length * max_count);
                if repetition.min == 0 {
                    sequence.literals.clear();
                }
                Self::Contains(vec![sequence])
            }
        }
    }

    fn from_concatenation(segments: &[Hir]) -> Self {
        let mut constraints = Vec::new();
        for constraint in segments.iter().map(Self::from_hir) {
            match (constraints.last_mut(), constraint) {
                (Some(Self::Equals(prefixes)), Self::Equals(suffixes))
                    if suffixes.len() == 1
                        || prefixes.len() == 1
                        || prefixes.len() * suffixes.len() <= MAX_LITERAL_COUNT =>
                {
                    *prefixes = prefixes
                        .iter()
                        .flat_map(|prefix| suffixes.iter().map(move |suffix| [&prefix[..], suffix].concat()))
                        .collect();
                }
                (_, constraint) => constraints.push(constraint),
            }
        }
        if constraints.len() == 1 {
            return constraints.remove(0);
        }
        let mut sequences = vec![LiteralSequence::default()];
        for mut suffixes in constraints.into_iter().map(Self::into_sequences) {
            let prefix_count = sequences.len();
            if prefix_count * suffixes.len() > MAX_SEQUENCE_COUNT.max(prefix_count).max(suffixes.len()) {
                suffixes = vec![LiteralSequence::merge(suffixes)];
            }
            sequences = std::iter::repeat_n(sequences, suffixes.len()).flatten().collect();
            for (index, sequence) in sequences.iter_mut().enumerate() {
                sequence.append(&suffixes[index / prefix_count]);
            }
        }
        Self::Contains(sequences)
    }

    fn from_alternation(branches: &[Hir]) -> Self {
        let mut exact = LiteralSet::new();
        let mut sequences = Vec::new();
        for branch in branches.iter().map(Self::from_hir) {
            match branch {
                Self::Equals(literals) => exact.extend(literals),
                Self::Contains(branch_sequences) => sequences.extend(branch_sequences),
            }
        }
        if sequences.is_empty() {
            return Self::Equals(exact);
        }
        if !exact.is_empty() {
            sequences.extend(Self::Equals(exact).into_sequences());
        }
        // Sequences of a single literal lose no selectivity when they are merged.
        let (singletons, mut sequences): (Vec<_>, Vec<_>) =
            sequences.into_iter().partition(|sequence| sequence.literals.len() == 1);
        if !singletons.is_empty() {
            sequences.push(LiteralSequence::merge(singletons));
        }
        Self::Contains(sequences)
    }

    fn into_sequences(self) -> Vec<LiteralSequence> {
        match self {
            Self::Contains(sequences) => sequences,
            Self::Equals(alternatives) => {
                let max_length = alternatives.iter().map(Vec::len).max().unwrap_or(0);
                let literal = RequiredLiteral { alternatives, start: 0, end: max_length };
                // A shorter literal occurs in nearly any text.
                let is_selective = literal.selectivity().min_length >= MIN_LITERAL_BYTES;
                let literals = if is_selective { vec![literal] } else { Vec::new() };
                vec![LiteralSequence { literals, max_length }]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_literal(literal: &RequiredLiteral) -> String {
        let alternatives: Vec<_> = literal.alternatives.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
        alternatives.join("|")
    }

    #[test]
    fn required_literals_and_maximum_lengths() {
        let cases: [(&str, &[&str], usize); 7] = [
            ("abc", &["abc"], 3),
            ("ab", &[], 2),
            ("colou?r", &["color|colour"], 6),
            ("(?:abc|xyz)def", &["abcdef|xyzdef"], 6),
            (r"abc\w+xyz", &["abc", "xyz"], 6 + MAX_WORD_BYTES),
            ("(?:abc)+", &["abc"], MAX_MATCH_BYTES),
            ("(?:abc)*", &[], MAX_MATCH_BYTES),
        ];
        for (pattern, expected_literals, expected_length) in cases {
            let hir = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).unwrap();
            let sequences = extract_sequences(&hir);
            assert_eq!(sequences.len(), 1, "{pattern}");
            let literals: Vec<_> = sequences[0].literals.iter().map(format_literal).collect();
            assert_eq!(literals, expected_literals, "{pattern}");
            assert_eq!(sequences[0].max_length, expected_length, "{pattern}");
        }
    }
}
