//! A short lease, renewed for as long as anything holds it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::budgets::Budgets;
use crate::Client;

/// After a crash, this is how long the messages wait for another worker.
const SHORT_SECONDS: u32 = 4;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// The broker began counting before its reply arrived.
const MARGIN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) struct LeaseTerms {
    pub(super) seconds: u32,
    is_renewed: bool,
}

impl LeaseTerms {
    pub(super) fn within(budgets: &Budgets) -> Self {
        let whole_budget = (budgets.lease() + MARGIN).as_secs_f64().ceil() as u32;
        let seconds = if budgets.renewal { whole_budget.min(SHORT_SECONDS) } else { whole_budget };
        Self { seconds, is_renewed: budgets.renewal }
    }

    /// For how long after it was granted the lease can be relied on.
    fn safe_length(self) -> Duration {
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
    /// The lease has just been granted.
    pub(super) fn hold(client: &Client, id: String, terms: LeaseTerms) -> Arc<Self> {
        let lost = CancellationToken::new();
        let keeping = keep(client.clone(), id.clone(), terms);
        let token = lost.clone();
        tokio::spawn(async move {
            token.run_until_cancelled(keeping).await;
            token.cancel();
        });
        Arc::new(Self { id, _stop_renewing: lost.clone().drop_guard(), lost })
    }
}

/// Returns when the lease is lost.
async fn keep(client: Client, id: String, terms: LeaseTerms) {
    let mut deadline = Instant::now() + terms.safe_length();
    if !terms.is_renewed {
        return sleep_until(deadline).await;
    }
    while let Ok(Some(later)) = timeout_at(deadline, renew_soon(&client, &id, terms)).await {
        deadline = later;
    }
}

/// Returns the new deadline, or none if the broker says that the lease has ended.
async fn renew_soon(client: &Client, id: &str, terms: LeaseTerms) -> Option<Instant> {
    sleep(RENEW_EVERY.min(terms.safe_length() / 3)).await;
    loop {
        let asked_at = Instant::now();
        match client.extend(id, terms.seconds).await {
            Ok(is_held) => return is_held.then_some(asked_at + terms.safe_length()),
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}
