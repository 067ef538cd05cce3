//! The kill switch's status and controls, at the top of every page.

use backstop_proto::{GetKillSwitchRequest, KillSwitch};
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::render_time;
use super::context::ConsoleContext;

pub async fn render_kill_switch_status(context: &ConsoleContext) -> Markup {
    // For staff it is empty, which means the whole platform.
    let org_scope = context.actor.get_org_scope().unwrap_or_default();
    let Ok(state) = context.bus().call(GetKillSwitchRequest { org: org_scope.into() }).await else {
        return html! { p.switch.on role="status" { (context.get_text("switch-unavailable")) } };
    };
    html! {
        @for switch in state.switches.iter().filter(|switch| switch.stopped) {
            (render_stopped_status(context, org_scope, switch))
        }
        @if !state.stopped {
            (render_allowed_status(context, org_scope, state.switches.iter().find(|switch| switch.org == org_scope)))
        }
    }
}

fn render_stopped_status(context: &ConsoleContext, org_scope: &str, switch: &KillSwitch) -> Markup {
    html! {
        div.switch.on role="status" {
            p {
                strong {
                    (context.get_text("switch-stopped"))
                    @if switch.org.is_empty() {
                        " (" (context.get_text("switch-whole-platform")) ")"
                    } @else if switch.org != org_scope {
                        " (" (switch.org) ")"
                    }
                    ". "
                }
                (render_last_change(switch))
            }
            @if context.is_admin() && (org_scope.is_empty() || switch.org == org_scope) {
                (render_form(context, &switch.org, false))
            }
        }
    }
}

fn render_allowed_status(context: &ConsoleContext, org_scope: &str, switch: Option<&KillSwitch>) -> Markup {
    html! {
        details.switch {
            summary {
                span.dot {}
                (context.get_text("switch-allowed"))
                span.muted { " · " (context.get_text("switch-label")) }
            }
            @if let Some(switch) = switch {
                p.muted { (context.get_text("switch-resumed-by")) " " (render_last_change(switch)) }
            }
            @if context.is_admin() {
                (render_form(context, org_scope, true))
            } @else {
                p.muted { (context.get_text("switch-admin-only")) }
            }
        }
    }
}

fn render_last_change(switch: &KillSwitch) -> Markup {
    html! {
        (render_with_code_points(&switch.changed_by)) ", " (render_time(switch.changed_at))
        @if !switch.reason.is_empty() { ": " q { (render_with_code_points(&switch.reason)) } }
    }
}

fn render_form(context: &ConsoleContext, org: &str, stops_actions: bool) -> Markup {
    let label_id = if stops_actions { "switch-stop" } else { "switch-resume" };
    html! {
        form method="post" action="/console/switch" {
            input type="hidden" name="next" value=(context.current_url);
            input type="hidden" name="org" value=(org);
            @if stops_actions { label { (context.get_text("switch-reason")) input name="reason" maxlength="500"; } }
            button.danger[stops_actions] name="stopped" value=(stops_actions) { (context.get_text(label_id)) }
        }
    }
}
