//! The typed security state that guards decide on. Services convert wire messages to it at their boundary.

mod call;
mod conversation;
mod decision;
mod effect;
mod plan;
mod reason;
mod taint;

pub use call::{CallKind, CallMatcher, ToolCall};
pub use conversation::{Conversation, Message, Role, ToolResult, UntrustedContent};
pub use decision::{ArgumentProvenance, Decision, Grant, Origin, Step};
pub use effect::Effect;
pub use plan::{ClaimFailure, DecidedBy, GrantScope, PlanEvent, PlanEventKind, PlanOrigin, PlanState, StepOutcome};
pub use reason::{HoldReason, Limit, RefusalReason};
pub use taint::{TaintLevel, TaintSource, Visibility};

/// The page on which a plan is approved, without the plan's id.
pub const APPROVAL_PATH: &str = "/console/plans/";
