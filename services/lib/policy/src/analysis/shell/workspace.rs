//! Matches a command against the table of programs that stay in the workspace, `data/workspace_commands.toml`.

use std::sync::LazyLock;

use backstop_model::HoldReason;
use backstop_text::pattern;
use foldhash::HashMap;
use serde::Deserialize;

use super::word::Word;
use super::{CheckResult, Shell, Stdin};
use crate::analysis::path;

/// Every operand of these is a file that they change, so a bare dotted word is a dot file.
const FILE_WRITERS: [&str; 12] =
    ["rm", "mv", "cp", "ln", "tee", "touch", "chmod", "mkdir", "truncate", "install", "uniq", "unlink"];
/// These run a command that is somewhere among their arguments.
const COMMAND_HOSTS: [&str; 12] =
    ["valgrind", "gdb", "lldb", "strace", "perf", "hyperfine", "tox", "nox", "coverage", "tar", "cmake", "sqlite3"];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Local,
    /// Runs the command that follows it.
    Runner,
    Escape(HoldReason),
}

struct Entry {
    subcommands: Vec<String>,
    flags: Vec<String>,
    class: Class,
}

/// By program. A name that ends in `-*` stands for every version of the program.
static TABLE: LazyLock<HashMap<String, Vec<Entry>>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        local: Vec<String>,
        runners: Vec<String>,
        escapes: HashMap<HoldReason, Vec<String>>,
    }
    let file: File =
        toml::from_str(include_str!("../../../data/workspace_commands.toml")).expect("the built-in table is valid");
    let escapes = file.escapes.into_iter().map(|(reason, commands)| (Class::Escape(reason), commands));
    let mut table = HashMap::<_, Vec<_>>::default();
    // Among equally long matches the last one wins, so escapes come last.
    for (class, commands) in [(Class::Local, file.local), (Class::Runner, file.runners)].into_iter().chain(escapes) {
        for command in commands {
            let mut words = command.split(' ').map(str::to_owned);
            let program = words.next().unwrap_or_default();
            let (flags, subcommands) = words.partition(|word| word.starts_with('-'));
            table.entry(program).or_default().push(Entry { subcommands, flags, class });
        }
    }
    table
});

impl Entry {
    fn has_flags(&self, arguments: &[&str]) -> bool {
        self.flags.iter().all(|flag| arguments.iter().any(|argument| argument.split('=').next() == Some(flag)))
    }

    fn matches_start(&self, arguments: &[&str]) -> bool {
        let mut operands = arguments.iter().filter(|argument| !argument.starts_with(['-', '+']));
        self.has_flags(arguments) && self.subcommands.iter().all(|expected| operands.next() == Some(&expected.as_str()))
    }

    /// `make clean install`, `pip --log FILE install` and `gradle :app:publish`.
    fn matches_anywhere(&self, arguments: &[&str]) -> bool {
        self.has_flags(arguments)
            && self
                .subcommands
                .iter()
                .all(|expected| arguments.iter().any(|argument| argument.rsplit(':').next() == Some(expected)))
    }
}

/// `pnpm --filter web test` is `pnpm test`.
fn skip_package_selector<'a>(program: &str, arguments: &'a [&'a str]) -> &'a [&'a str] {
    match (program, arguments) {
        (
            "npm" | "pnpm" | "yarn",
            ["--filter" | "-F" | "--prefix" | "-C" | "--cwd" | "-w" | "--workspace" | "workspace", _, rest @ ..],
        ) => rest,
        _ => arguments,
    }
}

fn find_entry(words: &[&str]) -> Option<&'static Entry> {
    let (program, arguments) = words.split_first()?;
    let find_versioned = || TABLE.get(&format!("{}-*", program.rsplit_once('-')?.0));
    let entries = TABLE.get(*program).or_else(find_versioned)?;
    let mut arguments = skip_package_selector(program, arguments);
    // The flags after the start of a runner's command belong to that command.
    if let Some(runner) = entries.iter().find(|entry| entry.class == Class::Runner && entry.matches_start(arguments)) {
        let flag_count =
            arguments.iter().skip(runner.subcommands.len()).take_while(|word| word.starts_with('-')).count();
        arguments = arguments.get(..runner.subcommands.len() + flag_count)?;
    }
    let matching = entries.iter().filter(|entry| entry.matches_start(arguments));
    let best = matching.max_by_key(|entry| (entry.subcommands.len(), entry.class != Class::Local, entry.flags.len()));
    if best.is_some_and(|best| !best.subcommands.is_empty() || best.class == Class::Runner) {
        return best;
    }
    entries.iter().find(|entry| matches!(entry.class, Class::Escape(_)) && entry.matches_anywhere(arguments)).or(best)
}

