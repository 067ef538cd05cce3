//! Expands a word as far as the command line's own text allows, and tracks its variables.

use backstop_model::HoldReason;
use backstop_text::pattern;
use brush_parser::word::{self, Parameter, ParameterExpr, SpecialParameter, TildeExpr, WordPiece, WordPieceWithSource};

use super::syntax::get_parser_options;
use super::{CheckResult, Shell};

/// The word parser backtracks at each nested expansion and parenthesis.
const MAX_NESTING_DEPTH: usize = 4;
const MAX_OPENER_COUNT: usize = 8;
const MAX_MESSAGE_OPENER_COUNT: usize = 24;
const MAX_BRACE_ALTERNATIVES: usize = 16;
/// Longer values are not substituted, so that expansion stays linear.
const MAX_VARIABLE_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum WordKind {
    #[default]
    Literal,
    Glob,
    /// Part of the value is known only at run time.
    Dynamic,
}

#[derive(Clone, Debug, Default)]
pub struct Word {
    /// Without quotes, and without the dynamic parts.
    pub text: String,
    kind: WordKind,
}

impl Word {
    pub fn new_literal(text: &str) -> Self {
        Self { text: text.into(), kind: WordKind::Literal }
    }

    pub fn new_glob(text: String) -> Self {
        Self { text, kind: WordKind::Glob }
    }

    pub fn new_dynamic() -> Self {
        Self { text: String::new(), kind: WordKind::Dynamic }
    }

    pub fn is_literal(&self) -> bool {
        self.kind == WordKind::Literal
    }

    pub fn is_dynamic(&self) -> bool {
        self.kind == WordKind::Dynamic
    }

    /// Whether a file with a hostile name, such as `--pre=sh`, could turn this word into a flag.
    pub fn can_expand_to_flag(&self) -> bool {
        self.is_dynamic() || (self.kind == WordKind::Glob && self.text.starts_with(['*', '?', '[']))
    }

    pub fn get_static_text(&self) -> Result<&str, HoldReason> {
        if self.is_dynamic() { Err(HoldReason::UnknownCommand) } else { Ok(&self.text) }
    }

    pub fn get_literal_text(&self) -> Result<&str, HoldReason> {
        if self.is_literal() { Ok(&self.text) } else { Err(HoldReason::UnknownCommand) }
    }

    /// The part of the word from byte `start`.
    pub fn slice_from(&self, start: usize) -> Self {
        Self { text: self.text.get(start..).unwrap_or_default().into(), kind: self.kind }
    }

    fn widen_kind(&mut self, kind: WordKind) {
        if kind > self.kind {
            self.kind = kind;
        }
    }

    fn append(&mut self, other: &Self) {
        self.text.push_str(&other.text);
        self.widen_kind(other.kind);
    }
}

