//! The pushes that this broker has turned away lately, so that people can be told of them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use freshq_freshness::{Refused, Refuser};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Past this many in one second, the refusals of further queues are not counted.
const MOST_QUEUES: usize = 100;

/// Brokers send it to each other, so its names must stay.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct QueueRefusal {
    pub(crate) tenant: Uuid,
    /// It need not exist.
    pub(crate) queue: String,
    pub(crate) refused: Refused,
}

#[derive(Default)]
pub(crate) struct Refusals {
    /// Oldest first.
    seconds: Mutex<VecDeque<Second>>,
}

struct Second {
    began_at: Instant,
    messages: BTreeMap<Key, u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    tenant: Uuid,
    queue: String,
    by: Refuser,
}

impl Refusals {
    pub(super) fn count(&self, tenant: Uuid, queue: &str, by: Refuser, messages: u64, now: Instant) {
        let mut seconds = self.seconds.lock();
        if seconds.back().is_none_or(|last| now - last.began_at >= Duration::from_secs(1)) {
            seconds.retain(|second| second.is_recent(now));
            seconds.push_back(Second { began_at: now, messages: BTreeMap::new() });
        }
        let key = Key { tenant, queue: queue.to_owned(), by };
        let counts = &mut seconds.back_mut().expect("there is one by now").messages;
        if counts.len() < MOST_QUEUES || counts.contains_key(&key) {
            *counts.entry(key).or_default() += messages;
        }
    }

    pub(crate) fn recent(&self, now: Instant) -> Vec<QueueRefusal> {
        let mut sums = BTreeMap::<Key, u64>::new();
        for second in self.seconds.lock().iter().filter(|second| second.is_recent(now)) {
            for (key, messages) in &second.messages {
                *sums.entry(key.clone()).or_default() += messages;
            }
        }
        let describe =
            |(Key { tenant, queue, by }, messages)| QueueRefusal { tenant, queue, refused: Refused { by, messages } };
        sums.into_iter().map(describe).collect()
    }
}

impl Second {
    fn is_recent(&self, now: Instant) -> bool {
        (now - self.began_at).as_secs_f64() < Refused::SECONDS
    }
}
