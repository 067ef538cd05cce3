//! `awk` only reads if its program can neither redirect output nor run a command.

use backstop_model::HoldReason;
use backstop_text::pattern;

use super::program::count_leading_flags;
use super::word::Word;
use super::{CheckResult, Shell};

impl Shell<'_> {
    pub(super) fn run_awk(&mut self, arguments: &[Word]) -> CheckResult {
        pattern!(EXTERNAL = r"system\s*\(|getline|ENVIRON|ARGV|SYMTAB|@|\\\n");
        // Before the first `print`, `>` compares and `|` is part of a regular expression.
        pattern!(REDIRECTION = r#"(?s)print.*(?:>[^=]|\|)"#);
        pattern!(NUMERIC_COMPARISON = r"\b(?:NR|FNR|NF)\s*>\s*\d+\s*[)&{]");
        let operands = arguments.get(count_leading_flags(arguments, &[], &["-F", "-v"])?..).unwrap_or_default();
        let (program, files) = operands.split_first().ok_or(HoldReason::UnknownCommand)?;
        let program = &program.get_literal_text()?.replace("||", "&&");
        if EXTERNAL.is_match(program) || REDIRECTION.is_match(&NUMERIC_COMPARISON.replace_all(program, "")) {
            return Err(HoldReason::UnknownCommand);
        }
        if REDIRECTION.is_match(program) {
            self.mark_not_read_only();
        }
        for file in files {
            // gawk opens a connection for a file under /inet.
            if file.get_static_text()?.starts_with("/inet") {
                return Err(HoldReason::Network);
            }
            self.check_read(&file.text)?;
        }
        Ok(())
    }
}
