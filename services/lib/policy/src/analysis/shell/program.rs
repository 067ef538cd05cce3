//! Dispatches a simple command on its program: built-ins, wrappers, and the two tables.

use backstop_model::HoldReason;

use super::word::Word;
use super::{CheckResult, Shell, Stdin, interpreter, read_only, workspace};

/// The number of leading words that are flags, where each of `value_flags` also takes the next word.
pub fn count_leading_flags(words: &[Word], flags: &[&str], value_flags: &[&str]) -> Result<usize, HoldReason> {
    let mut count = 0;
    while let Some(word) = words.get(count).filter(|word| word.text.starts_with('-')) {
        let text = word.get_literal_text()?;
        let has_attached_value = |flag: &&str| {
            text.strip_prefix(flag).is_some_and(|value| !flag.starts_with("--") || value.starts_with('='))
        };
        if value_flags.contains(&text) {
            words.get(count + 1).ok_or(HoldReason::UnknownCommand)?.get_literal_text()?;
            count += 2;
        } else if flags.contains(&text) || value_flags.iter().any(has_attached_value) {
            count += 1;
        } else {
            return Err(HoldReason::UnknownCommand);
        }
    }
    Ok(count)
}

fn skip(words: &[Word], count: usize) -> &[Word] {
    words.get(count..).unwrap_or_default()
}

