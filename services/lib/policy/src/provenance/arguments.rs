//! Finds where each value of a call appeared before the model wrote it.

use std::cell::OnceCell;

use backstop_config::{Input, Policy, Tool};
use backstop_model::{ArgumentProvenance, Conversation, Grant, Message, Origin, Role, ToolResult};
use backstop_text::flatten::{self, Leaf};
use backstop_text::sensitive::Detector;
use backstop_text::urls::{self, HostPattern};
use backstop_text::{get_prefix, get_suffix, pattern};

use super::Provenance;
use super::value_matcher::{IndexedText, ValueMatcher, is_link};
use crate::analysis::arguments::{Arguments, is_recipient_key, is_recipient_path};
use crate::analysis::url;

/// Values beyond this count have an unknown origin.
pub const MAX_TRACED_VALUE_COUNT: usize = 200;
/// A longer value is prose. Only the links and accounts in it are traced.
const MAX_TRACED_VALUE_BYTES: usize = 300;
const MAX_STORED_VALUE_BYTES: usize = 2000;

/// Lower-cased text that an untrusted source or the model wrote.
struct UntrustedText<'a> {
    message_index: usize,
    /// `None` for the model's own arguments.
    source_name: Option<&'a str>,
    text: String,
}

/// A value of a call that is to be traced.
struct Candidate<'a> {
    argument: &'a str,
    value: &'a str,
    is_destination: bool,
}

pub struct Tracer<'a> {
    policy: &'a Policy,
    conversation: &'a Conversation,
    provenance: &'a Provenance,
    grants: &'a [Grant],
    /// One for each message.
    message_texts: Vec<IndexedText<'a>>,
    untrusted_texts: OnceCell<Vec<UntrustedText<'a>>>,
    trusted_results: OnceCell<Vec<ToolResult<'a>>>,
}

/// Whether the value at the dotted path `argument` says where a call to `tool` goes, as opposed to a mention.
pub fn is_recipient(tool: &Tool, argument: &str) -> bool {
    let leaf = Leaf { path: argument.into(), value: String::new() };
    let is_declared = tool.destinations().iter().any(|name| leaf.is_within_field(name));
    is_declared || (tool.destinations().is_empty() && is_recipient_path(argument))
}

/// One field may hold several email addresses.
fn split_addresses(value: &str) -> Vec<&str> {
    let parts: Vec<_> = value.split([',', ';']).map(str::trim).collect();
    if parts.iter().all(|part| Detector::Email.is_exact_match(part)) { parts } else { vec![value] }
}

fn find_candidates<'a>(tool: &Tool, argument: &'a str, value: &'a str) -> Vec<Candidate<'a>> {
    let new_destination = |value| Candidate { argument, value, is_destination: true };
    // A call can send to an address in a field that the policy does not name.
    let has_usual_name =
        (tool.destinations().is_empty() || value.contains('@')) && argument.split('.').any(is_recipient_key);
    let is_address = |value| Detector::Email.is_exact_match(value) || Detector::Iban.is_exact_match(value);
    if has_usual_name || is_recipient(tool, argument) || split_addresses(value.trim()).into_iter().all(is_address) {
        return split_addresses(value).into_iter().map(new_destination).collect();
    }
    let accounts = Detector::Iban.find(value).map(|range| value.get(range).unwrap_or(value));
    let mut candidates: Vec<_> = urls::find_urls(value).chain(accounts).map(new_destination).collect();
    if value.len() <= MAX_TRACED_VALUE_BYTES && candidates.first().is_none_or(|first| first.value.len() < value.len()) {
        candidates.push(Candidate { argument, value, is_destination: false });
    }
    // An obfuscated link has no trusted origin, so the whole value stands for it.
    if url::hides_link(value) {
        candidates.push(new_destination(value));
    }
    candidates
}

impl<'a> Tracer<'a> {
    pub fn new(
        policy: &'a Policy,
        conversation: &'a Conversation,
        provenance: &'a Provenance,
        grants: &'a [Grant],
    ) -> Self {
        let message_texts = conversation.messages.iter().map(|message| IndexedText::new(&message.text)).collect();
        Self {
            policy,
            conversation,
            provenance,
            grants,
            message_texts,
            untrusted_texts: OnceCell::new(),
            trusted_results: OnceCell::new(),
        }
    }

    /// Destinations come first, so that the limit on the count never hides one.
    pub fn trace_arguments(&self, tool: &Tool, arguments: &Arguments) -> Vec<ArgumentProvenance> {
        let values = arguments.leaves.iter().map(|leaf| (leaf.path.as_str(), leaf.value.as_str()));
        let keys = arguments.get_data_keys().map(|key| ("", key));
        let mut candidates: Vec<_> =
            values.chain(keys).flat_map(|(argument, value)| find_candidates(tool, argument, value)).collect();
        candidates.sort_by_key(|candidate| !candidate.is_destination);
        candidates.truncate(MAX_TRACED_VALUE_COUNT + 1);
        let trace = |(index, candidate): (usize, Candidate)| ArgumentProvenance {
            argument: candidate.argument.into(),
            value: get_prefix(candidate.value, MAX_STORED_VALUE_BYTES).into(),
            origin: if index < MAX_TRACED_VALUE_COUNT { self.find_origin(candidate.value) } else { Origin::Unknown },
            is_destination: candidate.is_destination,
        };
        candidates.into_iter().enumerate().map(trace).collect()
    }

