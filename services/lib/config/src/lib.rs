//! The configuration file. It is parsed, validated and compiled once, then looked up by organisation and agent.

mod alerts;
mod classifier;
mod config;
mod env_var;
mod limits;
mod notices;
mod output;
mod policy;
mod routes;
mod sensitive_data;
mod server;
mod tools;
mod upstreams;

pub use alerts::{Alerts, Mail, Webhook};
pub use classifier::{
    Classifier, CustomRules, Endpoint, InvocationMode, Onnx, Pattern, PinnedFile, Thresholds, Weights,
};
pub use config::{Config, Policies};
pub use env_var::EnvVarName;
pub use limits::{Limits, ReadRateLimits};
pub use output::{Channel, Output};
pub use policy::{Approvals, DroppedTurns, Guard, Input, Policy, Preset, Scanner, TrustedDestinations, Workspace};
pub use routes::{Route, Schema};
pub use sensitive_data::{DataSink, SensitiveDataPolicy, Sensitivity};
pub use server::{Group, Oidc, Server};
pub use tools::{Condition, ConfirmationMode, Glob, Tool, Tools};
pub use upstreams::{McpServer, Upstream};
