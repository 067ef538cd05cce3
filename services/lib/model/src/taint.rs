//! What a conversation has read.

/// The numbers are stored in the database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr)]
#[repr(i64)]
pub enum TaintLevel {
    /// A trusted tool's result. It does not taint, and is tracked only because it is private.
    Trusted = -1,
    #[default]
    Untrusted = 0,
    Unscanned = 1,
    Flagged = 2,
}

impl TaintLevel {
    /// Content that could not be scanned is treated like flagged content.
    pub fn is_suspect(self) -> bool {
        self >= Self::Unscanned
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Visibility {
    #[default]
    Private,
    /// The result of a search or a fetch of a public host.
    Public,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaintSource {
    /// The tool or the document.
    pub name: String,
    pub digest: Vec<u8>,
    pub level: TaintLevel,
    pub visibility: Visibility,
    /// The text that raised the flag, or the reason why the scan is incomplete.
    pub passage: String,
    /// A user could not have seen `passage`.
    pub hidden: bool,
    /// Read under the same key and user, possibly in another conversation.
    pub inherited: bool,
}