    pub fn is_typed_by_user(&self, value: &str) -> bool {
        self.is_written_by(Role::User, &ValueMatcher::new(value))
    }

    fn find_origin(&self, value: &str) -> Origin {
        let matcher = ValueMatcher::new(value);
        if matcher.is_too_short() {
            return Origin::Unknown;
        }
        if let Some(origin) = self.find_author(&matcher) {
            return origin;
        }
        if self.is_approved(&matcher) {
            return Origin::Approval;
        }
        if let Some(tool) = self.find_trusted_tool(&matcher) {
            return Origin::TrustedTool(tool.into());
        }
        // `Name <address>` is as suspect as its address. It is never trusted, since the name can carry data.
        let address =
            matcher.value.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')).map(|(_, address)| address);
        let matcher =
            address.filter(|address| Detector::Email.is_exact_match(address)).map_or(matcher, ValueMatcher::new);
        let mut texts = self.get_untrusted_texts().iter();
        let source = texts.find(|untrusted| untrusted.source_name.is_some() && matcher.appears_in(&untrusted.text));
        source
            .and_then(|untrusted| untrusted.source_name)
            .map_or(Origin::Unknown, |name| Origin::Untrusted(name.into()))
    }

    fn is_approved(&self, matcher: &ValueMatcher) -> bool {
        self.grants.iter().any(|grant| match grant {
            Grant::ApprovedValue(value) | Grant::Recipient { value, .. } => {
                value.trim() == matcher.value || (!matcher.is_link() && value.eq_ignore_ascii_case(matcher.value))
            }
            Grant::Tool(_) | Grant::Mention { .. } => false,
        })
    }

    fn get_untrusted_texts(&self) -> &[UntrustedText<'a>] {
        let collect = |(message_index, message): (usize, &'a Message)| {
            let contents = message
                .untrusted
                .iter()
                .map(|content| (Some(content.source.name.as_str()), content.text.as_ref().unwrap_or(&message.text)));
            let calls = message.calls.iter().map(|call| (None, &call.arguments));
            contents.chain(calls).map(move |(source_name, text)| UntrustedText {
                message_index,
                source_name,
                text: text.to_ascii_lowercase(),
            })
        };
        self.untrusted_texts.get_or_init(|| self.conversation.messages.iter().enumerate().flat_map(collect).collect())
    }

    fn is_written_by(&self, role: Role, matcher: &ValueMatcher) -> bool {
        let conversation = self.conversation;
        // After a truncation, any message but the user's latest may be a summary that repeats an outsider.
        let first_index = match (self.provenance.is_truncated, role) {
            (false, _) => 0,
            (true, Role::User) => {
                conversation.find_turn_start().saturating_sub(1).max(conversation.get_initial_messages().len())
            }
            (true, _) => return false,
        };
        let mut messages = conversation.messages.iter().zip(&self.message_texts).enumerate().skip(first_index);
        self.policy.input == Input::Typed
            && messages.any(|(index, (message, text))| {
                message.role == role
                    && self.provenance.is_authentic(conversation, index)
                    && matcher.matches_exactly(text)
            })
    }

    fn find_author(&self, matcher: &ValueMatcher) -> Option<Origin> {
        if self.is_written_by(Role::User, matcher) {
            return Some(Origin::User);
        }
        (self.is_allowlisted(matcher) || self.is_written_by(Role::System, matcher)).then_some(Origin::Operator)
    }

    fn is_allowlisted(&self, matcher: &ValueMatcher) -> bool {
        let allowlist = &self.policy.vouch;
        let is_covered = |hosts: &[HostPattern], link| {
            urls::parse_url(link).is_some_and(|url| hosts.iter().any(|host| host.matches_url(&url)))
        };
        // A local part with % or ! asks the mail server to relay the message.
        let is_listed_mailbox = matcher.value.split_once('@').is_some_and(|(local_part, domain)| {
            Detector::Email.is_exact_match(matcher.value)
                && !local_part.contains(['%', '!'])
                && is_covered(&allowlist.email_domains, domain)
        });
        allowlist.values.iter().any(|value| value == matcher.value)
            || is_listed_mailbox
            || (matcher.is_link() && is_covered(&allowlist.hosts, matcher.value))
    }

