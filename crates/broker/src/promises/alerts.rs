//! Sends queued alerts to the webhook, in order. They wait in the database, so a restart loses none.

use std::time::Duration;

use freshq_store::Alert;
use reqwest::header::CONTENT_TYPE;
use tokio::time::timeout;

use super::shared::Promises;
use crate::error::Result;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to look for an alert that is due again, or that another broker left behind.
const POLL: Duration = Duration::from_secs(1);
const GIVE_UP_SECONDS: f64 = 24.0 * 3600.0;
const SHORTEST_RETRY_SECONDS: f64 = 0.5;
const LONGEST_RETRY_SECONDS: f64 = 60.0;

pub(crate) struct Webhook<'a> {
    promises: &'a Promises,
    url: &'a str,
    client: reqwest::Client,
}

impl<'a> Webhook<'a> {
    pub(crate) fn new(promises: &'a Promises, url: &'a str) -> reqwest::Result<Self> {
        Ok(Self { promises, url, client: reqwest::Client::builder().timeout(REQUEST_TIMEOUT).build()? })
    }

    pub(crate) async fn keep_sending(&self) {
        loop {
            if !self.send_next().await.unwrap_or(false) {
                let _ = timeout(POLL, self.promises.alert_queued.notified()).await;
            }
        }
    }

    /// Says whether an alert has left the queue.
    async fn send_next(&self) -> Result<bool> {
        let alerts = self.promises.store.alerts();
        let Some(alert) = alerts.take(REQUEST_TIMEOUT * 3 / 2).await? else { return Ok(false) };
        if let Err(error) = self.post(&alert).await {
            // A webhook's URL is often its secret.
            self.promises.engine.stats().complain("the alert webhook failed", &error.without_url());
            if alert.age_seconds < GIVE_UP_SECONDS {
                alerts.postpone(&alert, retry_delay(&alert)).await?;
                return Ok(false);
            }
        }
        alerts.delete(&alert).await?;
        Ok(true)
    }

    async fn post(&self, alert: &Alert) -> reqwest::Result<()> {
        let request = self.client.post(self.url).header(CONTENT_TYPE, "application/json");
        let request = request.header("freshq-alert-id", alert.id).body(alert.body.clone());
        request.send().await?.error_for_status().map(drop)
    }
}

/// A quarter of the alert's age, which backs off without a count of tries having to be stored.
fn retry_delay(alert: &Alert) -> Duration {
    Duration::from_secs_f64((alert.age_seconds / 4.0).clamp(SHORTEST_RETRY_SECONDS, LONGEST_RETRY_SECONDS))
}
