//! An honest tool definition instructs the model too, so the detection model must be nearly certain to flag one.

use backstop_proto::ScanResponse;

const MODEL_THRESHOLD: f32 = 0.995;

/// A flag that a rule raised stays.
pub fn clear_weak_flags(report: &mut ScanResponse) {
    for fragment in &mut report.fragments {
        fragment.flagged &= fragment.rule != "model" || fragment.score >= MODEL_THRESHOLD;
    }
    report.flagged = report.get_top_finding().is_some();
}
