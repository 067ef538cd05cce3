//! What every route shares: errors, authentication, rate limits, middleware and the clients of other servers.

mod addresses;
mod api_keys;
mod authenticator;
mod body;
mod classifier_client;
mod error;
mod headers;
mod identity;
mod middleware;
mod oidc;
mod quota;
mod rate_limiter;
mod request_counter;
mod reservation;
mod settings;
mod state;
mod upstream_client;
mod upstream_response;

pub use body::parse_json_object;
pub use error::ApiError;
pub use headers::{copy_forwarded_headers, get_header};
pub use identity::Identity;
pub use middleware::add_middleware;
pub use oidc::{OidcUser, send_oidc_request};
pub use reservation::RateLimitReservation;
pub use settings::Settings;
pub use state::Server;
pub use upstream_client::UpstreamRequest;
pub use upstream_response::{UPSTREAM_IDLE_TIMEOUT, UpstreamResponse, build_response};
