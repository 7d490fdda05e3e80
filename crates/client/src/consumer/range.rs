//! A range is what one claim got from one partition. One worker runs its messages in order.

use std::collections::VecDeque;
use std::sync::Arc;

use freshq_protocol::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;

pub(super) struct Range {
    pub(super) partition: Arc<LeasedPartition>,
    /// Those that have not started.
    pub(super) messages: VecDeque<Message>,
    /// A message that starts later could outlast the lease budget.
    pub(super) start_by: Instant,
}

/// A range's hold on its partition. Each ack shares it, so the lease is renewed until the last one has been sent.
pub(super) struct LeasedPartition {
    pub(super) lease: Arc<Lease>,
    pub(super) id: String,
    /// Cancelled with the lease, and when an ack of this range is refused.
    pub(super) lost: CancellationToken,
}

impl Range {
    /// The messages of one partition follow one another in a claim.
    pub(super) fn split(messages: Vec<Message>, lease: &Arc<Lease>, start_by: Instant) -> Vec<Self> {
        let mut ranges: Vec<Self> = Vec::new();
        for message in messages {
            match ranges.last_mut() {
                Some(range) if range.partition.id == message.partition_id => range.messages.push_back(message),
                _ => ranges.push(Self::starting_with(message, lease, start_by)),
            }
        }
        ranges
    }

    fn starting_with(message: Message, lease: &Arc<Lease>, start_by: Instant) -> Self {
        let partition =
            LeasedPartition { lease: lease.clone(), id: message.partition_id.clone(), lost: lease.lost.child_token() };
        Self { partition: Arc::new(partition), messages: VecDeque::from([message]), start_by }
    }

    pub(super) fn is_stale(&self) -> bool {
        Instant::now() >= self.start_by
    }

    pub(super) fn take(&mut self, most: usize) -> Vec<Message> {
        let count = most.min(self.messages.len());
        self.messages.drain(..count).collect()
    }
}
