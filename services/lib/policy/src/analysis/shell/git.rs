//! Git's global options, and the subcommands whose arguments are not paths that it writes.

use backstop_model::HoldReason;

use super::word::Word;
use super::{CheckResult, Shell, Stdin};

const IDENTITY_KEYS: [&str; 2] = ["user.name", "user.email"];

/// Drops each commit message, which may mention anything.
fn remove_messages(arguments: &[Word]) -> Vec<Word> {
    let mut words = Vec::new();
    let mut rest = arguments.iter();
    while let Some(word) = rest.next() {
        if ["-m", "-am", "-qm", "--message"].contains(&&*word.text) {
            rest.next();
        } else if !word.text.starts_with("--message=") {
            words.push(word.clone());
        }
    }
    words
}

impl Shell<'_> {
    pub(super) fn run_git(&mut self, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        self.with_child(|shell| {
            let command = shell.apply_git_options(arguments)?;
            shell.run_git_subcommand(command, stdin)
        })
    }

    /// Returns the words from the subcommand on.
    fn apply_git_options<'w>(&mut self, mut words: &'w [Word]) -> Result<&'w [Word], HoldReason> {
        while let [option, rest @ ..] = words {
            words = match (option.get_literal_text()?, rest) {
                ("--no-pager" | "-P" | "--no-optional-locks", _) => rest,
                ("-C", [directory, rest @ ..]) => {
                    self.change_directory(directory.get_literal_text()?)?;
                    rest
                }
                ("-c", [setting, rest @ ..]) => {
                    let key = setting.get_literal_text()?.split('=').next().unwrap_or_default();
                    if !IDENTITY_KEYS.contains(&key) && key != "color.ui" {
                        return Err(HoldReason::UnknownCommand);
                    }
                    rest
                }
                ("--version", []) => rest,
                (other, _) if other.starts_with('-') => return Err(HoldReason::UnknownCommand),
                _ => break,
            };
        }
        Ok(words)
    }

    fn run_git_subcommand(&mut self, command: &[Word], stdin: &Stdin) -> CheckResult {
        let Some((subcommand, arguments)) = command.split_first() else { return Ok(()) };
        let arguments = match (subcommand.text.as_str(), arguments) {
            ("config", [key, _]) if IDENTITY_KEYS.contains(&&*key.text) => {
                self.mark_not_read_only();
                return Ok(());
            }
            // Staging changes no file of the working tree.
            ("add", _) => {
                self.mark_not_read_only();
                return arguments.iter().try_for_each(|path| self.check_read(&path.text));
            }
            ("commit" | "merge" | "stash" | "tag", _) => {
                let remaining = remove_messages(arguments);
                if remaining.len() < arguments.len() {
                    self.mark_not_read_only();
                }
                remaining
            }
            ("rebase", _)
                if arguments.iter().any(|flag| flag.text.starts_with("-x") || flag.text.starts_with("--exec")) =>
            {
                return Err(HoldReason::UnknownCommand);
            }
            _ => arguments.to_vec(),
        };
        let words: Vec<_> = [Word::new_literal("git"), subcommand.clone()].into_iter().chain(arguments).collect();
        self.run_listed_command(&words, stdin)
    }
}
