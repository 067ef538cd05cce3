//! An HTTP client for the API of a running Backstop.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use url::Url;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);

pub struct ApiClient {
    pub url: Url,
    pub key: String,
}

impl ApiClient {
    pub fn build_request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let url = build_url(&self.url, path)?;
        Ok(backstop_bus::get_http_client()?.request(method, url).bearer_auth(&self.key).timeout(REQUEST_TIMEOUT))
    }

    /// Returns the JSON body if the status is a success or the body holds a `backstop` decision.
    pub async fn send_request(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let response = request.send().await.with_context(|| format!("cannot reach Backstop at {}", self.url))?;
        let status = response.status();
        match response.json::<Value>().await.ok() {
            Some(body) if status.is_success() || body["backstop"].is_object() => Ok(body),
            body => {
                let message = body.as_ref().and_then(|body| body["error"]["message"].as_str());
                bail!("{} ({status})", message.unwrap_or("that is not Backstop's answer"))
            }
        }
    }

    /// Omits the `query` parameters whose value is empty.
    pub async fn get_json(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<Value> {
        let parameters: Vec<_> = query.iter().filter(|(_, value)| !value.is_empty()).collect();
        self.send_request(self.build_request(Method::GET, path)?.query(&parameters)).await
    }

    pub async fn send_json(&self, method: Method, path: &[&str], body: Value) -> anyhow::Result<Value> {
        self.send_request(self.build_request(method, path)?.json(&body)).await
    }

    /// Paginates through the array `field`, up to `max_rows` rows.
    pub async fn for_each_row(
        &self,
        path: &[&str],
        field: &str,
        query: &[(&str, &str)],
        max_rows: usize,
        mut handle_row: impl FnMut(Value),
    ) -> anyhow::Result<()> {
        let mut cursor = String::new();
        let mut row_count = 0;
        loop {
            let mut page = self.get_json(path, &[query, &[("after", &cursor)]].concat()).await?;
            for row in page[field].as_array_mut().into_iter().flatten().take(max_rows - row_count) {
                handle_row(row.take());
                row_count += 1;
            }
            cursor = page["next"].as_str().unwrap_or_default().into();
            if cursor.is_empty() || row_count == max_rows {
                return Ok(());
            }
        }
    }
}

/// Percent-encodes each segment of `path`, so that a name cannot select another route.
fn build_url(base_url: &Url, path: &[&str]) -> anyhow::Result<Url> {
    let mut url = base_url.clone();
    url.path_segments_mut()
        .ok()
        .context("the URL starts with http:// or https://")?
        .pop_if_empty()
        .push("v1")
        .extend(path);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_percent_encoded_and_appended_to_the_base_url() {
        for (base_url, id, expected) in [
            ("https://edge.example", "7", "https://edge.example/v1/plans/7"),
            ("https://edge.example/prefix/", "7", "https://edge.example/prefix/v1/plans/7"),
            ("https://edge.example", "a/b?c", "https://edge.example/v1/plans/a%2Fb%3Fc"),
        ] {
            let url = build_url(&Url::parse(base_url).unwrap(), &["plans", id]).unwrap();
            assert_eq!(url.as_str(), expected);
        }
    }
}
