//! An organisation's members and API keys, and the forms that change them.

use axum::Form;
use axum::extract::Query;
use axum::response::Response;
use backstop_proto::{
    AccessRole, CreateKeyRequest, Key, ListKeysRequest, ListKeysResponse, ListMembersRequest, ListMembersResponse,
    Member, RevokeKeyRequest, RpcError, SetMemberRequest,
};
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::{render_next_page_link, render_table, render_time};
use super::context::ConsoleContext;
use super::language::Language;
use super::layout::{redirect_or_render_error, render_page};
use super::urls::build_url;

const PAGE_PATH: &str = "/console/access";
const MEMBER_COLUMN_IDS: [&str; 4] = ["field-user", "field-role", "field-email", "field-actions"];
const KEY_COLUMN_IDS: [&str; 5] =
    ["field-key-owner", "field-scopes", "field-created", "field-expires", "field-actions"];

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct AccessParameters {
    after: String,
    keys_after: String,
    change: String,
    org: String,
    id: String,
    person: String,
    agent: String,
    role: String,
    email: String,
}

pub async fn show_page(context: ConsoleContext, Query(query): Query<AccessParameters>) -> Response {
    let content = render_members_and_keys(&context, query).await;
    render_page(&context, &context.get_text("access-title"), content).await
}

pub async fn apply_change(context: ConsoleContext, Form(form): Form<AccessParameters>) -> Response {
    let next_url = build_url(PAGE_PATH, &[("org", &form.org)]);
    let is_rotation = form.change == "rotate";
    let result = submit_change(&context, form).await;
    let Ok(Some(key)) = result else { return redirect_or_render_error(&context, result, &next_url).await };
    let title = context.get_text("access-new-key-title");
    let content = html! {
        h1 { (title) }
        p {
            (context.get_text("access-key-shown-once"))
            @if is_rotation { " " (context.get_text("access-grace-period")) }
        }
        pre.card { (key.secret) }
        a.button href=(next_url) { (context.get_text("access-done")) }
    };
    render_page(&context, &title, Ok(content)).await
}

/// Returns the new key, if the change created one.
async fn submit_change(context: &ConsoleContext, form: AccessParameters) -> Result<Option<Key>, RpcError> {
    let AccessParameters { change, org, id, person, agent, role, email, .. } = form;
    let bus = context.bus();
    let actor = context.actor();
    match &*change {
        "member" => {
            bus.call(SetMemberRequest { actor, member: Some(Member { org, person, role, email }) }).await?;
            Ok(None)
        }
        "create" => {
            let key = Some(Key { org, agent, person, ..Key::default() });
            Ok(bus.call(CreateKeyRequest { actor, key }).await?.key)
        }
        "rotate" => Ok(bus.call(RevokeKeyRequest { actor, id, rotate: true, grace_seconds: 3600 }).await?.successor),
        "revoke" => {
            bus.call(RevokeKeyRequest { actor, id, rotate: false, grace_seconds: 0 }).await?;
            Ok(None)
        }
        _ => Err(RpcError::invalid("there is no such change")),
    }
}

async fn render_members_and_keys(context: &ConsoleContext, query: AccessParameters) -> Result<Markup, RpcError> {
    let org = context.actor.resolve_org(&query.org)?;
    let (members, keys) = tokio::try_join!(
        context.bus().call(ListMembersRequest { actor: context.actor(), org: org.clone(), after: query.after }),
        context.bus().call(ListKeysRequest { actor: context.actor(), org: org.clone(), after: query.keys_after }),
    )?;
    Ok(html! {
        h1 { (context.get_text("access-heading")) " " (org) }
        @if context.actor.rank() == AccessRole::Staff {
            form.inline {
                label { (context.get_text("field-organisation")) input name="org" value=(org); }
                button { (context.get_text("access-show")) }
            }
        }
        (render_members(context.language, &org, &members))
        (render_keys(context.language, &org, &keys))
    })
}

fn render_members(language: Language, org: &str, response: &ListMembersResponse) -> Markup {
    let rows = response.members.iter().map(|member| render_member_row(language, org, member));
    let controls = html! {
        label { (language.get_text("field-user")) input name="person" required; }
        label { (language.get_text("field-email")) input name="email" type="email"; }
        label {
            (language.get_text("field-role"))
            select name="role" { @for role in ["member", "admin", "owner"] { option { (role) } } }
        }
        button name="change" value="member" { (language.get_text("access-set-member")) }
    };
    html! {
        h2 { (language.get_text("access-members")) }
        (render_table(language, &MEMBER_COLUMN_IDS, rows))
        (render_next_page_link(language, PAGE_PATH, &[("org", org)], &response.next))
        (render_form("inline", org, controls))
    }
}

fn render_member_row(language: Language, org: &str, member: &Member) -> Markup {
    let controls = html! {
        input type="hidden" name="person" value=(member.person);
        button.link name="change" value="member" { (language.get_text("access-remove-member")) }
    };
    html! {
        td { (render_with_code_points(&member.person)) }
        td { (member.role) }
        td { (render_with_code_points(&member.email)) }
        td { (render_form("", org, controls)) }
    }
}

fn render_keys(language: Language, org: &str, response: &ListKeysResponse) -> Markup {
    let rows = response.keys.iter().map(|key| render_key_row(language, org, key));
    let controls = html! {
        label { (language.get_text("access-key-for-agent")) input name="agent"; }
        label { (language.get_text("access-key-for-member")) input name="person"; }
        button name="change" value="create" { (language.get_text("access-create-key")) }
    };
    html! {
        h2 { (language.get_text("access-keys")) }
        (render_table(language, &KEY_COLUMN_IDS, rows))
        @if !response.next.is_empty() {
            @let url = build_url(PAGE_PATH, &[("org", org), ("keys_after", &response.next)]);
            p { a.button href=(url) { (language.get_text("access-more-keys")) } }
        }
        (render_form("inline", org, controls))
    }
}

fn render_key_row(language: Language, org: &str, key: &Key) -> Markup {
    let controls = html! {
        input type="hidden" name="id" value=(key.id);
        button.link name="change" value="rotate" { (language.get_text("access-rotate-key")) }
        button.link name="change" value="revoke" { (language.get_text("access-revoke-key")) }
    };
    html! {
        td {
            @if key.person.is_empty() { (language.get_text("access-agent")) " " (key.agent) }
            @else { (render_with_code_points(&key.person)) }
        }
        td { @if key.scopes.is_empty() { (language.get_text("access-all-scopes")) } @else { (key.scopes.join(", ")) } }
        td { (render_time(key.created_at)) }
        td {
            @if key.expires_at > 0 { (render_time(key.expires_at)) } @else { (language.get_text("access-no-expiry")) }
        }
        td { (render_form("", org, controls)) }
    }
}

fn render_form(css_class: &str, org: &str, controls: Markup) -> Markup {
    html! {
        form class=(css_class) method="post" action=(PAGE_PATH) {
            input type="hidden" name="org" value=(org);
            (controls)
        }
    }
}
