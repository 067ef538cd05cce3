//! Matches a command against the table of read-only uses, `data/read_only_commands.toml`.

use std::sync::LazyLock;

use backstop_model::HoldReason;
use backstop_text::pattern;
use foldhash::HashMap;
use serde::Deserialize;

use super::word::Word;
use super::{CheckResult, Shell};
use crate::analysis::vocabulary::WordSet;

const MAX_NAME_WORD_COUNT: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operands {
    #[default]
    Paths,
    PatternThenPaths,
    Text,
    None,
    OnePath,
    Format,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CommandSpec {
    aliases: Vec<String>,
    flags: WordSet,
    value_flags: WordSet,
    path_flags: WordSet,
    pattern_flags: WordSet,
    requires: Option<WordSet>,
    always_requires: Option<WordSet>,
    operands: Operands,
    recursive: bool,
    all_flags_safe: bool,
}

struct Table {
    usages: Vec<CommandSpec>,
    indices_by_name: HashMap<String, usize>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let source = include_str!("../../../data/read_only_commands.toml");
    let named: HashMap<String, CommandSpec> = toml::from_str(source).expect("the built-in table is valid");
    let mut table = Table { usages: Vec::new(), indices_by_name: HashMap::default() };
    for (name, usage) in named {
        let index = table.usages.len();
        table.indices_by_name.extend(usage.aliases.iter().cloned().chain([name]).map(|name| (name, index)));
        table.usages.push(usage);
    }
    table
});

fn get_usage(name: &str) -> Option<&'static CommandSpec> {
    TABLE.usages.get(*TABLE.indices_by_name.get(name)?)
}

pub fn is_listed(program: &str) -> bool {
    TABLE.indices_by_name.keys().any(|name| name.split(' ').next() == Some(program))
}

pub fn accepts_any_argument(program: &str) -> bool {
    get_usage(program).is_some_and(|usage| usage.all_flags_safe)
}

/// The usage with the longest name, and the words after that name.
fn find_usage(words: &[Word]) -> Option<(&'static CommandSpec, &[Word])> {
    let is_name_part = |word: &&Word| word.is_literal() && !word.text.contains(' ') && word.text.len() < 32;
    let parts: Vec<_> =
        words.iter().take(MAX_NAME_WORD_COUNT).take_while(is_name_part).map(|word| &*word.text).collect();
    (1..=parts.len()).rev().find_map(|count| Some((get_usage(&parts.get(..count)?.join(" "))?, words.get(count..)?)))
}

fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// A command's arguments, split as `getopt_long` does.
#[derive(Default)]
struct Invocation<'a> {
    flags: Vec<String>,
    operands: Vec<&'a str>,
    flag_paths: Vec<&'a str>,
    has_pattern_flag: bool,
}

impl CommandSpec {
    fn takes_value(&self, flag: &str) -> bool {
        self.value_flags.contains(flag) || self.path_flags.contains(flag) || self.pattern_flags.contains(flag)
    }

    /// Programs differ in whether such a word is a value or a flag.
    fn is_ambiguous_value(&self, text: &str) -> bool {
        !self.all_flags_safe && text.starts_with('-') && text != "-" && !is_number(text)
    }