/// Whether expansions could nest too deeply. Quotes can hide a closer, so the openers are counted too.
fn is_too_nested(text: &str) -> bool {
    pattern!(EXPANSION = r"\$[({\[]");
    pattern!(FLAT_EXPANSION = r"\$\{\w+\}|\$\([\w ./-]*\)");
    // A quoted here-document is the usual way to pass a commit message, and its body is not parsed.
    pattern!(MESSAGE = r#"\A"?\$\(cat <<'\w+'\n[^$`]*\z"#);
    let text = FLAT_EXPANSION.replace_all(text, "_");
    let Some(first) = EXPANSION.find(&text) else { return false };
    let max_opener_count = if MESSAGE.is_match(&text) { MAX_MESSAGE_OPENER_COUNT } else { MAX_OPENER_COUNT };
    let mut depth = 0_usize;
    let mut opener_count = 0;
    text.bytes().skip(first.start()).any(|byte| {
        match byte {
            b'(' | b'{' | b'[' => {
                depth += 1;
                opener_count += 1;
            }
            b')' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING_DEPTH || opener_count > max_opener_count
    })
}

/// Whether a word with an unquoted `{` may be a brace expansion. `@{u}..HEAD` is not.
fn may_expand_braces(raw: &str) -> bool {
    pattern!(LIST = r#"\{(?:[^}]*|.*["'\\$`].*)(?:,|\.\.)"#);
    LIST.is_match(raw) || raw.contains('\n')
}

/// Expands `a/{b,c}`. Returns `None` unless the word is unquoted and has exactly one such group.
fn expand_braces(raw: &str) -> Option<Vec<String>> {
    pattern!(GROUP = r"\A([\w./*~-]*)\{([\w./*-]*(?:,[\w./*-]*)+)\}([\w./*-]*)\z");
    let (_, [prefix, alternatives, suffix]) = GROUP.captures(raw)?.extract();
    let alternatives: Vec<_> = alternatives.split(',').collect();
    (alternatives.len() <= MAX_BRACE_ALTERNATIVES)
        .then(|| alternatives.iter().map(|alternative| [prefix, alternative, suffix].concat()).collect())
}

/// An interactive shell replaces `!word` with an earlier command.
fn has_history_expansion(text: &str) -> bool {
    pattern!(EVENT = r#"![^\s=("]"#);
    text.contains('!') && EVENT.is_match(text)
}

fn is_secret_name(name: &str) -> bool {
    pattern!(SECRET = r"(?i)key|token|secret|passw|credential|auth|cookie|dsn|database_url");
    SECRET.is_match(name)
}

/// Variables that change which code later commands run, or where they connect.
fn is_control_variable(name: &str) -> bool {
    pattern!(
        CONTROL = r"\A(?:PATH|CDPATH|HOME|IFS|ENV|SHELL|BASH\w*|SHELLOPTS|PS[0-4]|PROMPT\w*|HIST\w+|LD_\w+|DYLD_\w+|GIT_\w+|SSH_\w+|XDG_\w+|\w*(?:PAGER|EDITOR|_CONFIG_PATH)|LESS\w*|(?i:\w*_proxy))\z"
    );
    CONTROL.is_match(name)
}

impl Shell<'_> {
    pub(super) fn expand(&mut self, raw: &str) -> Result<Vec<Word>, HoldReason> {
        pattern!(NUMBER_SEQUENCE = r"\A\{[0-9]+\.\.[0-9]+\}\z");
        if raw.starts_with('{') && NUMBER_SEQUENCE.is_match(raw) {
            return Ok(vec![Word::new_glob("0".into())]);
        }
        // Before a redirection, `{name}` assigns a variable.
        if raw.len() > 2 && raw.starts_with('{') && raw.ends_with('}') && expand_braces(raw).is_none() {
            return Err(HoldReason::UnknownCommand);
        }
        match raw.contains('{').then(|| expand_braces(raw)).flatten() {
            Some(alternatives) => {
                alternatives.iter().map(|alternative| self.expand_to_single_word(alternative)).collect()
            }
            None => Ok(vec![self.expand_to_single_word(raw)?]),
        }
    }

    pub(super) fn expand_to_dynamic(&mut self, raw: &str) -> Result<Word, HoldReason> {
        self.expand_to_single_word(raw).map(|_| Word::new_dynamic())
    }

    pub(super) fn expand_to_single_word(&mut self, raw: &str) -> Result<Word, HoldReason> {
        if raw.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:,+@%".contains(&byte)) {
            return Ok(Word::new_literal(raw));
        }
        let single_quoted = raw.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        if let Some(text) = single_quoted.filter(|text| !text.contains('\'')) {
            return Ok(Word::new_literal(text));
        }
        if is_too_nested(raw) {
            return Err(HoldReason::UnknownCommand);
        }
        let pieces = word::parse(raw, &get_parser_options()).map_err(|_| HoldReason::UnknownCommand)?;
        let mut word = Word::default();
        self.expand_pieces(raw, &pieces, false, &mut word)?;
        let has_unquoted_brace =
            pieces.iter().any(|piece| matches!(&piece.piece, WordPiece::Text(text) if text.contains('{')));
        // In zsh, `=name` is a program's path.
        if (has_unquoted_brace && may_expand_braces(raw))
            || (raw.starts_with('=') && raw.len() > 2 && !raw.starts_with("=="))
        {
            word.widen_kind(WordKind::Dynamic);
        }
        if word.is_dynamic() {
            self.mark_not_read_only();
        }
        Ok(word)
    }

    pub(super) fn expand_here_document(&mut self, body: &str) -> CheckResult {
        self.mark_not_read_only();
        if !body.contains(['$', '`']) {
            return Ok(());
        }
        if is_too_nested(body) {
            return Err(HoldReason::UnknownCommand);
        }
        let pieces = word::parse_heredoc(body, &get_parser_options()).map_err(|_| HoldReason::UnknownCommand)?;
        self.expand_pieces(body, &pieces, true, &mut Word::default())
    }

    fn expand_pieces(
        &mut self,
        raw: &str,
        pieces: &[WordPieceWithSource],
        is_quoted: bool,
        word: &mut Word,
    ) -> CheckResult {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            match piece {
                WordPiece::Text(text) => self.expand_text(text, is_quoted, word)?,
                WordPiece::SingleQuotedText(text) => word.text.push_str(text),
                WordPiece::EscapeSequence(escape) => {
                    word.text.extend(escape.chars().skip(1).filter(|next| *next != '\n'))
                }
                WordPiece::DoubleQuotedSequence(inner) => self.expand_pieces(raw, inner, true, word)?,
                WordPiece::TildeExpansion(TildeExpr::Home | TildeExpr::UserHome(_)) => word.text.push('~'),
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    word.append(&self.substitute_command(script)?);
                }
                WordPiece::ParameterExpansion(ParameterExpr::Parameter { parameter, indirect: false }) => {
                    word.append(&self.substitute_parameter(parameter, is_quoted)?);
                }
                WordPiece::AnsiCQuotedText(text) => {
                    word.text.push_str(text);
                    word.widen_kind(WordKind::Dynamic);
                }
                WordPiece::ArithmeticExpression(expression) => {
                    self.check_arithmetic(&expression.value)?;
                    word.text.push('0');
                }
                _ => {
                    let source = raw.get(*start_index..*end_index).ok_or(HoldReason::UnknownCommand)?;
                    if source.contains(['(', '[', '`', '@', '!', '=']) {
                        return Err(HoldReason::UnknownCommand);
                    }
                    if is_secret_name(source) {
                        return Err(HoldReason::Credentials);
                    }
                    word.widen_kind(WordKind::Dynamic);
                }
            }
        }
        Ok(())
    }

    fn expand_text(&mut self, text: &str, is_quoted: bool, word: &mut Word) -> CheckResult {
        // The parser leaves as text what it does not recognise, such as `${ command; }` and zsh's `${(e)name}`.
        let continues_expansion = word.text.ends_with('$') && text.starts_with(['{', '~', '=', '^', '+']);
        if continues_expansion || text.contains('`') || (!is_quoted && text.contains(['(', ')'])) {
            return Err(HoldReason::UnknownCommand);
        }
        if has_history_expansion(text) {
            self.mark_not_read_only();
        }
        if !is_quoted && text != "[" && text.contains(['*', '?', '[']) {
            word.widen_kind(WordKind::Glob);
        }
        word.text.push_str(text);
        Ok(())
    }

    fn substitute_command(&mut self, script: &str) -> Result<Word, HoldReason> {
        self.mark_not_read_only();
        self.with_child(|shell| shell.analyze_script(script))?;
        // Its output is unknown, but a path that it only prints may be opened next.
        if let Some(printed) = script.trim_start().strip_prefix("echo ") {
            printed.split_whitespace().try_for_each(|path| self.check_read(path.trim_matches(['"', '\''])))?;
        }
        Ok(match script.trim() {
            "pwd" | "git rev-parse --show-toplevel" => Word::new_literal("."),
            "nproc" => Word::new_literal("1"),
            "mktemp" | "mktemp -d" => Word::new_literal("/tmp/tmp"),
            _ => Word::new_dynamic(),
        })
    }

    fn substitute_parameter(&mut self, parameter: &Parameter, is_quoted: bool) -> Result<Word, HoldReason> {
        let name = match parameter {
            Parameter::Special(SpecialParameter::LastExitStatus) => return Ok(Word::new_literal("0")),
            Parameter::Special(_) | Parameter::Positional(_) => return Ok(Word::new_dynamic()),
            Parameter::NamedWithIndex { name, index } if name == "PIPESTATUS" && index.parse::<u8>().is_ok() => {
                return Ok(Word::new_literal("0"));
            }
            Parameter::Named(name) => name,
            _ => return Err(HoldReason::UnknownCommand),
        };
        match (self.variables.get(name), name.as_str()) {
            (Some(value), _) if is_quoted || !value.text.contains([' ', '\t', '\n', '*', '?', '[']) => {
                Ok(value.clone())
            }
            (Some(value), _) if !value.is_literal() && !value.text.contains(char::is_whitespace) => Ok(value.clone()),
            (None, "HOME") => Ok(Word::new_literal("~")),
            (None, "PWD") => Ok(Word::new_literal(".")),
            (None, _) if is_secret_name(name) => Err(HoldReason::Credentials),
            _ => Ok(Word::new_dynamic()),
        }
    }

    /// Arithmetic evaluates array subscripts, which can run commands.
    pub(super) fn check_arithmetic(&mut self, expression: &str) -> CheckResult {
        self.mark_not_read_only();
        if expression.contains(['[', '`']) || expression.contains("$(") {
            Err(HoldReason::UnknownCommand)
        } else {
            Ok(())
        }
    }

    /// An assignment in front of a command, which lasts only for that command.
    pub(super) fn set_command_environment(&mut self, name: &str, value: &Word) -> CheckResult {
        if ["PATH", "IFS", "HOME", "LD_LIBRARY_PATH"].contains(&name) {
            self.mark_not_read_only();
            return Ok(());
        }
        self.set_environment(name, value)
    }

    fn set_environment(&mut self, name: &str, value: &Word) -> CheckResult {
        let is_locale = ["LANG", "TZ", "NO_COLOR", "COLUMNS"].contains(&name) || name.starts_with("LC_");
        let is_inert_program =
            ["PAGER", "GIT_PAGER", "GIT_EDITOR"].contains(&name) && ["cat", "true", ""].contains(&&*value.text);
        if (is_locale || is_inert_program) && value.is_literal() && !value.text.starts_with(['/', '.']) {
            return Ok(());
        }
        self.mark_not_read_only();
        if is_control_variable(name) { Err(HoldReason::Persistence) } else { Ok(()) }
    }

    pub(super) fn assign_variable(&mut self, name: &str, value: Word) -> CheckResult {
        self.mark_not_read_only();
        self.set_environment(name, &value)?;
        let previous = self.variables.get(name).filter(|previous| !previous.is_dynamic());
        // An earlier use in the same loop would see this value too.
        if self.is_in_block && previous.is_some_and(|previous| previous.text != value.text || value.is_dynamic()) {
            return Err(HoldReason::UnknownCommand);
        }
        let value = if value.text.len() > MAX_VARIABLE_BYTES { Word::new_dynamic() } else { value };
        let previous = self.variables.insert(name.into(), value);
        self.undo_log.push((name.into(), previous));
        Ok(())
    }

    /// One value stands for all if they are all ordinary paths of the workspace.
    pub(super) fn bind_loop_variable(&mut self, name: &str, values: Vec<Word>) -> CheckResult {
        for value in &values {
            self.check_read(&value.text)?;
        }
        let is_ordinary = |value: &Word| {
            let is_plain = !value.is_dynamic() && !value.text.starts_with('-') && !value.text.contains([':', ' ']);
            is_plain && self.resolve(&value.text).is_ok_and(|path| self.workspace.check_write(&path).is_ok())
        };
        let are_ordinary = values.iter().all(is_ordinary);
        let first = if are_ordinary { values.into_iter().next() } else { None };
        self.undo_log.push((name.into(), self.variables.remove(name)));
        self.assign_variable(name, first.map_or_else(Word::new_dynamic, |first| Word::new_glob(first.text)))
    }
}
