//! The errors that messages have failed with, until the broker takes them to show to people.

use std::sync::Arc;

use freshq_protocol::{Time, limits};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{CursorKey, IdHash, QueueId};

/// While this much waits to be taken, further failures are counted and their errors are lost.
const MOST_BYTES: usize = 4 << 20;

/// One message has failed in one group.
#[derive(Clone, Debug)]
pub struct Failure {
    pub key: CursorKey,
    pub queue: QueueId,
    pub group: Arc<str>,
    pub id: IdHash,
    pub error: String,
    pub is_dead_letter: bool,
    pub at: Time,
}

impl Failure {
    /// What is kept of the error that a consumer gave.
    pub(crate) fn error_from(given: Option<&str>) -> String {
        limits::shorten_error(given.unwrap_or("the consumer gave no reason")).into_owned()
    }
}

#[derive(Default)]
pub struct FailureLog {
    waiting: Mutex<Waiting>,
    added: Notify,
}

#[derive(Default)]
struct Waiting {
    failures: Vec<Failure>,
    bytes: usize,
}

impl FailureLog {
    pub(crate) fn add(&self, failure: Failure) {
        let mut waiting = self.waiting.lock();
        if waiting.bytes < MOST_BYTES {
            waiting.bytes += size_of::<Failure>() + failure.error.len();
            waiting.failures.push(failure);
            self.added.notify_one();
        }
    }

    /// Oldest first.
    pub fn take(&self) -> Vec<Failure> {
        std::mem::take(&mut *self.waiting.lock()).failures
    }

    /// Returns once one has been added. Those since the last call count.
    pub async fn added(&self) {
        self.added.notified().await;
    }
}