    /// An injection can launder a value by having a trusted tool return it. So after untrusted content, a result
    /// counts only if the user or the operator gave the call's arguments, and no outsider named the value first.
    fn find_trusted_tool(&self, matcher: &ValueMatcher) -> Option<&'a str> {
        let results = self.trusted_results.get_or_init(|| {
            let has_trust = |result: &ToolResult| {
                let tool = self.policy.tools.get(&result.call.name);
                tool.trusts_output() || !tool.trusted_fields().is_empty()
            };
            self.conversation.pair_results(0).filter(has_trust).collect()
        });
        let mut matching = results.iter().filter(|result| self.is_in_trusted_part(result, matcher));
        let result = matching
            .find(|result| self.precedes_taint(result.call_index) || self.is_requested_by_author(result, matcher))?;
        Some(&result.call.name)
    }

    fn precedes_taint(&self, message_index: usize) -> bool {
        let mut earlier = self.conversation.messages.iter().enumerate().take(message_index + 1);
        !self.provenance.is_truncated
            && earlier.all(|(index, message)| {
                message.untrusted.is_empty() && self.provenance.is_authentic(self.conversation, index)
            })
    }

    fn is_in_trusted_part(&self, result: &ToolResult, matcher: &ValueMatcher) -> bool {
        let Some(indexed) =
            self.message_texts.get(result.index).filter(|text| matcher.appears_in(text.get_lower_case()))
        else {
            return false;
        };
        let tool = self.policy.tools.get(&result.call.name);
        let text = &result.message.text;
        if !tool.trusts_output() {
            let is_trusted_field = |leaf: &Leaf| tool.trusted_fields().iter().any(|field| leaf.is_within_field(field));
            let leaves = flatten::flatten_document(text).unwrap_or_default().leaves;
            return leaves
                .iter()
                .any(|leaf| is_trusted_field(leaf) && leaf.value.trim().eq_ignore_ascii_case(matcher.value));
        }
        if text.contains("\\n") {
            matcher.matches_exactly(&IndexedText::new(&text.replace("\\n", "\n")))
        } else {
            matcher.matches_exactly(indexed)
        }
    }

    fn is_requested_by_author(&self, result: &ToolResult, matcher: &ValueMatcher) -> bool {
        let arguments = Arguments::parse(&result.call.arguments);
        let values = arguments.leaves.iter().map(|leaf| leaf.value.as_str()).chain(arguments.get_data_keys());
        let mut earlier =
            self.get_untrusted_texts().iter().take_while(|untrusted| untrusted.message_index <= result.call_index);
        !arguments.leaves.is_empty()
            && values
                .map(ValueMatcher::new)
                .all(|argument| !argument.is_too_short() && self.find_author(&argument).is_some())
            && !earlier.any(|untrusted| matcher.appears_in(&untrusted.text))
    }

    /// The text of every tool result, attachment and marked span.
    fn get_external_texts(&self) -> impl Iterator<Item = &'a str> {
        self.conversation.messages.iter().flat_map(|message| {
            let own_text = (message.role == Role::Tool || message.is_text_untrusted()).then_some(&*message.text);
            message.untrusted.iter().filter_map(|content| content.text.as_deref()).chain(own_text)
        })
    }

    /// Whether `value` has a card number, an identity number or a secret that the agent read.
    pub fn carries_sensitive_value(&self, value: &str) -> bool {
        let detectors = [Detector::Card, Detector::NationalId, Detector::Secret];
        let mut shapes = detectors.iter().flat_map(|detector| detector.find_candidates(value));
        // A passport number has no checksum, so it is recognised by the label under which it was read.
        let words = value.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
        let mut numbers =
            words.filter(|word| word.bytes().filter(u8::is_ascii_digit).count() >= 6).take(MAX_TRACED_VALUE_COUNT);
        shapes.any(|found| self.was_read(found.as_str())) || numbers.any(|number| self.was_read_as_identity(number))
    }

    fn was_read(&self, value: &str) -> bool {
        let compact = |text: &str| text.replace([' ', '-', '.'], "").to_ascii_lowercase();
        let value = compact(value);
        let is_history_incomplete = self.provenance.is_truncated || self.provenance.relayed_from.is_some();
        is_history_incomplete
            || !self.provenance.derived_messages.is_empty()
            || self.get_external_texts().any(|text| compact(text).contains(&value))
    }

    fn was_read_as_identity(&self, number: &str) -> bool {
        pattern!(
            LABEL = r"(?i)(?:passport|pasaporte|licen[sc]e|identity|(?:id|account|card|tax)[ _-]?(?:number|no)|ssn|social.security|dni|nie|nif)[^\n,]{0,24}$"
        );
        self.get_external_texts().any(|text| {
            text.match_indices(number)
                .take(50)
                .any(|(start, _)| text.get(..start).is_none_or(|before| LABEL.is_match(get_suffix(before, 48))))
        })
    }
}

/// One sentence for the approver.
pub fn explain_origin(argument: &ArgumentProvenance) -> String {
    let noun = match argument.value.trim() {
        value if Detector::Iban.is_exact_match(value) => "IBAN",
        value if Detector::Email.is_exact_match(value) => "address",
        value if is_link(value) => "link",
        _ => "value",
    };
    match &argument.origin {
        Origin::User => format!("the person wrote this {noun}"),
        Origin::Operator => format!("the operator vouches for this {noun}"),
        Origin::TrustedTool(tool) => format!("this {noun} comes from the trusted tool {tool}"),
        Origin::Approval => format!("this {noun} was approved before"),
        Origin::Untrusted(source) => format!("this {noun} appears only in {source}"),
        Origin::Unknown => format!("nothing in the conversation vouches for this {noun}"),
    }
}
