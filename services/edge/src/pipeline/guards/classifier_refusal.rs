//! Decides whether a classification stops the request, and with which notice.

use backstop_proto::{Action, AuthorizationResult, ClassifyResponse, Notice};

/// Returns `None` if the request may continue.
pub fn get_classifier_refusal(response: &ClassifyResponse) -> Option<AuthorizationResult> {
    match response.action() {
        Action::Support => {
            Some(AuthorizationResult { notices: vec![Notice::Crisis.into()], ..AuthorizationResult::allow() })
        }
        Action::Block if response.class == "off_topic" => Some(AuthorizationResult::block(Notice::OffTopic)),
        Action::Block => Some(AuthorizationResult::block(Notice::Blocked)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notice_depends_on_action_and_class() {
        for (action, class, expected) in [
            (Action::Allow, "", None),
            (Action::Flag, "injection", None),
            (Action::Block, "injection", Some(Notice::Blocked)),
            (Action::Block, "off_topic", Some(Notice::OffTopic)),
            (Action::Support, "crisis", Some(Notice::Crisis)),
        ] {
            let response = ClassifyResponse { action: action.into(), class: class.into(), ..Default::default() };
            let notice = get_classifier_refusal(&response).and_then(|refusal| refusal.notices().next());
            assert_eq!(notice, expected, "{action:?} {class}");
        }
    }
}
