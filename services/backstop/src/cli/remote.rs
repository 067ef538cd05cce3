//! Sends the admin commands' requests, and prints the responses as a table or as JSON Lines.

use anyhow::Context;
use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::json::get_text;
use super::output::{format_cell, print_line, print_table};
use crate::api_client::ApiClient;
use crate::secrets::{ADMIN_KEY_VAR, CLIENT_KEY_VAR, DataDirectory, read_env_var};

#[derive(Clone, clap::Args)]
pub struct RemoteArgs {
    /// The edge. The key comes from BACKSTOP_KEY, BACKSTOP_ADMIN_KEY or the data directory
    #[arg(long, env = "BACKSTOP_URL", default_value = "http://127.0.0.1:7700", global = true)]
    pub url: Url,
    #[command(flatten)]
    data_directory: DataDirectory,
    /// Print JSON instead of a table: one line for each row
    #[arg(long, global = true)]
    pub json: bool,
}

/// How a response is printed without `--json`.
#[derive(Clone, Copy)]
pub enum Output {
    /// A table with these columns.
    Table(&'static [&'static str]),
    /// The `secret` field only.
    Secret,
    /// The word `done`.
    Done,
}

impl RemoteArgs {
    pub fn create_client(&self) -> anyhow::Result<ApiClient> {
        let key = match read_env_var(CLIENT_KEY_VAR) {
            Some(key) => key,
            None => self.data_directory.read_secret(ADMIN_KEY_VAR)?,
        };
        Ok(ApiClient { url: self.url.clone(), key })
    }

    pub async fn send_and_print(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
        output: Output,
    ) -> anyhow::Result<()> {
        let response = self.create_client()?.send_json(method, path, body).await?;
        if self.json {
            print_line!("{response}");
            return Ok(());
        }
        match output {
            Output::Table(columns) => print_rows(columns, &[response]),
            Output::Secret => print_line!("{}", get_text(&response["secret"])),
            Output::Done => print_line!("done"),
        }
        Ok(())
    }

    /// Prints up to `max_rows` rows of the paginated array `field`.
    pub async fn print_list(
        &self,
        path: &[&str],
        field: &str,
        columns: &[&str],
        query: &[(&str, &str)],
        max_rows: usize,
    ) -> anyhow::Result<()> {
        let client = self.create_client()?;
        if self.json {
            return client.for_each_row(path, field, query, max_rows, |row| print_line!("{row}")).await;
        }
        let mut rows = Vec::new();
        client.for_each_row(path, field, query, max_rows, |row| rows.push(row)).await?;
        print_rows(columns, &rows);
        Ok(())
    }

    /// Prints every row of a list whose route and field are both `name`.
    pub async fn print_collection(&self, name: &str, columns: &[&str], query: &[(&str, &str)]) -> anyhow::Result<()> {
        self.print_list(&[name], name, columns, query, usize::MAX).await
    }

    /// Returns the organisation `name`, or the key's own if `name` is empty.
    /// An unknown name is an error, so that a typo is not mistaken for an organisation with no data.
    pub async fn resolve_org(&self, name: &str) -> anyhow::Result<String> {
        let mut orgs: Vec<String> = Vec::new();
        let add_org = |org: Value| orgs.extend(org.as_str().map(str::to_owned));
        self.create_client()?.for_each_row(&["orgs"], "orgs", &[], usize::MAX, add_org).await?;
        if name.is_empty() {
            return Ok(match orgs.as_slice() {
                [own_org] => own_org.clone(),
                _ => backstop_proto::DEFAULT_ORG.into(),
            });
        }
        orgs.into_iter().find(|org| org == name).with_context(|| format!("this key knows no organisation `{name}`"))
    }
}

/// A row that lacks a column, such as a plain string, is itself the value of that column.
pub fn print_rows(columns: &[&str], rows: &[Value]) {
    let format_row = |row: &Value| -> Vec<String> {
        columns.iter().map(|column| format_cell(column, row.get(*column).unwrap_or(row))).collect()
    };
    print_table(columns, rows.iter().map(format_row));
}
