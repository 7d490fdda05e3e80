//! A producer has one request in flight. What is sent meanwhile makes the next one, so order holds through retries.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use freshq_protocol::PushStatus;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Outgoing, Result};

/// Past this many bytes of unconfirmed messages, a send waits.
const BUFFER_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_MESSAGES: usize = 2000;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What became of a message.
#[derive(Clone, Debug)]
#[must_use = "the message may not have been stored"]
pub enum Sent {
    /// Committed, under this message id.
    Stored(String),
    /// Its id had been stored before, under this message id.
    Duplicate(String),
    /// It is not stored.
    Refused(Error),
    /// It may be stored. Sending the same [`Outgoing`] again is harmless.
    Unknown(Error),
}

impl Sent {
    /// The message id, if the message is in the queue.
    pub fn into_result(self) -> Result<String> {
        match self {
            Self::Stored(id) | Self::Duplicate(id) => Ok(id),
            Self::Refused(error) | Self::Unknown(error) => Err(error),
        }
    }
}

/// Resolves to what became of a message. Dropping it does not stop the message.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Sent>);

impl Future for Receipt {
    type Output = Sent;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Sent> {
        let stopped = |_| Sent::Unknown(Error::Unknown("the runtime has stopped".to_owned()));
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or_else(stopped))
    }
}

/// Sends to one queue. Clones share their batches.
#[derive(Clone, Debug)]
pub struct Producer {
    line: mpsc::UnboundedSender<Pending>,
    room: Arc<Semaphore>,
    patience: Duration,
}

#[derive(Debug)]
struct Pending {
    message: Outgoing,
    patience: Duration,
    /// An earlier try may have stored it.
    is_in_doubt: bool,
    reply: oneshot::Sender<Sent>,
    _room: OwnedSemaphorePermit,
}

impl Client {
    /// Must be called within a Tokio runtime.
    pub fn producer(&self, queue: &str) -> Producer {
        let (line, pending) = mpsc::unbounded_channel();
        tokio::spawn(deliver(self.clone(), queue.to_owned(), pending));
        Producer { line, room: Arc::new(Semaphore::new(BUFFER_BYTES)), patience: Duration::from_secs(60) }
    }
}

impl Producer {
    /// How long messages are tried again while none gets through. A minute by default.
    pub fn give_up_after(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Waits for the commit.
    pub async fn send(&self, message: Outgoing) -> Sent {
        self.enqueue(message).await.await
    }

    /// Waits only for room in the buffer. Messages go out in the order in which these calls return.
    pub async fn enqueue(&self, message: Outgoing) -> Receipt {
        let (reply, receipt) = oneshot::channel();
        // Checked here, so that a bad message does not take its batch with it.
        if let Err(error) = message.check() {
            let _ = reply.send(Sent::Refused(error));
        } else if let Ok(room) = self.room.clone().acquire_many_owned(message.size().min(BUFFER_BYTES) as u32).await {
            let _ =
                self.line.send(Pending { message, patience: self.patience, is_in_doubt: false, reply, _room: room });
        }
        Receipt(receipt)
    }

    /// Waits until every message enqueued so far has its result.
    pub async fn flush(&self) {
        let _ = self.room.acquire_many(BUFFER_BYTES as u32).await;
    }
}

async fn deliver(client: Client, queue: String, mut line: mpsc::UnboundedReceiver<Pending>) {
    let (mut waiting, mut limit, mut failing_since) = (VecDeque::new(), BATCH_MESSAGES, None);
    loop {
        if waiting.is_empty() {
            let Some(first) = line.recv().await else { return };
            waiting.push_back(first);
        }
        waiting.extend(std::iter::from_fn(|| line.try_recv().ok()));
        let mut bytes = 0;
        let fits = |pending: &&Pending| {
            bytes += pending.message.size();
            bytes <= BATCH_BYTES
        };
        let count = waiting.iter().take(limit).take_while(fits).count().max(1);
        let messages: Vec<_> = waiting.range(..count).map(|pending| &pending.message).collect();
        let error = match client.push(&queue, messages).await {
            Ok(results) => {
                for (pending, result) in waiting.drain(..count).zip(results) {
                    // Nobody else knows a generated id, so its duplicate is this producer's own earlier try.
                    let is_new =
                        result.status == PushStatus::Queued || (pending.is_in_doubt && !pending.message.has_own_id);
                    let _ = pending.reply.send(if is_new { Sent::Stored } else { Sent::Duplicate }(result.message_id));
                }
                (limit, failing_since) = ((limit + limit.div_ceil(4)).min(BATCH_MESSAGES), None);
                continue;
            }
            Err(error) => error,
        };
        waiting.range_mut(..count).for_each(|pending| pending.is_in_doubt |= matches!(error, Error::Unknown(_)));
        // A smaller batch may fit under the limit that refused this one.
        if let Error::Refused { status: status @ (413 | 429), .. } = error {
            limit = count.div_ceil(2);
            if status == 413 && count > 1 {
                continue;
            }
        }
        let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
        let pause = error.pause((failing / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        let hopeless = match error.is_transient() {
            true => waiting.iter().take_while(|pending| failing + pause > pending.patience).count(),
            false => count,
        };
        for pending in waiting.drain(..hopeless) {
            let _ = pending.reply.send(if pending.is_in_doubt { Sent::Unknown } else { Sent::Refused }(error.clone()));
        }
        if waiting.is_empty() || !error.is_transient() {
            failing_since = None;
        } else {
            sleep(pause).await;
        }
    }
}
