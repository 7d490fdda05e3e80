//! The storage, its engines, and how a client asks one of them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use freshq_engine::storage::MemoryStorage;
use freshq_engine::{Engine, Result, Settings};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::network::{LONGEST_TRIP, Network, chance, millis, one_of};

pub(crate) const BROKERS: usize = 3;
/// For how long there are faults.
const STORM: Duration = Duration::from_secs(4);

pub(crate) struct World {
    /// Without a network, for the checks and the faults.
    pub(crate) storage: MemoryStorage,
    brokers: RefCell<Vec<Rc<Broker>>>,
    trouble: f64,
    calm_from: Instant,
    /// What was committed in these periods is lost in a failover.
    losses: RefCell<Vec<Period>>,
    has_had_faults: Cell<bool>,
}

struct Broker {
    engine: Engine,
    network: Arc<Network>,
    crashed: CancellationToken,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    pub(crate) start: Instant,
    pub(crate) end: Instant,
}

impl Period {
    pub(crate) fn since(start: Instant) -> Self {
        Self { start, end: Instant::now() }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

pub(crate) struct Reply<T> {
    pub(crate) when: Period,
    /// None after an error, a crash or a hang-up. The request may have been applied all the same.
    pub(crate) value: Option<T>,
}

impl World {
    pub(crate) async fn start() -> Rc<Self> {
        let world = Rc::new(Self {
            storage: MemoryStorage::default(),
            brokers: RefCell::default(),
            trouble: one_of(&[0.0, 0.01, 0.05, 0.15]),
            calm_from: Instant::now() + STORM,
            losses: RefCell::default(),
            has_had_faults: Cell::default(),
        });
        for _ in 0..BROKERS {
            let broker = world.start_broker().await;
            world.brokers.borrow_mut().push(broker);
        }
        world
    }

    async fn start_broker(&self) -> Rc<Broker> {
        let network = Arc::new(Network::new(self.trouble, self.calm_from));
        let storage = Arc::new(self.storage.through(network.clone()));
        let engine = loop {
            if let Ok(engine) = Engine::start(storage.clone(), any_settings()).await {
                break engine;
            }
        };
        // With many peers, commits tell less of what they did.
        engine.set_peers(fastrand::usize(1..5));
        let broker = Rc::new(Broker { engine, network, crashed: CancellationToken::new() });
        let running = broker.clone();
        tokio::task::spawn_local(async move {
            running.crashed.run_until_cancelled(running.engine.keep_connected()).await;
        });
        broker
    }

    pub(crate) async fn crash_and_restart(&self, index: usize) {
        let broker = self.brokers.borrow()[index].clone();
        broker.network.cut();
        broker.crashed.cancel();
        let successor = self.start_broker().await;
        self.brokers.borrow_mut()[index] = successor;
    }

    pub(crate) fn is_stormy(&self) -> bool {
        Instant::now() < self.calm_from
    }

    /// Whether every statement of the storm has taken effect by now, if it ever will.
    pub(crate) fn is_settled(&self) -> bool {
        Instant::now() > self.calm_from + LONGEST_TRIP
    }

    pub(crate) async fn settled(&self) {
        sleep_until(self.calm_from + LONGEST_TRIP + Duration::from_millis(1)).await;
    }

    pub(crate) fn note_fault(&self) {
        self.has_had_faults.set(true);
    }

    pub(crate) fn has_had_faults(&self) -> bool {
        self.trouble > 0.0 || self.has_had_faults.get()
    }

    pub(crate) fn note_loss(&self, period: Period) {
        self.losses.borrow_mut().push(period);
    }

    /// Whether a failover may undo what was committed in this period.
    pub(crate) fn may_lose(&self, period: Period) -> bool {
        self.losses.borrow().iter().any(|loss| loss.overlaps(period))
    }

    /// Asks any broker. In the storm a client sometimes hangs up early.
    pub(crate) async fn ask<T>(&self, request: impl AsyncFnOnce(&Engine) -> Result<T>) -> Reply<T> {
        let hangs_up = self.is_stormy() && chance(self.trouble);
        let patience = if hangs_up { millis(0..15) } else { Duration::from_secs(30) };
        let broker = self.brokers.borrow()[fastrand::usize(..BROKERS)].clone();
        let start = Instant::now();
        let outcome = tokio::select! {
            biased;
            () = broker.crashed.cancelled() => None,
            outcome = timeout(patience, request(&broker.engine)) => outcome.ok(),
        };
        let reply = Reply { when: Period::since(start), value: outcome.and_then(Result::ok) };
        // A reply takes time too, so what its client does next is strictly later.
        sleep(millis(1..4)).await;
        reply
    }

    /// Asks until it is confirmed, and until no failover can undo it.
    pub(crate) async fn insist<T>(&self, request: impl AsyncFn(&Engine) -> Result<T>) -> T {
        loop {
            let reply = self.ask(&request).await;
            match reply.value {
                Some(value) if !self.may_lose(reply.when) => return value,
                _ => sleep(millis(10..100)).await,
            }
        }
    }

    /// Asks every broker, once the storm is over.
    pub(crate) async fn ask_each<T>(&self, request: impl AsyncFn(&Engine) -> Result<T>) -> Vec<T> {
        let brokers = self.brokers.borrow().clone();
        let mut answers = Vec::new();
        for broker in brokers {
            // An idle broker may learn of a failover only from this request.
            if broker.engine.synced_session().await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
            answers.push(request(&broker.engine).await.expect("a broker has not recovered"));
        }
        answers
    }
}

/// Some engines remember everything, some a little and some nothing.
fn any_settings() -> Settings {
    let any_size = || one_of(&[0, 2000, 1 << 20]);
    Settings {
        dedup_cache_bytes: any_size(),
        lease_cache_bytes: any_size(),
        segment_cache_bytes: any_size(),
        buffer_bytes: 64 << 20,
        max_parked_pops: 100,
    }
}
