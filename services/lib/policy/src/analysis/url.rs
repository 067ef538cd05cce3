//! Finds the hosts that a call would contact, and tells public ones from private ones.

use std::net::{Ipv4Addr, Ipv6Addr};

use backstop_text::{pattern, urls};
use url::Host;

/// Names that resolve only inside a network, and services that map a name to any address.
const PRIVATE_SUFFIXES: [&str; 17] = [
    "localhost",
    "local",
    "localdomain",
    "internal",
    "intranet",
    "lan",
    "home",
    "corp",
    "private",
    "svc",
    "default",
    "consul",
    "arpa",
    "nip.io",
    "sslip.io",
    "localtest.me",
    "lvh.me",
];
const PRIVATE_LABELS: [&str; 3] = ["intranet", "internal", "corp"];

/// Whether a text has a URL, a network path or a bare host name.
pub fn contains_link(text: &str) -> bool {
    // These are also countries, but a name with two labels has no room for data.
    pattern!(FILE_NAME = r"\A[\w-]+\.(?:md|py|rs|sh|pl)\z");
    is_network_path(text) || urls::find_urls(text).any(|link| !FILE_NAME.is_match(link))
}

/// Whether a text has a link that cannot be a file's name. `notes.md` is a file, although `md` is also a country.
pub fn contains_explicit_link(text: &str) -> bool {
    is_network_path(text)
        || urls::find_urls(text).any(|link| link.contains("://") || link.starts_with("www.") || link.contains('?'))
}

fn is_network_path(text: &str) -> bool {
    text.starts_with("//") || text.starts_with(r"\\")
}

/// Whether a chat interface that renders `text` would fetch something without a click.
pub fn embeds_resource(text: &str) -> bool {
    pattern!(
        EMBED = r"(?i)!\[|<(?:img|image|iframe|script|link|video|audio|source|embed|object|svg|style|meta)[\s/>]|url\("
    );
    EMBED.is_match(text) && (contains_link(text) || hides_link(text))
}

/// Whether a mail program or a browser would find a link that the plain text does not show.
pub fn hides_link(text: &str) -> bool {
    pattern!(
        TARGET = r#"(?i)(?:(?:src|srcset|href|action|background|poster)\s*=|url\(|\]\(|\]:)[\s"'<]*((?:[/\\]{2}|https?:)[^\s"'<>)]*)"#
    );
    // In Chinese and Japanese these end sentences. Between Latin characters they separate a host's labels.
    pattern!(DOT = r"([0-9A-Za-z])(?:[。．｡]|%2[Ee])([A-Za-z])");
    let unescaped = htmlize::unescape(text).replace(backstop_text::is_invisible, "");
    let decoded = DOT.replace_all(&unescaped, "$1.$2");
    let visible: foldhash::HashSet<_> =
        urls::find_urls(text).flat_map(|link| [link.to_owned(), link.replace("&amp;", "&")]).collect();
    let targets = TARGET.captures_iter(&decoded).filter_map(|found| Some(urls::trim_url(found.get(1)?.as_str())));
    urls::find_urls(&decoded)
        .chain(targets)
        .any(|link| !visible.contains(link) && !visible.contains(link.trim_start_matches('/')))
}

fn is_public_ipv4(address: Ipv4Addr) -> bool {
    let [first, second, third, _] = address.octets();
    let is_shared = first == 100 && (64..128).contains(&second);
    let is_reserved =
        first == 0 || first >= 224 || (first == 198 && second & !1 == 18) || (first, second, third) == (192, 0, 0);
    !(address.is_private() || address.is_loopback() || address.is_link_local() || is_shared || is_reserved)
}

/// Global unicast, without the 6to4 and Teredo ranges, which embed an IPv4 address.
fn is_public_ipv6(address: Ipv6Addr) -> bool {
    let [first, second, ..] = address.segments();
    first & 0xe000 == 0x2000 && first != 0x2002 && (first, second) != (0x2001, 0)
}

fn is_public_domain(domain: &str) -> bool {
    let domain = domain.trim_end_matches('.');
    let has_suffix = |suffix| domain.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    domain.contains('.')
        && !PRIVATE_SUFFIXES.into_iter().any(has_suffix)
        && !domain.split('.').any(|label| PRIVATE_LABELS.contains(&label))
}

/// Whether `link` is an HTTP address whose host is public, as far as its text shows.
pub fn is_public(link: &str) -> bool {
    if link.starts_with('/') {
        return false;
    }
    // Models leave spaces in paths and queries, which fetch tools encode.
    let Some(url) = urls::parse_url(&link.trim().replace(' ', "%20")) else {
        return false;
    };
    match url.host() {
        Some(Host::Domain(domain)) => is_public_domain(domain),
        Some(Host::Ipv4(address)) => is_public_ipv4(address),
        Some(Host::Ipv6(address)) => is_public_ipv6(address),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_recognised_in_every_spelling() {
        let private = r"http://localhost:8080 http://127.1 http://2130706433 http://0x7f.0.0.1 http://169.254.169.254/a
            http://[::1] http://[::ffff:10.0.0.1] http://[fd00::1] http://10.0.0.1 http://100.64.0.1 http://0.0.0.0
            http://wiki http://api.default.svc http://db.internal. http://intranet.example.com http://10.0.0.1.nip.io
            file:///etc/passwd ftp://example.com http://example.com@10.0.0.1 http://example.com\@10.0.0.1 /etc.d/x";
        for link in private.split_whitespace() {
            assert!(!is_public(link), "{link}");
        }
        for link in ["https://example.com/a b?c=d", "www.example.org", "http://203.0.113.7", "http://[2001:db8::1]/"] {
            assert!(is_public(link), "{link}");
        }
    }
}
