//! The connection pool. A connection that is refused, silent or abandoned costs that connection alone, and no kind of
//! slow work can take the connections that messages need.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::storage::{StorageError, StorageResult};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use super::connection::Connection;
use super::target::Target;

const LONGEST_WAIT_FOR_A_CONNECTION: Duration = Duration::from_secs(10);
/// After the server has refused a connection, the pool makes do with those that it has for this long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const ONLY_WHILE_OPEN: &str = "a connection is not used after it was closed";

/// A kind of work. Each but the first has a fifth of the pool at most, and together they never have all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// On the path of messages. Its statements are bounded in size, and give up quickly on a lock.
    Messages,
    /// What people look at.
    Listings,
    /// Changes whose work grows with a queue, such as its deletion.
    Admin,
    Background,
}

impl Class {
    /// For how long a statement may take before its connection counts as lost.
    pub(super) fn timeout(self) -> Duration {
        match self {
            Self::Messages => Duration::from_secs(10),
            Self::Background => Duration::from_secs(20),
            Self::Listings | Self::Admin => Duration::from_secs(600),
        }
    }

    /// For how long a statement goes on once nobody waits for it.
    fn patience_when_abandoned(self) -> Duration {
        match self {
            Self::Listings | Self::Background => Duration::from_millis(100),
            Self::Messages | Self::Admin => self.timeout(),
        }
    }
}

pub(super) struct Pool {
    target: Target,
    size: usize,
    /// One permit for each connection that may be in use.
    any_class: Arc<Semaphore>,
    slow_classes: Arc<Semaphore>,
    listings: Arc<Semaphore>,
    admin: Arc<Semaphore>,
    background: Arc<Semaphore>,
    state: Mutex<State>,
    /// Notified when a connection comes back or is closed.
    changed: Notify,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// The one that was used last comes last, and is taken first.
    idle: Vec<Connection>,
    in_use: usize,
    refused_at: Option<Instant>,
}

