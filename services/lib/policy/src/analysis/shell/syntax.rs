//! Walks the syntax tree: lists, pipelines, compound commands, redirections and assignments.

use backstop_model::HoldReason;
use brush_parser::ast::{
    self, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    ExtendedTestExpr, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, SeparatorOperator, SimpleCommand,
};
use brush_parser::{ParserOptions, Token};

use super::word::Word;
use super::{CheckResult, Shell, Stdin};
use crate::analysis::path;

const MAX_SCRIPT_BYTES: usize = 1 << 20;
/// The parser recurses at each expansion and block, so their number bounds its stack.
const MAX_EXPANSION_COUNT: usize = 100;
const MAX_BLOCK_COUNT: usize = 40;
/// It backtracks at each level of parentheses and of `case`.
const MAX_PARENTHESIS_DEPTH: usize = 4;
const MAX_CASE_COUNT: usize = 3;
const FILE_LISTERS: [&str; 6] = ["find", "ls", "grep", "rg", "fd", "git"];

/// Extended globs are off, so zsh's glob qualifiers, which can run code, do not parse.
pub fn get_parser_options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() }
}

fn is_within_parser_limits(tokens: &[Token]) -> bool {
    backstop_text::pattern!(SUBSCRIPT = r"\A\w*\[");
    let mut block_count = 0;
    let mut case_count = 0;
    let mut test_operator_count = 0;
    let mut is_in_test = false;
    let mut depth = 0_usize;
    for token in tokens {
        match token.to_str() {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            "case" => case_count += 1,
            "{" | "if" | "for" | "while" | "until" | "function" | "coproc" => block_count += 1,
            "[[" => is_in_test = true,
            "!" | "&&" | "||" if is_in_test => test_operator_count += 1,
            _ => {}
        }
        let has_nested_subscripts =
            SUBSCRIPT.is_match(token.to_str()) && token.to_str().matches(['[', '(']).count() > MAX_PARENTHESIS_DEPTH;
        if depth > MAX_PARENTHESIS_DEPTH || has_nested_subscripts {
            return false;
        }
    }
    block_count <= MAX_BLOCK_COUNT && case_count <= MAX_CASE_COUNT && test_operator_count <= MAX_EXPANSION_COUNT
}

fn parse(script: &str) -> Option<ast::Program> {
    backstop_text::pattern!(EXPANSION = r"\$[({\[]");
    // A terminal acts on control characters before the shell sees them.
    let has_control = script.contains(|character: char| character.is_control() && !['\n', '\t'].contains(&character));
    if script.len() > MAX_SCRIPT_BYTES || has_control || EXPANSION.find_iter(script).nth(MAX_EXPANSION_COUNT).is_some()
    {
        return None;
    }
    let options = get_parser_options();
    let tokens = brush_parser::uncached_tokenize_str(script, &options.tokenizer_options()).ok()?;
    if !is_within_parser_limits(&tokens) {
        return None;
    }
    brush_parser::parse_tokens(&tokens, &options).ok()
}

fn get_suffix(command: &SimpleCommand) -> &[Item] {
    command.suffix.as_ref().map_or(&[], |suffix| &suffix.0)
}

/// What a simple command's redirections do.
struct Streams {
    stdin: Stdin,
    output_paths: Vec<String>,
}

