//! The classifier's thresholds, rules and models.

use std::borrow::Cow;
use std::collections::HashMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use backstop_detect::{Class, Model, Rule, Rules};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use smart_default::SmartDefault;
use url::Url;

use crate::env_var::EnvVarName;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    flag: Option<f32>,
    block: Option<f32>,
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Classifier {
    thresholds: HashMap<Class, Thresholds>,
    pub disabled_rules: Vec<String>,
    pub rules: CustomRules,
    pub model: Weights,
    pub endpoint: Option<Endpoint>,
    pub onnx: Option<Onnx>,
    /// A response that matches one of these is a refusal, and its turn is dropped from the history.
    pub declined: Vec<Pattern>,
}

impl Classifier {
    pub(crate) fn configured_thresholds(&self) -> impl Iterator<Item = f32> {
        self.thresholds.values().flat_map(|thresholds| [thresholds.flag, thresholds.block]).flatten()
    }

    /// The minimum scores at which `class` is flagged, and blocked.
    pub fn thresholds(&self, class: Class) -> (f32, f32) {
        let configured = self.thresholds.get(&class).copied().unwrap_or_default();
        let (default_flag, default_block) = class.thresholds();
        (configured.flag.unwrap_or(default_flag), configured.block.unwrap_or(default_block))
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<Rule>")]
pub struct CustomRules(pub Option<Rules>);

impl TryFrom<Vec<Rule>> for CustomRules {
    type Error = String;

    fn try_from(rules: Vec<Rule>) -> Result<Self, String> {
        Rules::new(&rules).map(|rules| Self(Some(rules))).map_err(|error| format!("{error:#}"))
    }
}

/// A file from `backstop train`, and the digest that it must have.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinnedFile {
    pub path: PathBuf,
    pub sha256: String,
}

impl PinnedFile {
    pub fn read(&self) -> anyhow::Result<Vec<u8>> {
        let bytes = std::fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?;
        let digest = hex::encode(Sha256::digest(&bytes));
        ensure!(
            digest.eq_ignore_ascii_case(&self.sha256),
            "{} has the SHA-256 {digest}, not the pinned one",
            self.path.display()
        );
        Ok(bytes)
    }
}

#[derive(SmartDefault, Deserialize)]
#[serde(try_from = "PinnedFile")]
pub struct Weights(#[default(Model::built_in())] pub Model);

impl TryFrom<PinnedFile> for Weights {
    type Error = anyhow::Error;

    fn try_from(file: PinnedFile) -> anyhow::Result<Self> {
        Model::from_bytes(Cow::Owned(file.read()?)).map(Self)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InvocationMode {
    /// Only when the built-in model is uncertain.
    #[default]
    Uncertain,
    Instead,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: Url,
    pub model: String,
    pub key_env: Option<EnvVarName>,
    #[serde(default)]
    pub consult: InvocationMode,
    pub tokens_per_day: Option<NonZeroU64>,
    pub timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Onnx {
    /// A repository on the Hugging Face hub. Without it, the two paths are local.
    pub hub: Option<String>,
    pub model: PinnedFile,
    pub tokenizer: PinnedFile,
    /// The class of each of the model's outputs.
    pub labels: Vec<Class>,
    #[serde(default)]
    pub consult: InvocationMode,
}

/// A case-insensitive regular expression.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub regex::Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        regex::RegexBuilder::new(&pattern).case_insensitive(true).build().map(Self)
    }
}
