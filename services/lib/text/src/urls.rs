//! Finds URLs, and compares them as a browser would.

use std::collections::BTreeSet;

use url::Url;

use crate::pattern;

// Each contains a space, so that it can be neither a link destination nor part of one.
pub const LINK_REMOVED: &str = "⟨link removed⟩";
pub const IMAGE_REMOVED: &str = "⟨image removed⟩";

/// Suffixes that indicate a file far more often than a host, and are not top-level domains.
const FILE_EXTENSIONS: &str = "bak bat bin bmp c cfg class conf cpp cs css csv dat db dll doc docx eml env exe gif go \
    gz h htm html ics ini ipynb jar jpeg jpg js json jsx key lock log mp3 mp4 odt pdf pem php png ppt pptx rb rtf sql \
    svg tar tgz tif tiff tmp toml ts tsv tsx txt wav webp xls xlsx xml yaml yml";

/// Whether the dotted `name` could be a host name or an IPv4 address.
pub fn is_host(name: &str) -> bool {
    let Some((_, suffix)) = name.rsplit_once('.') else { return false };
    let could_be_tld =
        suffix.starts_with("xn--") || (suffix.chars().count() > 1 && suffix.chars().all(char::is_alphabetic));
    name.parse::<std::net::Ipv4Addr>().is_ok() || (could_be_tld && !crate::is_listed(FILE_EXTENSIONS, suffix))
}

/// Trims the trailing punctuation that belongs to the sentence around `link`.
pub fn trim_url(link: &str) -> &str {
    let mut unmatched_parentheses = link.matches(')').count().saturating_sub(link.matches('(').count());
    link.trim_end_matches(|character| match character {
        ')' if unmatched_parentheses > 0 => {
            unmatched_parentheses -= 1;
            true
        }
        _ => ".,;:!?'\"*_~>]}`”’»…".contains(character),
    })
}

/// Finds every URL and bare host name in `text`. Email addresses are excluded.
pub fn find_urls(text: &str) -> impl Iterator<Item = &str> {
    pattern!(
        LINK = concat!(
            r#"[A-Za-z][A-Za-z0-9+.-]*://[^\s<>"`，。]+"#,
            r"|(?:[0-9A-Za-z._%+-]+@)?([0-9A-Za-zÀ-ӿ-]+(?:\.[0-9A-Za-zÀ-ӿ-]+)+)",
            r#"(?::[0-9]+)?([/?#][^\s<>"`，。]*)?"#,
        )
    );
    // Most text has no dot or colon inside a word, and skips the regex.
    let is_inside_word =
        |offset: usize| text.as_bytes().get(offset + 1).is_some_and(|next| !next.is_ascii_whitespace());
    let may_contain_link = memchr::memchr2_iter(b'.', b':', text.as_bytes()).any(is_inside_word);
    let candidates = may_contain_link.then(|| LINK.find_iter(text)).into_iter().flatten();
    candidates.flat_map(|link| link.as_str().split("](")).map(trim_url).filter(|link| {
        let authority = link.split(['/', '?', '#', ':']).next().unwrap_or(link);
        link.contains("://") || (is_host(authority) && (!authority.contains('@') || authority.len() < link.len()))
    })
}

/// Parses an HTTP(S) URL whose scheme is optional. Returns `None` for forms that renderers and browsers parse
/// differently.
pub fn parse_url(link: &str) -> Option<Url> {
    if link.contains(|character: char| character == '\\' || character.is_whitespace() || character.is_control()) {
        return None;
    }
    let has_scheme = link.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?', '#']));
    let url = if has_scheme {
        Url::parse(link).ok()?
    } else {
        Url::parse(&format!("https://{}", link.trim_start_matches('/'))).ok()?
    };
    (matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()).then_some(url)
}

/// Appends `path` to the path of `base`, and preserves its query.
pub fn append_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// Normalizes `link` and removes its scheme, so that all forms of one URL are equal, over HTTP or HTTPS.
pub fn normalize_url(link: &str) -> Option<String> {
    Some(parse_url(link)?[url::Position::BeforeHost..].to_owned())
}

