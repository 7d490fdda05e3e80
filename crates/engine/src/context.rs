//! What every part of the engine is given.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshq_protocol::Time;
use futures_util::FutureExt;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::failures::FailureLog;
use crate::memory::Memory;
use crate::model::Epoch;
use crate::signals::Signals;
use crate::stats::Stats;
use crate::storage::Storage;

/// An engine's bounds. A cache of 0 bytes changes speed and nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub dedup_cache_bytes: usize,
    pub lease_cache_bytes: usize,
    pub segment_cache_bytes: usize,
    /// For each [`Purpose`](crate::Purpose).
    pub buffer_bytes: usize,
    pub max_parked_pops: usize,
}

/// What lasts as long as the engine does.
pub(crate) struct Resources {
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) settings: Settings,
    pub(crate) memory: Memory,
    pub(crate) stats: Stats,
    pub(crate) failures: FailureLog,
    /// One permit for each pop that may wait.
    pub(crate) parking: Semaphore,
    pub(crate) pop_parked: Notify,
    pub(crate) signals: Signals,
    /// How many other engines are known to use the storage.
    pub(crate) peers: AtomicUsize,
    /// Cancelled when pops should stop waiting.
    pub(crate) stopping: CancellationToken,
}

impl Resources {
    pub(crate) fn new(storage: Arc<dyn Storage>, settings: Settings) -> Self {
        Self {
            storage,
            settings,
            memory: Memory::new(settings.buffer_bytes),
            stats: Stats::new(),
            failures: FailureLog::default(),
            parking: Semaphore::new(settings.max_parked_pops),
            pop_parked: Notify::new(),
            signals: Signals::default(),
            peers: AtomicUsize::new(0),
            stopping: CancellationToken::new(),
        }
    }

    pub(crate) fn peers(&self) -> usize {
        self.peers.load(Relaxed)
    }

    pub(crate) fn parked_pops(&self) -> usize {
        self.settings.max_parked_pops - self.parking.available_permits()
    }
}

/// The resources, with what lasts as long as one session does.
pub(crate) struct Context {
    pub(crate) resources: Arc<Resources>,
    pub(crate) epoch: Epoch,
    pub(crate) clock: Clock,
    pub(crate) ended: CancellationToken,
}

impl Context {
    pub(crate) fn storage(&self) -> &dyn Storage {
        &*self.resources.storage
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.resources.memory
    }

    pub(crate) fn stats(&self) -> &Stats {
        &self.resources.stats
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    pub(crate) fn check_not_ended(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(Error::Unavailable) } else { Ok(()) }
    }

    /// Runs work to its end, whatever becomes of the request that caused it. If it panics, it may have left
    /// the session's state half changed, so the session ends.
    pub(crate) fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let context = self.clone();
        tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(move |outcome| {
            if outcome.is_err() {
                context.ended.cancel();
            }
        }));
    }

    /// Runs a loop until the session ends.
    pub(crate) fn spawn_loop(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.ended.clone().run_until_cancelled_owned(work).map(drop));
    }
}
