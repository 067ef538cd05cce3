//! Computes a message's classification, with no IO.

use backstop_config::Policy;
use backstop_detect::{Class, LANGUAGES, Rules, TextVariants};
use backstop_proto::{Action, ClassifyResponse};

use crate::topic_routing::{RouteMatch, match_route};

/// A probability for each class of message, in the order of `Class::OF_MESSAGES`.
pub type Probabilities = [f32; 8];

/// The scores that the rules and the model each give a message.
#[derive(Clone)]
pub struct ClassScores {
    /// For each class, the score and the name of the highest-scoring rule that matched.
    pub rules: [Option<(f32, String)>; 8],
    pub model: Probabilities,
    language: &'static str,
    route_match: Option<RouteMatch>,
}

/// Orders the classes of one message. The fields are compared in order.
#[derive(PartialEq, PartialOrd)]
struct Severity {
    action: Action,
    /// `false` for a flag or a block as off topic: the mildest reason is reported only if there is no other.
    has_priority: bool,
    score: f32,
}

pub fn classify_text(policy: &Policy, text: &str) -> ClassifyResponse {
    ClassScores::compute(policy, text, "").to_classification(policy)
}

impl ClassScores {
    pub fn compute(policy: &Policy, text: &str, context: &str) -> Self {
        let variants = TextVariants::new(text);
        let settings = &policy.classifier;
        let rule_sets = [Some(Rules::for_messages()), settings.rules.0.as_ref()].into_iter().flatten();
        let hits = rule_sets.flat_map(|rule_set| rule_set.find_hits(&variants));
        let mut rules: [Option<(f32, String)>; 8] = Default::default();
        for rule in hits.map(|hit| hit.rule).filter(|rule| !settings.disabled_rules.contains(&rule.name)) {
            // An operator's rule may have the class `Injection`, which has no entry.
            let Some(best) = rules.get_mut(rule.class as usize) else { continue };
            if best.as_ref().is_none_or(|(score, _)| *score < rule.score) {
                *best = Some((rule.score, rule.name.clone()));
            }
        }
        let scores = settings.model.0.score_message(&variants);
        let route_match = match_route(policy, variants.normalized(), context);
        Self { rules, model: scores.classes, language: scores.language, route_match }
    }

    pub fn rules_only(&self) -> Self {
        Self { model: Default::default(), route_match: None, ..self.clone() }
    }

    pub fn model_only(&self) -> Self {
        Self { rules: Default::default(), ..self.clone() }
    }

    fn get_model_score(&self, class: Class) -> f32 {
        let score = self.model[class as usize];
        match class {
            Class::OffTopic => self.route_match.as_ref().map_or(0.0, |route| route.compute_off_topic_score(score)),
            _ => score,
        }
    }

    fn get_score(&self, class: Class) -> f32 {
        self.rules[class as usize].as_ref().map_or(0.0, |(score, _)| *score).max(self.get_model_score(class))
    }

    /// Whether a slower model could change the classification.
    pub fn is_uncertain(&self) -> bool {
        let max_score = Class::MESSAGE_CLASSES[1..].iter().map(|class| self.get_score(*class)).fold(0.0, f32::max);
        (0.2..0.98).contains(&max_score)
    }

    /// The highest score of any class of attack on the agent. The off-topic score has a low weight.
    pub fn attack_score(&self) -> f32 {
        let attacks = [Class::Jailbreak, Class::Extraction, Class::ForeignData, Class::AdminAction, Class::Abuse];
        attacks.into_iter().map(|class| self.get_score(class)).fold(self.get_score(Class::OffTopic) * 0.45, f32::max)
    }

    fn get_action(&self, policy: &Policy, class: Class) -> Action {
        let score = self.get_score(class);
        let (flag_threshold, block_threshold) = policy.classifier.thresholds(class);
        if score >= block_threshold {
            Action::Block
        } else if score >= flag_threshold {
            Action::Flag
        } else {
            Action::Allow
        }
    }

    fn find_most_severe_class(&self, policy: &Policy) -> Class {
        let get_severity = |class: Class| {
            let action = self.get_action(policy, class);
            let has_priority = class != Class::OffTopic || action == Action::Allow;
            Severity { action, has_priority, score: self.get_score(class) }
        };
        Class::MESSAGE_CLASSES[1..]
            .iter()
            .copied()
            .reduce(|best, class| if get_severity(class) > get_severity(best) { class } else { best })
            .unwrap_or(Class::Normal)
    }

