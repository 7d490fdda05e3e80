//! A range is what one worker runs, in order: all that one claim got from one partition or, from an unordered queue,
//! the messages for one call of the handler.

use std::collections::VecDeque;
use std::sync::Arc;

use freshq_protocol::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::member::Claimed;

pub(super) struct Range {
    pub(super) partition: Arc<LeasedPartition>,
    /// Those that have not started.
    pub(super) messages: VecDeque<Message>,
    /// In an unordered queue, each message needs an ack of its own.
    pub(super) is_ordered: bool,
    pub(super) arrived_at: Instant,
    /// A message that starts later could outlast the lease budget.
    pub(super) start_by: Instant,
}

/// A range's hold on its partition. Each ack shares it, so the lease is renewed until the last one has been sent.
pub(super) struct LeasedPartition {
    pub(super) lease: Arc<Lease>,
    pub(super) id: String,
    /// Cancelled with the lease, and when an ack of this range is refused.
    pub(super) lost: CancellationToken,
    /// Cancelled once the range has ended and its last ack has been answered.
    pub(super) released: CancellationToken,
}

impl Drop for LeasedPartition {
    fn drop(&mut self) {
        self.released.cancel();
    }
}

impl Range {
    /// The messages of one partition follow one another in a claim.
    pub(super) fn split(claimed: Claimed, lease: &Arc<Lease>, batch_size: usize) -> Vec<Self> {
        let Claimed { messages, is_ordered, terms, granted_at, .. } = claimed;
        let arrived_at = Instant::now();
        let start_by = granted_at + terms.start_within;
        let longest = if is_ordered { usize::MAX } else { batch_size };
        let mut ranges: Vec<Self> = Vec::new();
        for message in messages {
            let last = ranges.last_mut().filter(|last| last.partition.id == message.partition_id);
            if let Some(range) = last.filter(|last| last.messages.len() < longest) {
                range.messages.push_back(message);
                continue;
            }
            let id = message.partition_id.clone();
            let partition = Arc::new(LeasedPartition {
                lease: lease.clone(),
                id,
                lost: lease.lost.child_token(),
                released: CancellationToken::new(),
            });
            ranges.push(Self { partition, messages: VecDeque::from([message]), is_ordered, arrived_at, start_by });
        }
        ranges
    }

    /// It must have a message left.
    pub(super) fn queue(&self) -> &str {
        &self.messages[0].queue
    }

    pub(super) fn is_stale(&self) -> bool {
        Instant::now() >= self.start_by
    }

    pub(super) fn take(&mut self, most: usize) -> Vec<Message> {
        let count = most.min(self.messages.len());
        self.messages.drain(..count).collect()
    }
}