impl Pool {
    pub(super) fn new(target: Target, size: usize) -> Self {
        let permits = |count: usize| Arc::new(Semaphore::new(count.max(1)));
        Self {
            target,
            size,
            any_class: permits(size),
            slow_classes: permits(size - 1),
            listings: permits(size / 5),
            admin: permits(size / 5),
            background: permits(size / 5),
            state: Mutex::default(),
            changed: Notify::new(),
            waiting: AtomicUsize::new(0),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn unused(&self) -> usize {
        self.any_class.available_permits()
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub(super) async fn take(self: &Arc<Self>, class: Class) -> StorageResult<Taken> {
        let _waiter = Waiter::new(&self.waiting);
        let none_came_free = || StorageError::Unreachable("no connection came free in time".to_owned());
        let limit =
            LONGEST_WAIT_FOR_A_CONNECTION.max(self.target.longest_connect().saturating_add(PAUSE_AFTER_REFUSAL));
        timeout(limit, self.wait_for_one(class)).await.map_err(|_| none_came_free())?
    }

    /// One connection has gone silent, so the idle ones probably have too. New ones are quicker than finding out.
    pub(super) fn close_idle(&self) {
        self.state.lock().idle.clear();
    }

    async fn wait_for_one(self: &Arc<Self>, class: Class) -> StorageResult<Taken> {
        let permits = self.permits(class).await;
        let mut taken = Taken { pool: self.clone(), class, connection: None, unanswered: AtomicUsize::new(0), permits };
        loop {
            let changed = self.changed.notified();
            if let Some(connection) = self.take_idle() {
                taken.connection = Some(connection);
                // A slow statement has a long timeout, which must not be spent on a silent connection.
                if class == Class::Messages || taken.answers_within(PING_TIMEOUT).await {
                    return Ok(taken);
                }
                taken.close();
                self.close_idle();
            } else if self.must_wait_for_one() {
                let _ = timeout(PAUSE_AFTER_REFUSAL, changed).await;
            } else if let Some(connection) = Box::pin(self.connect()).await? {
                taken.connection = Some(connection);
                return Ok(taken);
            }
        }
    }

    async fn permits(&self, class: Class) -> Vec<OwnedSemaphorePermit> {
        let needed: &[_] = match class {
            Class::Messages => &[&self.any_class],
            Class::Listings => &[&self.listings, &self.slow_classes, &self.any_class],
            Class::Admin => &[&self.admin, &self.slow_classes, &self.any_class],
            Class::Background => &[&self.background, &self.slow_classes, &self.any_class],
        };
        let mut permits = Vec::with_capacity(needed.len());
        for semaphore in needed {
            permits.push(Arc::clone(semaphore).acquire_owned().await.expect("the semaphores are never closed"));
        }
        permits
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut state = self.state.lock();
        while let Some(connection) = state.idle.pop() {
            if !connection.is_closed() {
                state.in_use += 1;
                return Some(connection);
            }
        }
        None
    }

    /// Whether to wait for a connection that the pool has, since the server has just refused another.
    fn must_wait_for_one(&self) -> bool {
        let state = self.state.lock();
        let has_any = state.in_use > 0 || !state.idle.is_empty();
        has_any && state.refused_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_REFUSAL)
    }

    /// Gives none if the server refuses and the pool has other connections to go on with.
    async fn connect(&self) -> StorageResult<Option<Connection>> {
        let outcome = Connection::open(&self.target).await;
        let mut state = self.state.lock();
        match outcome {
            Ok(connection) => {
                state.in_use += 1;
                Ok(Some(connection))
            }
            Err(error) if state.in_use == 0 && state.idle.is_empty() => Err(error),
            Err(_) => {
                state.refused_at = Some(Instant::now());
                Ok(None)
            }
        }
    }

    /// Ends the use of a connection, and keeps it if it is given.
    fn give_back(&self, connection: Option<Connection>) {
        let mut state = self.state.lock();
        state.in_use -= 1;
        state.idle.extend(connection);
        self.changed.notify_waiters();
    }
}

/// Counts a statement as waiting until it is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiting: &'a AtomicUsize) -> Self {
        waiting.fetch_add(1, Relaxed);
        Self(waiting)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A connection in use. Dropping this gives it back.
pub(crate) struct Taken {
    pool: Arc<Pool>,
    class: Class,
    connection: Option<Connection>,
    /// Statements that were sent and have not been answered.
    unanswered: AtomicUsize,
    permits: Vec<OwnedSemaphorePermit>,
}

impl Taken {
    pub(super) fn connection(&self) -> &Connection {
        self.connection.as_ref().expect(ONLY_WHILE_OPEN)
    }

    /// A statement counts as unanswered until [`finish`](Self::finish) is called.
    pub(super) fn begin(&self) {
        self.unanswered.fetch_add(1, Relaxed);
    }

    /// The same for work of several statements.
    pub(crate) fn begin_several(&mut self) -> &mut Client {
        self.begin();
        &mut self.connection.as_mut().expect(ONLY_WHILE_OPEN).client
    }

    pub(crate) fn finish(&self) {
        self.unanswered.fetch_sub(1, Relaxed);
    }

    fn is_busy(&self) -> bool {
        self.unanswered.load(Relaxed) > 0
    }

    /// Closes the connection, and asks the server to stop whatever it is still doing there.
    fn close(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        self.pool.give_back(None);
        let was_busy = std::mem::take(self.unanswered.get_mut()) > 0;
        if was_busy && let Ok(runtime) = Handle::try_current() {
            let token = connection.client.cancel_token();
            let tls = connection.tls.clone();
            runtime.spawn(async move { timeout(PING_TIMEOUT, token.cancel_query(tls)).await });
        }
    }

    /// The server answers in order, so this also waits for any statement that is still running.
    async fn answers_within(&mut self, limit: Duration) -> bool {
        self.begin();
        let has_answered = matches!(timeout(limit, self.connection().client.batch_execute("")).await, Ok(Ok(())));
        if has_answered {
            *self.unanswered.get_mut() = 0;
        }
        has_answered
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take_if(|connection| !connection.is_closed()) else {
            return self.close();
        };
        if !self.is_busy() {
            return self.pool.give_back(Some(connection));
        }
        // Whoever sent the statement has gone. The next one must not queue behind it.
        let abandoned = Abandoned(Self {
            pool: self.pool.clone(),
            class: self.class,
            connection: Some(connection),
            unanswered: std::mem::take(&mut self.unanswered),
            permits: std::mem::take(&mut self.permits),
        });
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(abandoned.let_finish());
        }
    }
}

/// A connection whose statement nobody waits for. It keeps its permits until the statement is over.
struct Abandoned(Taken);

impl Abandoned {
    async fn let_finish(mut self) {
        let patience = self.0.class.patience_when_abandoned();
        if !self.0.answers_within(patience).await {
            self.0.close();
        }
    }
}

impl Drop for Abandoned {
    /// It is still busy only if the runtime is shutting down.
    fn drop(&mut self) {
        if self.0.is_busy() {
            *self.0.unanswered.get_mut() = 0;
            self.0.close();
        }
    }
}
