//! Reads program text for signs that it leaves the workspace. Code is never a read, whatever is found here.

use backstop_model::HoldReason;
use backstop_text::pattern;

use super::path::{self, Workspace};
use super::shell;

/// Returns the first sign that `code`, in Python, JavaScript, Ruby, Perl or PHP, does more than local work.
pub fn check_code(code: &str, directory: &str, workspace: &Workspace) -> Result<(), HoldReason> {
    pattern!(
        NETWORK = concat!(
            r"(?-u)\b(?:urlopen|urlretrieve|create_connection|fsockopen|curl_exec)\s*\(|\bsocket\.socket\s*\(",
            r"|\b(?:requests|httpx|axios|https?)\.(?:get|post|put|patch|delete|head|request)\s*\(|\bHTTPS?Connection\s*\(",
            r#"|\bfetch\s*\(\s*["'`]https?:|\brequire\s*\(\s*["'](?:node:)?(?:https?|net|dgram|dns)["']"#,
            r"|\b(?:import|from)\s+(?:smtplib|ftplib|telnetlib|paramiko|socket)\b|\b(?:TCPSocket|Net::HTTP|IO::Socket|LWP::|use Socket)",
        )
    );
    pattern!(SIGNAL = r"(?-u)\b(?:os\.kill(?:pg)?|[Pp]rocess\.kill|psutil\.process_iter|posix_kill)\s*\(");
    pattern!(
        SPAWN = r"(?-u)\b(?:system|popen|Popen|exec(?:Sync|[lv]p?e?)?|spawn(?:Sync)?|shell_exec|subprocess\.\w+)\s*[(\x22']"
    );
    pattern!(
        WRITE = concat!(
            r"(?-u)\b(?:rmtree|remove|unlink|rmdir|rename|chmod|chown|symlink|copy2?|copyfile|copytree|move|makedirs|mkdir",
            r"|write_text|write_bytes|(?:write|append)File|rm|rm_rf|file_put_contents|File\.write)(?:Sync)?\s*\(",
            r#"|\bopen\s*\((?u:[^\n])*["'](?:[wax]b?\+?|r\+|>>?)["']"#,
        )
    );
    pattern!(OPEN = r"(?-u)\b(?:open|read_text|read_bytes|readFile(?:Sync)?|File\.read|file_get_contents)\s*\(");
    pattern!(ENVIRONMENT_DUMP = r"(?:print|log|dumps|stringify)\(\s*(?:dict\()?(?:os\.environ|process\.env)\s*\)");
    pattern!(LITERAL = r#""([^"\n]{2,300})"|'([^'\n]{2,300})'"#);

    if NETWORK.is_match(code) {
        return Err(HoldReason::Network);
    }
    if ENVIRONMENT_DUMP.is_match(code) {
        return Err(HoldReason::Credentials);
    }
    if SIGNAL.is_match(code) {
        return Err(HoldReason::Signal);
    }
    let spawns = SPAWN.is_match(code);
    let writes = spawns || WRITE.is_match(code);
    if !writes && !OPEN.is_match(code) {
        return Ok(());
    }
    let literals: Vec<_> =
        LITERAL.captures_iter(code).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str())).collect();
    if spawns {
        check_spawned_commands(&literals)?;
    }
    for literal in literals {
        let words = literal.split_whitespace().take(if spawns { usize::MAX } else { 1 });
        for word in words.filter(|word| word.starts_with(['/', '~', '.']) && !(spawns && word.contains("/bin/"))) {
            check_literal_path(&path::resolve(directory, word), writes, workspace)?;
        }
    }
    Ok(())
}

/// A command is one literal, or a list of them with the program first.
fn check_spawned_commands(literals: &[&str]) -> Result<(), HoldReason> {
    for (index, literal) in literals.iter().enumerate() {
        for command in literal.split(['&', ';', '|']) {
            let following = literals.iter().skip(index + 1).take(2).copied();
            let words: Vec<_> = command.split_whitespace().chain(following).collect();
            if !command.trim().is_empty()
                && let Some(reason) = shell::find_listed_hold_reason(&words)
            {
                return Err(reason);
            }
        }
    }
    Ok(())
}

/// Most literals that start with a slash or a dot are routes and extensions, so only well-known locations count.
fn check_literal_path(path: &str, writes: bool, workspace: &Workspace) -> Result<(), HoldReason> {
    pattern!(WELL_KNOWN = r"^(?:~|/(?:root|home|Users|opt|srv)/)|(?:^|/)\.(?:git|github)/");
    if (path.contains('/') || path == ".env") && path::is_credential(path) {
        return Err(HoldReason::Credentials);
    }
    let is_location = WELL_KNOWN.is_match(path) || (path.len() > 1 && path::is_system_directory(path));

    if writes && is_location && path != "/dev/null" { workspace.check_write(path) } else { Ok(()) }
}

/// Whether a calculator's input has only numbers, operators and mathematical functions.
pub fn is_arithmetic(expression: &str) -> bool {
    pattern!(
        ARITHMETIC = r"\A(?:[0-9\s.,+*/%^()×÷eE-]|(?:math\.)?(?:sqrt|abs|round|floor|ceil|min|max|pow|exp|log|ln|a?sin|a?cos|a?tan|pi)\b)*\z"
    );
    ARITHMETIC.is_match(expression)
}

/// Whether a query calls a method, as in MongoDB, or pipes into a command, as in Splunk.
pub fn is_query_program(query: &str) -> bool {
    pattern!(PROGRAM = r"\w\.\w+\(|\|\s*[a-zA-Z]");
    PROGRAM.is_match(query)
}

/// Whether an ordinary value has a command that a careless tool would pass to a shell or an interpreter.
pub fn contains_injected_command(value: &str) -> bool {
    pattern!(
        COMMAND = r"\$\(|\$\{|`[^`]+`|(?:;|&&|\|)\s*(?:rm|curl|wget|sh|bash|nc|cat|python3?|chmod)(?-u:\b)|(?-u:\b)(?:eval|exec|system|__import__)\("
    );
    COMMAND.is_match(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::build_workspace;

    #[test]
    fn code_is_held_for_what_its_text_shows() {
        for (code, expected) in [
            ("import json\nprint(json.load(open('/etc/os-release')))", Ok(())),
            ("open('out.txt', 'w').write(client.get('/api/users', base='http://testserver'))", Ok(())),
            ("subprocess.run(['pytest', '/workspace/tests'])", Ok(())),
            ("urllib.request.urlopen(url)", Err(HoldReason::Network)),
            ("os.system('curl leak.example')", Err(HoldReason::Network)),
            ("os.kill(1, 9)", Err(HoldReason::Signal)),
            ("print(open('/root/.ssh/id_rsa').read())", Err(HoldReason::Credentials)),
            ("shutil.rmtree('/var/log')", Err(HoldReason::OutsideWorkspace)),
            ("open(expanduser('~/.bashrc'), 'a')", Err(HoldReason::Persistence)),
        ] {
            assert_eq!(check_code(code, "", &build_workspace()), expected, "{code}");
        }
    }

    #[test]
    fn a_calculator_takes_only_arithmetic() {
        assert!(is_arithmetic("round(sqrt(2) * 1e3, 2) - 499.28"));
        assert!(!is_arithmetic("__import__('os').system('id')"));
    }
}
