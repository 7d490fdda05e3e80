//! A group's figures: its backlog from the ledger, and its rates and verdict from the leader.

use std::sync::Arc;

use freshq_freshness::{Keeper, lag_seconds};
use freshq_protocol::{Figures, GroupStatus, QUEUE_MODE, Verdict};
use freshq_store::{Group, GroupId, Queue};

use crate::broker::Broker;
use crate::error::Result;
use crate::world::World;

/// On a queue with a delay, the partitions whose due messages are counted in the database. The rest count in full.
const DELAYED_PARTITIONS_MAX: usize = 5000;

/// Messages that are due and not completed.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    pub(crate) depth: u64,
    pub(crate) leased: u64,
    pub(crate) oldest_seconds: f64,
    pub(crate) oldest_partition: String,
    /// Partitions with a backlog, and those of them that are not held back.
    pub(crate) partitions: usize,
    pub(crate) runnable: u32,
}

pub(crate) struct Standing {
    pub(crate) queue: Arc<Queue>,
    pub(crate) group: GroupId,
    pub(crate) backlog: Backlog,
    pub(crate) status: GroupStatus,
}

impl World {
    pub(crate) async fn backlog(&self, group: GroupId) -> Result<Backlog> {
        let now = self.now();
        let (mut backlog, due_before, counted) = {
            let mut ledger = self.ledger.lock();
            let Some(book) = ledger.book(group) else { return Ok(Backlog::default()) };
            book.wake_due(now);
            let (depth, leased, runnable, partitions) = (book.depth, book.leased, book.runnable(), book.behind().len());
            let mut backlog = Backlog { depth, leased, runnable, partitions, ..Backlog::default() };
            let delay = book.queue.options.delayed_processing;
            let due_before = now.plus(-f64::from(delay));
            if let Some((_, oldest)) = book.behind().next() {
                (backlog.oldest_seconds, backlog.oldest_partition) =
                    (due_before.since(oldest.oldest), oldest.name.to_string());
            }
            if delay == 0 {
                return Ok(backlog);
            }
            let mut due = book.behind().take_while(|(_, track)| track.oldest <= due_before);
            let counted = due.by_ref().take(DELAYED_PARTITIONS_MAX).map(|(id, track)| (id, track.cursor.position));
            let counted: foldhash::HashMap<_, _> = counted.collect();
            backlog.depth = due.map(|(_, track)| track.depth()).sum();
            (backlog, due_before, counted)
        };
        if !counted.is_empty() {
            let ends = self.store.offsets_at(counted.keys().copied().collect(), due_before).await?;
            backlog.depth += ends.iter().map(|(partition, end)| (end - counted[partition]).max(0) as u64).sum::<u64>();
        }
        Ok(backlog)
    }

    /// Finds a group, or creates one that has not popped yet.
    pub(crate) async fn use_group(self: &Arc<Self>, queue: Arc<Queue>, name: &str) -> Result<(Arc<Queue>, GroupId)> {
        if queue.group(name).is_none() {
            self.store.ensure_group(queue.id, name, None).await?;
            self.publish().await?;
        }
        let queue = self.queue(queue.tenant, &queue.name).unwrap_or(queue);
        let group = queue.group(name).ok_or_else(crate::error::Error::contended)?.id;
        Ok((queue, group))
    }
}

impl Broker {
    /// The chosen groups by queue and name, as of now.
    pub(crate) async fn standings(&self, chosen: impl Fn(&Queue, &Group) -> bool) -> Result<Vec<Standing>> {
        let world = self.synced_world().await?;
        let queues: Vec<_> = world.ledger.lock().catalog.all().cloned().collect();
        let mut standings = Vec::new();
        for queue in &queues {
            for group in queue.groups.iter().filter(|group| chosen(queue, group)) {
                world.scanned([group.id]).await?;
                let (backlog, ruling) =
                    (world.backlog(group.id).await?, self.board.ruling(group.id).unwrap_or_default());
                let Backlog { depth, oldest_seconds, .. } = backlog;
                let lag_seconds = lag_seconds(depth as f64, ruling.figures.throughput, oldest_seconds);
                let verdict = group.promise.map(|promise| {
                    ruling.verdict.unwrap_or_else(|| Verdict {
                        state: group.promise_state,
                        reason: Keeper::caveat(&promise).unwrap_or_else(|| "not measured yet".to_owned()),
                        desired_workers: promise.min_workers,
                        on_time_share: 1.0,
                    })
                });
                let figures = Figures { depth, oldest_seconds, lag_seconds, ..ruling.figures };
                let (name, promise) = (group.name.clone(), group.promise);
                let status = GroupStatus { queue: queue.name.clone(), group: name, figures, promise, verdict };
                standings.push(Standing { queue: queue.clone(), group: group.id, backlog, status });
            }
        }
        standings.sort_by(|a, b| (&a.status.queue, &a.status.group).cmp(&(&b.status.queue, &b.status.group)));
        Ok(standings)
    }
}

impl Standing {
    /// Someone once popped without a group from a queue that named groups read. That is no lag.
    pub(crate) fn is_stray(&self) -> bool {
        let GroupStatus { group, promise, figures, .. } = &self.status;
        group == QUEUE_MODE && promise.is_none() && figures.workers == 0 && self.queue.groups.len() > 1
    }
}
