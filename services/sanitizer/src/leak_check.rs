//! The result type of the stages that end a stream at a leak.

#[derive(Debug)]
pub struct LeakCheck {
    /// The text that may be passed to the next stage.
    pub safe_text: String,
    /// A leak follows `safe_text`.
    pub found_leak: bool,
}
