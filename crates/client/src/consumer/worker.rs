//! Runs a range: its messages in order, until one does not complete.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::acks::{Answer, PendingAck};
use super::budgets::Budgets;
use super::handler::Handler;
use super::outcome::Outcome;
use super::range::Range;
use super::summary::Tally;

/// What all workers of a consumer share.
pub(super) struct Workers {
    handler: Handler,
    acks: UnboundedSender<PendingAck>,
    /// Messages that were claimed and have not started.
    queued: AtomicUsize,
    pub(super) budgets: Budgets,
    pub(super) tally: Tally,
    /// Once it is cancelled, no more messages start.
    pub(super) stopping: CancellationToken,
    /// Notified when few enough messages are queued for another claim.
    pub(super) room_made: Notify,
}

impl Workers {
    pub(super) fn new(handler: Handler, budgets: Budgets, acks: UnboundedSender<PendingAck>) -> Self {
        Self {
            handler,
            acks,
            queued: AtomicUsize::new(0),
            budgets,
            tally: Tally::default(),
            stopping: CancellationToken::new(),
            room_made: Notify::new(),
        }
    }

    pub(super) fn has_room_for_a_claim(&self) -> bool {
        self.queued.load(Relaxed) + self.budgets.batch_limit <= self.budgets.queue_size
    }

    pub(super) fn count_queued(&self, count: usize) {
        self.queued.fetch_add(count, Relaxed);
    }

    fn count_dequeued(&self, count: usize) {
        self.queued.fetch_sub(count, Relaxed);
        if self.has_room_for_a_claim() {
            self.room_made.notify_one();
        }
    }

    pub(super) async fn run(&self, mut range: Range) {
        while !range.messages.is_empty() && !self.stopping.is_cancelled() && !range.is_stale() {
            let batch = range.take(self.handler.batch_size);
            let mut ids: Vec<String> = batch.iter().map(|message| message.transaction_id.clone()).collect();
            self.count_dequeued(batch.len());
            let handling = self.handler.call(batch, &self.budgets);
            match range.partition.lost.run_until_cancelled(handling).await {
                Some(Outcome::Complete) => self.complete(&range, ids),
                Some(outcome) => return self.end_early(range, ids.swap_remove(0), outcome),
                None => {
                    tracing::warn!(transaction_id = ids[0], "the lease was lost, so the handler was cancelled");
                    return self.count_dequeued(range.messages.len());
                }
            }
        }
        self.hand_back(range);
    }

    fn complete(&self, range: &Range, ids: Vec<String>) {
        let count = ids.len();
        self.tally.count_completed(count);
        for (index, transaction_id) in ids.into_iter().enumerate() {
            self.send(PendingAck {
                partition: range.partition.clone(),
                transaction_id,
                answer: Answer::Handled(Outcome::Complete),
                ends_range: index + 1 == count && range.messages.is_empty(),
            });
        }
    }

    /// This ack ends the lease on the partition, so the rest of the range comes again by itself.
    fn end_early(&self, range: Range, transaction_id: String, outcome: Outcome) {
        if let Outcome::Fail(error) | Outcome::DeadLetter(error) = &outcome {
            tracing::warn!(transaction_id, error, "a message failed");
            self.tally.count_failed();
        }
        let answer = Answer::Handled(outcome);
        self.send(PendingAck { partition: range.partition, transaction_id, answer, ends_range: true });
        self.count_dequeued(range.messages.len());
    }

    /// Returns what has not started, without spending a retry.
    pub(super) fn hand_back(&self, mut range: Range) {
        let count = range.messages.len();
        let Some(first) = range.messages.pop_front() else { return };
        if range.is_stale() {
            self.tally.count_stale_range(&first.partition, count);
        }
        self.tally.count_handed_back(count);
        self.send(PendingAck {
            partition: range.partition,
            transaction_id: first.transaction_id,
            answer: Answer::HandedBack,
            ends_range: true,
        });
        self.count_dequeued(count);
    }

    fn send(&self, ack: PendingAck) {
        // This fails only if the consumer has been dropped, and then the lease runs out.
        let _ = self.acks.send(ack);
    }
}
