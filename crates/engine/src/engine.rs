//! The engine as a front sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use freshq_protocol::{Promise, QueueSettings, Time};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::append::{Message, Placed};
use crate::background;
use crate::context::{Resources, Settings};
use crate::error::{Error, Result};
use crate::failures::FailureLog;
use crate::group::{Settle, Settled};
use crate::memory::Memory;
use crate::model::{
    DeadLetterFilter, EarlierTimer, GroupId, IfMissing, Lease, NewQueue, Queue, QueueId, Schedule, TimerChange,
};
use crate::ops::ack::{Ack, Acked};
use crate::ops::admin::{Definition, GroupDeletion, GroupName};
use crate::ops::cancel::{Cancel, Cancelled};
use crate::ops::pop::Pop;
use crate::ops::purge::{PurgeDepth, Purged};
use crate::ops::receipts::{Move, Receive, Received};
use crate::ops::replay::Replayed;
use crate::ops::send::Sending;
use crate::ops::timers::{Delayed, Pushed};
use crate::ops::transaction::{Transacted, Transaction};
use crate::ops::{self, Delivery};
use crate::session::Session;
use crate::stats::Stats;
use crate::storage::{SeekTarget, Storage};

/// How often a new session is tried for, and a waiting pop tries again, while the storage is away.
const RETRY_EVERY: Duration = Duration::from_millis(200);

/// One broker's engine. Any number of them share a storage, and they never talk to each other.
pub struct Engine {
    resources: Arc<Resources>,
    session: RwLock<Arc<Session>>,
}

impl Engine {
    /// It serves at once. [`keep_connected`](Self::keep_connected) must run for it to outlast its first session.
    pub async fn start(storage: Arc<dyn Storage>, settings: Settings) -> Result<Self> {
        let resources = Arc::new(Resources::new(storage, settings));
        let session = start_session(&resources).await?;
        Ok(Self { resources, session: RwLock::new(session) })
    }