impl Shell<'_> {
    pub fn analyze_script(&mut self, script: &str) -> CheckResult {
        self.consume_budget(script.len())?;
        let program = parse(script).ok_or(HoldReason::UnknownCommand)?;
        program.complete_commands.iter().try_for_each(|list| self.visit_list(list))
    }

    fn visit_list(&mut self, list: &CompoundList) -> CheckResult {
        for ast::CompoundListItem(pipelines, separator) in &list.0 {
            if matches!(separator, SeparatorOperator::Async) {
                self.mark_not_read_only();
            }
            for (_, pipeline) in pipelines {
                self.visit_pipeline(pipeline)?;
            }
        }
        Ok(())
    }

    fn visit_pipeline(&mut self, pipeline: &ast::Pipeline) -> CheckResult {
        if let [command] = &pipeline.seq[..] {
            return self.visit_command(command, Stdin::Inherited);
        }
        let mut piped = self.infer_output(pipeline);
        for (index, command) in pipeline.seq.iter().enumerate() {
            let stdin = if index == 0 { Stdin::Inherited } else { piped.clone() };
            self.with_child(|shell| shell.visit_command(command, stdin))?;
            // A list of files survives `sort` and `head`. A program's text does not survive a decoder.
            if index > 0 && matches!(piped, Stdin::Text(_)) {
                piped = Stdin::Unknown;
            }
        }
        Ok(())
    }

    /// What the first command of a pipeline writes.
    fn infer_output(&self, pipeline: &ast::Pipeline) -> Stdin {
        let Some(ast::Command::Simple(command)) = pipeline.seq.first() else { return Stdin::Unknown };
        let program = command.word_or_name.as_ref().map_or("", |program| &program.value);
        if let ("cat", [Item::IoRedirect(IoRedirect::HereDocument(_, document))]) = (program, get_suffix(command)) {
            return Stdin::Text(document.doc.value.clone());
        }
        let mut is_in_workspace = true;
        for item in get_suffix(command) {
            let Item::Word(word) = item else { continue };
            let Ok(path) = self.resolve(word.value.trim_matches(['"', '\''])) else { return Stdin::Unknown };
            if path::contains_credentials(&path) || path.starts_with("$HOME") {
                return Stdin::Unknown;
            }
            is_in_workspace &= self.workspace.contains_or_is_temporary(&path);
        }
        if FILE_LISTERS.contains(&program) { Stdin::FileNames { is_in_workspace } } else { Stdin::Unknown }
    }

    fn visit_command(&mut self, command: &ast::Command, stdin: Stdin) -> CheckResult {
        match command {
            ast::Command::Simple(command) => self.visit_simple_command(command, stdin),
            ast::Command::Compound(command, redirects) => self.visit_compound(command, redirects.as_ref()),
            ast::Command::Function(function) => {
                self.with_block(|shell| shell.visit_compound(&function.body.0, function.body.1.as_ref()))?;
                self.define_function(&function.fname.value)
            }
        }
    }

    fn with_block(&mut self, visit: impl FnOnce(&mut Self) -> CheckResult) -> CheckResult {
        self.mark_not_read_only();
        let was_in_block = std::mem::replace(&mut self.is_in_block, true);
        visit(self)?;
        self.is_in_block = was_in_block;
        Ok(())
    }

    fn visit_compound(&mut self, command: &CompoundCommand, redirects: Option<&ast::RedirectList>) -> CheckResult {
        let mut streams = Streams { stdin: Stdin::Inherited, output_paths: Vec::new() };
        for redirect in redirects.iter().flat_map(|redirects| &redirects.0) {
            self.visit_redirect(redirect, &mut streams)?;
        }
        match command {
            CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
            CompoundCommand::Subshell(subshell) => self.with_child(|shell| shell.visit_list(&subshell.list)),
            _ => self.with_block(|shell| shell.visit_block(command)),
        }
    }

    fn visit_block(&mut self, command: &CompoundCommand) -> CheckResult {
        match command {
            CompoundCommand::ForClause(clause) => {
                let mut values = Vec::new();
                for value in clause.values.iter().flatten() {
                    values.extend(self.expand(&value.value)?);
                }
                self.bind_loop_variable(&clause.variable_name, values)?;
                self.visit_list(&clause.body.list)
            }
            CompoundCommand::IfClause(clause) => {
                let branches =
                    clause.elses.iter().flatten().flat_map(|branch| branch.condition.iter().chain([&branch.body]));
                [&clause.condition, &clause.then].into_iter().chain(branches).try_for_each(|list| self.visit_list(list))
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.visit_list(&clause.0)?;
                self.visit_list(&clause.1.list)
            }
            CompoundCommand::CaseClause(clause) => {
                for word in clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value]) {
                    self.expand(&word.value)?;
                }
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).try_for_each(|list| self.visit_list(list))
            }
            CompoundCommand::ExtendedTest(test) => self.visit_test(&test.expr),
            CompoundCommand::Arithmetic(command) => self.check_arithmetic(&command.expr.value),
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    self.check_arithmetic(&expression.value)?;
                }
                self.visit_list(&clause.body.list)
            }
            _ => Err(HoldReason::UnknownCommand),
        }
    }

    fn visit_test(&mut self, test: &ExtendedTestExpr) -> CheckResult {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.visit_test(left)?;
                self.visit_test(right)
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => self.visit_test(inner),
            ExtendedTestExpr::UnaryTest(_, operand) => self.visit_test_operand(operand),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                self.visit_test_operand(left)?;
                self.visit_test_operand(right)
            }
        }
    }

    /// Numeric comparisons evaluate array subscripts, even in quoted text.
    fn visit_test_operand(&mut self, operand: &ast::Word) -> CheckResult {
        let has_code =
            self.expand(&operand.value)?.iter().any(|word| word.text.contains("$(") || word.text.contains('`'));
        if has_code { Err(HoldReason::UnknownCommand) } else { Ok(()) }
    }

    fn visit_simple_command(&mut self, command: &SimpleCommand, stdin: Stdin) -> CheckResult {
        let mut streams = Streams { stdin, output_paths: Vec::new() };
        let mut words = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, _) => {
                    self.visit_assignment(assignment, command.word_or_name.is_some())?
                }
                _ => self.visit_item(item, &mut words, &mut streams)?,
            }
        }
        if let Some(program) = &command.word_or_name {
            words.extend(self.expand(&program.value)?);
        }
        for item in get_suffix(command) {
            self.visit_item(item, &mut words, &mut streams)?;
        }
        self.run(&words, &streams.stdin)?;
        self.record_written_text(&words, streams);
        Ok(())
    }

    fn record_written_text(&mut self, words: &[Word], streams: Streams) {
        let tee_target = words.first().filter(|program| program.text == "tee").and(words.last());
        let Some(path) = tee_target.map(|target| target.text.clone()).or(streams.output_paths.into_iter().next())
        else {
            return;
        };
        let text = match (words.split_first(), streams.stdin) {
            (_, Stdin::Text(text)) => text,
            (Some((program, [.., last])), _) if ["echo", "printf"].contains(&program.text.as_str()) => {
                last.text.clone()
            }
            _ => return,
        };
        if let Ok(key) = self.get_file_key(&path) {
            self.written_files.entry(key).or_default().extend([&text, "\n"]);
        }
    }

    fn visit_item(&mut self, item: &Item, words: &mut Vec<Word>, streams: &mut Streams) -> CheckResult {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => words.extend(self.expand(&word.value)?),
            Item::IoRedirect(redirect) => self.visit_redirect(redirect, streams)?,
            Item::ProcessSubstitution(_, subshell) => {
                self.visit_process_substitution(subshell)?;
                words.push(Word::new_literal("/dev/fd/63"));
            }
        }
        Ok(())
    }

    fn visit_process_substitution(&mut self, subshell: &ast::SubshellCommand) -> CheckResult {
        self.mark_not_read_only();
        self.with_child(|shell| shell.visit_list(&subshell.list))
    }

    fn visit_assignment(&mut self, assignment: &ast::Assignment, is_for_one_command: bool) -> CheckResult {
        let (AssignmentName::VariableName(name), AssignmentValue::Scalar(value)) =
            (&assignment.name, &assignment.value)
        else {
            return Err(HoldReason::UnknownCommand);
        };
        let value = if assignment.append {
            self.expand_to_dynamic(&value.value)?
        } else {
            self.expand_to_single_word(&value.value)?
        };
        if is_for_one_command { self.set_command_environment(name, &value) } else { self.assign_variable(name, value) }
    }

    fn visit_redirect(&mut self, redirect: &IoRedirect, streams: &mut Streams) -> CheckResult {
        match redirect {
            IoRedirect::HereDocument(_, document) => {
                // Shells differ on which text ends a document whose delimiter has an expansion.
                if document.here_end.value.contains(['$', '`']) {
                    return Err(HoldReason::UnknownCommand);
                }
                if document.requires_expansion {
                    self.expand_here_document(&document.doc.value)?;
                }
                streams.stdin = Stdin::Text(document.doc.value.clone());
            }
            IoRedirect::HereString(_, word) => {
                let word = self.expand_to_single_word(&word.value)?;
                streams.stdin = if word.is_dynamic() { Stdin::Unknown } else { Stdin::Text(word.text) };
            }
            IoRedirect::OutputAndError(target, _) => self.redirect_output(target, streams)?,
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(0..=2)) => {}
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => self.mark_not_read_only(),
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.visit_process_substitution(subshell)?;
                streams.stdin = Stdin::Unknown;
            }
            // On another descriptor, a write to /dev/stderr would reopen the file.
            IoRedirect::File(None | Some(0), IoFileRedirectKind::Read, IoFileRedirectTarget::Filename(source)) => {
                let source = self.expand_to_single_word(&source.value)?;
                self.check_read(source.get_static_text()?)?;
                streams.stdin = Stdin::Unknown;
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(target))
                if ["1", "2", "-"].contains(&target.value.as_str()) => {}
            IoRedirect::File(
                _,
                _,
                IoFileRedirectTarget::Filename(target) | IoFileRedirectTarget::Duplicate(target),
            ) => {
                self.redirect_output(target, streams)?;
            }
        }
        Ok(())
    }

    fn redirect_output(&mut self, target: &ast::Word, streams: &mut Streams) -> CheckResult {
        let target = self.expand_to_single_word(&target.value)?;
        self.check_write(&target)?;
        if !target.text.starts_with("/dev/") {
            streams.output_paths.push(target.text);
        }
        Ok(())
    }
}
