//! Finds the groups that a pop reads from, and registers them at their first pop.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::QUEUE_MODE;
use tokio::time::timeout;
use uuid::Uuid;

use super::register::{subscribe_groups, subscribed_group, use_queue};
use crate::error::Result;
use crate::group::Group;
use crate::model::{QueueId, Selector, Subscription};
use crate::retry::Retries;
use crate::session::Session;

/// Priorities can be honoured only among backlogs that are known. A huge one is not waited for to its end.
const WAIT_FOR_NEW_BACKLOGS: Duration = Duration::from_secs(1);

/// Where a pop takes messages from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Queue(&'a str),
    /// The same, but the pop fails instead of creating the queue, also if that is deleted while it waits.
    Existing(&'a str),
    Partition {
        queue: &'a str,
        partition: &'a str,
    },
    /// No two are the same.
    Queues(&'a [&'a str]),
    /// All queues that match.
    Discovery(Selector<'a>),
}

impl<'a> Source<'a> {
    pub(super) fn partition(self) -> Option<&'a str> {
        match self {
            Self::Partition { partition, .. } => Some(partition),
            Self::Queue(_) | Self::Existing(_) | Self::Queues(_) | Self::Discovery(_) => None,
        }
    }
}

pub(super) struct Subscriber<'a> {
    tenant: Uuid,
    source: Source<'a>,
    group: &'a str,
    subscription: Subscription,
    /// Whether `subscription` is the one that the storage keeps for this discovery.
    is_discovery_stored: bool,
}

impl<'a> Subscriber<'a> {
    pub(super) fn new(tenant: Uuid, source: Source<'a>, group: &'a str, subscription: Subscription) -> Self {
        let subscription = if group == QUEUE_MODE { Subscription::All } else { subscription };
        Self { tenant, source, group, subscription, is_discovery_stored: false }
    }

    /// The pop's group on each of its queues, in the order in which they are served.
    pub(super) async fn groups(&mut self, session: &Session) -> Result<Vec<Arc<Group>>> {
        let groups = match self.source {
            Source::Queue(queue) | Source::Existing(queue) | Source::Partition { queue, .. } => {
                vec![self.group_on(session, queue).await?]
            }
            Source::Queues(queues) => Box::pin(self.groups_on(session, queues)).await?,
            Source::Discovery(selector) => Box::pin(self.discover(session, selector)).await?,
        };
        // If a queue is deleted while the pop waits, what is pushed to its successor is new to this pop.
        if self.subscription == Subscription::New {
            self.subscription = Subscription::NewSince(session.now());
        }
        Ok(groups)
    }

    async fn groups_on(&self, session: &Session, queues: &[&str]) -> Result<Vec<Arc<Group>>> {
        let mut groups = Vec::with_capacity(queues.len());
        for queue in queues {
            groups.push(self.group_on(session, queue).await?);
        }
        timeout(WAIT_FOR_NEW_BACKLOGS, session.wait_for_scans(&groups)).await.unwrap_or(Ok(()))?;
        sort_by_priority(&mut groups, |group| group.queue().options.priority);
        Ok(groups)
    }

    async fn group_on(&self, session: &Session, queue: &str) -> Result<Arc<Group>> {
        let mut retries = Retries::default();
        loop {
            let queue = match self.source {
                Source::Existing(_) => session.catalog.listed_queue(self.tenant, queue)?,
                _ => use_queue(session, self.tenant, queue).await?,
            };
            if let Some(group) = subscribed_group(session, queue.id, self.group) {
                return Ok(group);
            }
            retries.next().await?;
            Box::pin(subscribe_groups(session, &[queue.id], self.group, self.subscription)).await?;
        }
    }

    async fn discover(&mut self, session: &Session, selector: Selector<'_>) -> Result<Vec<Arc<Group>>> {
        let mut queues = session.catalog.select(self.tenant, selector);
        sort_by_priority(&mut queues, |queue| queue.options.priority);

        let group_on = |queue: QueueId| subscribed_group(session, queue, self.group);
        let mut unsubscribed: Vec<_> =
            queues.iter().map(|queue| queue.id).filter(|id| group_on(*id).is_none()).collect();
        if (queues.is_empty() || !unsubscribed.is_empty()) && !self.is_discovery_stored {
            // The group's first pop fixes its start on queues that are created later, too.
            let storage = session.context.storage();
            self.subscription = storage.ensure_discovery(self.tenant, self.group, selector, self.subscription).await?;
            self.is_discovery_stored = true;
        }
        if !unsubscribed.is_empty() {
            unsubscribed.sort_unstable();
            subscribe_groups(session, &unsubscribed, self.group, self.subscription).await?;
            let new_groups: Vec<_> =
                unsubscribed.iter().filter_map(|id| subscribed_group(session, *id, self.group)).collect();
            timeout(WAIT_FOR_NEW_BACKLOGS, session.wait_for_scans(&new_groups)).await.unwrap_or(Ok(()))?;
        }
        Ok(queues.iter().filter_map(|queue| subscribed_group(session, queue.id, self.group)).collect())
    }
}

/// Higher priorities go first, and equal ones in a new order each time, so that none starves.
fn sort_by_priority<T>(items: &mut [T], priority: impl Fn(&T) -> i32) {
    fastrand::shuffle(items);
    items.sort_by_cached_key(|item| Reverse(priority(item)));
}
