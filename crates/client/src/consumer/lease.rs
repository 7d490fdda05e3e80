//! A short lease, renewed for as long as anything holds it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Budgets;
use crate::Client;

/// After a crash, this is how long the messages wait for another worker.
const SHORT_SECONDS: u32 = 4;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// The broker began counting before its reply arrived.
const MARGIN: Duration = Duration::from_millis(200);

pub(super) struct Lease {
    pub(super) id: String,
    /// Cancelled once the broker may give the messages to another.
    pub(super) lost: CancellationToken,
    _stop_renewing: DropGuard,
}

pub(super) fn seconds(budgets: &Budgets) -> u32 {
    let whole = (budgets.lease() + MARGIN).as_secs_f64().ceil() as u32;
    if budgets.renewal { whole.min(SHORT_SECONDS) } else { whole }
}

impl Lease {
    /// The lease has just been granted.
    pub(super) fn hold(client: &Client, id: String, budgets: &Budgets) -> Arc<Self> {
        let lost = CancellationToken::new();
        let keep = keep(client.clone(), id.clone(), seconds(budgets), budgets.renewal);
        let token = lost.clone();
        tokio::spawn(async move {
            token.run_until_cancelled(keep).await;
            token.cancel();
        });
        Arc::new(Self { id, _stop_renewing: lost.clone().drop_guard(), lost })
    }
}

/// Returns when the lease is lost.
async fn keep(client: Client, id: String, seconds: u32, renews: bool) {
    let length = Duration::from_secs(seconds.into()) - MARGIN;
    let mut deadline = Instant::now() + length;
    if !renews {
        return sleep_until(deadline).await;
    }
    loop {
        let renew = async {
            sleep(RENEW_EVERY.min(length / 3)).await;
            loop {
                let asked = Instant::now();
                match client.extend(&id, seconds).await {
                    Ok(is_held) => return is_held.then_some(asked + length),
                    Err(_) => sleep(RETRY_EVERY).await,
                }
            }
        };
        let Ok(Some(later)) = tokio::time::timeout_at(deadline, renew).await else { return };
        deadline = later;
    }
}
