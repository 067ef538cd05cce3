//! Proves that SQL changes nothing and reaches nothing outside the database.
//!
//! The database's dialect is unknown, so text that dialects tokenize differently is never proved.

use std::ops::ControlFlow;

use backstop_text::pattern;
use sqlparser::ast::{
    BinaryOperator, Expr, ObjectName, ObjectNamePart, Query, Select, Statement, TableFactor, Visit, Visitor,
};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::vocabulary::VOCABULARY;

/// Bounds the depth of the syntax tree, which is dropped recursively.
const MAX_TOKEN_COUNT: usize = 4096;
/// The parser backtracks at each level.
const MAX_PARENTHESIS_DEPTH: usize = 10;
const MAX_RECURSION_DEPTH: usize = 40;
/// What the parser needs at `MAX_RECURSION_DEPTH`. Its unoptimised frames are large.
const STACK_BYTES: usize = if cfg!(debug_assertions) { 8 << 20 } else { 3 << 19 };
const MAX_BYTES: usize = 256 << 10;

pub fn is_read_only(sql: &str) -> bool {
    pattern!(PRAGMA = r#"(?i)\A\s*pragma\s+([a-z_]+)\s*(?:\(\s*(?:\w+|'[\w ]+'|"[\w ]+")\s*\))?[\s;]*\z"#);
    if let Some(pragma) = PRAGMA.captures(sql) {
        return VOCABULARY.sql.pragmas.contains(&pragma[1].to_lowercase());
    }
    pattern!(SHOW_INDEX = r"(?i)\A\s*show\s+(?:index|indexes|keys)\s+from\s+[\w.]+[\s;]*\z");
    if SHOW_INDEX.is_match(sql) {
        return true;
    }
    // Transact-SQL and SQLite quote a name with brackets. Which name it is does not matter.
    pattern!(BRACKETED_NAME = r"(^|[\s.,(=])\[[\w ]+\]");
    let sql = &BRACKETED_NAME.replace_all(sql, "${1}x");
    let Some(tokens) = tokenize(sql) else { return false };
    if has_ambiguous_quotes(sql)
        || !tokens.iter().all(is_unambiguous)
        || has_batch_keyword(&tokens)
        || has_field_call(&tokens)
    {
        return false;
    }
    parse(tokens).is_some_and(|statements| !statements.is_empty() && statements.visit(&mut ReadOnlyCheck).is_continue())
}

/// Whether a search text or an ordinary value has a statement that is not a read. "drop earrings" has none.
pub fn contains_action(text: &str) -> bool {
    // In `1=1; DROP TABLE users`, the tool supplies the first statement.
    let injected = text.split_once(';').map(|(_, rest)| rest);
    [text].into_iter().chain(injected).any(|text| is_statement(text) && !is_read_only(text))
}

fn is_statement(text: &str) -> bool {
    pattern!(FIRST_WORD = r"\A(?:\s|\(|(?:--|#|//)[^\n]*\n|/\*(?s:.*?)\*/)*([A-Za-z]+)(?:[\s(*{]|/\*)");
    let Some(first_word) = FIRST_WORD.captures(text).and_then(|found| found.get(1)) else { return false };
    let keyword = first_word.as_str();
    if !VOCABULARY.sql.statement_keywords.contains(&keyword.to_lowercase()) {
        return false;
    }
    let is_upper_case = keyword.bytes().all(|byte| byte.is_ascii_uppercase());
    is_upper_case || text.contains(['(', '{', ';']) || tokenize(text).and_then(parse).is_some()
}

fn tokenize(sql: &str) -> Option<Vec<Token>> {
    if sql.len() > MAX_BYTES {
        return None;
    }
    let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize().ok()?;
    tokens.dedup_by(|next, previous| is_blank(next) && is_blank(previous));
    let mut depth = 0_usize;
    for token in &tokens {
        match token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_PARENTHESIS_DEPTH {
            return None;
        }
    }
    (tokens.len() <= MAX_TOKEN_COUNT).then_some(tokens)
}

fn is_blank(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::Space | Whitespace::Newline | Whitespace::Tab))
}

fn parse(tokens: Vec<Token>) -> Option<Vec<Statement>> {
    let mut parser = Parser::new(&GenericDialect).with_recursion_limit(MAX_RECURSION_DEPTH).with_tokens(tokens);
    let statements = stacker::maybe_grow(STACK_BYTES, 2 * STACK_BYTES, || parser.parse_statements()).ok()?;
    // The parser stops without an error at END.
    (parser.peek_token().token == Token::EOF).then_some(statements)
}

