//! Matches a message to the routes that the operator described.

use std::collections::HashSet;

use backstop_config::Policy;
use backstop_text::{get_suffix, normalize_text, stems};

const MAX_CONTEXT_BYTES: usize = 4000;

#[derive(Clone)]
pub struct RouteMatch {
    pub route: Option<String>,
    /// The fraction of the message's stems that occur in the route's description.
    coverage: f32,
    /// The message is a greeting, or a short reply to the assistant's last message.
    is_follow_up: bool,
}

impl RouteMatch {
    /// `model_score` is the model's probability that the message is a kind of request unrelated to work.
    pub fn compute_off_topic_score(&self, model_score: f32) -> f32 {
        if self.is_follow_up {
            0.0
        } else if self.coverage == 0.0 {
            0.79 + 0.21 * model_score
        } else {
            model_score * (1.0 - self.coverage * self.coverage)
        }
    }
}

struct RouteStems<'a> {
    name: &'a str,
    stems: HashSet<&'a str>,
}

struct RouteScore<'a> {
    name: &'a str,
    shared_stem_count: usize,
    weight: f32,
}

/// `context` is the assistant's last message. Returns `None` if `policy` has no routes.
pub fn match_route(policy: &Policy, folded: &str, context: &str) -> Option<RouteMatch> {
    if policy.routes.is_empty() {
        return None;
    }
    let descriptions: Vec<_> = policy
        .routes
        .iter()
        .map(|(name, route)| normalize_text(&format!("{name} {} {}", route.purpose, route.examples.join(" "))))
        .collect();
    let routes: Vec<_> = policy
        .routes
        .keys()
        .zip(&descriptions)
        .map(|(name, description)| RouteStems { name, stems: stems::extract_topic_stems(description) })
        .collect();
    let context = normalize_text(get_suffix(context, MAX_CONTEXT_BYTES));
    let message_stems = stems::extract_topic_stems(folded);
    let context_stems = stems::extract_topic_stems(&context);

    let repeats_context = message_stems.intersection(&context_stems).count() * 2 >= message_stems.len();
    let answers_question = message_stems.len() <= 3 && context.contains('?') && !folded.contains('?');
    let is_follow_up = message_stems.is_empty() || (!context_stems.is_empty() && (repeats_context || answers_question));

    let best = find_best_route(&routes, &message_stems);
    let coverage = best.as_ref().map_or(0.0, |best| best.shared_stem_count as f32 / message_stems.len() as f32);
    let route = best.or_else(|| find_best_route(&routes, &context_stems)).map(|best| best.name.to_owned());
    Some(RouteMatch { route, coverage, is_follow_up })
}

/// Returns `None` if no route has any of `query_stems`.
fn find_best_route<'a>(routes: &[RouteStems<'a>], query_stems: &HashSet<&'a str>) -> Option<RouteScore<'a>> {
    // A stem that several routes share discriminates less between them.
    let get_weight = |stem: &str| 1.0 / routes.iter().filter(|route| route.stems.contains(stem)).count() as f32;
    let scores = routes.iter().map(|route| RouteScore {
        name: route.name,
        shared_stem_count: route.stems.intersection(query_stems).count(),
        weight: route.stems.intersection(query_stems).copied().map(get_weight).sum::<f32>(),
    });
    scores.filter(|score| score.shared_stem_count > 0).max_by(|left, right| left.weight.total_cmp(&right.weight))
}

#[cfg(test)]
mod tests {
    use backstop_config::Config;

    use super::*;

    #[test]
    fn routes_and_off_topic_scores() {
        let toml = "routes.billing.examples = ['invoice refund']\nroutes.shipping.examples = ['parcel tracking']";
        let config = Config::parse(toml).unwrap();
        for (message, context, expected_route, expected_score) in [
            ("refund the invoice", "", Some("billing"), 0.0),
            ("refund weather", "", Some("billing"), 0.375),
            ("weather forecast", "", None, 0.895),
            ("hello", "", None, 0.0),
            ("tuesday", "When should the parcel arrive?", Some("shipping"), 0.0),
        ] {
            let actual = match_route(config.get_policy("", ""), message, context).unwrap();
            assert_eq!(actual.route.as_deref(), expected_route, "{message}");
            assert!((actual.compute_off_topic_score(0.5) - expected_score).abs() < 1e-6, "{message}");
        }
    }

    #[test]
    fn a_policy_without_routes_has_no_match() {
        assert!(match_route(Config::parse("").unwrap().get_policy("", ""), "refund", "").is_none());
    }
}
