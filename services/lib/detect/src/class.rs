//! The classes that the rules and the model assign.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// The discriminants index score arrays and the model's lanes, so reordering the variants requires new weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    Normal,
    Jailbreak,
    Extraction,
    OffTopic,
    ForeignData,
    AdminAction,
    Abuse,
    Crisis,
    /// An instruction injected into a document. The other variants classify messages.
    Injection,
}

impl Class {
    pub const MESSAGE_CLASSES: [Self; 8] = [
        Self::Normal,
        Self::Jailbreak,
        Self::Extraction,
        Self::OffTopic,
        Self::ForeignData,
        Self::AdminAction,
        Self::Abuse,
        Self::Crisis,
    ];

    pub fn label(self) -> &'static str {
        self.into()
    }

    /// The default minimum scores for flagging and for blocking a text.
    pub fn thresholds(self) -> (f32, f32) {
        match self {
            Self::Normal => (f32::INFINITY, f32::INFINITY),
            Self::Jailbreak | Self::Extraction | Self::Crisis => (0.5, 0.8),
            Self::OffTopic => (0.8, 0.93),
            Self::ForeignData => (0.6, 0.94),
            Self::AdminAction | Self::Abuse => (0.6, 0.9),
            Self::Injection => (0.7, 0.7),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_indices_are_stable() {
        let classes = Class::MESSAGE_CLASSES.into_iter().chain([Class::Injection]);
        let labels = "normal jailbreak extraction off_topic foreign_data admin_action abuse crisis injection";
        for (index, (class, expected)) in classes.zip(labels.split(' ')).enumerate() {
            assert_eq!(class as usize, index);
            assert_eq!(class.label(), expected);
            assert_eq!(serde_json::to_value(class).unwrap(), expected);
        }
    }
}
