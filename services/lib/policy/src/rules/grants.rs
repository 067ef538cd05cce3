//! What an approval grants.

use backstop_config::Policy;
use backstop_model::Grant;

use crate::provenance::is_recipient;

/// A destination of an approved call.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub tool: &'a str,
    pub argument: &'a str,
    pub value: &'a str,
}

impl Destination<'_> {
    pub fn is_recipient(&self, policy: &Policy) -> bool {
        is_recipient(&policy.tools.get(self.tool), self.argument)
    }

    /// The grant from "trust this destination".
    pub fn trust(&self, policy: &Policy) -> Grant {
        let tool = self.tool.into();
        let value = self.value.into();
        if self.is_recipient(policy) {
            Grant::Recipient { tool, value }
        } else {
            Grant::Mention { tool, argument: self.argument.into(), value }
        }
    }

    /// The grant from a plain approval. Returns `None` for a link or an account that the call only mentions.
    pub fn to_approval_grant(&self, policy: &Policy) -> Option<Grant> {
        self.is_recipient(policy).then(|| Grant::ApprovedValue(self.value.into()))
    }
}
