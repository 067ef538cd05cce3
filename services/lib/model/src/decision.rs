//! The outcome for a batch of calls, and the earlier approvals that bear on it.

use crate::{Effect, HoldReason, RefusalReason};

/// Where a value of a call appeared before the model wrote it.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    User,
    Operator,
    /// Holds the tool's name.
    TrustedTool(String),
    Approval,
    /// Holds the name of the tool or the document.
    Untrusted(String),
    Unknown,
}

impl Origin {
    pub fn is_trusted(&self) -> bool {
        !matches!(self, Self::Untrusted(_) | Self::Unknown)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArgumentProvenance {
    /// The argument's dotted path.
    pub argument: String,
    pub value: String,
    pub origin: Origin,
    /// The value is a recipient, or a link or an account anywhere in the call.
    pub is_destination: bool,
}

/// The evaluation of one call.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub effect: Effect,
    pub arguments: Vec<ArgumentProvenance>,
    /// `None` if the call could run by itself.
    pub hold_reason: Option<HoldReason>,
    /// A `Grant::Tool` would have let the call run.
    pub is_tool_grantable: bool,
    /// A `Grant::Recipient` for each recipient would have let the call run.
    pub are_recipients_trustable: bool,
}

/// Calls that arrive together get one decision.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Allow,
    Hold(HoldReason),
    Refuse(RefusalReason),
}

/// What an earlier approval still allows.
#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// A tool, for the rest of the conversation.
    Tool(String),
    /// A recipient of one tool, in every conversation of the same key and user.
    Recipient { tool: String, value: String },
    /// A link or an account that such a plan only mentioned. It is allowed in that argument, and never as a recipient.
    Mention { tool: String, argument: String, value: String },
    /// A recipient of a plan that was approved in this conversation. It only gives the value a trusted origin.
    ApprovedValue(String),
}
