//! Passes a request to a model, and its response, through every guard.
//!
//! `request` has the stages before the model, `upstream_call` calls it, and `response` has the stages after it.
//! They do the IO, through `clients`. The decisions are pure functions in `guards`.

mod agent_reports;
mod call_tokens;
mod classification;
mod clients;
mod context;
mod decision;
mod guarded_request;
mod guards;
mod plan_release;
mod proxy_routes;
mod relay;
mod request;
mod response;
mod response_chain;
mod shadow;
mod state;
#[cfg(test)]
mod testing;
mod upstream_call;

pub use agent_reports::{ToolResult, create_plan, record_tool_result};
pub use call_tokens::redeem_call_token;
pub use context::Phase;
pub use guards::scan_summary::ContentKind;
pub use proxy_routes::{build_router, is_passthrough_route};
pub use relay::{PendingResponse, RelayOutcome, guard_relayed_request};
pub use shadow::Enforcement;
pub use state::Pipeline;
