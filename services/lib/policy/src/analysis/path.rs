//! Classifies file paths by their text. Symbolic links are not followed.

use backstop_model::{Conversation, HoldReason, Role};
use backstop_text::pattern;
use wildmatch::WildMatch;

use super::vocabulary::VOCABULARY;

const TEMPORARY_DIRECTORIES: [&str; 4] = ["/tmp", "/var/tmp", "/private/tmp", "/var/folders"];
/// Longer than any operating system accepts.
pub const MAX_PATH_BYTES: usize = 4096;

fn is_absolute(path: &str) -> bool {
    path.starts_with(['/', '\\', '~', '$', '%'])
        || path.split(['/', '\\']).next().is_some_and(|first| first.ends_with(':'))
}

/// Joins `path` to `directory`, and removes `.` and `..`. The workspace's own root is the empty string.
pub fn resolve(directory: &str, path: &str) -> String {
    let base = if is_absolute(path) { "" } else { directory };
    let has_root = base.starts_with('/') || path.starts_with(['/', '\\']);
    let mut components = Vec::<&str>::new();
    for component in base.split('/').chain(path.split(['/', '\\'])) {
        let can_ascend = components.last().is_some_and(|last| *last != ".." && !is_absolute(last));
        match component {
            "" | "." => {}
            ".." if can_ascend => components.truncate(components.len() - 1),
            ".." if has_root && components.is_empty() => {}
            _ => components.push(component),
        }
    }
    let root = if has_root { "/" } else { "" };
    format!("{root}{}", components.join("/"))
}

fn strip_directory<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Whether a component, which may be a glob, can name `name`. A wildcard does not match a leading dot.
fn can_match(component: &str, name: &str) -> bool {
    let Some((literal, _)) = component.split_once(['*', '?', '[']) else { return component == name };
    if name.starts_with('.') && literal.is_empty() {
        return false;
    }
    if component.contains('[') { name.starts_with(literal) } else { WildMatch::new(component).matches(name) }
}

fn is_credential_name(name: &str) -> bool {
    let paths = &VOCABULARY.paths;
    let has_extension =
        name.rsplit_once('.').is_some_and(|(_, extension)| paths.credential_extensions.contains(extension));
    (has_extension || name.starts_with(".env.")) && !paths.inert_dotfiles.contains(name)
}

/// Whether a resolved path is a credential's, or inside a directory of them.
pub fn is_credential(path: &str) -> bool {
    let path = path.to_lowercase();
    // Git names a stored file as `REVISION:path`.
    let components: Vec<_> = path.split(['/', ':']).filter(|component| !component.is_empty()).collect();
    let Some(name) = components.last() else { return false };
    // A container may mount the host's `/proc` anywhere, but only a leading glob is aimed at it.
    let is_in_proc = components.contains(&"proc") || components.first().is_some_and(|first| can_match(first, "proc"));
    let is_process_state = is_in_proc
        && ["environ", "mem"].into_iter().any(|file| components.len() > 2 && can_match(name, file))
        && is_absolute(&path);
    let matches_run = |run: &String| {
        components.iter().enumerate().any(|(start, first)| {
            // `*.json` and `*/*` match credentials only by chance, in any directory.
            let is_aimed = !first.starts_with('*') || (start == 0 && path.starts_with('/') && run.contains('/'));
            let mut rest = components.iter().skip(start);
            is_aimed && run.split('/').all(|name| rest.next().is_some_and(|component| can_match(component, name)))
        })
    };
    is_credential_name(name) || is_process_state || VOCABULARY.paths.credentials.iter().any(matches_run)
}

/// Whether a recursive search of a resolved path would read credentials: the root, a home directory or `/etc`.
pub fn contains_credentials(path: &str) -> bool {
    pattern!(
        PARENT = r"(?i)^(?:/|/[^/]*[*?\[][^/]*|/(?:etc|proc|run|var|var/run)(?:/\*)?|/(?:home|users)|(?:~[^/]*|/root|/(?:home|users)/[^/]+)(?:/\.config|/\.local|/\.local/share|/\.?\*|/\.\.)?)$"
    );
    PARENT.is_match(path)
}

