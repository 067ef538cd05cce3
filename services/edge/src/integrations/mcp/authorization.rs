//! Authorizes a call that has no conversation.

use backstop_bus::Bus;
use backstop_proto::{
    AuthorizationResult, AuthorizeCallsRequest, Call, Caller, Decision, DetachedCall, RpcError, Source,
};

/// Consumes an approved plan for `call`, if there is one.
pub async fn authorize_detached_call(
    bus: &Bus,
    caller: Caller,
    call: Call,
    source: Source,
    own_addresses: Vec<String>,
) -> Result<AuthorizationResult, RpcError> {
    let detached = Some(DetachedCall { caller: Some(caller), call: Some(call), source: Some(source) });
    let response = bus.call(AuthorizeCallsRequest { detached, own_addresses, ..Default::default() }).await?;
    // A gateway that predates `detached` sees no call, and allows that.
    let was_evaluated = response.is_action.len() == 1;
    match response.authorization {
        Some(authorization) if was_evaluated || authorization.decision() != Decision::Allow => Ok(authorization),
        _ => Err(RpcError::unavailable("the gateway gave no ruling")),
    }
}
