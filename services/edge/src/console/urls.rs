//! Links and redirect targets within the console.

/// Omits the parameters whose value is empty.
pub fn build_url(path: &str, parameters: &[(&str, &str)]) -> String {
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()))
        .finish();
    format!("{path}?{query}")
}

/// Returns `url` if it is in the console, and otherwise the inbox's URL. This prevents open redirects.
pub fn sanitize_redirect_url(url: &str) -> &str {
    let is_console_url =
        url.starts_with("/console") && url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_console_url { url } else { "/console" }
}

#[cfg(test)]
mod tests {
    use super::{build_url, sanitize_redirect_url};

    #[test]
    fn encodes_parameters_and_omits_empty_ones() {
        let cases: [(&[(&str, &str)], &str); 3] = [
            (&[("org", "")], "/console?"),
            (&[("kind", "hold"), ("plan", ""), ("after", "7")], "/console?kind=hold&after=7"),
            (&[("next", "/a?b=c&d e")], "/console?next=%2Fa%3Fb%3Dc%26d+e"),
        ];
        for (parameters, expected) in cases {
            assert_eq!(build_url("/console", parameters), expected);
        }
    }

    #[test]
    fn redirects_only_within_the_console() {
        let cases = [
            ("/console/audit?kind=hold", "/console/audit?kind=hold"),
            ("", "/console"),
            ("/v1/plans", "/console"),
            ("https://other.example/console", "/console"),
            ("//other.example/console", "/console"),
            ("/console\\other.example", "/console"),
            ("/console\r\nHeader:value", "/console"),
            ("/console/é", "/console"),
        ];
        for (url, expected) in cases {
            assert_eq!(sanitize_redirect_url(url), expected, "{url:?}");
        }
    }
}
