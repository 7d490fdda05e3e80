//! A producer has one request in flight. What is sent meanwhile makes the next one, so order holds through retries.

mod receipt;
mod sender;

use std::sync::Arc;
use std::time::Duration;

pub use receipt::{Receipt, Sent};
use sender::{Pending, Sender};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::client::Client;
use crate::messages::Outgoing;

/// Past this many bytes of unconfirmed messages, a send waits.
const BUFFER_BYTES: usize = 8 << 20;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// Sends to one queue. Clones share their batches.
#[derive(Clone, Debug)]
pub struct Producer {
    to_sender: mpsc::UnboundedSender<Pending>,
    room: Arc<Semaphore>,
    patience: Duration,
}

impl Client {
    /// Must be called within a Tokio runtime.
    pub fn producer(&self, queue: &str) -> Producer {
        let (to_sender, incoming) = mpsc::unbounded_channel();
        tokio::spawn(Sender::new(self.clone(), queue.to_owned()).run(incoming));
        Producer { to_sender, room: Arc::new(Semaphore::new(BUFFER_BYTES)), patience: DEFAULT_PATIENCE }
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
            let _ = self.to_sender.send(Pending::new(message, self.patience, reply, room));
        }
        Receipt(receipt)
    }

    /// Waits until every message enqueued so far has its result.
    pub async fn flush(&self) {
        let _ = self.room.acquire_many(BUFFER_BYTES as u32).await;
    }
}
