//! The decisions that the edge makes itself. They are pure: no IO, and no clock.

pub mod approved_plan;
pub mod classifier_refusal;
pub mod delimiters;
pub mod hosted_tools;
pub mod input_redaction;
pub mod link_allowlist;
pub mod provenance_records;
pub mod refused_turns;
mod relayed_results;
pub mod routing;
mod row_limit;
pub mod scan_summary;
pub mod taint;
pub mod token_limit;
mod untrusted_tags;
