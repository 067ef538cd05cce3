//! The console's cookies. A session is an encrypted cookie, so any replica serves it.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum_extra::extract::cookie::{Cookie, CookieJar, Key, PrivateCookieJar, SameSite};
use backstop_proto::{Actor, now};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::language::Language;
use super::oidc::SignInAttempt;
use crate::server::{OidcUser, Server, get_header};

const SESSION_COOKIE: &str = "backstop_session";
const SIGN_IN_COOKIE: &str = "backstop_sign_in";
const LANGUAGE_COOKIE: &str = "backstop_language";
const SESSION_TTL_MILLIS: i64 = 8 * 3_600_000;

/// The serialized variant names are in live cookies, and must not change.
#[derive(Serialize, Deserialize)]
pub enum SessionCredential {
    /// It is looked up on each request, so revoking the key ends the session.
    #[serde(rename = "Key")]
    KeyHash(String),
    /// The provider's claims, which the current configuration maps to a role.
    #[serde(rename = "Person")]
    OidcUser(OidcUser),
}

pub struct Sessions {
    server: Arc<Server>,
    cookie_key: Key,
}

impl Sessions {
    pub fn new(server: Arc<Server>) -> Self {
        let key_material = ["1", "2", "3", "4"].map(|part| server.keyring.keyed_hash("cookies", [part])).concat();
        Self { server, cookie_key: Key::from(key_material.as_bytes()) }
    }

    /// Returns `None` if the session is missing or expired, or if its credential is no longer valid.
    pub async fn authenticate_session(&self, headers: &HeaderMap) -> Option<Actor> {
        let cookie = self.decrypt_cookies(headers).get(SESSION_COOKIE)?;
        let (credential, expires_at): (SessionCredential, i64) = serde_json::from_str(cookie.value()).ok()?;
        let actor = match credential {
            SessionCredential::KeyHash(hash) => {
                self.server.authenticator.authenticate_key_hash(hash.parse().ok()?).await.ok()?.actor?
            }
            SessionCredential::OidcUser(user) => self.server.oidc.resolve_actor(&user)?,
        };
        (now() < expires_at).then_some(actor)
    }

    pub fn start_session(&self, headers: &HeaderMap, credential: &SessionCredential) -> PrivateCookieJar {
        let session = self.build_cookie(SESSION_COOKIE, json!([credential, now() + SESSION_TTL_MILLIS]).to_string());
        self.decrypt_cookies(headers).remove(self.build_cookie(SIGN_IN_COOKIE, String::new())).add(session)
    }

    pub fn end_session(&self, headers: &HeaderMap) -> PrivateCookieJar {
        self.decrypt_cookies(headers).remove(self.build_cookie(SESSION_COOKIE, String::new()))
    }

    pub fn store_attempt(&self, headers: &HeaderMap, attempt: &SignInAttempt, next_url: &str) -> PrivateCookieJar {
        self.decrypt_cookies(headers).add(self.build_cookie(SIGN_IN_COOKIE, json!([attempt, next_url]).to_string()))
    }

    /// Returns the attempt and the `next_url` that `store_attempt` stored.
    pub fn load_attempt(&self, headers: &HeaderMap) -> Option<(SignInAttempt, String)> {
        serde_json::from_str(self.decrypt_cookies(headers).get(SIGN_IN_COOKIE)?.value()).ok()
    }

    pub fn build_language_cookie(&self, language: Language) -> Cookie<'static> {
        let mut cookie = self.build_cookie(LANGUAGE_COOKIE, language.tag().into());
        cookie.make_permanent();
        cookie
    }

    fn decrypt_cookies(&self, headers: &HeaderMap) -> PrivateCookieJar {
        PrivateCookieJar::from_headers(headers, self.cookie_key.clone())
    }

    fn build_cookie(&self, name: &'static str, value: String) -> Cookie<'static> {
        Cookie::build((name, value))
            .path("/console")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.server.addresses.get_public_url().starts_with("https"))
            .build()
    }
}

pub fn get_request_language(headers: &HeaderMap) -> Language {
    let cookies = CookieJar::from_headers(headers);
    Language::negotiate(cookies.get(LANGUAGE_COOKIE).map(Cookie::value), get_header(headers, "accept-language"))
}

#[cfg(test)]
mod tests {
    use super::SessionCredential;

    #[test]
    fn credentials_keep_their_cookie_format() {
        for serialized in [r#"{"Key":"0a1b"}"#, r#"{"Person":{"name":"ann@example.com","groups":["admins"]}}"#] {
            let credential: SessionCredential = serde_json::from_str(serialized).unwrap();
            assert_eq!(serde_json::to_string(&credential).unwrap(), serialized);
        }
    }
}
