//! A producer's task: it sends what waits in batches, and tries again until each message has its result.

use std::collections::VecDeque;
use std::time::Duration;

use freshq_protocol::{PushResult, PushStatus};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::receipt::Sent;
use crate::client::Client;
use crate::error::Error;
use crate::messages::Outgoing;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_MESSAGES: usize = 2000;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const TOO_LARGE: u16 = 413;
const TOO_MANY: u16 = 429;

#[derive(Debug)]
pub(super) struct Pending {
    message: Outgoing,
    patience: Duration,
    /// An earlier try may have stored it.
    is_in_doubt: bool,
    reply: oneshot::Sender<Sent>,
    _room: OwnedSemaphorePermit,
}

impl Pending {
    pub(super) fn new(
        message: Outgoing,
        patience: Duration,
        reply: oneshot::Sender<Sent>,
        room: OwnedSemaphorePermit,
    ) -> Self {
        Self { message, patience, is_in_doubt: false, reply, _room: room }
    }

    fn succeed(self, result: PushResult) {
        // Nobody else knows a generated id, so its duplicate is this producer's own earlier try.
        let is_new = result.status == PushStatus::Queued || (self.is_in_doubt && !self.message.has_own_id);
        let sent = if is_new { Sent::Stored(result.message_id) } else { Sent::Duplicate(result.message_id) };
        let _ = self.reply.send(sent);
    }

    fn fail(self, error: Error) {
        let sent = if self.is_in_doubt { Sent::Unknown(error) } else { Sent::Refused(error) };
        let _ = self.reply.send(sent);
    }
}

pub(super) struct Sender {
    client: Client,
    queue: String,
    waiting: VecDeque<Pending>,
    /// In messages. It is halved when a broker finds a batch too much, and grows back by a quarter at each success.
    batch_limit: usize,
    failing_since: Option<Instant>,
}

impl Sender {
    pub(super) fn new(client: Client, queue: String) -> Self {
        Self { client, queue, waiting: VecDeque::new(), batch_limit: BATCH_MESSAGES, failing_since: None }
    }

    /// Ends once every producer is dropped and nothing waits.
    pub(super) async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<Pending>) {
        loop {
            if self.waiting.is_empty() {
                let Some(first) = incoming.recv().await else { return };
                self.waiting.push_back(first);
            }
            while let Ok(next) = incoming.try_recv() {
                self.waiting.push_back(next);
            }
            let count = self.next_batch_size();
            let messages: Vec<_> = self.waiting.range(..count).map(|pending| &pending.message).collect();
            match self.client.push(&self.queue, messages).await {
                Ok(results) => self.note_success(count, results),
                Err(error) => {
                    if let Some(pause) = self.note_failure(count, &error) {
                        sleep(pause).await;
                    }
                }
            }
        }
    }

    /// At least one, however large it is.
    fn next_batch_size(&self) -> usize {
        let mut bytes = 0;
        let fits = |pending: &&Pending| {
            bytes += pending.message.size();
            bytes <= BATCH_BYTES
        };
        self.waiting.iter().take(self.batch_limit).take_while(fits).count().max(1)
    }

    fn note_success(&mut self, count: usize, results: Vec<PushResult>) {
        for (pending, result) in self.waiting.drain(..count).zip(results) {
            pending.succeed(result);
        }
        self.batch_limit = BATCH_MESSAGES.min(self.batch_limit + self.batch_limit.div_ceil(4));
        self.failing_since = None;
    }

    /// Fails the messages that are not worth another try. Returns how long to pause before the next, if at all.
    fn note_failure(&mut self, count: usize, error: &Error) -> Option<Duration> {
        match *error {
            Error::Unknown(_) => self.waiting.range_mut(..count).for_each(|pending| pending.is_in_doubt = true),
            // A smaller batch may fit under the limit that refused this one.
            Error::Refused { status: status @ (TOO_LARGE | TOO_MANY), .. } => {
                self.batch_limit = count.div_ceil(2);
                if status == TOO_LARGE && count > 1 {
                    return None;
                }
            }
            _ => {}
        }
        if !error.is_transient() {
            self.give_up_on(count, error);
            self.failing_since = None;
            return None;
        }
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let pause = error.pause((failing_for / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        let out_of_patience = self.waiting.iter().take_while(|pending| failing_for + pause > pending.patience).count();
        self.give_up_on(out_of_patience, error);
        if self.waiting.is_empty() {
            self.failing_since = None;
            return None;
        }
        Some(pause)
    }

    fn give_up_on(&mut self, count: usize, error: &Error) {
        for pending in self.waiting.drain(..count) {
            pending.fail(error.clone());
        }
    }
}