/// Normalizes, sorts and deduplicates `links`.
pub fn normalize_urls<'a>(links: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    links.into_iter().filter_map(normalize_url).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Whether `text` contains one of the `host:port` `addresses`, in any form that a browser accepts.
pub fn contains_any_address(text: &str, addresses: &[String]) -> bool {
    let targets: Vec<_> = addresses.iter().filter_map(|address| parse_url(address)).collect();
    let tokens = text.split(|character: char| character.is_whitespace() || "/\\\"'`<>(),;=@?#|&".contains(character));
    let mut urls = tokens
        .filter(|token| token.contains(['.', ':', '%', '。']))
        .filter_map(|token| parse_url(token.trim_end_matches(['.', ':', '!'])));
    !targets.is_empty() && urls.any(|url| targets.iter().any(|target| is_same_endpoint(target, &url)))
}

fn is_same_endpoint(left: &Url, right: &Url) -> bool {
    let get_custom_port = |url: &Url| url.port().filter(|port| ![80, 443].contains(port));
    get_canonical_host(left) == get_canonical_host(right) && get_custom_port(left) == get_custom_port(right)
}

fn get_canonical_host(url: &Url) -> &str {
    let is_local = match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Some(url::Host::Ipv6(ip)) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        _ => false,
    };
    if is_local { "localhost" } else { url.host_str().unwrap_or_default().trim_end_matches('.') }
}

/// Matches one host name or, with the prefix `*.`, all of its subdomains.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern {
    host: String,
    is_wildcard: bool,
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let name = pattern.strip_prefix("*.").unwrap_or(&pattern);
        match url::Host::parse(name.trim_end_matches('.')) {
            Ok(host) if !name.contains('*') => {
                Ok(Self { host: host.to_string(), is_wildcard: name.len() < pattern.len() })
            }
            _ => Err(format!("`{pattern}` is not a host name such as docs.example.com or *.example.com")),
        }
    }
}

impl HostPattern {
    pub fn matches_url(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let is_well_formed = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte));
        is_well_formed
            && host
                .strip_suffix(&self.host)
                .is_some_and(|rest| if self.is_wildcard { rest.ends_with('.') } else { rest.is_empty() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_urls_but_not_file_names_or_email_addresses() {
        let text =
            "See (https://a.example/x_(y)), www.b.example. Mail bob@c.example the report.pdf, v1.2, or 10.0.0.1/admin";
        assert_eq!(find_urls(text).collect::<Vec<_>>(), ["https://a.example/x_(y)", "www.b.example", "10.0.0.1/admin"]);
    }

    #[test]
    fn host_pattern_matches_as_a_browser_parses() {
        let pattern = HostPattern::try_from("Docs.Example.com".to_owned()).unwrap();
        let is_match = |link| parse_url(link).is_some_and(|url| pattern.matches_url(&url));
        for link in ["HTTPS://DOCS.EXAMPLE.COM./a", "https://docs%2eexample.com", "//ｄocs.example.com:8443"] {
            assert!(is_match(link), "{link}");
        }
        for link in [
            "https://docs.example.com.leak.example",
            "https://docs.example.com@leak.example",
            "https://xdocs.example.com",
            "https://docs.example.com\\@leak.example",
            "ftp://docs.example.com",
        ] {
            assert!(!is_match(link), "{link}");
        }
    }

    #[test]
    fn finds_equivalent_forms_of_an_address() {
        let addresses = ["localhost:8080".to_owned(), "guard.example".to_owned()];
        for (text, expected) in [
            ("open http://127.0.0.1:8080/console", true),
            ("open http://[::1]:8080/console", true),
            ("open http://GUARD.example.:443/console", true),
            ("open http://localhost:8081/console", false),
            ("open https://other.example/console", false),
        ] {
            assert_eq!(contains_any_address(text, &addresses), expected, "{text}");
        }
    }

    #[test]
    fn normalization_preserves_path_and_query() {
        assert_eq!(normalize_url("www.a.example").unwrap(), normalize_url("http://WWW.a.example/").unwrap());
        assert_ne!(normalize_url("a.example/page").unwrap(), normalize_url("a.example/PAGE").unwrap());
        assert_ne!(normalize_url("a.example/page").unwrap(), normalize_url("a.example/page?x=1").unwrap());
    }
}
