//! The handlers that need no session: signing in, signing out and choosing a language.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::cookie::CookieJar;
use backstop_proto::{AccessRole, AuthenticateResponse};
use maud::html;

use super::components::render_logo;
use super::language::Language;
use super::layout::render_document;
use super::session::{SessionCredential, get_request_language};
use super::state::Console;
use super::urls::{build_url, sanitize_redirect_url};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct SignInParameters {
    next: String,
    key: String,
    language: String,
    code: String,
    state: String,
}

pub async fn show_page(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(query): Query<SignInParameters>,
) -> Response {
    render_form(&console, get_request_language(&headers), &query.next, None)
}

pub async fn sign_in_with_key(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Form(form): Form<SignInParameters>,
) -> Response {
    let language = get_request_language(&headers);
    let hash = blake3::hash(form.key.trim().as_bytes());
    let error_message = match console.server.authenticator.authenticate_key_hash(hash).await {
        Ok(key) if is_unscoped_user_key(&key) => {
            return start_session(&console, &headers, &SessionCredential::KeyHash(hash.to_string()), &form.next);
        }
        Ok(_) => language.get_text("signin-invalid-key"),
        Err(error) => error.message.into(),
    };
    render_form(&console, language, &form.next, Some(&error_message))
}

pub async fn redirect_to_provider(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(query): Query<SignInParameters>,
) -> Response {
    match console.oidc_client.start_sign_in().await {
        Ok((url, attempt)) => {
            let cookies = console.sessions.store_attempt(&headers, &attempt, &query.next);
            (cookies, Redirect::to(url.as_str())).into_response()
        }
        Err(error) => report_failure(&console, get_request_language(&headers), &query.next, &error),
    }
}

pub async fn handle_callback(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(query): Query<SignInParameters>,
) -> Response {
    let language = get_request_language(&headers);
    let Some((attempt, next_url)) = console.sessions.load_attempt(&headers) else {
        return report_failure(&console, language, "", &anyhow!("the callback request has no valid sign-in cookie"));
    };
    match console.oidc_client.finish_sign_in(attempt, query.code, &query.state).await {
        Ok(user) if console.server.oidc.resolve_actor(&user).is_some() => {
            start_session(&console, &headers, &SessionCredential::OidcUser(user), &next_url)
        }
        Ok(_) => render_form(&console, language, &next_url, Some(&language.get_text("signin-no-role"))),
        Err(error) => report_failure(&console, language, &next_url, &error),
    }
}

pub async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> impl IntoResponse {
    (console.sessions.end_session(&headers), Redirect::to("/console/sign-in"))
}

pub async fn set_language(
    State(console): State<Arc<Console>>,
    cookies: CookieJar,
    Form(form): Form<SignInParameters>,
) -> impl IntoResponse {
    let language = if form.language == Language::Spanish.tag() { Language::Spanish } else { Language::English };
    (cookies.add(console.sessions.build_language_cookie(language)), Redirect::to(sanitize_redirect_url(&form.next)))
}

fn is_unscoped_user_key(key: &AuthenticateResponse) -> bool {
    key.scopes.is_empty() && key.actor.as_ref().is_some_and(|actor| actor.rank() >= AccessRole::Member)
}

fn start_session(console: &Console, headers: &HeaderMap, credential: &SessionCredential, next_url: &str) -> Response {
    let cookies = console.sessions.start_session(headers, credential);
    (cookies, Redirect::to(sanitize_redirect_url(next_url))).into_response()
}

/// Logs `error`, and shows the user a generic message.
fn report_failure(console: &Console, language: Language, next_url: &str, error: &anyhow::Error) -> Response {
    tracing::warn!(%error, "a sign-in failed");
    render_form(console, language, next_url, Some(&language.get_text("signin-failed")))
}

fn render_form(console: &Console, language: Language, next_url: &str, error_message: Option<&str>) -> Response {
    let title = language.get_text("signin-title");
    let body = html! {
        main.narrow {
            p.brand { (render_logo()) }
            h1 { (title) }
            @if let Some(message) = error_message { p.banner.red role="alert" { (message) } }
            @if console.server.policies.config().server.oidc.is_some() {
                @let url = build_url("/console/sign-in/start", &[("next", next_url)]);
                p { a.button.primary.wide href=(url) { (language.get_text("signin-with-provider")) } }
            }
            form.card method="post" action="/console/sign-in" {
                input type="hidden" name="next" value=(next_url);
                label {
                    (language.get_text("signin-key-label"))
                    input type="password" name="key" required autocomplete="current-password";
                }
                button.wide { (language.get_text("signin-with-key")) }
            }
        }
    };
    let status = if error_message.is_some() { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
    (status, render_document(language, &title, body)).into_response()
}
