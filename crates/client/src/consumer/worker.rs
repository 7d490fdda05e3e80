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

    pub(super) fn batch_size(&self) -> usize {
        self.handler.batch_size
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
            let ids: Vec<String> = batch.iter().map(|message| message.transaction_id.clone()).collect();
            self.count_dequeued(batch.len());
            let handling = self.handler.call(batch, &self.budgets);
            match range.partition.lost.run_until_cancelled(handling).await {
                Some(Outcome::Complete) => self.complete(&range, ids),
                Some(outcome) => return self.end_early(range, ids, outcome),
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

    /// The outcome is the first message's, and the rest come again.
    fn end_early(&self, range: Range, mut ids: Vec<String>, outcome: Outcome) {
        let transaction_id = ids.remove(0);
        if let Outcome::Fail(error) | Outcome::DeadLetter(error) = &outcome {
            tracing::warn!(transaction_id, error, "a message failed");
            self.tally.count_failed();
        }
        self.send_last(&range, transaction_id, Answer::Handled(outcome));
        // In an ordered queue, that ack has ended the lease on the whole partition.
        if !range.is_ordered {
            ids.into_iter().for_each(|id| self.send_last(&range, id, Answer::HandedBack));
        }
        self.count_dequeued(range.messages.len());
    }

    /// Returns what has not started, without spending a retry.
    pub(super) fn hand_back(&self, range: Range) {
        let count = range.messages.len();
        let Some(first) = range.messages.front() else { return };
        if range.is_stale() {
            self.tally.count_stale_range(&first.partition, count);
        }
        self.tally.count_handed_back(count);
        for message in range.messages.iter().take(if range.is_ordered { 1 } else { count }) {
            self.send_last(&range, message.transaction_id.clone(), Answer::HandedBack);
        }
        self.count_dequeued(count);
    }

    fn send_last(&self, range: &Range, transaction_id: String, answer: Answer) {
        self.send(PendingAck { partition: range.partition.clone(), transaction_id, answer, ends_range: true });
    }

    fn send(&self, ack: PendingAck) {
        // This fails only if the consumer has been dropped, and then the lease runs out.
        let _ = self.acks.send(ack);
    }
}
