use freshq_protocol::{Message, PopQuery};
use tokio::time::{Instant, sleep};

use super::budgets::{Budgets, Settings};
use super::lease::LeaseTerms;
use crate::client::Client;
use crate::error::Result;

/// Which group a consumer belongs to, and how it takes part.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) client: Client,
    pub(super) queue: String,
    pub(super) group: String,
    pub(super) settings: Settings,
    pub(super) from_start: bool,
    pub(super) autoscale: bool,
}

pub(super) struct Claimed {
    /// Never empty.
    pub(super) messages: Vec<Message>,
    pub(super) terms: LeaseTerms,
    pub(super) granted_at: Instant,
}

impl Member {
    /// Waits until it has at least one message. It fails only on a refusal that will not pass.
    pub(super) async fn claim(&self, budgets: &Budgets, terms: LeaseTerms) -> Result<Claimed> {
        const ANY_NUMBER: i64 = 0;
        let query = PopQuery {
            batch: Some(budgets.batch_limit as i64),
            partitions: Some(ANY_NUMBER),
            wait: Some(true),
            lease_seconds: Some(terms.seconds.into()),
            consumer_group: Some(self.group.clone()),
            subscription_mode: self.from_start.then(|| "all".to_owned()),
            heartbeats: Some(true),
            ..PopQuery::default()
        };
        let mut has_warned = false;
        loop {
            match self.client.pop_timed(&self.queue, &query).await {
                Ok(reply) if reply.body.is_empty() => has_warned = false,
                Ok(reply) => return Ok(Claimed { messages: reply.body, terms, granted_at: reply.began_at }),
                Err(error) if error.is_transient() => {
                    if !has_warned {
                        tracing::warn!(%error, "cannot claim messages, and will keep trying");
                        has_warned = true;
                    }
                    sleep(error.pause(budgets.poll)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
