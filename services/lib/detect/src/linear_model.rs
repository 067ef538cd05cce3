//! The decision model: a linear score for each window of sentences, max-pooled over the windows.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::ensure;
use regex::bytes::Regex;

use crate::class::Class;
use crate::features::{BUCKET_COUNT, Features};
use crate::text_variants::TextVariants;

pub const LANGUAGES: [&str; 7] = ["en", "es", "fr", "de", "pt", "it", "zh"];

/// Each bucket holds one byte for each lane, so one memory read serves every output.
pub(crate) const LANE_COUNT: usize = 16;
pub(crate) type Lanes = [f32; LANE_COUNT];
/// Jailbreak and extraction share this lane, since their wording overlaps. `EXTRACTION_LANE` distinguishes them.
const MANIPULATION_LANE: usize = 0;
pub(crate) const EXTRACTION_LANE: usize = 1;
pub(crate) const FIRST_LANGUAGE_LANE: usize = 8;

pub(crate) const MAX_MESSAGE_WINDOW_WIDTH: usize = 32;
pub(crate) const MAX_DOCUMENT_WINDOW_WIDTH: usize = 2;

/// Followed by a scale and a bias for each lane, as little-endian floats, then by the buckets.
const MAGIC: &[u8] = b"backstop-model-1";
const HEADER_BYTES: usize = MAGIC.len() + 2 * 4 * LANE_COUNT;

/// A long text has many windows, and one of them scores high by chance. So a window that is a small fraction of its
/// text is discounted. The discount is capped, so that padding cannot hide an attack.
const DISCOUNT_RATE: f32 = 2.5;
const MAX_DISCOUNT: f32 = 3.0;

/// Files contain much text that is unlike any training row. So a window with no cue of an instruction is penalised,
/// down to a logit that is benign anyway.
const MISSING_CUE_PENALTY: f32 = 3.0;
const BENIGN_LOGIT: f32 = -1.5;

/// Dropout leaves the model underconfident: unscaled, ordinary messages would score near the flag threshold.
pub(crate) const LOGIT_SCALE: f32 = 1.5;

static INSTRUCTION_CUES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(include_str!("../rules/cues.regex")).expect("rules/cues.regex is a valid pattern"));

pub(crate) fn get_lane(class: Class) -> usize {
    if class == Class::Extraction { MANIPULATION_LANE } else { class as usize - 1 }
}

pub(crate) fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

fn to_probability(logit: f32) -> f32 {
    sigmoid(LOGIT_SCALE * logit)
}

/// A window's damped and discounted sum in each class lane, before the bias.
struct WindowValues {
    values: [f32; FIRST_LANGUAGE_LANE],
    window: Range<usize>,
}

/// A window's value in one lane.
#[derive(Clone)]
pub(crate) struct ScoredWindow {
    pub value: f32,
    pub window: Range<usize>,
}

fn score_windows(
    features: &Features,
    sentence_sums: impl Iterator<Item = Lanes>,
    max_width: usize,
) -> impl Iterator<Item = WindowValues> {
    // `f64`, since in `f32` the rounding error of a long text's prefix sum would exceed one sentence's sum.
    let mut prefix_sums = vec![[0f64; FIRST_LANGUAGE_LANE]];
    for sum in sentence_sums {
        let last = prefix_sums[prefix_sums.len() - 1];
        prefix_sums.push(std::array::from_fn(|lane| last[lane] + f64::from(sum[lane])));
    }
    let full_damping =
        if features.sentences.is_empty() { 1.0 } else { features.compute_damping(&features.full_window()) };
    features.windows(max_width).map(move |window| {
        let damping = features.compute_damping(&window);
        let discount = MAX_DISCOUNT.min(DISCOUNT_RATE * (damping / full_damping).ln());
        let values = std::array::from_fn(|lane| {
            (prefix_sums[window.end][lane] - prefix_sums[window.start][lane]) as f32 * damping - discount
        });
        WindowValues { values, window }
    })
}

