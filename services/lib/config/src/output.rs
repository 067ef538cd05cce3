//! The settings of output sanitization.

use backstop_text::urls::HostPattern;
use serde::Deserialize;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    #[default]
    Markdown,
    /// Displays text verbatim, and previews any URL in it.
    Plain,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    pub channel: Channel,
    retractable: Option<bool>,
    pub allowed_hosts: Vec<HostPattern>,
    image_hosts: Option<Vec<HostPattern>>,
    pub(crate) cite_sources: Option<bool>,
    /// LiteLLM drops rewrites in streams, so by default a response that needs one is blocked.
    pub litellm_rewrites: bool,
    /// Truncate a response that quotes this many consecutive words of the system prompt.
    pub prompt_run_words: Option<std::num::NonZeroUsize>,
}

impl Output {
    /// Whether sent text can be retracted. Defaults to `false` for a plain channel, such as SMS.
    pub fn retractable(&self) -> bool {
        self.retractable.unwrap_or(self.channel == Channel::Markdown)
    }

    pub fn image_hosts(&self) -> &[HostPattern] {
        self.image_hosts.as_ref().unwrap_or(&self.allowed_hosts)
    }
}
