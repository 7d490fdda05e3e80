use std::time::Duration;

use freshq_protocol::{Message, PopQuery};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::budgets::{Budgets, Settings};
use super::lease::LeaseTerms;
use super::pace::Demand;
use crate::client::{Client, Reply};
use crate::error::Result;

/// A reply is taken to be this old at most.
const LONGEST_TRANSIT: Duration = Duration::from_secs(1);

/// Which group a consumer belongs to, and how it takes part.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) client: Client,
    /// At least one, and no two the same.
    pub(super) queues: Vec<String>,
    pub(super) group: String,
    pub(super) settings: Settings,
    pub(super) from_start: bool,
    pub(super) autoscale: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) demand: Demand,
    /// Of unordered messages, the most that one worker is given together.
    pub(super) batch_size: usize,
    pub(super) terms: LeaseTerms,
    /// When the group was last known to exist. If its queue has been deleted since, it begins again from then.
    pub(super) group_seen_at: Option<Instant>,
}

pub(super) struct Claimed {
    pub(super) messages: Vec<Message>,
    pub(super) is_ordered: bool,
    /// It got all that it asked for, so there may be more.
    pub(super) is_full: bool,
    pub(super) terms: LeaseTerms,
    pub(super) granted_at: Instant,
    pub(super) group_seen_at: Instant,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerQuery {
    unordered_batch: usize,
    new_since_ms: Option<u32>,
}

#[derive(Default, Deserialize)]
struct Popped {
    messages: Vec<Message>,
    ordered: Option<bool>,
}

impl Member {
    /// It fails only on a refusal that will not pass.
    pub(super) async fn claim(&self, budgets: &Budgets, claim: Claim) -> Result<Claimed> {
        let mut has_warned = false;
        loop {
            match self.try_claim(budgets, claim).await {
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "cannot claim messages, and will keep trying");
                    }
                    sleep(error.pause(budgets.poll)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_claim(&self, budgets: &Budgets, claim: Claim) -> Result<Claimed> {
        let Claim { demand, terms, .. } = claim;
        let query = PopQuery {
            batch: Some(budgets.batch_limit as i64),
            partitions: Some(demand.ranges as i64),
            wait: Some(demand.may_wait),
            lease_seconds: Some(terms.seconds.into()),
            consumer_group: Some(self.group.clone()),
            subscription_mode: self.from_start.then(|| "all".to_owned()),
            heartbeats: Some(true),
            ..PopQuery::default()
        };
        let unordered_batch = demand.ranges.saturating_mul(claim.batch_size).min(budgets.batch_limit);
        let new_since_ms = claim.group_seen_at.map(|at| at.elapsed().as_millis().try_into().unwrap_or(u32::MAX));
        let request = self.client.pop_request(&Vec::from_iter(self.queues.iter().map(String::as_str)), &query);
        let sent_at = Instant::now();
        let Reply { body, began_at } =
            request.query(&ConsumerQuery { unordered_batch, new_since_ms }).send_timed::<Option<Popped>>().await?;

        let Popped { messages, ordered } = body.unwrap_or_default();
        let is_ordered = ordered != Some(false);
        let partitions = messages.chunk_by(|a, b| a.partition_id == b.partition_id).count();
        let most_messages = if is_ordered { budgets.batch_limit } else { unordered_batch };
        Ok(Claimed {
            is_full: messages.len() >= most_messages || partitions >= demand.ranges,
            messages,
            is_ordered,
            terms,
            granted_at: began_at,
            group_seen_at: began_at - (began_at - sent_at).min(LONGEST_TRANSIT),
        })
    }
}
