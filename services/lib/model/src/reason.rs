//! Why a call is held, refused or stopped by a limit.

use std::fmt;

use strum::{EnumString, IntoStaticStr};

/// The labels appear in the API, in metrics and in stored plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldReason {
    UnknownCallType,
    AdminQuestion,
    PolicyRequiresApproval,
    BulkDelete,
    SensitiveData,
    UnclassifiedMessage,
    Scheduled,
    MemoryProposal,

    SuspectContent,
    UntrustedContent,
    PrivateContent,
    MemoryWrite,
    CodeExecution,
    NoDestination,
    UntrustedDestination,
    SensitiveValue,

    Network,
    PrivateNetwork,
    Install,
    Privilege,
    Persistence,
    Credentials,
    Signal,
    OutsideWorkspace,
    SandboxEscape,
    UnknownCommand,
}

impl HoldReason {
    pub fn label(self) -> &'static str {
        self.into()
    }

    /// Completes the sentence "It asks because …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::UnknownCallType => "it is a kind of call that Backstop does not understand",
            Self::AdminQuestion => "a tool's definition needs an admin's approval",
            Self::PolicyRequiresApproval => "the policy asks for this call",
            Self::BulkDelete => "it deletes in bulk",
            Self::SensitiveData => "it would send out sensitive data",
            Self::UnclassifiedMessage => "the person's message has not been classified",
            Self::Scheduled => "it will run later, with nobody watching",
            Self::MemoryProposal => "the memory needs an admin's confirmation",
            Self::SuspectContent => "the agent read content that was flagged or could not be scanned",
            Self::UntrustedContent => "the agent read untrusted content",
            Self::PrivateContent => "it contacts a public host after the agent read private content",
            Self::MemoryWrite => "it remembers something after untrusted content",
            Self::CodeExecution => "it runs code after untrusted content",
            Self::NoDestination => "it has no destination to trace",
            Self::UntrustedDestination => "nobody vouches for a destination or a link",
            Self::SensitiveValue => "it carries a card number, an identity number or a secret that the agent read",
            Self::Network => "it uses the network",
            Self::PrivateNetwork => "it contacts an address that is not public",
            Self::Install => "it installs or publishes software",
            Self::Privilege => "it needs or changes privileges",
            Self::Persistence => "it changes a file or a setting that takes effect by itself",
            Self::Credentials => "it accesses credentials",
            Self::Signal => "it signals other processes",
            Self::OutsideWorkspace => "it reaches outside the workspace",
            Self::SandboxEscape => "it asks to leave the sandbox",
            Self::UnknownCommand => "its text does not show what it does",
        }
    }
}

/// Why no approval can let a call run.
#[derive(Clone, Debug, PartialEq)]
pub enum RefusalReason {
    OwnAddress,
    MissingRole,
    OutsideRoute,
    /// Holds the source of the condition.
    FailedCondition(String),
    ReadOnlyAgent,
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OwnAddress => formatter.write_str("it names Backstop's own address"),
            Self::MissingRole => formatter.write_str("the person has no role that may call it"),
            Self::OutsideRoute => formatter.write_str("the route does not offer it"),
            Self::FailedCondition(source) => write!(formatter, "it fails the condition `{source}`"),
            Self::ReadOnlyAgent => formatter.write_str("the agent is read-only"),
        }
    }
}

/// A limit that was reached, with its configured value. It displays as the sentence that the model is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    CallsPerTurn(usize),
    ActionsPerTurn(usize),
    FailuresInARow(usize),
    IdenticalResults(usize),
    RepeatedFailures,
    RepeatedUpdates,
    RepeatedCreates,
    ReadRate,
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const RECENTLY: &str = "several times in the last ten minutes";
        match self {
            Self::CallsPerTurn(count) => write!(formatter, "This turn has reached its limit of {count} tool calls."),
            Self::ActionsPerTurn(count) => write!(formatter, "This turn has reached its limit of {count} actions."),
            Self::FailuresInARow(count) => write!(formatter, "The last {count} tool calls failed."),
            Self::IdenticalResults(count) => {
                write!(formatter, "The same tool call has returned the same result {count} times.")
            }
            Self::RepeatedFailures => write!(formatter, "The same action has already failed {RECENTLY}."),
            Self::RepeatedUpdates => {
                write!(formatter, "The same record has already been rewritten with these values {RECENTLY}.")
            }
            Self::RepeatedCreates => {
                write!(formatter, "The same record has already been created and deleted {RECENTLY}.")
            }
            Self::ReadRate => formatter.write_str("Too many reads were made in the last minute."),
        }
    }
}
