//! What a broker believes of the database. When that may have become untrue, the world ends and a
//! new one is read, so nothing in here needs repairing.

use std::sync::Arc;

use freshq_protocol::Time;
use freshq_store::{Queue, QueueSpec, Session, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::clock::Clock;
use crate::config::Config;
use crate::delivery::{ReadJob, SegmentCache};
use crate::error::{Error, Result};
use crate::lane::Lane;
use crate::ledger::Ledger;
use crate::push::TailCache;
use crate::stats::Stats;
use crate::sync::{Follower, LoadJob};
use crate::write::Write;

/// What is committed stays true for as long as the same database server runs.
pub(crate) struct Caches {
    pub(crate) tails: TailCache,
    pub(crate) segments: SegmentCache,
}

pub(crate) struct World {
    pub(crate) store: Store,
    pub(crate) session: Session,
    pub(crate) clock: Clock,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) caches: Arc<Caches>,
    pub(crate) follower: Follower,
    pub(crate) stats: Arc<Stats>,
    pub(crate) write_lane: Lane<Write>,
    pub(crate) read_lane: Lane<ReadJob>,
    pub(crate) load_lane: Lane<LoadJob>,
    /// Rung after a commit that other brokers should hear of.
    pub(crate) committed: Notify,
    ended: CancellationToken,
}

impl World {
    pub(crate) async fn read(
        store: &Store,
        config: &Config,
        stats: &Arc<Stats>,
        last: Option<&Self>,
    ) -> Result<Arc<Self>> {
        // A new writer, so that a statement of the last world which commits late is read like a stranger's.
        let writer = fastrand::i64(1..);
        let start = store.changes(writer, None).await?;
        let caches = match last.filter(|last| last.session.epoch == start.epoch) {
            Some(last) => last.caches.clone(),
            None => Arc::new(Caches {
                tails: TailCache::new(config.dedup_cache_mb << 20),
                segments: SegmentCache::new(config.segment_cache_mb << 20),
            }),
        };
        let world = Arc::new(Self {
            store: store.clone(),
            session: Session { writer, epoch: start.epoch },
            clock: Clock::new(start.now),
            ledger: Mutex::new(Ledger::new(config.ack_registry_mb << 20)),
            caches,
            follower: Follower::new(start),
            stats: stats.clone(),
            write_lane: Lane::default(),
            read_lane: Lane::default(),
            load_lane: Lane::default(),
            committed: Notify::new(),
            ended: CancellationToken::new(),
        });
        world.reload_queues(None).await.inspect_err(|_| world.end())?;
        Ok(world)
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Runs work that the world depends on. If it panics, the world ends.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        struct EndOnPanic(CancellationToken);
        impl Drop for EndOnPanic {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.cancel();
                }
            }
        }
        let guard = EndOnPanic(self.ended.clone());
        tokio::spawn(async move {
            let _guard = guard;
            work.await;
        });
    }

    pub(crate) fn queue(&self, tenant: Uuid, name: &str) -> Option<Arc<Queue>> {
        self.ledger.lock().catalog.named(tenant, name).cloned()
    }

    /// Finds a queue or creates it. `listed` says that it is being written to, and not only read.
    pub(crate) async fn use_queue(self: &Arc<Self>, tenant: Uuid, name: &str, listed: bool) -> Result<Arc<Queue>> {
        if let Some(queue) = self.queue(tenant, name).filter(|queue| queue.listed || !listed) {
            return Ok(queue);
        }
        self.store.ensure_queue(&QueueSpec::by_use(tenant, name, listed)).await?;
        self.publish().await?;
        self.queue(tenant, name).ok_or_else(Error::contended)
    }
}
