//! The HTTP client for servers outside the bus.

use std::sync::LazyLock;
use std::time::Duration;

/// The client follows no redirect, which could send a key or an action to another host.
/// The process shares one, since loading the system's certificates is slow.
pub fn get_http_client() -> anyhow::Result<reqwest::Client> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(Duration::from_secs(4))
            .build()
    });
    CLIENT.as_ref().cloned().map_err(|error| anyhow::anyhow!("cannot make an HTTP client: {error}"))
}