    /// Starts a new session whenever one ends. It never returns.
    pub async fn keep_connected(&self) {
        loop {
            self.last_session().context.ended.cancelled().await;
            match start_session(&self.resources).await {
                Ok(session) => {
                    *self.session.write() = session;
                    tracing::info!("connected to the database again");
                }
                Err(error) => {
                    self.stats().complain("the database is away", &error);
                    sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    /// Stores messages. Each partition takes all of its share or none.
    pub async fn push(&self, messages: &[Message<'_>]) -> Result<Vec<Placed>> {
        ops::push::push(&self.session()?, messages, IfMissing::Create).await
    }

    /// The same, and it first sets a timer for each of `delayed`, all in one commit.
    pub async fn push_with_delays(&self, messages: &[Message<'_>], delayed: &[Delayed<'_>]) -> Result<Pushed> {
        let mut deferred = Vec::new();
        if !delayed.is_empty() {
            deferred = Box::pin(ops::timers::push_later(&*self.session()?, delayed, IfMissing::Create)).await?;
        }
        let placed = self.push(messages).await.map_err(|error| error.after_commit(!deferred.is_empty()))?;
        Ok(Pushed { placed, deferred })
    }

    /// A push that fails with `NotFound` instead of creating its queue.
    pub async fn send(&self, sending: Sending<'_>) -> Result<Pushed> {
        ops::send::send(&self.session()?, sending).await
    }

    /// Gives none if nothing came in time. Unlike a pop, it fails as soon as the storage is away.
    pub async fn receive(&self, receive: &Receive<'_>) -> Result<Option<Received>> {
        ops::receipts::receive(&self.session()?, receive).await
    }

    /// Settles each message by itself, and returns a result for each.
    pub async fn settle(&self, queue: &Queue, settles: &[Settle]) -> Result<Vec<Settled>> {
        ops::receipts::settle(&*self.session()?, queue, settles).await
    }

    /// One commit. Returns how many have moved, or none if no message was ready.
    pub async fn move_messages(&self, request: Move<'_>) -> Result<Option<usize>> {
        ops::receipts::move_messages(&self.session()?, request).await
    }

    /// Gives none if nothing came in time, and dropping it hands back what it took. It fails with an error that it
    /// [can wait out](Pop::can_wait_out) only once its wait is over.
    pub async fn pop(&self, pop: &Pop<'_>) -> Result<Option<Delivery>> {
        let deadline = Instant::now() + pop.wait;
        loop {
            let error = match ops::pop::pop(&self.last_session(), pop, deadline).await {
                Err(error) if pop.can_wait_out(&error) && Instant::now() < deadline => error,
                outcome => return outcome,
            };
            let pause = sleep_until(deadline.min(Instant::now() + RETRY_EVERY));
            self.resources.stopping.run_until_cancelled(pause).await.ok_or(error)?;
        }
    }

    /// The acks of each partition are settled by themselves.
    pub async fn ack(&self, tenant: Uuid, acks: &[Ack<'_>]) -> Result<Vec<Acked>> {
        ops::ack::ack(&*self.session()?, tenant, acks).await
    }

    /// Returns the deadline of each partition that is still held under the lease.
    pub async fn extend(&self, tenant: Uuid, lease: Lease, seconds: u32) -> Result<Vec<Time>> {
        ops::extend::extend(&*self.session()?, tenant, lease, seconds).await
    }

    pub async fn transact(&self, transaction: Transaction<'_>) -> Result<Transacted> {
        ops::transaction::transact(&*self.session()?, transaction).await
    }

    pub async fn replay(&self, filter: DeadLetterFilter<'_>) -> Result<Replayed> {
        ops::replay::replay(&*self.session()?, filter).await
    }

    /// One commit. Returns for each change what was waiting under its name.
    pub async fn change_timers(&self, changes: &[TimerChange]) -> Result<Vec<Option<EarlierTimer>>> {
        ops::timers::change_timers(&*self.session()?, changes).await
    }

    /// Creates or replaces a schedule. Its `next_at` is ignored.
    pub async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        ops::timers::put_schedule(&*self.session()?, schedule).await
    }

    /// Says whether it existed.
    pub async fn delete_schedule(&self, tenant: Uuid, name: &str) -> Result<bool> {
        ops::timers::delete_schedule(&*self.session()?, tenant, name).await
    }

    pub async fn cancel(&self, cancel: Cancel<'_>) -> Result<Cancelled> {
        ops::cancel::cancel(&*self.session()?, cancel).await
    }

    pub async fn purge(&self, tenant: Uuid, queue: &str, depth: PurgeDepth) -> Result<Purged> {
        ops::purge::purge(&*self.session()?, tenant, queue, depth).await
    }

    /// Deletes what waits under a queue's name, whether or not the queue exists. Returns how many timers that was.
    pub async fn purge_timers(&self, tenant: Uuid, queue: &str) -> Result<u64> {
        ops::purge::purge_timers(&*self.synced_session().await?, tenant, queue).await
    }

    /// Pauses or resumes a queue, or only one of its groups.
    pub async fn set_paused(&self, tenant: Uuid, queue: &str, group: Option<&str>, paused: bool) -> Result<()> {
        ops::admin::set_paused(&*self.session()?, tenant, queue, group, paused).await
    }

    /// Changes a queue's settings from what they are, and creates it if need be. `change` may be called again.
    pub async fn change_settings(
        &self,
        tenant: Uuid,
        queue: &str,
        change: impl Fn(&QueueSettings) -> Result<QueueSettings, String>,
    ) -> Result<Arc<Queue>> {
        ops::admin::change_settings(&*self.session()?, tenant, queue, change).await
    }

    /// The same for its labels too. `change` is given a queue that is not listed yet, if there was none.
    pub async fn redefine<E: From<Error>>(
        &self,
        tenant: Uuid,
        queue: &str,
        change: impl Fn(&Queue) -> Result<Definition, E>,
    ) -> Result<Arc<Queue>, E> {
        ops::admin::redefine(&*self.synced_session().await?, tenant, queue, change).await
    }

    /// Starts queue mode before its first pop, so that its backlog is measured and retention waits for it.
    pub async fn start_queue_mode(&self, queue: QueueId) -> Result<()> {
        ops::admin::start_queue_mode(&*self.session()?, queue).await
    }

    /// Creates a queue, or replaces its whole configuration.
    pub async fn configure(&self, queue: &NewQueue<'_>) -> Result<Arc<Queue>> {
        ops::admin::configure(&*self.session()?, queue).await
    }

    /// Says whether it existed.
    pub async fn delete_queue(&self, tenant: Uuid, name: &str) -> Result<bool> {
        ops::admin::delete_queue(&*self.session()?, tenant, name).await
    }

    /// Moves the group's cursor on one partition or on all. Returns how many moved.
    pub async fn seek(
        &self,
        name: GroupName<'_>,
        only_partition: Option<&str>,
        to: SeekTarget,
        if_missing: IfMissing,
    ) -> Result<u64> {
        ops::admin::seek(&*self.session()?, name, only_partition, to, if_missing).await
    }

    /// Changes where a group begins, on every queue that it reads. Returns on how many.
    pub async fn set_start(&self, tenant: Uuid, group: &str, start: Time) -> Result<usize> {
        ops::admin::set_start(&*self.session()?, tenant, group, start).await
    }

    /// Returns how many cursors were removed.
    pub async fn delete_group(
        &self,
        tenant: Uuid,
        group: &str,
        only_queue: Option<&str>,
        deletion: GroupDeletion,
    ) -> Result<u64> {
        ops::admin::delete_group(&*self.session()?, tenant, group, only_queue, deletion).await
    }

    pub async fn set_promise(&self, name: GroupName<'_>, promise: Promise) -> Result<GroupId> {
        ops::admin::set_promise(&*self.session()?, name, promise).await
    }

    /// Says whether there was one.
    pub async fn delete_promise(&self, name: GroupName<'_>) -> Result<bool> {
        ops::admin::delete_promise(&*self.session()?, name).await
    }

    pub fn session(&self) -> Result<Arc<Session>> {
        let session = self.last_session();
        session.context.check_not_ended()?;
        Ok(session)
    }

    /// A session that has seen every commit so far.
    pub async fn synced_session(&self) -> Result<Arc<Session>> {
        let session = self.session()?;
        session.sync().await?;
        Ok(session)
    }

    /// The newest session, even if it has ended.
    pub fn last_session(&self) -> Arc<Session> {
        self.session.read().clone()
    }

    /// Whether the storage answered when it was last asked.
    pub fn is_connected(&self) -> bool {
        self.session().is_ok_and(|session| !session.follower.is_unreachable())
    }

    pub fn memory(&self) -> &Memory {
        &self.resources.memory
    }

    pub fn stats(&self) -> &Stats {
        &self.resources.stats
    }

    pub fn failures(&self) -> &FailureLog {
        &self.resources.failures
    }

    pub fn settings(&self) -> &Settings {
        &self.resources.settings
    }

    pub fn parked_pops(&self) -> usize {
        self.resources.parked_pops()
    }

    /// With other engines on the storage, commits tell them what they did, and a pop looks at the journal before it says
    /// that there is nothing.
    pub fn set_peers(&self, count: usize) {
        self.resources.peers.store(count, Relaxed);
    }

    /// Returns after a commit that other engines should be woken for. Commits since the last call count.
    pub async fn wakeup_wanted(&self) {
        self.resources.signals.wakeup_wanted().await;
    }

    /// Rises with each of its commits, and each of its changes to a queue or a group.
    pub fn change_count(&self) -> u64 {
        self.resources.signals.change_count()
    }

    /// Ends the pops that wait, and lets no other wait.
    pub fn stop_waiting_pops(&self) {
        self.resources.stopping.cancel();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.last_session().context.ended.cancel();
    }
}

async fn start_session(resources: &Arc<Resources>) -> Result<Arc<Session>> {
    let session = Arc::new(Session::open(resources).await?);
    background::start(&session);
    Ok(session)
}