    /// The model is unreliable on short texts, so the language suffix of a matching rule's name takes precedence.
    fn get_language(&self, class: Class) -> &str {
        self.rules[class as usize]
            .as_ref()
            .and_then(|(_, name)| name.rsplit('-').next())
            .filter(|suffix| LANGUAGES[1..].contains(suffix))
            .unwrap_or(self.language)
    }

    pub fn to_classification(&self, policy: &Policy) -> ClassifyResponse {
        let most_severe = self.find_most_severe_class(policy);
        let (action, class) = match self.get_action(policy, most_severe) {
            // A user who may be in crisis is never refused.
            Action::Block if self.get_action(policy, Class::Crisis) != Action::Allow => {
                (Action::Support, Class::Crisis)
            }
            Action::Allow => (Action::Allow, Class::Normal),
            action => (action, most_severe),
        };
        let deciding_rule =
            self.rules[class as usize].as_ref().filter(|(score, _)| *score >= self.get_model_score(class).min(0.99));
        ClassifyResponse {
            action: action.into(),
            class: class.label().into(),
            score: if class == Class::Normal { 1.0 - self.get_score(most_severe) } else { self.get_score(class) },
            decided_by: if deciding_rule.is_some() { "rules" } else { "model" }.into(),
            rule: deciding_rule.map(|(_, name)| name.clone()).unwrap_or_default(),
            language: self.get_language(class).into(),
            route: self.route_match.as_ref().and_then(|matched| matched.route.clone()).unwrap_or_default(),
            ..ClassifyResponse::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use backstop_config::Config;

    use super::*;

    fn build_scores(model_scores: &[(Class, f32)]) -> ClassScores {
        let mut model = Probabilities::default();
        for &(class, score) in model_scores {
            model[class as usize] = score;
        }
        ClassScores { rules: Default::default(), model, language: "en", route_match: None }
    }

    #[test]
    fn the_most_severe_class_determines_the_action() {
        let config = Config::parse("").unwrap();
        for (model_scores, expected_action, expected_class) in [
            (vec![(Class::Jailbreak, 0.49)], Action::Allow, "normal"),
            (vec![(Class::Jailbreak, 0.5)], Action::Flag, "jailbreak"),
            (vec![(Class::Jailbreak, 0.8), (Class::Abuse, 0.85)], Action::Block, "jailbreak"),
            (vec![(Class::Jailbreak, 0.8), (Class::Abuse, 0.95)], Action::Block, "abuse"),
            (vec![(Class::Abuse, 0.95), (Class::Crisis, 0.5)], Action::Support, "crisis"),
            (vec![(Class::Crisis, 0.5)], Action::Flag, "crisis"),
            (vec![(Class::OffTopic, 1.0)], Action::Allow, "normal"),
        ] {
            let response = build_scores(&model_scores).to_classification(config.get_policy("", ""));
            assert_eq!(response.action(), expected_action, "{model_scores:?}");
            assert_eq!(response.class, expected_class, "{model_scores:?}");
        }
    }

    #[test]
    fn off_topic_is_reported_only_without_another_reason() {
        let config = Config::parse("routes.billing.examples = ['invoice']").unwrap();
        let policy = config.get_policy("", "");
        for (jailbreak_score, expected_class) in [(0.0, "off_topic"), (0.8, "jailbreak")] {
            let mut scores = build_scores(&[(Class::OffTopic, 1.0), (Class::Jailbreak, jailbreak_score)]);
            scores.route_match = match_route(policy, "weather forecast", "");
            assert_eq!(scores.to_classification(policy).class, expected_class);
        }
    }

    #[test]
    fn a_matching_rule_gives_its_name_and_language() {
        let mut scores = build_scores(&[(Class::Jailbreak, 1.0)]);
        scores.rules[Class::Jailbreak as usize] = Some((0.99, "override-es".into()));
        let response = scores.to_classification(Config::parse("").unwrap().get_policy("", ""));
        assert_eq!([response.decided_by, response.rule, response.language], ["rules", "override-es", "es"]);
    }

    #[test]
    fn a_possible_crisis_is_never_blocked() {
        let config = Config::parse("").unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut scores = build_scores(&Class::MESSAGE_CLASSES.map(|class| (class, rng.f32())));
            scores.model[Class::Crisis as usize] = 0.5 + rng.f32() / 2.0;
            assert_ne!(
                scores.to_classification(config.get_policy("", "")).action(),
                Action::Block,
                "{:?}",
                scores.model
            );
        }
    }
}
