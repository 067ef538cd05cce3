//! Sends an alert by mail, to Slack or to a webhook. Each channel treats user-chosen names as plain text.

mod mail;
mod slack;
mod webhook;

use std::time::Duration;

use anyhow::Context;
use backstop_config::Alerts;
use backstop_proto::Event;

use crate::alert_rules::Channel;
use crate::alert_text::format_body;
use crate::service::Alerter;

const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const NOT_CONFIGURED_MESSAGE: &str = "the channel is no longer configured";

/// Detects at startup the errors that would otherwise fail the first alert.
pub fn validate_settings(settings: &Alerts) -> anyhow::Result<()> {
    if let Some(mail_settings) = &settings.mail {
        mail::validate_settings(mail_settings, SEND_TIMEOUT)?;
    }
    if let Some(url_variable) = &settings.slack_url_env {
        url_variable.read()?;
    }
    if let Some(webhook_settings) = &settings.webhook {
        webhook_settings.secret_env.read()?;
    }
    Ok(())
}

pub async fn send_alert(alerter: &Alerter, channel_label: &str, event: &Event) -> anyhow::Result<()> {
    let config = alerter.policies.config();
    let settings = &config.get_policy(&event.org, &event.agent).alerts;
    let body = format_body(event, config.server.public_url.as_ref().map(|url| url.as_str()));
    let channel = channel_label.parse::<Channel>().ok().context(NOT_CONFIGURED_MESSAGE)?;
    let request = match channel {
        Channel::Mail => {
            let mail_settings = settings.mail.as_ref().context(NOT_CONFIGURED_MESSAGE)?;
            return mail::send_alert(&alerter.bus, mail_settings, event, body, SEND_TIMEOUT).await;
        }
        Channel::Slack => {
            let url_variable = settings.slack_url_env.as_ref().context(NOT_CONFIGURED_MESSAGE)?;
            slack::build_request(&alerter.http_client, &url_variable.read()?, event, &body)
        }
        Channel::Webhook => {
            let webhook_settings = settings.webhook.as_ref().context(NOT_CONFIGURED_MESSAGE)?;
            webhook::build_request(&alerter.http_client, webhook_settings, event)?
        }
    };
    // The URL may be a secret, so it is removed from the error.
    let status = request.timeout(SEND_TIMEOUT).send().await.map_err(reqwest::Error::without_url)?.status();
    anyhow::ensure!(status.is_success(), "the receiver answered {status}");
    Ok(())
}
