//! Sends queued alerts to the webhook, in order. They wait in the database, so a restart loses none.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use tokio::time::timeout;

use crate::broker::Broker;
use crate::error::Result;
use crate::world::World;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to look for an alert that is due again, or that another broker left behind.
const POLL: Duration = Duration::from_secs(1);
const GIVE_UP_SECONDS: f64 = 24.0 * 3600.0;

pub(crate) async fn send_alerts(broker: &Broker, world: &World) {
    let Some(url) = &broker.config.alert_webhook else { return std::future::pending().await };
    let client = reqwest::Client::new();
    loop {
        if !matches!(send_next(&client, url, world).await, Ok(true)) {
            let _ = timeout(POLL, broker.alerts_queued.notified()).await;
        }
    }
}

/// True if an alert has left the queue.
async fn send_next(client: &reqwest::Client, url: &str, world: &World) -> Result<bool> {
    let Some(alert) = world.store.take_alert(REQUEST_TIMEOUT * 3 / 2).await? else { return Ok(false) };
    let request = client.post(url).header(CONTENT_TYPE, "application/json").header("freshq-alert-id", alert.id);
    let sent =
        request.body(alert.body).timeout(REQUEST_TIMEOUT).send().await.and_then(reqwest::Response::error_for_status);
    if let Err(error) = sent {
        // A webhook's URL is often its secret.
        world.stats.complain("the alert webhook failed", &error.without_url());
        if alert.age_seconds < GIVE_UP_SECONDS {
            let delay = Duration::from_secs_f64((alert.age_seconds / 4.0).clamp(0.5, 60.0));
            world.store.postpone_alert(alert.id, delay).await?;
            return Ok(false);
        }
    }
    world.store.delete_alert(alert.id).await?;
    Ok(true)
}