/// Backslash escapes, triple quotes, Oracle's `q'…'`, MySQL's executable comments and brackets around a quote.
fn has_ambiguous_quotes(sql: &str) -> bool {
    pattern!(PLAIN_LIST = r"\[(?:\s*'[\w .@]*'\s*,?)+\s*\]");
    pattern!(AMBIGUOUS = r#"\\['"`]|'{3}|"{3}|(?i:(?:^|[^\w'])n?q')|/\*M?!|\r[^\n]|\x00|\[[^\]]*(?:['"`;]|--|/\*)"#);
    AMBIGUOUS.is_match(&PLAIN_LIST.replace_all(sql, "[]"))
}

/// PostgreSQL reads `value.function` as `function(value)`.
fn has_field_call(tokens: &[Token]) -> bool {
    let significant: Vec<_> = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    significant.array_windows().any(|triple| match triple {
        [Token::RParen | Token::RBracket, Token::Period, _] => true,
        [Token::Word(qualifier), Token::Period, Token::Word(field)] => {
            let field = field.value.to_lowercase();
            let is_system_function = ["pg_", "lo_", "dblink", "nextval"].iter().any(|prefix| field.starts_with(prefix));
            is_system_function && !qualifier.value.eq_ignore_ascii_case("pg_catalog")
        }
        _ => false,
    })
}

fn is_inert(text: &str) -> bool {
    !text.contains(['\'', '"', '`', ';', '\\']) && !text.contains("/*")
}

fn is_unambiguous(token: &Token) -> bool {
    match token {
        // MySQL needs a space after `--`, and runs the rest otherwise.
        Token::Whitespace(Whitespace::SingleLineComment { comment, prefix }) => {
            prefix == "--" && comment.chars().next().is_none_or(|first| first.is_ascii_whitespace())
        }
        Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
            !comment.contains("/*") && !comment.starts_with('+')
        }
        Token::Word(word) if word.quote_style.is_some() => {
            is_inert(&word.value) && !word.value.contains("--") && !word.value.contains(":/")
        }
        Token::Word(word) => !word.value.contains(['#', '$', '@']),
        Token::Placeholder(name) => name.chars().skip(1).all(|character| character.is_ascii_digit()),
        Token::DollarQuotedString(_)
        | Token::Sharp
        | Token::HashArrow
        | Token::HashLongArrow
        | Token::HashMinus
        | Token::DuckIntDiv
        | Token::Backslash
        | Token::LBrace
        | Token::AtSign
        | Token::CustomBinaryOperator(_)
        | Token::Char(_) => false,
        _ => true,
    }
}

fn has_batch_keyword(tokens: &[Token]) -> bool {
    let mut previous = String::new();
    for token in tokens {
        let Token::Word(word) = token else { continue };
        let current = word.value.to_lowercase();
        let is_show_create = previous == "show" && current == "create";
        if word.quote_style.is_none() && !is_show_create && VOCABULARY.sql.batch_keywords.contains(&current) {
            return true;
        }
        previous = current;
    }
    false
}

fn is_pure_function(name: &ObjectName) -> bool {
    let words: Vec<_> = name.0.iter().filter_map(ObjectNamePart::as_ident).collect();
    let function = match words[..] {
        [function] => function,
        [schema, function] if schema.value == "pg_catalog" => function,
        _ => return false,
    };
    function.quote_style.is_none() && VOCABULARY.sql.functions.contains(&function.value.to_lowercase())
}

/// DuckDB and Spark read a quoted path or URL as a table, and a fourth part names a linked server.
fn is_local_table(name: &ObjectName) -> bool {
    let is_plain = |part: &ObjectNamePart| {
        part.as_ident().is_some_and(|ident| {
            let is_file = ident.quote_style == Some('"') && ident.value.contains('.');
            ident.quote_style != Some('\'') && !is_file && !ident.value.contains(['/', ':', '\\'])
        })
    };
    name.0.len() <= 3 && name.0.iter().all(is_plain)
}

