//! A short lease, renewed for as long as anything holds it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::budgets::Budgets;
use crate::client::Client;

/// After a crash, the messages wait this long for another worker, or longer on a slow link.
const SHORT_SECONDS: u32 = 4;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// The broker began counting before its reply began to arrive.
const MARGIN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) struct LeaseTerms {
    pub(super) seconds: u32,
    /// From the grant. A message that starts later could outlast the lease budget.
    pub(super) start_within: Duration,
    is_renewed: bool,
}

impl LeaseTerms {
    /// For a claim whose messages may take as long as `download` to arrive.
    pub(super) fn new(budgets: &Budgets, download: Duration) -> Self {
        let whole_budget = (budgets.lease() + download + MARGIN).as_secs_f64().ceil() as u32;
        let short = SHORT_SECONDS + download.as_secs() as u32;
        Self {
            seconds: if budgets.renewal { whole_budget.min(short) } else { whole_budget },
            start_within: budgets.longest_wait_to_start() + download,
            is_renewed: budgets.renewal,
        }
    }

    /// For how long after it was granted the lease can be relied on.
    pub(super) fn safe_length(self) -> Duration {
        Duration::from_secs(self.seconds.into()) - MARGIN
    }
}

pub(super) struct Lease {
    pub(super) id: String,
    /// Cancelled once the broker may give the messages to another.
    pub(super) lost: CancellationToken,
    _stop_renewing: DropGuard,
}

impl Lease {
    pub(super) fn hold(client: &Client, id: String, terms: LeaseTerms, granted_at: Instant) -> Arc<Self> {
        let lost = CancellationToken::new();
        let keeping = keep(client.clone(), id.clone(), terms, granted_at);
        let token = lost.clone();
        tokio::spawn(async move {
            token.run_until_cancelled(keeping).await;
            token.cancel();
        });
        Arc::new(Self { id, _stop_renewing: lost.clone().drop_guard(), lost })
    }
}

/// Returns when the lease is lost.
async fn keep(client: Client, id: String, terms: LeaseTerms, mut granted_at: Instant) {
    if !terms.is_renewed {
        return sleep_until(granted_at + terms.safe_length()).await;
    }
    loop {
        sleep_until(granted_at + RENEW_EVERY.min(terms.safe_length() / 3)).await;
        match timeout_at(granted_at + terms.safe_length(), renew(&client, &id, terms)).await {
            Ok(Some(renewed_at)) => granted_at = renewed_at,
            Ok(None) | Err(_) => return,
        }
    }
}

/// Returns from when the renewal counts, or none if the broker says that the lease has ended.
async fn renew(client: &Client, id: &str, terms: LeaseTerms) -> Option<Instant> {
    loop {
        let asked_at = Instant::now();
        match client.extend(id, terms.seconds).await {
            Ok(is_held) => return is_held.then_some(asked_at),
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}
