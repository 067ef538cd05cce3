//! Mail over SMTP.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use backstop_bus::Bus;
use backstop_config::Mail;
use backstop_proto::{AccessRole, Actor, DEFAULT_ORG, Event, ListMembersRequest};
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use crate::alert_rules::is_mail_recipient;
use crate::alert_text::get_headline;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub fn validate_settings(settings: &Mail, timeout: Duration) -> anyhow::Result<()> {
    build_transport(settings, timeout)?;
    for address in settings.to.iter().chain([&settings.from]) {
        address.parse::<Mailbox>().with_context(|| format!("`alerts.mail`: {address}"))?;
    }
    Ok(())
}

pub async fn send_alert(
    bus: &Bus,
    settings: &Mail,
    event: &Event,
    body: String,
    timeout: Duration,
) -> anyhow::Result<()> {
    let member_addresses = list_member_addresses(bus, event).await?;
    let recipients: Vec<Mailbox> =
        member_addresses.iter().chain(&settings.to).filter_map(|address| address.parse().ok()).collect();
    ensure!(!recipients.is_empty(), "no owner or admin has an email address, and `alerts.mail.to` is empty");
    let mut builder = Message::builder()
        .from(settings.from.parse()?)
        .subject(format!("Backstop: {}", get_headline(event)))
        .header(ContentType::TEXT_PLAIN);
    for recipient in recipients {
        builder = builder.to(recipient);
    }
    let message = builder.message_id(Some(format!("<{}@backstop.invalid>", event.id))).body(body)?;
    let transport = build_transport(settings, timeout)?;
    send_to_each_recipient(&transport, &message).await
}

fn build_transport(settings: &Mail, timeout: Duration) -> anyhow::Result<Transport> {
    let host = settings.server.host_str().context("`alerts.mail.server` has no host")?.trim_matches(['[', ']']);
    let mut builder = match settings.server.scheme() {
        "smtps" => Transport::relay(host)?,
        "smtp" if host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) => Transport::builder_dangerous(host),
        "smtp" => Transport::starttls_relay(host)?,
        _ => bail!("`alerts.mail.server` starts with smtps:// or smtp://"),
    };
    if let Some(port) = settings.server.port() {
        builder = builder.port(port);
    }
    if let Some((user, password)) = settings.user.as_ref().zip(settings.password_env.as_ref()) {
        builder = builder.credentials((user, password.read()?).into());
    }
    Ok(builder.timeout(Some(timeout)).build())
}

/// A platform alert, which has no organisation, goes to members of the default one.
async fn list_member_addresses(bus: &Bus, event: &Event) -> anyhow::Result<Vec<String>> {
    let org = if event.org.is_empty() { DEFAULT_ORG } else { event.org.as_str() };
    let actor = Actor { org: org.into(), name: "alerter".into(), rank: AccessRole::Admin.into(), ..Actor::default() };
    let mut addresses = Vec::new();
    let mut cursor = String::new();
    loop {
        let page =
            bus.call(ListMembersRequest { actor: Some(actor.clone()), org: String::new(), after: cursor }).await?;
        let recipients = page.members.into_iter().filter(|member| is_mail_recipient(member, event));
        addresses.extend(recipients.map(|member| member.email));
        cursor = page.next;
        if cursor.is_empty() {
            return Ok(addresses);
        }
    }
}

/// Uses one envelope for each recipient, so that one invalid address does not block delivery to the others.
async fn send_to_each_recipient(transport: &Transport, message: &Message) -> anyhow::Result<()> {
    let mut is_delivered = false;
    let mut transient_error = None;
    for recipient in message.envelope().to() {
        let envelope = Envelope::new(message.envelope().from().cloned(), vec![recipient.clone()])?;
        match transport.send_raw(&envelope, &message.formatted()).await {
            Ok(_) => is_delivered = true,
            Err(error) if error.is_permanent() => {
                tracing::warn!(code = ?error.status(), "the mail server refused a recipient");
            }
            Err(error) if error.is_transient() => transient_error = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(error) = transient_error {
        bail!("the mail server deferred a recipient with {:?}", error.status());
    }
    ensure!(is_delivered, "the mail server refused every recipient");
    Ok(())
}