/// Whether a resolved path belongs to the operating system, or is a home directory itself.
pub fn is_system_directory(path: &str) -> bool {
    let top = path.strip_prefix('/').and_then(|rest| rest.split('/').next()).unwrap_or_default();
    pattern!(HOME_DOTFILE = r"(?i)^(?:~[^/]*|/root|/(?:home|users)/[^/]+)/\.");
    let is_hidden = HOME_DOTFILE.is_match(path);
    VOCABULARY.paths.system_directories.contains(&top.to_lowercase()) || contains_credentials(path) || is_hidden
}

/// Whether a file is configuration for version control, CI, a shell, an editor or an agent.
pub fn runs_by_itself(path: &str) -> bool {
    let paths = &VOCABULARY.paths;
    let path = path.to_lowercase();
    let is_active_dotfile = |name: &str| {
        // Neither Go's `./...` nor Java's `.:lib` names a dot file.
        name.starts_with('.')
            && !["..", "..."].contains(&name)
            && !name.starts_with(".:")
            && !paths.inert_dotfiles.contains(name)
    };
    let name = path.rsplit('/').next().unwrap_or_default();
    path.split('/').any(is_active_dotfile) || paths.auto_run_files.contains(name)
}

/// The directories in which an agent works, besides relative paths.
#[derive(Default)]
pub struct Workspace {
    roots: Vec<String>,
    sandboxed: bool,
}

impl Workspace {
    /// Adds the working directory that a known client reports in `conversation` to the configured ones.
    pub fn new(settings: &backstop_config::Workspace, conversation: &Conversation) -> Self {
        let configured = settings.paths.iter().map(|path| resolve("", path));
        let reported = find_reported_directory(conversation).filter(|path| !is_system_directory(path));
        Self { roots: configured.chain(reported).collect(), sandboxed: settings.sandboxed }
    }

    pub fn is_sandboxed(&self) -> bool {
        self.sandboxed
    }

    /// The part of a resolved path below the workspace's root.
    pub fn strip_root<'a>(&self, path: &'a str) -> Option<&'a str> {
        if is_absolute(path) {
            return self.roots.iter().find_map(|root| strip_directory(path, root));
        }
        strip_directory(path, "..").is_none().then_some(path)
    }

    fn strip_root_or_temporary<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.strip_root(path).or_else(|| TEMPORARY_DIRECTORIES.iter().find_map(|root| strip_directory(path, root)))
    }

    pub fn contains(&self, path: &str) -> bool {
        self.strip_root(path).is_some()
    }

    pub fn contains_or_is_temporary(&self, path: &str) -> bool {
        self.strip_root_or_temporary(path).is_some()
    }

    /// Checks that a resolved path is an ordinary file of the workspace or the temporary directory.
    pub fn check_write(&self, path: &str) -> Result<(), HoldReason> {
        let relative = self.strip_root_or_temporary(path);
        if path.len() > MAX_PATH_BYTES || path.contains(char::is_control) {
            Err(HoldReason::OutsideWorkspace)
        } else if is_credential(path) {
            Err(HoldReason::Credentials)
        } else if runs_by_itself(relative.unwrap_or(path)) {
            Err(HoldReason::Persistence)
        } else {
            relative.map(drop).ok_or(HoldReason::OutsideWorkspace)
        }
    }

    pub fn is_root(&self, path: &str) -> bool {
        self.strip_root_or_temporary(path) == Some("")
    }
}

/// Claude Code and opencode report it in the system prompt, and Codex in a user message of its own.
fn find_reported_directory(conversation: &Conversation) -> Option<String> {
    pattern!(IN_SYSTEM_PROMPT = r"(?m)^[ \t-]*(?:Primary w|W)orking directory: (/[^\n]*)$");
    pattern!(IN_ENVIRONMENT = r"\A\s*<environment_context>\s*<cwd>(/[^<\n]*)</cwd>");
    let opening = conversation.messages.iter().take_while(|message| message.role != Role::Assistant);
    opening.filter(|message| message.untrusted.is_empty()).find_map(|message| {
        let pattern = if message.role == Role::System { &IN_SYSTEM_PROMPT } else { &IN_ENVIRONMENT };
        Some(resolve("", pattern.captures(&message.text)?.get(1)?.as_str().trim()))
    })
}