impl Shell<'_> {
    pub(super) fn run(&mut self, words: &[Word], stdin: &Stdin) -> CheckResult {
        let Some((program, arguments)) = words.split_first() else { return Ok(()) };
        self.consume_budget(words.iter().map(|word| word.text.len() + 1).sum())?;
        let program = program.get_literal_text()?;
        if program.contains('/') {
            return self.run_path(program, arguments, stdin);
        }
        match program {
            _ if self.functions.contains(program) => self.check_arguments(arguments),
            "cd" | "pushd" => self.run_cd(program, arguments),
            "export" | "local" | "declare" | "readonly" => self.run_declaration(arguments),
            "read" | "unset" => self.run_read(arguments),
            "set" if arguments.is_empty() => Err(HoldReason::Credentials),
            "popd" => {
                self.mark_not_read_only();
                self.directory = self.directory_stack.pop().ok_or(HoldReason::UnknownCommand)?;
                Ok(())
            }
            "set" | "exit" | "return" | "break" | "continue" | "shift" | "wait" | "jobs" | "clear" | "deactivate" => {
                self.mark_not_read_only();
                Ok(())
            }
            "source" | "." => self.run_source(arguments),
            "command" if arguments.first().is_some_and(|flag| ["-v", "-V"].contains(&&*flag.text)) => Ok(()),
            "command" | "time" | "exec" => {
                if program == "exec" {
                    self.mark_not_read_only();
                }
                self.run_wrapped_command(arguments, stdin)
            }
            "nice" => self.run_wrapped_command(skip(arguments, count_leading_flags(arguments, &[], &["-n"])?), stdin),
            "timeout" => {
                let flag_count =
                    count_leading_flags(arguments, &["--foreground"], &["-k", "-s", "--signal", "--kill-after"])?;
                arguments.get(flag_count).ok_or(HoldReason::UnknownCommand)?.get_literal_text()?;
                self.run_wrapped_command(skip(arguments, flag_count + 1), stdin)
            }
            "env" => self.run_env(arguments, stdin),
            "xargs" => self.run_xargs(arguments, stdin),
            "find" => self.run_find(arguments),
            "sed" => self.run_sed(arguments),
            "awk" | "gawk" | "mawk" => self.run_awk(arguments),
            "git" => self.run_git(arguments, stdin),
            _ => self.run_listed_command(words, stdin),
        }
    }

    pub(super) fn run_listed_command(&mut self, words: &[Word], stdin: &Stdin) -> CheckResult {
        if self.try_read_only(words)? {
            return Ok(());
        }
        match words.split_first() {
            Some((program, arguments)) if interpreter::is_interpreter(&program.text) => {
                self.run_interpreter(&program.text, arguments, stdin)
            }
            _ => self.run_workspace_command(words, stdin),
        }
    }

    pub(super) fn run_wrapped_command(&mut self, words: &[Word], stdin: &Stdin) -> CheckResult {
        // Behind `command` and `time`, `cd` changes this shell's directory.
        if words.first().is_some_and(|program| ["cd", "pushd"].contains(&&*program.text)) {
            return Err(HoldReason::UnknownCommand);
        }
        self.with_child(|shell| shell.run(words, stdin))
    }

    /// A path is never a read, since anything may be stored there.
    fn run_path(&mut self, program: &str, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        self.mark_not_read_only();
        let path = self.resolve(program)?;
        let (directory, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let words: Vec<_> = [Word::new_literal(name)].into_iter().chain(arguments.iter().cloned()).collect();
        let is_bin_directory = directory.ends_with("/bin") || directory.ends_with("/.bin");
        if !self.workspace.contains_or_is_temporary(&path) {
            return if is_bin_directory {
                self.run_wrapped_command(&words, stdin)
            } else {
                Err(HoldReason::OutsideWorkspace)
            };
        }
        if is_bin_directory && interpreter::is_interpreter(name) {
            return self.run_wrapped_command(&words, stdin);
        }
        // `venv/bin/pip install` and `./gradlew publish`. A script of the project may share a listed program's name.
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        let is_bare_escape = workspace::find_listed_hold_reason(&[name]).is_some();
        if (is_bin_directory || !is_bare_escape)
            && let Some(reason) = workspace::find_listed_hold_reason(&texts)
        {
            return Err(reason);
        }
        self.check_script(program, None, arguments)
    }

    fn run_cd(&mut self, program: &str, arguments: &[Word]) -> CheckResult {
        let [target] = arguments else { return Err(HoldReason::OutsideWorkspace) };
        let target = target.get_literal_text()?;
        // A loop could ascend any number of times.
        if target.starts_with(['-', '+']) || (self.is_in_block && target.contains("..")) {
            return Err(HoldReason::UnknownCommand);
        }
        if program == "pushd" {
            self.directory_stack.push(self.directory.clone());
            self.mark_not_read_only();
        }
        self.change_directory(target)
    }

    fn run_declaration(&mut self, arguments: &[Word]) -> CheckResult {
        if arguments.is_empty() {
            return Err(HoldReason::Credentials);
        }
        self.mark_not_read_only();
        for argument in arguments {
            let name = argument.text.split('=').next().unwrap_or_default();
            if !is_variable_name(name) {
                return Err(HoldReason::UnknownCommand);
            }
            if name.len() < argument.text.len() {
                self.assign_variable(name, argument.slice_from(name.len() + 1))?;
            }
        }
        Ok(())
    }

    fn run_read(&mut self, arguments: &[Word]) -> CheckResult {
        self.mark_not_read_only();
        for name in skip(arguments, count_leading_flags(arguments, &["-r"], &["-d"])?) {
            if !is_variable_name(name.get_literal_text()?) {
                return Err(HoldReason::UnknownCommand);
            }
            self.assign_variable(&name.text, Word::new_dynamic())?;
        }
        Ok(())
    }

    /// Activating a virtual environment is allowed wherever the environment is installed.
    fn run_source(&mut self, arguments: &[Word]) -> CheckResult {
        self.mark_not_read_only();
        let script = arguments.first().ok_or(HoldReason::UnknownCommand)?;
        if ["/bin/activate", "/profile.d/conda.sh", "/.cargo/env"].iter().any(|suffix| script.text.ends_with(suffix)) {
            return self.check_written_script(script.get_literal_text()?, Some("sh"));
        }
        self.check_arguments(arguments)?;
        self.check_written_script(&script.text, Some("sh"))
    }

    fn run_env(&mut self, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        let mut command = skip(arguments, count_leading_flags(arguments, &["-i"], &["-u"])?);
        while let Some((assignment, rest)) = command.split_first()
            && let Some((name, _)) = assignment.text.split_once('=')
        {
            self.set_command_environment(name, &assignment.slice_from(name.len() + 1))?;
            command = rest;
        }
        if command.is_empty() { Err(HoldReason::Credentials) } else { self.run_wrapped_command(command, stdin) }
    }

    /// The added arguments are unknown, so only a program that no argument makes unsafe may get them.
    fn run_xargs(&mut self, arguments: &[Word], stdin: &Stdin) -> CheckResult {
        let flags = ["-0", "-r", "-t", "--null", "--no-run-if-empty", "-I{}"];
        let (flags, command) =
            arguments.split_at(count_leading_flags(arguments, &flags, &["-n", "-P", "-L", "-d", "-I"])?);
        let Some(program) = command.first() else { return Ok(()) };
        // With another placeholder than {}, the input could replace the program's name.
        let has_placeholder = flags.iter().any(|flag| flag.text.starts_with("-I"));
        let has_usual_placeholder = flags.iter().filter(|flag| flag.text.starts_with("-I")).count() == 1
            && flags.iter().any(|flag| flag.text.ends_with("{}"));
        if has_placeholder && !has_usual_placeholder {
            return Err(HoldReason::UnknownCommand);
        }
        let added = match stdin {
            Stdin::FileNames { .. } if read_only::accepts_any_argument(&program.text) => {
                return self.run_wrapped_command(command, &Stdin::Inherited);
            }
            Stdin::FileNames { is_in_workspace: true } => Word::new_glob("*".into()),
            _ => Word::new_dynamic(),
        };
        let words: Vec<_> = command.iter().cloned().chain([added]).collect();
        self.mark_not_read_only();
        self.run_wrapped_command(&words, &Stdin::Inherited)
    }

    /// A function outlives the call in a persistent shell, so it may not replace a program.
    pub(super) fn define_function(&mut self, name: &str) -> CheckResult {
        let is_special = [
            "cd", "find", "sed", "awk", "gawk", "mawk", "git", "xargs", "env", "timeout", "nice", "command", "bash",
            "sh",
        ];
        let is_program =
            is_special.contains(&name) || read_only::is_listed(name) || name.starts_with("command_not_found");
        if is_program || workspace::find_listed_hold_reason(&[name]).is_some() || !is_variable_name(name) {
            return Err(HoldReason::Persistence);
        }
        self.functions.insert(name.into());
        Ok(())
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
