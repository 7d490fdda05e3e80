//! Runs one range: its messages in order, until one does not complete.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_protocol::{AckStatus, Message};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::acks::{Origin, Record};
use super::{Budgets, Outcome, Summary};

const WARN_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Handler {
    pub(super) call: Arc<dyn Fn(Vec<Message>) -> BoxFuture<'static, Outcome> + Send + Sync>,
    /// The most messages in one call.
    pub(super) takes: usize,
}

pub(super) struct Range {
    pub(super) origin: Arc<Origin>,
    /// Those that have not started.
    pub(super) messages: VecDeque<Message>,
    /// A message that starts later could outlast the lease budget.
    pub(super) start_by: Instant,
}

/// What all workers of a consumer share.
pub(super) struct Crew {
    pub(super) handler: Handler,
    pub(super) budgets: Budgets,
    pub(super) records: UnboundedSender<Record>,
    pub(super) stopping: CancellationToken,
    /// Messages claimed and not started.
    pub(super) queued: AtomicUsize,
    /// Rung when that has fallen far enough for another claim.
    pub(super) has_room: Notify,
    pub(super) summary: Mutex<Summary>,
    /// When a stale range was last warned of, and how many there had been by then.
    pub(super) warned: Mutex<Option<(Instant, u64)>>,
}

impl Crew {
    pub(super) fn has_room(&self) -> bool {
        self.queued.load(Relaxed) + self.budgets.batch_limit <= self.budgets.queue_size
    }

    pub(super) async fn work(&self, mut range: Range) {
        while !range.messages.is_empty() && !self.stopping.is_cancelled() && Instant::now() < range.start_by {
            let batch: Vec<_> = range.messages.drain(..self.handler.takes.min(range.messages.len())).collect();
            let mut ids: Vec<_> = batch.iter().map(|message| message.transaction_id.clone()).collect();
            self.dequeue(batch.len());
            let Some(outcome) = range.origin.lost.run_until_cancelled(self.call(batch)).await else {
                tracing::warn!(transaction_id = ids[0], "the lease was lost, so the handler was cancelled");
                return self.dequeue(range.messages.len());
            };
            let (status, error, delay) = match outcome {
                Outcome::Complete => (AckStatus::Completed, None, None),
                Outcome::Fail(error) => (AckStatus::Failed, Some(error), None),
                Outcome::Retry(delay) => (AckStatus::Retry, None, Some(delay)),
                Outcome::DeadLetter(error) => (AckStatus::Dlq, Some(error), None),
            };
            if status != AckStatus::Completed {
                self.summary.lock().failed += u64::from(error.is_some());
                if let Some(error) = &error {
                    tracing::warn!(transaction_id = ids[0], error, "a message failed");
                }
                let (origin, transaction_id) = (range.origin, ids.swap_remove(0));
                let _ = self.records.send(Record { origin, transaction_id, status, error, delay, ends_range: true });
                return self.dequeue(range.messages.len());
            }
            self.summary.lock().completed += ids.len() as u64;
            for (left, transaction_id) in (0..ids.len()).rev().zip(ids) {
                let (origin, ends_range) = (range.origin.clone(), left == 0 && range.messages.is_empty());
                let _ = self.records.send(Record { origin, transaction_id, status, error: None, delay, ends_range });
            }
        }
        self.hand_back(range);
    }

    /// Returns what has not started, without spending a retry.
    pub(super) fn hand_back(&self, Range { origin, mut messages, start_by }: Range) {
        let count = messages.len();
        let Some(first) = messages.pop_front() else { return };
        if Instant::now() >= start_by {
            self.warn_of_stale(&first, count);
        }
        self.summary.lock().handed_back += count as u64;
        let (transaction_id, status) = (first.transaction_id, AckStatus::Retry);
        let _ =
            self.records.send(Record { origin, transaction_id, status, error: None, delay: None, ends_range: true });
        self.dequeue(count);
    }

    async fn call(&self, batch: Vec<Message>) -> Outcome {
        let handled = AssertUnwindSafe(async { (self.handler.call)(batch).await }).catch_unwind();
        match timeout(self.budgets.timeout + self.budgets.grace, handled).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Outcome::Fail(format!("the handler panicked: {}", text.unwrap_or_default()))
            }
            Err(_) => Outcome::Fail(format!("the handler timed out after {:?}", self.budgets.timeout)),
        }
    }

    fn dequeue(&self, count: usize) {
        self.queued.fetch_sub(count, Relaxed);
        if self.has_room() {
            self.has_room.notify_one();
        }
    }

    fn warn_of_stale(&self, first: &Message, messages: usize) {
        let (mut summary, mut warned) = (self.summary.lock(), self.warned.lock());
        summary.stale_ranges += 1;
        if warned.is_none_or(|(at, _)| at.elapsed() > WARN_EVERY) {
            let earlier = warned.replace((Instant::now(), summary.stale_ranges)).map_or(0, |(_, count)| count);
            let (partition, suppressed) = (&first.partition, summary.stale_ranges - 1 - earlier);
            tracing::warn!(
                code = "0105",
                partition,
                messages,
                suppressed,
                "messages waited too long to start and were handed back; lower the batch limit or raise the queue margin"
            );
        }
    }
}