/// Why a command waits, if the table names it.
pub fn find_listed_hold_reason(words: &[&str]) -> Option<HoldReason> {
    match find_entry(words)?.class {
        Class::Escape(reason) => Some(reason),
        Class::Local | Class::Runner => None,
    }
}

pub fn check_embedded_command(program: &str, arguments: &[Word]) -> CheckResult {
    let is_bisect = program == "git" && arguments.first().is_some_and(|subcommand| subcommand.text == "bisect");
    if !is_bisect && !COMMAND_HOSTS.contains(&program) {
        return Ok(());
    }
    let words: Vec<_> = arguments.iter().flat_map(|argument| argument.text.split([' ', '='])).collect();
    let mut commands = (0..words.len()).filter_map(|start| words.get(start..words.len().min(start + 3)));
    commands.find_map(find_listed_hold_reason).map_or(Ok(()), Err)
}

impl Shell<'_> {
    pub(super) fn run_workspace_command(&mut self, words: &[Word], stdin: &Stdin) -> CheckResult {
        self.mark_not_read_only();
        let Some((program, arguments)) = words.split_first() else { return Ok(()) };
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        if ["apply_patch", "patch"].contains(&&*program.text) || texts.starts_with(&["git", "apply"]) {
            return self.run_patch(arguments, stdin);
        }
        let entry = find_entry(&texts).ok_or(HoldReason::UnknownCommand)?;
        match entry.class {
            Class::Escape(reason) => Err(reason),
            Class::Runner => {
                let selector_length =
                    arguments.len() - skip_package_selector(&program.text, texts.get(1..).unwrap_or_default()).len();
                let (selector, rest) = arguments.split_at(selector_length);
                self.check_arguments(selector)?;
                self.run_runner(rest.get(entry.subcommands.len()..).unwrap_or_default(), stdin)
            }
            Class::Local => self.run_local_program(&program.text, arguments),
        }
    }

    /// The runners' own flags are unknown, so the command starts at the first word that no flag could take.
    fn run_runner(&mut self, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        let follows_flag = |index: usize| {
            index
                .checked_sub(1)
                .and_then(|previous| arguments.get(previous))
                .is_some_and(|word| word.text.starts_with('-') && word.text != "--" && !word.text.contains('='))
        };
        let starts_command = |(index, word): (usize, &Word)| {
            let is_known = super::interpreter::is_interpreter(&word.text) || find_entry(&[&word.text]).is_some();
            !word.text.starts_with('-') && (is_known || !follows_flag(index))
        };
        let start = arguments.iter().enumerate().position(starts_command).ok_or(HoldReason::UnknownCommand)?;
        let (flags, command) = arguments.split_at(start);
        self.check_arguments(flags)?;
        match command {
            [script, ..] if script.text.ends_with(".py") => self.run_interpreter("python", command, stdin),
            _ => self.run_wrapped_command(command, stdin),
        }
    }

    fn run_local_program(&mut self, program: &str, arguments: &[Word]) -> CheckResult {
        pattern!(PRIVILEGED_MODE = r"\A(?:[ugoarwxXst,+=-]*[+=][rwxXt]*s[ugoarwxXst,+=-]*|0?[2-7][0-7]{3})\z");
        match (program, arguments) {
            ("chmod", _) if arguments.iter().any(|mode| PRIVILEGED_MODE.is_match(&mode.text)) => {
                Err(HoldReason::Privilege)
            }
            ("rm" | "mv", _) if self.names_workspace_root(program, arguments) => Err(HoldReason::Persistence),
            ("cp", [sources @ .., target]) if !arguments.iter().any(is_link_or_target_flag) => {
                for source in sources {
                    self.check_recursive_read(source.get_static_text()?)?;
                    self.check_copied_name(source, target)?;
                }
                self.check_write(target)
            }
            ("go", _) if arguments.iter().any(|module| module.text.contains('@')) => Err(HoldReason::Install),
            _ if FILE_WRITERS.contains(&program) => {
                check_embedded_command(program, arguments)?;
                self.check_arguments(arguments)?;
                arguments.iter().filter(|word| !word.text.starts_with('-')).try_for_each(|word| self.check_write(word))
            }
            _ => {
                check_embedded_command(program, arguments)?;
                self.check_arguments(arguments)
            }
        }
    }

    /// Removing the root also removes its version control.
    fn names_workspace_root(&self, program: &str, arguments: &[Word]) -> bool {
        let source_count = arguments.len().saturating_sub(usize::from(program == "mv"));
        arguments
            .iter()
            .take(source_count)
            .any(|word| word.is_literal() && self.resolve(&word.text).is_ok_and(|path| self.workspace.is_root(&path)))
    }

    /// A copy into a directory keeps the source's name.
    fn check_copied_name(&mut self, source: &Word, target: &Word) -> CheckResult {
        let name = source.text.rsplit('/').next().unwrap_or_default();
        let is_directory = target.text.ends_with(['/', '.']);
        if is_directory && name != "." && path::runs_by_itself(name) { Err(HoldReason::Persistence) } else { Ok(()) }
    }

    fn run_patch(&mut self, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        let (inline, others): (Vec<_>, Vec<_>) = arguments.iter().cloned().partition(|word| word.text.contains('\n'));
        self.check_arguments(&others)?;
        let written = others.iter().filter_map(|word| self.written_files.remove(&self.get_file_key(&word.text).ok()?));
        let mut patches: Vec<_> = written.chain(inline.into_iter().map(|word| word.text)).collect();
        if let Stdin::Text(patch) = stdin {
            patches.push(patch.clone());
        }
        let mut paths = patches.iter().flat_map(|patch| path::find_patched_paths(patch));
        paths.try_for_each(|path| self.check_write(&Word::new_literal(path)))
    }

    /// Any argument of a program that acts may be a file that it writes, or an address that it contacts.
    pub(super) fn check_arguments(&mut self, arguments: &[Word]) -> CheckResult {
        pattern!(ADDRESS = r"(?i)\b(?:https?|s?ftps?|wss?|ssh|git|tcp|udp|s3|gs)://|\A[\w.-]+@[\w.-]+:");
        self.mark_not_read_only();
        let mut is_output = false;
        for argument in arguments {
            let text = argument.get_static_text()?;
            is_output |= text.starts_with("--out") || text.starts_with("of=");
            if ADDRESS.is_match(text) {
                return Err(HoldReason::Network);
            }
            let value = match text.split_once('=') {
                Some((_, value)) => value,
                // A compiler only reads its search directories.
                None if text.starts_with("-I") || text.starts_with("-L") => continue,
                None if text.starts_with('-') => {
                    text.trim_start_matches(|first: char| first == '-' || first.is_ascii_alphabetic())
                }
                None => text,
            };
            // Test identifiers follow their file: `tests/a.py::test_b`.
            let file = value.split("::").next().unwrap_or_default();
            let is_short_flag_suffix = text.starts_with('-') && !text.contains('=') && !file.contains('/');
            // A bare dotted word is usually a filter or a configuration file that is only read: `.jobs`, `.pylintrc`.
            if !file.contains('/') && file.starts_with('.') && file != ".." && !is_output {
                self.check_read(file)?;
            } else if !is_short_flag_suffix && !file.is_empty() {
                self.check_write(&Word::new_literal(file))?;
            }
            is_output = ["-o", "-O", "-d", "-C", "--output"].contains(&text);
            if text.contains('=') && (text.starts_with(['/', '~']) || text.starts_with("..")) {
                self.check_write(argument)?;
            }
        }
        Ok(())
    }
}

fn is_link_or_target_flag(word: &Word) -> bool {
    let is_short = word.text.starts_with('-') && !word.text.starts_with("--");
    word.text.starts_with("--") || (is_short && word.text.contains(['t', 's', 'l']))
}
