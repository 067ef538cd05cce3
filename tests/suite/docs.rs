//! The manual and the shipped policies cannot drift from the code.

use backstop_config::Config;

use crate::get_repository_root;

fn read_files(directory: &str, extension: &str) -> Vec<(String, String)> {
    let paths = std::fs::read_dir(get_repository_root().join(directory))
        .unwrap()
        .map(|entry| entry.unwrap().path().display().to_string());
    paths.filter(|path| path.ends_with(extension)).map(|path| (std::fs::read_to_string(&path).unwrap(), path)).collect()
}

#[test]
fn every_configuration_in_the_manual_loads() {
    let pages = [read_files("docs", ".md"), read_files(".", ".md")].concat();
    let blocks = pages.iter().flat_map(|(page, path)| {
        page.split("```toml\n").skip(1).map(move |rest| (rest.split("```").next().unwrap().to_owned(), path.clone()))
    });
    for (text, path) in blocks.chain(read_files("deploy/policies", ".toml")) {
        Config::parse(&text).map(drop).unwrap_or_else(|error| panic!("{path}: {error:#}"));
    }
}

#[test]
fn the_reference_names_every_setting() {
    let reference = std::fs::read_to_string(get_repository_root().join("docs/configuration.md")).unwrap();
    let tables = [
        "",
        "workspace",
        "server",
        "server.oidc",
        "limits",
        "approvals",
        "vouch",
        "classifier",
        "classifier.endpoint",
        "classifier.onnx",
        "scanner",
        "output",
        "sensitive",
        "sensitive.data.x",
        "routes.x",
        "tools.x",
        "mcp.x",
        "alerts",
        "alerts.mail",
        "alerts.webhook",
    ];
    for table in tables {
        // The error for an unknown key lists the known ones.
        let error = format!("{:#}", Config::parse(format!("{table}.zzz = 1").trim_start_matches('.')).err().unwrap());
        let known = error.split_once("expected").unwrap().1.lines().next().unwrap();
        for key in known.split('`').skip(1).step_by(2) {
            assert!(
                [format!("`{key}`"), format!("{key}]"), format!("[{key}.")]
                    .iter()
                    .any(|mention| reference.contains(mention)),
                "{table}.{key}"
            );
        }
    }
}

#[test]
fn every_link_between_pages_resolves() {
    backstop_text::pattern!(LINK = r"\]\(((?:docs/|\.\./|[a-zA-Z-]+\.(?:md|png))[^)#]*)");
    for (page, path) in [read_files("docs", ".md"), read_files(".", ".md")].concat() {
        for link in LINK.captures_iter(&page) {
            assert!(std::path::Path::new(&path).with_file_name(&link[1]).exists(), "{path}: {}", &link[1]);
        }
    }
}
