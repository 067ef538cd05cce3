//! What a tool call does.

use serde::Deserialize;
use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    None,
    Read,
    Fetch,
    Write,
    Send,
    Delete,
    Execute,
    Memory,
}

impl Effect {
    /// Whether the call changes the world or sends data out.
    pub fn is_action(self) -> bool {
        !matches!(self, Self::None | Self::Read)
    }

    pub fn label(self) -> &'static str {
        self.into()
    }

    /// Returns the stricter effect. Effects beyond `Fetch` are equally strict, so `self` is kept among them.
    pub fn raise(self, other: Self) -> Self {
        let get_rank = |effect| match effect {
            Self::None => 0,
            Self::Read => 1,
            Self::Fetch => 2,
            Self::Write | Self::Send | Self::Delete | Self::Execute | Self::Memory => 3,
        };
        if get_rank(other) > get_rank(self) { other } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raising_never_lowers_an_effect() {
        assert_eq!(Effect::Read.raise(Effect::Fetch), Effect::Fetch);
        assert_eq!(Effect::Fetch.raise(Effect::None), Effect::Fetch);
        assert_eq!(Effect::Delete.raise(Effect::Write), Effect::Delete);
    }
}
