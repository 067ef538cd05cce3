//! Shells and language interpreters, whose program is an argument, a file or the standard input.

use backstop_model::HoldReason;

use super::word::Word;
use super::{CheckResult, Shell, Stdin, workspace};
use crate::analysis::code;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

/// `python3.12` is `python`.
fn get_language(program: &str) -> &str {
    program.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
}

pub fn is_interpreter(program: &str) -> bool {
    SHELLS.contains(&program)
        || ["python", "pypy", "node", "nodejs", "ruby", "perl", "php"].contains(&get_language(program))
}

/// Where an interpreter's program is.
enum Source<'a> {
    Inline(&'a Word),
    Module,
    File(&'a Word),
    Stdin,
}

/// Returns the program, and the words that are its arguments.
fn find_source<'a>(language: &str, arguments: &'a [Word]) -> Result<(Source<'a>, &'a [Word]), HoldReason> {
    let is_python = language.starts_with("py");
    let is_shell = SHELLS.contains(&language);
    let inline_flags: &[char] = match language {
        "node" | "nodejs" => &['e', 'p'],
        "ruby" | "perl" => &['e', 'E'],
        "php" => &['r'],
        _ => &['c'],
    };
    let mut rest = arguments;
    while let Some((word, after)) = rest.split_first() {
        let text = word.get_static_text()?;
        let is_short_flag = text.len() <= 6 && text.starts_with('-') && !text.starts_with("--");
        if text == "-" {
            return Ok((Source::Stdin, after));
        } else if (is_short_flag && (text.ends_with(inline_flags) || (is_shell && text.contains('c'))))
            || ["--eval", "--print"].contains(&text)
        {
            let (program, after) = after.split_first().ok_or(HoldReason::UnknownCommand)?;
            return Ok((Source::Inline(program), after));
        } else if is_python && is_short_flag && text.ends_with('m') {
            return Ok((Source::Module, after));
        } else if !text.starts_with('-') {
            return Ok((Source::File(word), after));
        } else if text.contains([' ', '(', ';'])
            || (is_python && text.starts_with("-m"))
            || (language == "php" && text == "-S")
        {
            return Err(HoldReason::UnknownCommand);
        }
        let takes_value = ["-W", "-X"].contains(&text) && is_python
            || ["-r", "-I", "-o", "--require", "--import"].contains(&text) && !is_python
            || is_shell && text.ends_with('o');
        rest = after.get(usize::from(takes_value)..).unwrap_or_default();
    }
    Ok((Source::Stdin, rest))
}

impl Shell<'_> {
    pub(super) fn run_interpreter(&mut self, program: &str, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        let language = get_language(program);
        // Some agents wrap every command like this.
        if let [flag, script] = arguments
            && SHELLS.contains(&program)
            && ["-c", "-lc"].contains(&flag.get_literal_text().unwrap_or_default())
            && !script.text.starts_with(['-', '+'])
        {
            return self.run_program_text(language, script.get_literal_text()?);
        }
        self.mark_not_read_only();
        let is_test_run = arguments.iter().any(|flag| flag.text == "--test");
        let (source, arguments) = find_source(language, arguments)?;
        match (source, stdin) {
            (Source::Module, _) => return self.run_module(arguments),
            // Perl and Ruby take several programs, and a shell takes its script after further flags.
            (Source::Inline(text), _) => {
                let is_script_later = text.text.starts_with('-') || ["perl", "ruby"].contains(&language);
                for part in
                    [text].into_iter().chain(arguments.iter().take(if is_script_later { arguments.len() } else { 0 }))
                {
                    self.run_program_text(language, part.get_static_text()?)?;
                }
            }
            (Source::File(file), _) => {
                self.check_arguments(std::slice::from_ref(file))?;
                return self.check_script(&file.text, Some(language), arguments);
            }
            (Source::Stdin, Stdin::Text(text)) => self.run_program_text(language, text)?,
            (Source::Stdin, _) if arguments.is_empty() && is_test_run => {}
            (Source::Stdin, _) => return Err(HoldReason::UnknownCommand),
        }
        self.check_arguments(arguments)
    }

    /// A module that no table names is the project's own code.
    fn run_module(&mut self, words: &[Word]) -> CheckResult {
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        workspace::find_listed_hold_reason(&texts).map_or(Ok(()), Err)?;
        if let Some((module, arguments)) = words.split_first() {
            workspace::check_embedded_command(&module.text, arguments)?;
        }
        self.check_arguments(words)
    }

    /// The table names some scripts with their subcommands, such as `setup.py install`.
    pub(super) fn check_script(&mut self, path: &str, language: Option<&str>, arguments: &[Word]) -> CheckResult {
        let name = path.rsplit('/').next().filter(|name| name.ends_with(".py")).unwrap_or_default();
        let texts: Vec<_> = [name].into_iter().chain(arguments.iter().map(|word| word.text.as_str())).collect();
        workspace::find_listed_hold_reason(&texts).map_or(Ok(()), Err)?;
        self.check_written_script(path, language)?;
        self.check_arguments(arguments)
    }

    fn run_program_text(&mut self, language: &str, text: &str) -> CheckResult {
        if SHELLS.contains(&language) {
            self.with_child(|shell| shell.analyze_script(text))
        } else {
            self.consume_budget(text.len())?;
            code::check_code(text, &self.directory, self.workspace)
        }
    }

    /// Reads a script that this same command line wrote. Without a `language`, its first line decides.
    pub(super) fn check_written_script(&mut self, path: &str, language: Option<&str>) -> CheckResult {
        // Removing it keeps the work linear if the script runs many times.
        let Some(text) = self.written_files.remove(&self.get_file_key(path)?) else { return Ok(()) };
        let shebang = text.lines().next().filter(|line| line.starts_with("#!"));
        let detected = if shebang.is_none_or(|line| line.trim_end().ends_with("sh")) { "sh" } else { "python" };
        self.run_program_text(language.unwrap_or(detected), &text)
    }
}
