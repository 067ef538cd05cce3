//! `sed` only reads if it edits no file in place, and its script has no command that writes a file or runs a program.

use std::iter::Peekable;
use std::str::Chars;

use backstop_model::HoldReason;

use super::word::Word;
use super::{CheckResult, Shell};

const LONG_FLAGS: [&str; 6] = ["--quiet", "--silent", "--regexp-extended", "--null-data", "--separate", "--posix"];

struct Script<'a> {
    characters: Peekable<Chars<'a>>,
    /// BSD sed reads a label to the end of its line, so an escaped line break after one starts a command.
    has_label: bool,
    /// The files that `r` commands insert.
    read_paths: Vec<String>,
}

impl Script<'_> {
    fn skip_while(&mut self, predicate: impl Fn(char) -> bool) {
        while self.characters.next_if(|character| predicate(*character)).is_some() {}
    }

    /// After `[`. The delimiter is literal inside a bracket expression.
    fn skip_bracket_expression(&mut self) -> Option<()> {
        self.characters.next_if_eq(&'^');
        self.characters.next_if_eq(&']');
        loop {
            match self.characters.next()? {
                ']' => return Some(()),
                '\n' => return None,
                '[' if self.characters.next_if_eq(&':').is_some() => {
                    self.skip_while(|character| character.is_ascii_lowercase());
                    self.characters.next_if_eq(&':')?;
                    self.characters.next_if_eq(&']')?;
                }
                '[' if self.characters.peek().is_some_and(|next| ['.', '='].contains(next)) => return None,
                _ => {}
            }
        }
    }

    fn skip_until(&mut self, delimiter: char, is_regex: bool) -> Option<()> {
        loop {
            match self.characters.next()? {
                character if character == delimiter => return Some(()),
                '\\' => self.skip_escaped()?,
                '[' if is_regex => self.skip_bracket_expression()?,
                '\n' => return None,
                _ => {}
            }
        }
    }

    fn read_delimiter(&mut self) -> Option<char> {
        self.characters
            .next()
            .filter(|delimiter| delimiter.is_ascii_punctuation() && !['\\', '[', ']'].contains(delimiter))
    }

    fn skip_addresses(&mut self) -> Option<()> {
        loop {
            self.skip_while(|character| character.is_ascii_digit() || "$,~+! \t".contains(character));
            let delimiter = match self.characters.next_if(|character| ['/', '\\'].contains(character)) {
                Some('/') => '/',
                Some(_) => self.read_delimiter()?,
                None => return Some(()),
            };
            self.skip_until(delimiter, true)?;
            self.characters.next_if_eq(&'I');
        }
    }

    /// The text of `a`, `i` or `c` ends at the first line break that is not escaped.
    fn skip_text(&mut self) -> Option<()> {
        while let Some(character) = self.characters.next_if(|character| *character != '\n') {
            if character == '\\' {
                self.skip_escaped()?;
            }
        }
        Some(())
    }

    fn skip_escaped(&mut self) -> Option<()> {
        let escaped = self.characters.next()?;
        (escaped != '\n' || !self.has_label).then_some(())
    }

    /// Returns `None` at the first command that is unknown or unsafe: `e`, `w` and their flags of `s`.
    fn skip_command(&mut self) -> Option<()> {
        self.skip_addresses()?;
        match self.characters.next()? {
            '{' => return Some(()),
            '}' | '=' | 'd' | 'D' | 'g' | 'G' | 'h' | 'H' | 'n' | 'N' | 'p' | 'P' | 'x' | 'z' => {}
            'q' | 'Q' | 'l' => self.skip_while(|character| character.is_ascii_digit()),
            'a' | 'i' | 'c' => self.skip_text()?,
            'r' => {
                // The file's name is the rest of the line. One that could hold a further command is refused.
                self.skip_while(|character| character == ' ');
                let is_plain = |character: &char| character.is_alphanumeric() || "/._-".contains(*character);
                self.read_paths.push(std::iter::from_fn(|| self.characters.next_if(is_plain)).collect());
                return self.characters.peek().is_none_or(|next| *next == '\n').then_some(());
            }
            '#' => self.skip_while(|character| character != '\n'),
            ':' | 'b' | 't' | 'T' => {
                self.has_label = true;
                self.characters.next_if_eq(&' ');
                self.skip_while(|character| character.is_ascii_alphanumeric());
            }
            command @ ('s' | 'y') => {
                let delimiter = self.read_delimiter()?;
                self.skip_until(delimiter, command == 's')?;
                self.skip_until(delimiter, false)?;
                self.skip_while(|flag| flag.is_ascii_digit() || "gpiImM".contains(flag));
            }
            _ => return None,
        }
        // GNU sed allows blanks between the flags of `s`, so what follows one is not a new command.
        self.skip_while(|character| character == ' ');
        self.characters.peek().is_none_or(|next| [';', '\n', '}'].contains(next)).then_some(())
    }
}

/// The files that `script` reads. Returns `None` if it may write a file or run a program.
fn find_read_paths(script: &str) -> Option<Vec<String>> {
    let mut script = Script { characters: script.chars().peekable(), has_label: false, read_paths: Vec::new() };
    loop {
        script.skip_while(|character| character.is_ascii_whitespace() || character == ';');
        if script.characters.peek().is_none() {
            return Some(script.read_paths);
        }
        script.skip_command()?;
    }
}

impl Shell<'_> {
    pub(super) fn run_sed(&mut self, arguments: &[Word]) -> CheckResult {
        backstop_text::pattern!(SHORT_FLAGS = r"\A-[nErsuz]*(?:(e)|(i)[\w.~]*)?\z");
        let mut scripts = Vec::new();
        let mut operands = Vec::new();
        let mut is_in_place = false;
        let mut has_script_operand = false;
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let text = word.get_static_text()?;
            if let Some(flags) = SHORT_FLAGS.captures(text) {
                is_in_place |= flags.get(2).is_some();
                if flags.get(1).is_some() {
                    // GNU sed would take an earlier operand for a file, and BSD sed for the script.
                    if has_script_operand {
                        return Err(HoldReason::UnknownCommand);
                    }
                    scripts.push(words.next().ok_or(HoldReason::UnknownCommand)?);
                }
            } else if text == "--in-place" {
                is_in_place = true;
            } else if text.starts_with('-') && !LONG_FLAGS.contains(&text) {
                return Err(HoldReason::UnknownCommand);
            } else if !(text.starts_with('-') || (is_in_place && text.is_empty())) {
                has_script_operand |= scripts.is_empty();
                if scripts.is_empty() { scripts.push(word) } else { operands.push(word) }
            }
        }
        // Each is checked alone, so that the text of one cannot hide the commands of the next.
        for script in &scripts {
            if script.text.ends_with('\\') {
                return Err(HoldReason::UnknownCommand);
            }
            let paths = find_read_paths(script.get_literal_text()?).ok_or(HoldReason::UnknownCommand)?;
            paths.iter().try_for_each(|path| self.check_read(path))?;
        }
        for file in &operands {
            if is_in_place { self.check_write(file)? } else { self.check_read(&file.text)? }
        }
        if is_in_place || operands.iter().any(|file| file.can_expand_to_flag()) {
            self.mark_not_read_only();
        }
        Ok(())
    }
}