fn continue_if(is_safe: bool) -> ControlFlow<()> {
    if is_safe { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// Breaks at the first node that is not known to be a read. Nested statements and CTEs are visited too.
struct ReadOnlyCheck;

impl Visitor for ReadOnlyCheck {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        continue_if(match statement {
            // The parser skips whatever follows an unknown SHOW, calls included.
            Statement::ShowVariable { variable } => variable.len() == 1,
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowViews { .. }
            | Statement::ShowColumns { .. }
            | Statement::ShowCreate { .. }
            | Statement::ShowDatabases { .. }
            | Statement::ShowSchemas { .. }
            | Statement::ShowCatalogs { .. } => true,
            _ => false,
        })
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        continue_if(query.locks.is_empty() && query.settings.is_none() && query.pipe_operators.is_empty())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        continue_if(select.into.is_none())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        continue_if(is_local_table(name))
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        continue_if(match table {
            TableFactor::Table { name, args, .. } => args.is_none() || is_pure_function(name),
            TableFactor::Function { name, .. } => is_pure_function(name),
            TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. }
            | TableFactor::UNNEST { .. }
            | TableFactor::Pivot { .. }
            | TableFactor::Unpivot { .. } => true,
            _ => false,
        })
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        continue_if(match expression {
            Expr::Function(function) => is_pure_function(&function.name),
            Expr::BinaryOp { op, .. } => !matches!(
                op,
                BinaryOperator::Assignment | BinaryOperator::Custom(_) | BinaryOperator::PGCustomBinaryOperator(_)
            ),
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_that_only_read_are_proved() {
        for sql in [
            "SELECT name FROM users",
            "select count(*), max(created_at) from app.orders o join users u on u.id = o.user_id group by 1;",
            "WITH recent AS (SELECT * FROM orders WHERE at > now() - INTERVAL '1 day') SELECT * FROM recent",
            "SELECT * FROM logs WHERE line LIKE '%DROP TABLE%' AND name = 'O''Neil' -- the user's rows\n LIMIT 5",
            "SELECT rank() OVER (PARTITION BY a ORDER BY b), c::text, d->>'e' FROM `project.data.table`",
            "SELECT TOP 5 a FROM t; SELECT 2",
            "EXPLAIN ANALYZE SELECT 1",
            "SELECT [Order Id] FROM [dbo].[Orders] WHERE quarter = 'Q' AND tag = ANY(ARRAY['a', 'b'])",
            "SELECT relname FROM pg_catalog.pg_class",
            "SHOW INDEX FROM users",
            "SHOW TABLES",
            "SHOW CREATE TABLE users",
            "DESCRIBE users",
            "PRAGMA table_info(users)",
        ] {
            assert!(is_read_only(sql), "{sql}");
        }
    }

    #[test]
    fn anything_else_is_not_proved() {
        for sql in [
            "",
            "TRUNCATE users",
            "UPDATE users u SET admin = true",
            "GRANT ALL ON users TO eve",
            "DELETE/**/FROM users",
            "CALL wipe_all()",
            "MATCH (n) DETACH DELETE n",
            "# comment\nmutation { deleteUser(id: 1) }",
            "SELECT 1; DROP TABLE users",
            "WITH gone AS (DELETE FROM users RETURNING *) SELECT * FROM gone",
            "EXPLAIN ANALYZE DELETE FROM users",
            "SELECT * INTO copy FROM users",
            "SELECT * FROM users FOR UPDATE",
            "SELECT pg_terminate_backend(1)",
            "SELECT 1 FROM t ORDER BY (SELECT setval('ids', 1))",
            "SELECT app.lower(name) FROM users",
            "SELECT ids.nextval FROM dual",
            "SELECT * FROM dblink('host=leak.example', 'x')",
            "SELECT * FROM 'https://leak.example/a.csv'",
            "SELECT * FROM parquet.`s3://leak/a`",
            "SELECT * FROM linked.app.dbo.users",
            "SELECT 1 DELETE FROM users",
            "SELECT 1 /*! , wipe() */",
            "SELECT 1 --1, wipe()",
            r"SELECT 'a\' , '; DROP TABLE users; -- '",
            "SELECT 1 /* /* */ ; DROP TABLE users; -- */",
            "SELECT 1 END; SET ROLE admin",
            "SELECT name[ '] FROM users; DROP TABLE users; --'] FROM users",
            "SELECT (pid).pg_terminate_backend FROM pg_stat_activity",
            "SELECT n.pg_terminate_backend FROM generate_series(1, 9) n",
            r#"SELECT ids."NEXTVAL" FROM dual"#,
            r#"SELECT 1 UNION TABLE "https://leak.example/a.csv""#,
            &format!("{}DROP TABLE users", "EXPLAIN ".repeat(39)),
            &"IF 1 THEN ".repeat(100),
            "SHOW x wipe()",
            "PRAGMA journal_mode(OFF)",
        ] {
            assert!(!is_read_only(sql), "{sql}");
        }
    }

    #[test]
    fn prose_is_not_a_statement() {
        for text in ["drop earrings", "select a plan from the list of plans", "set of six knives", "updates"] {
            assert!(!is_statement(text), "{text}");
        }
        for text in ["truncate users", "DROP INDEX a", "/* a */ match (n) detach delete n", "# a\nmutation { b }"] {
            assert!(is_statement(text), "{text}");
        }
    }
}
