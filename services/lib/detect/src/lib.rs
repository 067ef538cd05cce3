//! The rule engine and the decision model, shared by the classifier and the scanner.

#![warn(clippy::string_slice)]

mod class;
mod dataset;
mod features;
mod linear_model;
mod literal_matcher;
mod prefilter;
mod required_literals;
mod rule_file;
mod rules;
mod text_variants;
mod train;
mod word_segmentation;

pub use class::Class;
pub use dataset::{Row, Surface, parse_rows};
pub use linear_model::{LANGUAGES, Model, Scores};
pub use rule_file::{Rule, RuleFile, expand_terms};
pub use rules::{Hit, Rules};
pub use text_variants::TextVariants;
pub use train::train_model;