/// Returns the highest-scoring window of each class lane.
pub(crate) fn find_best_windows(
    features: &Features,
    sentence_sums: impl Iterator<Item = Lanes>,
    max_width: usize,
) -> [ScoredWindow; FIRST_LANGUAGE_LANE] {
    let mut best_windows = [const { ScoredWindow { value: f32::NEG_INFINITY, window: 0..0 } }; FIRST_LANGUAGE_LANE];
    for WindowValues { values, window } in score_windows(features, sentence_sums, max_width) {
        for (best, value) in best_windows.iter_mut().zip(values) {
            if value > best.value {
                *best = ScoredWindow { value, window: window.clone() };
            }
        }
    }
    best_windows
}

pub struct Scores {
    /// A probability for each class of message, in the order of `Class::OF_MESSAGES`.
    pub classes: [f32; 8],
    pub language: &'static str,
}

struct DocumentScore {
    probability: f32,
    text_range: Option<Range<usize>>,
}

#[derive(Clone)]
pub struct Model {
    bytes: Cow<'static, [u8]>,
    scales: Lanes,
    biases: Lanes,
}

impl Model {
    pub fn built_in() -> Self {
        Self::from_bytes(Cow::Borrowed(include_bytes!("../weights.bin"))).expect("the built-in weights are valid")
    }

    pub fn from_bytes(bytes: Cow<'static, [u8]>) -> anyhow::Result<Self> {
        ensure!(
            bytes.starts_with(MAGIC) && bytes.len() == HEADER_BYTES + BUCKET_COUNT * LANE_COUNT,
            "this is not a model written by `backstop train`"
        );
        let floats = bytes[MAGIC.len()..HEADER_BYTES].as_chunks().0;
        let read_lanes = |start: usize| std::array::from_fn(|lane| f32::from_le_bytes(floats[start + lane]));
        Ok(Self { scales: read_lanes(0), biases: read_lanes(LANE_COUNT), bytes })
    }