    /// Splits one word into flags, and returns the last of them with its attached value.
    fn split_flags<'a>(&self, text: &'a str, flags: &mut Vec<String>) -> Option<(String, Option<&'a str>)> {
        if text.starts_with("--") || self.flags.contains(text) || self.takes_value(text) {
            let (flag, value) = text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
            return Some((flag.into(), value));
        }
        if is_number(text) && self.flags.contains("-NUM") {
            return Some(("-NUM".into(), None));
        }
        let mut characters = text.strip_prefix('-')?.chars();
        loop {
            let flag = format!("-{}", characters.next()?);
            let rest = characters.as_str();
            if rest.is_empty() || is_number(rest) || self.takes_value(&flag) {
                return Some((flag, Some(rest).filter(|rest| !rest.is_empty())));
            }
            if !self.flags.contains(&flag) && !self.all_flags_safe {
                return None;
            }
            flags.push(flag);
        }
    }

    /// Returns `None` if a flag is not on the table.
    fn parse<'a>(&self, arguments: &'a [Word]) -> Option<Invocation<'a>> {
        let mut invocation = Invocation::default();
        let mut words = arguments.iter().map(|word| word.text.as_str());
        while let Some(text) = words.next() {
            if self.operands == Operands::OnePath && !invocation.operands.is_empty() {
                return None;
            }
            if text == "--" {
                invocation.operands.extend(words.by_ref());
                return (!invocation.operands.iter().any(|text| self.is_ambiguous_value(text))).then_some(invocation);
            }
            if text == "-" || !text.starts_with('-') {
                invocation.operands.push(text);
                continue;
            }
            let (flag, attached) = self.split_flags(text, &mut invocation.flags)?;
            if self.takes_value(&flag) {
                let value = attached.or_else(|| words.next().filter(|value| !self.is_ambiguous_value(value)))?;
                invocation.has_pattern_flag |= self.pattern_flags.contains(&flag);
                if self.path_flags.contains(&flag) || ["-f", "--file", "--include", "-g", "--glob"].contains(&&*flag) {
                    invocation.flag_paths.push(value);
                }
            } else if !self.flags.contains(&flag) {
                if !self.all_flags_safe {
                    return None;
                }
                // It may abbreviate `--regexp`.
                invocation.has_pattern_flag |= flag.starts_with("--");
            }
            invocation.flags.push(flag);
        }
        Some(invocation)
    }

    fn allows(&self, invocation: &Invocation) -> bool {
        let has_one_of =
            |required: &Option<WordSet>| required.as_ref().is_none_or(|flags| flags.contains_any(&invocation.flags));
        let operands = &invocation.operands;
        let operands_fit = match self.operands {
            Operands::None => operands.is_empty(),
            Operands::OnePath => operands.len() <= 1,
            Operands::Format => operands.iter().all(|operand| operand.starts_with('+')),
            Operands::Paths | Operands::PatternThenPaths | Operands::Text => true,
        };
        operands_fit && has_one_of(&self.always_requires) && (operands.is_empty() || has_one_of(&self.requires))
    }

    fn count_text_operands(&self, invocation: &Invocation) -> usize {
        match self.operands {
            Operands::Text | Operands::Format => invocation.operands.len(),
            Operands::PatternThenPaths => usize::from(!invocation.has_pattern_flag),
            Operands::Paths | Operands::OnePath | Operands::None => 0,
        }
    }
}

/// What some programs do with an operand's text: print the environment, assign a variable or run GnuPG.
fn check_active_text(program: &str, arguments: &[Word]) -> CheckResult {
    pattern!(JQ_ENVIRONMENT = r"\$\s*ENV|(?:^|[^.\w/\x22-])env(?:$|[^\w./])|(?:^|[;\s])(?:import|include)\s*\x22");
    // zsh evaluates the operand of a numeric conversion.
    pattern!(PRINTF_ASSIGNMENT = r"%[^a-zA-Z%]*[hjlLtz]*n|\A[^%]*(?:\w=|\w\[|\w\+\+|\w--)[^%]*\z");
    pattern!(GIT_SIGNATURE = r"%[-+ ]?G|%\(\*?signature");
    pattern!(NUMERIC_CONVERSION = r"%[^a-zA-Z%]*[^sbqc%\W\d]|\*");
    let matches = |pattern: &regex::Regex| arguments.iter().any(|argument| pattern.is_match(&argument.text));
    match program {
        "jq" if matches(&JQ_ENVIRONMENT) => Err(HoldReason::Credentials),
        "printf" if matches(&NUMERIC_CONVERSION) && matches(&PRINTF_ASSIGNMENT) => Err(HoldReason::UnknownCommand),
        "git" if matches(&GIT_SIGNATURE) => Err(HoldReason::UnknownCommand),
        _ => Ok(()),
    }
}

impl Shell<'_> {
    /// Returns `Ok(false)` if the command is not a read-only use, and `Err` if it is one that reads credentials.
    pub(super) fn try_read_only(&self, words: &[Word]) -> Result<bool, HoldReason> {
        let (Some(program), Some((usage, arguments))) = (words.first(), find_usage(words)) else { return Ok(false) };
        let is_uncertain = |word: &Word| {
            // A glob may become several words, which only a list of paths can absorb.
            let takes_many_paths = matches!(usage.operands, Operands::Paths | Operands::PatternThenPaths);
            word.can_expand_to_flag() || (!takes_many_paths && !word.is_literal())
        };
        // `printf` and `test` take no path, so the worst that an unknown argument does stays in this shell.
        let tolerates_unknowns = usage.all_flags_safe
            || (["printf", "test", "["].contains(&&*program.text) && arguments.iter().any(Word::is_dynamic));
        check_active_text(&program.text, arguments)?;
        if !tolerates_unknowns && arguments.iter().any(is_uncertain) {
            return Ok(false);
        }
        let Some(invocation) = usage.parse(arguments).filter(|invocation| usage.allows(invocation)) else {
            return Ok(false);
        };
        for path in &invocation.flag_paths {
            self.check_read(path)?;
        }
        for path in invocation.operands.iter().skip(usage.count_text_operands(&invocation)) {
            if usage.recursive { self.check_recursive_read(path)? } else { self.check_read(path)? }
        }
        // A glob expands to files even in a pattern's position.
        for glob in arguments.iter().filter(|word| !word.is_literal()) {
            self.check_read(&glob.text)?;
        }
        Ok(true)
    }
}
