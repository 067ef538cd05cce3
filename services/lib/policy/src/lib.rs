//! The gateway's decision as pure functions: no IO, and no clock.
//!
//! A call is parsed once into a [`CallAnalysis`]. [`decide`] then applies the ordered rules to it.

#![warn(clippy::indexing_slicing, clippy::string_slice)]

pub mod analysis;
pub mod provenance;
pub mod rules;
#[cfg(test)]
mod testing;

pub use analysis::{Analyzer, CallAnalysis};
pub use rules::{DecisionInput, Evaluation, decide};
