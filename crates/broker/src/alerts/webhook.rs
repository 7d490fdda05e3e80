//! Sends queued alerts, each group's in order. They wait in the database, so a restart loses none.

use std::time::{Duration, Instant};

use freshq_protocol::State;
use freshq_store::QueuedAlert;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::json;
use tokio::time::timeout;

use super::formats;
use crate::config::AlertFormat;
use crate::error::Result;
use crate::outbound;
use crate::promises::Alert;
use crate::services::Services;
use crate::views::groups::{self, Standing};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 5;
/// How often to look for an alert that is due again, or that another broker left behind.
const POLL: Duration = Duration::from_secs(1);
const GIVE_UP_SECONDS: f64 = 24.0 * 3600.0;
const SHORTEST_RETRY_SECONDS: f64 = 0.5;
const LONGEST_RETRY_SECONDS: f64 = 60.0;
/// Alertmanager forgets an alert when it restarts, and when it has not heard of it for five minutes.
const REPEAT_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct Webhook<'a> {
    services: &'a Services,
    url: &'a str,
    client: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The fault is in this alert, so sending it again would not help.
    #[error("{0}; is alert_format that of the receiver?")]
    Refused(String),
    /// The receiver is away, or its address or credentials are wrong. Either may be mended.
    #[error("{cause}")]
    NotTaken { cause: String, retry_after_seconds: f64 },
}

impl<'a> Webhook<'a> {
    pub(crate) fn new(services: &'a Services, url: &'a str) -> reqwest::Result<Self> {
        let client = outbound::client(|client| client.timeout(REQUEST_TIMEOUT).redirect(Policy::custom(redirect)))?;
        Ok(Self { services, url, client })
    }

    pub(crate) async fn keep_sending(&self) {
        let Services { config, promises, engine, .. } = self.services;
        let mut repeated_at = Instant::now();
        loop {
            if !self.send_next().await.unwrap_or(false) {
                let _ = timeout(POLL, promises.alert_queued.notified()).await;
            }
            if config.alert_format == AlertFormat::Alertmanager && repeated_at.elapsed() >= REPEAT_EVERY {
                repeated_at = Instant::now();
                if let Err(error) = self.repeat_firing().await {
                    engine.stats().complain("cannot repeat the alerts for Alertmanager", &error);
                }
            }
        }
    }

    /// Says whether to go on with another at once.
    async fn send_next(&self) -> Result<bool> {
        let alerts = self.services.store.alerts();
        let Some(alert) = alerts.take(REQUEST_TIMEOUT * 3 / 2).await? else { return Ok(false) };
        match self.send(&alert).await {
            Ok(()) => {}
            Err(Failure::NotTaken { cause, retry_after_seconds }) if alert.age_seconds < GIVE_UP_SECONDS => {
                self.services.engine.stats().complain("the alert webhook failed", &cause);
                alerts.postpone(&alert, retry_delay(&alert, retry_after_seconds)).await?;
                return Ok(retry_after_seconds == 0.0);
            }
            Err(error) => tracing::error!(%error, alert = alert.body, "an alert is dropped"),
        }
        alerts.delete(&alert).await?;
        Ok(true)
    }

    async fn send(&self, queued: &QueuedAlert) -> Result<(), Failure> {
        let alert = || serde_json::from_str::<Alert>(&queued.body).map_err(|error| Failure::Refused(error.to_string()));
        let body = match self.services.config.alert_format {
            AlertFormat::Freshq => queued.body.clone(),
            AlertFormat::Slack => formats::slack(&alert()?).to_string(),
            AlertFormat::Alertmanager => json!(formats::alertmanager(&alert()?)).to_string(),
        };
        deliver(self.post(body).header("freshq-alert-id", queued.id)).await
    }

    /// The leader tells Alertmanager again of each promise that is not kept.
    async fn repeat_firing(&self) -> anyhow::Result<()> {
        if !self.services.promises.is_leader() {
            return Ok(());
        }
        let session = self.services.engine.session()?;
        let catalog = session.catalog();
        let mut queues = catalog.all_queues();
        queues.retain(|queue| {
            catalog.groups_of(queue.id).iter().any(|group| group.record().promise_state != State::Kept)
        });
        let unchanged = |standing: &Standing| {
            Some(Alert::new(standing.report(), standing.queue.tenant, standing.state()?, session.now()))
        };
        let standings = groups::of_queues(self.services, &session, &queues).await?;
        let firing =
            Vec::from_iter(standings.iter().filter_map(unchanged).flat_map(|alert| formats::alertmanager(&alert)));
        if !firing.is_empty() {
            deliver(self.post(json!(firing).to_string())).await?;
        }
        Ok(())
    }

    fn post(&self, body: String) -> RequestBuilder {
        self.client.post(self.url).header(CONTENT_TYPE, "application/json").body(body)
    }
}

async fn deliver(request: RequestBuilder) -> Result<(), Failure> {
    let unsent = |error| Failure::NotTaken { cause: outbound::describe(error), retry_after_seconds: 0.0 };
    let reply = request.send().await.map_err(unsent)?;
    let cause = format!("the receiver answers {}", reply.status());
    match reply.status() {
        status if status.is_success() => Ok(()),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
            Err(Failure::Refused(cause))
        }
        _ => {
            let asked: Option<u32> =
                reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            Err(Failure::NotTaken { cause, retry_after_seconds: asked.unwrap_or(0).into() })
        }
    }
}

/// Any other redirect would turn the POST into a GET, which has no alert in it.
fn redirect(attempt: Attempt<'_>) -> Action {
    let keeps_the_body = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    if keeps_the_body && attempt.previous().len() <= MOST_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

/// A quarter of the alert's age, which backs off without a count of tries having to be stored.
fn retry_delay(alert: &QueuedAlert, asked_seconds: f64) -> Duration {
    let seconds = (alert.age_seconds / 4.0).max(asked_seconds);
    Duration::from_secs_f64(seconds.clamp(SHORTEST_RETRY_SECONDS, LONGEST_RETRY_SECONDS))
}
