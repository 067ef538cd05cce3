//! The rules of docs/architecture.md on what a crate may depend on and hold.

use std::process::Command;

use crate::get_repository_root;

const PURE_CRATES: [&str; 5] = ["model", "policy", "providers", "detect", "text"];
const IO_CRATES: [&str; 7] = ["tokio", "sqlx", "axum", "redis", "reqwest", "hyper", "async-nats"];
const SERVICES: [&str; 9] =
    ["alerter", "classifier", "edge", "gateway", "identity", "keeper", "kv", "sanitizer", "scanner"];

/// The direct and transitive dependencies of `backstop-NAME`, without those of its tests and build scripts.
fn list_dependencies(name: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--edges", "normal", "--prefix", "none", "--package", &format!("backstop-{name}")])
        .current_dir(get_repository_root())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn a_pure_crate_depends_on_no_io_crate() {
    for name in PURE_CRATES {
        for dependency in list_dependencies(name) {
            assert!(!IO_CRATES.contains(&dependency.as_str()), "{name} depends on {dependency}");
        }
    }
}

#[test]
fn no_service_depends_on_another() {
    for name in SERVICES {
        for dependency in list_dependencies(name) {
            let is_service = dependency.strip_prefix("backstop-").is_some_and(|other| SERVICES.contains(&other));
            assert!(!is_service, "{name} depends on {dependency}");
        }
    }
}

#[test]
fn a_service_has_sql_only_in_its_repository() {
    backstop_text::pattern!(SQL = r#""\s*(?:SELECT |INSERT INTO |UPDATE \w+ SET |DELETE FROM )"#);
    for name in SERVICES {
        for entry in walkdir::WalkDir::new(get_repository_root().join("services").join(name).join("src")) {
            let path = entry.unwrap().into_path();
            let is_repository = path.iter().any(|part| part == "repository" || part == "repository.rs");
            if !is_repository && path.extension().is_some_and(|extension| extension == "rs") {
                assert!(!SQL.is_match(&std::fs::read_to_string(&path).unwrap()), "{} holds SQL", path.display());
            }
        }
    }
}
