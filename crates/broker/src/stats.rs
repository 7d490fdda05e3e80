//! This broker's own counters, and the two log lines that sum them up.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshq_protocol::Work;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::broker::Broker;

/// The same complaint is logged no more often than this.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
/// Readings, one a second, that count as recent.
const RECENT: usize = 10;

pub(crate) struct Stats {
    started: Instant,
    work: Mutex<Work>,
    /// Each with the count of `reread_ids`.
    readings: Mutex<VecDeque<(Work, u64)>>,
    pub(crate) completed: AtomicU64,
    /// Ids read from the database because the deduplication cache lacked them.
    pub(crate) reread_ids: AtomicU64,
    pub(crate) segment_hits: AtomicU64,
    pub(crate) segment_misses: AtomicU64,
    pub(crate) registry_bytes: Arc<AtomicUsize>,
    pub(crate) push_seconds: Histogram,
    pub(crate) ack_seconds: Histogram,
    complaints: Mutex<HashMap<&'static str, (Instant, u64)>>,
}

impl Default for Stats {
    fn default() -> Self {
        let latencies = || Histogram::new(exponential_buckets(0.00025, 2.0, 16));
        Self {
            started: Instant::now(),
            work: Mutex::default(),
            readings: Mutex::default(),
            completed: AtomicU64::default(),
            reread_ids: AtomicU64::default(),
            segment_hits: AtomicU64::default(),
            segment_misses: AtomicU64::default(),
            registry_bytes: Arc::default(),
            push_seconds: latencies(),
            ack_seconds: latencies(),
            complaints: Mutex::default(),
        }
    }
}

impl Stats {
    /// `segments` gives the number of messages in each.
    pub(crate) fn committed(
        &self,
        pushes: usize,
        segments: impl Iterator<Item = usize>,
        cursors: usize,
        round_trip: Duration,
    ) {
        let (messages, segments) =
            segments.fold((0, 0), |(messages, segments), count| (messages + count as u64, segments + 1));
        let mut work = self.work.lock();
        work.pushes += if segments > 0 { pushes as u64 } else { 0 };
        work.messages += messages;
        work.segments += segments;
        work.cursors += cursors as u64;
        work.commits += 1;
        work.push_commits += u64::from(segments > 0);
        work.cursor_commits += u64::from(cursors > 0);
        work.commit_seconds += round_trip.as_secs_f64();
    }

    pub(crate) fn completed(&self, messages: usize) {
        self.completed.fetch_add(messages as u64, Relaxed);
    }

    pub(crate) fn reread(&self, ids: usize) {
        self.reread_ids.fetch_add(ids as u64, Relaxed);
    }

    pub(crate) fn read(&self, hits: usize, misses: usize) {
        self.segment_hits.fetch_add(hits as u64, Relaxed);
        self.segment_misses.fetch_add(misses as u64, Relaxed);
    }

    pub(crate) fn work(&self) -> Work {
        Work { seconds: self.started.elapsed().as_secs_f64(), ..*self.work.lock() }
    }

    pub(crate) fn take_reading(&self) {
        let mut readings = self.readings.lock();
        readings.push_front((self.work(), self.reread_ids.load(Relaxed)));
        readings.truncate(RECENT);
    }

    /// The work of the last seconds, and the ids that were read again in them.
    pub(crate) fn recent(&self) -> (Work, u64) {
        let (work, reread) = self.readings.lock().back().copied().unwrap_or_default();
        (self.work().since(&work), self.reread_ids.load(Relaxed) - reread)
    }

    /// Logs a warning, and counts its repeats for a while instead of logging them.
    pub(crate) fn complain(&self, what: &'static str, error: &dyn Display) {
        let mut complaints = self.complaints.lock();
        match complaints.get_mut(what) {
            Some((logged, repeats)) if logged.elapsed() < COMPLAIN_EVERY => *repeats += 1,
            _ => {
                let repeats = complaints.insert(what, (Instant::now(), 0)).map_or(0, |(_, repeats)| repeats);
                tracing::warn!(error = error.to_string(), repeats, "{what}");
            }
        }
    }
}

/// Says nothing while the broker is idle.
pub(crate) async fn log_periodically(broker: &Broker) {
    let (stats, round) = (&broker.stats, |value: f64| (value * 10.0).round() / 10.0);
    loop {
        let (before, completed_before) = (stats.work(), stats.completed.load(Relaxed));
        tokio::time::sleep(broker.config.upkeep.log_every).await;
        let work = stats.work().since(&before);
        if work.commits == 0 {
            continue;
        }
        let (four, pool, world) = (work.four_numbers(), broker.store.pool_status(), broker.last_world());
        tracing::info!(
            pushed_per_second = round(work.messages as f64 / work.seconds),
            completed_per_second = round((stats.completed.load(Relaxed) - completed_before) as f64 / work.seconds),
            commits_per_second = round(work.commits as f64 / work.seconds),
            messages_per_push_commit = round(four.messages_per_push_commit),
            commit_ms = round(four.commit_millis),
            segments_per_commit = round(four.segments_per_commit),
            cursors_per_ack_commit = round(four.cursors_per_ack_commit),
            "rates"
        );
        tracing::info!(
            pool_idle = pool.idle,
            pool_waiting = pool.waiting,
            write_limit = world.write_lane.limit(),
            read_limit = world.read_lane.limit(),
            parked_pops = broker.parked_pops(),
            dedup_cache_mb = world.caches.tails.weight() >> 20,
            ack_registry_mb = stats.registry_bytes.load(Relaxed) >> 20,
            segment_cache_mb = world.caches.segments.bytes() >> 20,
            "sizes"
        );
    }
}
