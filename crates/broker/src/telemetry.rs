//! This broker's own recent work, and the two log lines that sum it up.

use std::collections::VecDeque;
use std::sync::Arc;

use freshq_engine::Engine;
use freshq_protocol::Work;
use freshq_store::PoolStatus;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// Readings, one a second, that count as recent.
const RECENT_READINGS: usize = 10;

pub(crate) struct Telemetry {
    engine: Arc<Engine>,
    /// Newest first.
    readings: Mutex<VecDeque<Totals>>,
    pub(crate) push_seconds: Histogram,
    pub(crate) ack_seconds: Histogram,
}

/// The engine's counters at one moment, or their rise between two.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) work: Work,
    pub(crate) completed: u64,
    /// Ids that were read because the deduplication cache lacked them.
    pub(crate) ids_read: u64,
}

impl Totals {
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self {
            work: self.work.since(&earlier.work),
            completed: self.completed - earlier.completed,
            ids_read: self.ids_read - earlier.ids_read,
        }
    }
}

impl Telemetry {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        let latencies = || Histogram::new(exponential_buckets(0.00025, 2.0, 16));
        Self { engine: engine.clone(), readings: Mutex::default(), push_seconds: latencies(), ack_seconds: latencies() }
    }

    pub(crate) fn totals(&self) -> Totals {
        let stats = self.engine.stats();
        Totals { work: stats.work(), completed: stats.completed.get(), ids_read: stats.ids_read.get() }
    }

    pub(crate) fn take_reading(&self) {
        let mut readings = self.readings.lock();
        readings.push_front(self.totals());
        readings.truncate(RECENT_READINGS);
    }

    /// The work of the last seconds.
    pub(crate) fn recent(&self) -> Totals {
        let earliest = self.readings.lock().back().copied().unwrap_or_default();
        self.totals().since(&earliest)
    }

    /// Says nothing of a period in which the broker was idle.
    pub(crate) fn log(&self, period: &Totals, pool: PoolStatus) {
        let work = period.work;
        if work.commits == 0 {
            return;
        }
        let round = |value: f64| (value * 10.0).round() / 10.0;
        let per_second = |count: u64| round(count as f64 / work.seconds);
        let four = work.four_numbers();
        tracing::info!(
            pushed_per_second = per_second(work.messages),
            completed_per_second = per_second(period.completed),
            commits_per_second = per_second(work.commits),
            messages_per_push_commit = round(four.messages_per_push_commit),
            commit_ms = round(four.commit_millis),
            segments_per_commit = round(four.segments_per_commit),
            cursors_per_ack_commit = round(four.cursors_per_ack_commit),
            "rates"
        );
        let gauges = self.engine.last_session().gauges();
        tracing::info!(
            pool_idle = pool.idle,
            pool_waiting = pool.waiting,
            write_limit = gauges.write_statement_limit,
            read_limit = gauges.read_statement_limit,
            parked_pops = self.engine.parked_pops(),
            dedup_cache_mb = gauges.dedup_cache_bytes >> 20,
            ack_registry_mb = gauges.lease_cache_bytes >> 20,
            segment_cache_mb = gauges.segment_cache_bytes >> 20,
            "sizes"
        );
    }
}
