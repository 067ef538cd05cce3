//! Analyses a shell command line with a Bash parser.
//!
//! Each method returns `Err` at the first thing that leaves the workspace, or whose text does not show what it does.

mod awk;
mod find;
mod git;
mod interpreter;
mod program;
mod read_only;
mod sed;
mod syntax;
#[cfg(test)]
mod tests;
mod word;
mod workspace;

use backstop_model::HoldReason;
use foldhash::{HashMap, HashSet};

use super::code;
use super::path::{self, Workspace};
use word::Word;
pub use workspace::find_listed_hold_reason;

type CheckResult = Result<(), HoldReason>;

/// The levels of substitutions, wrappers and scripts within scripts.
const MAX_DEPTH: usize = 6;

const BASE_BUDGET: usize = 4096;
const BUDGET_PER_BYTE: usize = 16;

/// How far a command reaches, if it does not leave the workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandScope {
    ReadOnly,
    Workspace,
}

/// What a command gets on its standard input.
#[derive(Clone, Default)]
enum Stdin {
    #[default]
    Inherited,
    /// A here-document or a here-string.
    Text(String),
    /// The output of a pipeline that starts by listing files.
    FileNames {
        is_in_workspace: bool,
    },
    Unknown,
}

pub struct Shell<'a> {
    workspace: &'a Workspace,
    scope: CommandScope,
    /// The resolved working directory.
    directory: String,
    has_left_workspace: bool,
    variables: HashMap<String, Word>,
    /// Each assignment's variable with its earlier value, to be restored when a child process ends.
    undo_log: Vec<(String, Option<Word>)>,
    directory_stack: Vec<String>,
    functions: HashSet<String>,
    /// The text that this command line writes to each resolved path, in case it also runs that file.
    written_files: HashMap<String, String>,
    depth: usize,
    /// The bytes that may still be analysed. `find -exec` and nested scripts analyse text more than once.
    budget: usize,
    /// Inside a loop, a branch or a function, where commands may run out of order.
    is_in_block: bool,
}

impl<'a> Shell<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            scope: CommandScope::ReadOnly,
            directory: String::new(),
            has_left_workspace: false,
            variables: HashMap::default(),
            undo_log: Vec::new(),
            directory_stack: Vec::new(),
            functions: HashSet::default(),
            written_files: HashMap::default(),
            depth: 0,
            budget: BASE_BUDGET,
            is_in_block: false,
        }
    }

    /// A command may read in another directory, but not act there.
    pub fn finish(self) -> Result<CommandScope, HoldReason> {
        if self.has_left_workspace && self.scope != CommandScope::ReadOnly {
            Err(HoldReason::OutsideWorkspace)
        } else {
            Ok(self.scope)
        }
    }

    /// Text that is typed into a running program, which may be a shell.
    pub fn analyze_input(&mut self, input: &str) -> CheckResult {
        self.mark_not_read_only();
        let is_key = ["C-c", "C-d", "C-z", "\u{3}", "\u{4}", "q", "y", "n"].contains(&input.trim());
        if is_key { Ok(()) } else { self.analyze_script(input) }
    }

    /// A notebook cell, in which lines that start with `!` or `%` are commands.
    pub fn analyze_cell(&mut self, cell: &str) -> CheckResult {
        self.mark_not_read_only();
        for command in cell.lines().filter_map(|line| line.trim_start().strip_prefix(['!', '%'])) {
            self.analyze_script(command)?;
        }
        code::check_code(cell, &self.directory, self.workspace)
    }

    /// A command that is executed without a shell. Some tools also accept a whole command line as one word.
    pub fn analyze_argv<'w>(&mut self, argv: impl Iterator<Item = &'w str>) -> CheckResult {
        let words: Vec<_> = argv.map(Word::new_literal).collect();
        match &words[..] {
            [command_line] => self.analyze_script(&command_line.text),
            _ => self.run(&words, &Stdin::Inherited),
        }
    }

    /// Many shells persist between calls, so a directory in which relative paths would mislead is refused.
    pub fn change_directory(&mut self, target: &str) -> CheckResult {
        let directory = self.resolve(target)?;
        if path::is_credential(&directory) {
            return Err(HoldReason::Credentials);
        }
        let check = self.workspace.check_write(&directory);
        let is_outside = check.is_err();
        let is_ascending = directory.split('/').next() == Some("..");
        let is_git_directory = directory.split('/').any(|name| name.eq_ignore_ascii_case(".git"));
        if self.workspace.is_sandboxed() || path::is_system_directory(&directory) || is_ascending || is_git_directory {
            check?;
        }
        self.has_left_workspace |= is_outside;
        self.directory = directory;
        Ok(())
    }

    fn mark_not_read_only(&mut self) {
        self.scope = CommandScope::Workspace;
    }

    /// Runs `analyze` as a child process, whose directory and variables end with it.
    fn with_child(&mut self, analyze: impl FnOnce(&mut Self) -> CheckResult) -> CheckResult {
        if self.depth == MAX_DEPTH {
            return Err(HoldReason::UnknownCommand);
        }
        let directory = self.directory.clone();
        let assignment_count = self.undo_log.len();
        self.depth += 1;
        analyze(self)?;
        for (name, value) in self.undo_log.drain(assignment_count..).rev() {
            match value {
                Some(value) => self.variables.insert(name, value),
                None => self.variables.remove(&name),
            };
        }
        self.depth -= 1;
        self.directory = directory;
        Ok(())
    }

    /// The caller's own text adds to the budget, and all that is analysed within it is paid for.
    fn consume_budget(&mut self, byte_count: usize) -> CheckResult {
        if self.depth == 0 {
            self.budget += BUDGET_PER_BYTE * byte_count;
        }
        self.budget = self.budget.checked_sub(byte_count).ok_or(HoldReason::UnknownCommand)?;
        Ok(())
    }

    /// The same for a relative and an absolute path to one file of the workspace.
    fn get_file_key(&self, path: &str) -> Result<String, HoldReason> {
        let path = self.resolve(path)?;
        Ok(self.workspace.strip_root(&path).unwrap_or(&path).into())
    }

    fn resolve(&self, path: &str) -> Result<String, HoldReason> {
        if self.directory.len() + path.len() > path::MAX_PATH_BYTES {
            return Err(HoldReason::UnknownCommand);
        }
        Ok(path::resolve(&self.directory, path))
    }

    fn check_read(&self, path: &str) -> CheckResult {
        let path = self.resolve(path)?;
        if path.starts_with("/dev/tcp") || path.starts_with("/dev/udp") {
            return Err(HoldReason::Network);
        }
        if path::is_credential(&path) { Err(HoldReason::Credentials) } else { Ok(()) }
    }

    fn check_recursive_read(&self, path: &str) -> CheckResult {
        self.check_read(path)?;
        if path::contains_credentials(&self.resolve(path)?) { Err(HoldReason::Credentials) } else { Ok(()) }
    }

    fn check_write(&mut self, target: &Word) -> CheckResult {
        let path = target.get_static_text()?;
        if ["/dev/null", "/dev/stdout", "/dev/stderr"].contains(&path) {
            return Ok(());
        }
        self.mark_not_read_only();
        self.check_read(path)?;
        self.workspace.check_write(&self.resolve(path)?)
    }
}