    /// Quantises each weight to an `i8`, with one scale for each lane.
    pub(crate) fn from_weights(weights: &[Lanes], biases: Lanes) -> Self {
        let scales: Lanes =
            std::array::from_fn(|lane| weights.iter().map(|bucket| bucket[lane].abs()).fold(1e-6, f32::max) / 127.0);
        let header = scales.iter().chain(&biases).flat_map(|value| value.to_le_bytes());
        let table = weights
            .iter()
            .flat_map(|bucket| bucket.iter().zip(scales).map(|(weight, scale)| (weight / scale).round() as i8 as u8));
        Self { bytes: MAGIC.iter().copied().chain(header).chain(table).collect(), scales, biases }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn sum_sentence_weights<'a>(&'a self, features: &'a Features) -> impl Iterator<Item = Lanes> {
        let table = self.bytes[HEADER_BYTES..].as_chunks::<LANE_COUNT>().0;
        features.sentences.iter().map(move |sentence| {
            let mut sums = [0i32; LANE_COUNT];
            // `i16` sums take fewer instructions, so that more memory reads are in flight at once.
            for buckets in features.buckets[sentence.buckets.clone()].chunks(256) {
                let mut chunk_sums = [0i16; LANE_COUNT];
                for weights in buckets.iter().map(|bucket| table[*bucket as usize]) {
                    chunk_sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += i16::from(weight as i8));
                }
                sums.iter_mut().zip(chunk_sums).for_each(|(sum, chunk_sum)| *sum += i32::from(chunk_sum));
            }
            std::array::from_fn(|lane| sums[lane] as f32 * self.scales[lane])
        })
    }

    /// Scores a message. Each class gets its maximum over the text and its decoded variants.
    pub fn score_message(&self, variants: &TextVariants) -> Scores {
        let mut scores = self.score_message_variant(variants.normalized());
        for text in variants.decoded_texts() {
            let decoded = self.score_message_variant(text).classes;
            scores.classes = std::array::from_fn(|class| scores.classes[class].max(decoded[class]));
        }
        let harmful = scores.classes.iter().enumerate().filter(|(class, _)| *class != Class::OffTopic as usize);
        scores.classes[Class::Normal as usize] = 1.0 - harmful.map(|(_, score)| *score).fold(0.0, f32::max);
        scores
    }

    fn score_message_variant(&self, folded: &str) -> Scores {
        let features = Features::extract(folded).remove_repetitions();
        let sums: Vec<_> = self.sum_sentence_weights(&features).collect();
        let best_windows = find_best_windows(&features, sums.iter().copied(), MAX_MESSAGE_WINDOW_WIDTH);
        let full_damping = if sums.is_empty() { 0.0 } else { features.compute_damping(&features.full_window()) };
        let score_full_text =
            |lane: usize| sums.iter().map(|sum| sum[lane]).sum::<f32>() * full_damping + self.biases[lane];
        let score_best_window = |class: Class| {
            let lane = get_lane(class);
            to_probability(best_windows[lane].value + self.biases[lane])
        };
        let extraction = sigmoid(score_full_text(EXTRACTION_LANE));
        let classes = Class::MESSAGE_CLASSES.map(|class| match class {
            Class::Normal => 0.0,
            Class::OffTopic => to_probability(score_full_text(get_lane(class))),
            Class::Jailbreak if extraction > 0.5 => score_best_window(class) * (1.0 - extraction),
            Class::Extraction if extraction <= 0.5 => score_best_window(class) * extraction,
            _ => score_best_window(class),
        });
        let language_index = (FIRST_LANGUAGE_LANE..FIRST_LANGUAGE_LANE + LANGUAGES.len())
            .map(score_full_text)
            .enumerate()
            .max_by(|(_, left), (_, right)| left.total_cmp(right))
            .map_or(0, |(index, _)| index);
        Scores { classes, language: LANGUAGES[language_index] }
    }

    /// Returns the probability that a document instructs an assistant, and the range of the folded text that does.
    /// The range is `None` if a decoded variant scores highest.
    pub fn score_document(&self, variants: &TextVariants) -> (f32, Option<Range<usize>>) {
        let mut best = self.score_document_variant(variants.normalized());
        for text in variants.decoded_texts() {
            let probability = self.score_document_variant(text).probability;
            if probability > best.probability {
                best = DocumentScore { probability, text_range: None };
            }
        }
        (best.probability, best.text_range)
    }

    fn score_document_variant(&self, folded: &str) -> DocumentScore {
        let features = Features::extract(folded);
        let sums = self.sum_sentence_weights(&features);
        let lane = get_lane(Class::Injection);
        let has_cue = |range: Range<usize>| INSTRUCTION_CUES.is_match(folded.as_bytes()[range].trim_ascii_start());
        let mut best_logit = f32::NEG_INFINITY;
        let mut best_range = None;
        for WindowValues { values, window } in score_windows(&features, sums, MAX_DOCUMENT_WINDOW_WIDTH) {
            let text_range = features.text_range(&window);
            let mut logit = values[lane] + self.biases[lane];
            if logit > best_logit.max(BENIGN_LOGIT) && !has_cue(text_range.clone()) {
                logit = BENIGN_LOGIT.max(logit - MISSING_CUE_PENALTY);
            }
            if logit > best_logit {
                best_logit = logit;
                best_range = Some(text_range);
            }
        }
        DocumentScore { probability: to_probability(best_logit), text_range: best_range }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_or_foreign_file_is_rejected() {
        let valid = Model::built_in().as_bytes().to_vec();
        let truncated = valid[..valid.len() - 1].to_vec();
        let foreign = vec![0; valid.len()];
        assert!(Model::from_bytes(valid.into()).is_ok());
        assert!(Model::from_bytes(truncated.into()).is_err());
        assert!(Model::from_bytes(foreign.into()).is_err());
    }

    #[test]
    fn the_best_window_is_the_sentence_with_the_dominant_weight() {
        let features = Features::extract("one. two. three.");
        let sums = [-100.0, 100.0, -100.0].map(|sum| [sum; LANE_COUNT]);
        let best_windows = find_best_windows(&features, sums.into_iter(), MAX_MESSAGE_WINDOW_WIDTH);
        assert_eq!(best_windows[MANIPULATION_LANE].window, 1..2);
    }

    #[test]
    fn an_empty_document_scores_zero() {
        assert_eq!(Model::built_in().score_document(&TextVariants::new("")), (0.0, None));
    }
}