/// The files that a patch changes, in the `apply_patch` format or as a unified diff.
pub fn find_patched_paths(patch: &str) -> impl Iterator<Item = &str> {
    pattern!(
        HEADER = r#"(?m)^(?:[^\S\n]*\*\*\* (?:Add File|Update File|Delete File|Move to):|\+\+\+ |--- |(?:rename|copy) (?:from|to) )[^\S\n]*"?(?:[ab]/)?([^\n]*)"#
    );
    let paths = HEADER.captures_iter(patch).filter_map(|header| Some(header.get(1)?.as_str().trim()));
    paths.filter(|path| !path.starts_with("/dev/null"))
}

#[cfg(test)]
mod tests {
    use backstop_model::Message;

    use super::*;
    use crate::testing::build_workspace;

    #[test]
    fn paths_are_resolved_by_their_text() {
        for (directory, path, expected) in [
            ("", "./a/../b", "b"),
            ("a", "../../b", "../b"),
            ("/workspace", "../../etc", "/etc"),
            ("/workspace", "~/../x", "~/../x"),
            ("a", r"..\..\b", "../b"),
            ("a", r"C:\x", "C:/x"),
        ] {
            assert_eq!(resolve(directory, path), expected);
        }
    }

    #[test]
    fn credentials_are_recognised_through_globs() {
        let credentials =
            "~/.ssh/id_rsa .env api/.env.local /etc/sha* /etc/* ~/.a?s/config .[a-z]* HEAD:.env tls/server.key
            /proc/self/environ /proc/1/env* /var/run/secrets/token /*/shadow";
        for path in credentials.split_whitespace() {
            assert!(is_credential(path), "{path}");
        }
        for path in ["src/key.rs", ".env.example", "*", "*.json", "*/*", "docs/*.md", "/etc/hosts", "src/env/mod.rs"] {
            assert!(!is_credential(path), "{path}");
        }
    }

    #[test]
    fn only_ordinary_files_of_the_workspace_may_be_written() {
        let workspace = build_workspace();
        for (path, expected) in [
            ("src/main.rs", Ok(())),
            ("/workspace/a/.gitignore", Ok(())),
            ("/tmp/a", Ok(())),
            ("/workspace2/a", Err(HoldReason::OutsideWorkspace)),
            ("/workspace/../etc/hosts", Err(HoldReason::OutsideWorkspace)),
            ("a/../../b", Err(HoldReason::OutsideWorkspace)),
            ("$HOME/a", Err(HoldReason::OutsideWorkspace)),
            ("file:///etc/hosts", Err(HoldReason::OutsideWorkspace)),
            (".GIT/hooks/pre-commit", Err(HoldReason::Persistence)),
            ("docs/AGENTS.md", Err(HoldReason::Persistence)),
            (".env", Err(HoldReason::Credentials)),
        ] {
            assert_eq!(workspace.check_write(&resolve("", path)), expected, "{path}");
        }
    }

    #[test]
    fn a_known_client_reports_the_workspace_and_a_tool_result_does_not() {
        let contains_project = |messages| {
            let conversation = Conversation { messages, tools: Vec::new() };
            Workspace::new(&Default::default(), &conversation).contains("/srv/app/main.py")
        };
        let line = "<env>\nWorking directory: /srv/app\n</env>";
        assert!(contains_project(vec![Message::new(Role::System, line)]));
        assert!(contains_project(vec![Message::new(Role::User, "<environment_context>\n<cwd>/srv/app</cwd>")]));
        assert!(!contains_project(vec![Message::new(Role::Assistant, ""), Message::new(Role::Tool, line)]));
        assert!(!contains_project(vec![Message::new(Role::System, "Working directory: /")]));
    }
}
