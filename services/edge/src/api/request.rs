//! The extractor that authenticates a request and then deserializes its input.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request};
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::scope::Scope;
use super::state::Api;
use crate::server::{ApiError, Identity, parse_json_object};

/// A request whose key has the scope `S`. The body is not read until the key is accepted.
pub struct ApiRequest<S, T> {
    pub identity: Identity,
    /// The JSON body, the query and the path parameters, merged as in [`parse_input`].
    pub input: T,
    scope: PhantomData<S>,
}

impl<S: Scope, T: DeserializeOwned> FromRequest<Arc<Api>> for ApiRequest<S, T> {
    type Rejection = Response;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let path_params =
            RawPathParams::from_request_parts(&mut parts, api).await.map_err(IntoResponse::into_response)?;
        let extract = async {
            let identity = api.server.authenticator.authenticate_request(&parts.headers, S::NAME).await?;
            let body = api.server.read_body(body).await?;
            let input = parse_input(&body, &parts.uri, &path_params)?;
            Ok(Self { identity, input, scope: PhantomData })
        };
        extract.await.map_err(<ApiError as IntoResponse>::into_response)
    }
}

/// Deserializes one object in which the query overrides the body, and `path_params` override both.
///
/// Released clients depend on the merge: for example, the CLI sends `org` in the body of a `DELETE`.
fn parse_input<'a, T: DeserializeOwned>(
    body: &[u8],
    uri: &Uri,
    path_params: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<T, ApiError> {
    let mut input = if body.trim_ascii().is_empty() { json!({}) } else { parse_json_object(body)? };
    let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(uri).map_err(ApiError::invalid)?;
    let mut insert_parameter = |name: &str, value: &str| {
        if value.contains('\0') {
            return Err(ApiError::invalid("a parameter holds a NUL"));
        }
        input[name] = value.into();
        Ok(())
    };
    for (name, value) in &query {
        insert_parameter(name, value)?;
    }
    for (name, value) in path_params {
        insert_parameter(name, value)?;
    }
    serde_json::from_value(input).map_err(ApiError::invalid)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Input {
        id: String,
        #[serde(default)]
        org: String,
    }

    fn parse_request(body: &str, uri: &str) -> Result<Input, ApiError> {
        parse_input(body.as_bytes(), &uri.parse().unwrap(), [("id", "path")])
    }

    #[test]
    fn the_path_overrides_the_query_which_overrides_the_body() {
        for (body, uri, expected_org) in [
            ("", "/", ""),
            (" \n", "/?org=query", "query"),
            (r#"{"id": "body", "org": "body"}"#, "/", "body"),
            (r#"{"org": "body"}"#, "/?id=query&org=query", "query"),
            ("", "/?org=first&org=last", "last"),
        ] {
            let input = parse_request(body, uri).unwrap();
            assert_eq!(input.id, "path", "{body} {uri}");
            assert_eq!(input.org, expected_org, "{body} {uri}");
        }
    }

    #[test]
    fn invalid_input_is_a_bad_request() {
        for (body, uri, expected_message) in [
            ("{", "/", "the body is not valid JSON"),
            ("[]", "/", "the body must be a JSON object"),
            (r#"{"org": 1}"#, "/", "invalid type"),
            (r#"{"extra": ""}"#, "/", "unknown field `extra`"),
            ("", "/?extra=", "unknown field `extra`"),
            ("", "/?org=%00", "a parameter holds a NUL"),
        ] {
            let error = parse_request(body, uri).unwrap_err();
            assert_eq!(error.status, 400);
            assert!(error.message.starts_with(expected_message), "{body} {uri}: {error}");
        }
    }
}
