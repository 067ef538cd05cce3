//! `find` only reads if every primary is a test, prints, or runs a read-only command.

use backstop_model::HoldReason;

use super::word::Word;
use super::{CheckResult, Shell, Stdin};

const WITHOUT_VALUE: [&str; 26] = [
    "(",
    ")",
    "!",
    ",",
    "-a",
    "-and",
    "-o",
    "-or",
    "-not",
    "-print",
    "-print0",
    "-ls",
    "-prune",
    "-quit",
    "-empty",
    "-depth",
    "-follow",
    "-xdev",
    "-mount",
    "-readable",
    "-writable",
    "-executable",
    "-true",
    "-false",
    "-daystart",
    "-noleaf",
];
const NAME_TESTS: [&str; 6] = ["-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename"];
const WITH_VALUE: [&str; 22] = [
    "-type",
    "-xtype",
    "-maxdepth",
    "-mindepth",
    "-regex",
    "-iregex",
    "-regextype",
    "-lname",
    "-size",
    "-perm",
    "-user",
    "-group",
    "-links",
    "-mtime",
    "-mmin",
    "-atime",
    "-amin",
    "-ctime",
    "-cmin",
    "-newer",
    "-newermt",
    "-printf",
];
/// Each `-exec` is analysed once for each root.
const MAX_ROOT_COUNT: usize = 8;

impl Shell<'_> {
    pub(super) fn run_find(&mut self, arguments: &[Word]) -> CheckResult {
        let option_count = arguments.iter().take_while(|word| ["-H", "-L", "-P"].contains(&&*word.text)).count();
        let arguments = arguments.get(option_count..).unwrap_or_default();
        let root_count = arguments.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).count();
        let (roots, mut expression) = arguments.split_at(root_count);
        let current_directory = [Word::new_literal(".")];
        let roots = if roots.is_empty() { &current_directory } else { roots };
        for root in roots {
            self.check_read(root.get_static_text()?)?;
        }
        if arguments.iter().any(Word::can_expand_to_flag) {
            self.mark_not_read_only();
        }
        let mut is_negated = false;
        while let [primary, rest @ ..] = expression {
            let primary = primary.get_literal_text()?;
            expression = match rest {
                _ if WITHOUT_VALUE.contains(&primary) => rest,
                [value, rest @ ..] if NAME_TESTS.contains(&primary) || WITH_VALUE.contains(&primary) => {
                    let value = value.get_static_text()?;
                    if NAME_TESTS.contains(&primary) && !is_negated {
                        self.check_read(value)?;
                    }
                    rest
                }
                _ if primary == "-delete" => {
                    roots.iter().try_for_each(|root| self.check_write(root))?;
                    rest
                }
                _ if primary == "-exec" && roots.len() <= MAX_ROOT_COUNT => self.run_find_command(roots, rest)?,
                _ => return Err(HoldReason::UnknownCommand),
            };
            is_negated = ["!", "-not"].contains(&primary);
        }
        Ok(())
    }

    /// Analyses the command of an `-exec`, and returns the words after it.
    fn run_find_command<'w>(&mut self, roots: &[Word], words: &'w [Word]) -> Result<&'w [Word], HoldReason> {
        let ends_command =
            |[previous, word]: &[Word; 2]| word.text == ";" || (word.text == "+" && previous.text == "{}");
        let length = 1 + words.array_windows().position(ends_command).ok_or(HoldReason::UnknownCommand)?;
        let (command, rest) = words.split_at(length);
        for root in roots {
            self.check_recursive_read(&root.text)?;
            let substitute = |word: &Word| match &*word.text {
                "{}" => Word::new_glob(format!("{}/*", root.text)),
                // A file's name inside other text, such as a script, is unknown text.
                text if text.contains("{}") => Word::new_dynamic(),
                _ => word.clone(),
            };
            let command: Vec<_> = command.iter().map(substitute).collect();
            if command.iter().any(Word::is_dynamic) {
                self.mark_not_read_only();
            }
            self.run_wrapped_command(&command, &Stdin::Inherited)?;
        }
        Ok(rest.get(1..).unwrap_or_default())
    }
}
