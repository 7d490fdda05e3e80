//! What an engine has done since it started.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use freshq_protocol::Work;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The same complaint is logged no more often than this.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub struct Stats {
    started: Instant,
    work: Mutex<Work>,
    pub completed: Counter,
    /// Deliveries that failed, those that made a dead letter included.
    pub failed: Counter,
    pub dead_lettered: Counter,
    pub expired: Counter,
    /// Ids that were read from the storage because the deduplication cache lacked them.
    pub ids_read: Counter,
    pub spans_from_cache: Counter,
    pub spans_from_storage: Counter,
    complaints: Mutex<HashMap<&'static str, Complaint>>,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

struct Complaint {
    logged_at: Instant,
    repeats: u64,
}

/// What one statement committed.
#[derive(Default)]
pub(crate) struct Committed {
    pub(crate) pushes: usize,
    pub(crate) messages: usize,
    pub(crate) segments: usize,
    pub(crate) cursors: usize,
    pub(crate) round_trip: Duration,
}

impl Stats {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            work: Mutex::default(),
            completed: Counter::default(),
            failed: Counter::default(),
            dead_lettered: Counter::default(),
            expired: Counter::default(),
            ids_read: Counter::default(),
            spans_from_cache: Counter::default(),
            spans_from_storage: Counter::default(),
            complaints: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, committed: &Committed) {
        let mut work = self.work.lock();
        work.pushes += committed.pushes as u64;
        work.messages += committed.messages as u64;
        work.segments += committed.segments as u64;
        work.cursors += committed.cursors as u64;
        work.commits += 1;
        work.push_commits += u64::from(committed.segments > 0);
        work.cursor_commits += u64::from(committed.cursors > 0);
        work.commit_seconds += committed.round_trip.as_secs_f64();
    }

    pub fn work(&self) -> Work {
        Work { seconds: self.started.elapsed().as_secs_f64(), ..*self.work.lock() }
    }

    /// Logs a warning. For a while after that, its repeats are only counted.
    pub fn complain(&self, what: &'static str, error: &dyn Display) {
        let mut complaints = self.complaints.lock();
        if let Some(recent) = complaints.get_mut(what).filter(|last| last.logged_at.elapsed() < COMPLAIN_EVERY) {
            recent.repeats += 1;
            return;
        }
        let last = complaints.insert(what, Complaint { logged_at: Instant::now(), repeats: 0 });
        let repeats = last.map_or(0, |last| last.repeats);
        tracing::warn!(error = error.to_string(), repeats, "{what}");
    }
}
