//! The extractor that authenticates a console request.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Redirect;
use backstop_bus::Bus;
use backstop_proto::{AccessRole, Actor};

use super::language::Language;
use super::session::get_request_language;
use super::state::Console;
use super::urls::build_url;

/// A request from a signed-in user.
pub struct ConsoleContext {
    pub console: Arc<Console>,
    pub actor: Actor,
    pub language: Language,
    /// The request's path and query.
    pub current_url: String,
}

impl ConsoleContext {
    pub fn bus(&self) -> &Bus {
        &self.console.server.bus
    }

    pub fn actor(&self) -> Option<Actor> {
        Some(self.actor.clone())
    }

    pub fn is_admin(&self) -> bool {
        self.actor.rank() >= AccessRole::Admin
    }

    pub fn get_text(&self, message_id: &'static str) -> Cow<'static, str> {
        self.language.get_text(message_id)
    }
}

impl FromRequestParts<Arc<Console>> for ConsoleContext {
    type Rejection = Redirect;

    async fn from_request_parts(request: &mut Parts, console: &Arc<Console>) -> Result<Self, Redirect> {
        let current_url = request.uri.path_and_query().map_or("/console", |url| url.as_str()).to_owned();
        match console.sessions.authenticate_session(&request.headers).await {
            Some(actor) => {
                let language = get_request_language(&request.headers);
                Ok(Self { console: console.clone(), actor, language, current_url })
            }
            None if request.method == Method::GET => {
                Err(Redirect::to(&build_url("/console/sign-in", &[("next", &current_url)])))
            }
            None => Err(Redirect::to("/console/sign-in")),
        }
    }
}
