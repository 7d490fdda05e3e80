//! A broker's life: it starts, follows the database from one world to the next, and stops.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use freshq_store::Store;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admission::Gatekeeper;
use crate::auth::Verifier;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::promises::{self, Board};
use crate::stats::{self, Stats};
use crate::world::World;
use crate::{http, push, upkeep};

/// How often the journal is read while a consumer waits, which bounds the delay of `freshq.push` in SQL.
const POLL: Duration = Duration::from_millis(50);
const RECONNECT: Duration = Duration::from_millis(200);
/// Nudges closer together than this become one.
const NUDGE_GAP: Duration = Duration::from_millis(5);

/// A broker that is connected to its database.
pub struct Broker {
    /// When it started, by the database's clock. The oldest broker leads.
    pub(crate) id: i64,
    pub(crate) config: Config,
    pub(crate) store: Store,
    pub(crate) gatekeeper: Gatekeeper,
    pub(crate) verifier: Option<Verifier>,
    pub(crate) board: Board,
    pub(crate) stats: Arc<Stats>,
    pub(crate) parking: Semaphore,
    /// Rung when a pop parks.
    pub(crate) parked: Notify,
    pub(crate) alerts_queued: Notify,
    pub(crate) stopping: CancellationToken,
    worlds: watch::Sender<Arc<World>>,
}

impl Broker {
    /// Connects to `database_url`, and brings its schema up to date.
    pub async fn connect(config: Config) -> anyhow::Result<Self> {
        config.check()?;
        let store = Store::new(config.database_url.as_deref().context("database_url is not set")?, config.pool_size)?;
        if let Some(url) = config.wakeup_url.as_deref().filter(|url| *url != "off") {
            Store::new(url, 1).context("wakeup_url")?;
        }
        let verifier = Verifier::new(&config)?;
        if let Some(verifier) = &verifier {
            verifier.fetch_keys().await?;
        }
        store.migrate().await?;
        let stats = Arc::new(Stats::default());
        let world = World::read(&store, &config, &stats, None).await?;
        let broker = Self {
            id: world.now().0,
            gatekeeper: Gatekeeper::new(&config),
            parking: Semaphore::new(config.http.max_parked_pops),
            board: Board::default(),
            parked: Notify::new(),
            alerts_queued: Notify::new(),
            stopping: CancellationToken::new(),
            worlds: watch::Sender::new(world.clone()),
            config,
            store,
            verifier,
            stats,
        };
        promises::join(&broker, &world).await?;
        Ok(broker)
    }

    /// Serves until `stop` resolves, then ends parked pops and finishes what is in flight.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let broker = Arc::new(self);
        let signal = async {
            stop.await;
            broker.stopping.cancel();
        };
        let background = tokio::spawn({
            let broker = broker.clone();
            async move { tokio::join!(broker.outlive_worlds(), broker.hear_nudges(), stats::log_periodically(&broker)) }
        });
        tokio::join!(signal, http::serve(&broker, listener));
        background.abort();
        broker.worlds.borrow().end();
    }

    pub(crate) fn world(&self) -> Result<Arc<World>> {
        Some(self.last_world()).filter(|world| !world.has_ended()).ok_or_else(Error::database_away)
    }

    /// The newest world, even if it has ended.
    pub(crate) fn last_world(&self) -> Arc<World> {
        self.worlds.borrow().clone()
    }

    /// A world that has seen every commit so far.
    pub(crate) async fn synced_world(&self) -> Result<Arc<World>> {
        let world = self.world()?;
        world.sync().await?;
        Ok(world)
    }

    pub(crate) fn parked_pops(&self) -> usize {
        self.config.http.max_parked_pops - self.parking.available_permits()
    }

    /// Waits out an outage of the database.
    pub(crate) async fn world_is_back(&self) {
        let _ = self.worlds.subscribe().wait_for(|world| !world.has_ended()).await;
    }

    async fn outlive_worlds(self: &Arc<Self>) {
        loop {
            let world = self.last_world();
            tokio::select! {
                () = world.ended() => {}
                () = self.poll_journal(&world) => {}
                () = self.send_nudges(&world) => {}
                () = push::drain_staged(&world) => {}
                () = promises::monitor(self, &world) => {}
                () = promises::send_alerts(self, &world) => {}
                () = upkeep::run(self, &world) => {}
            }
            let next = loop {
                self.store.reconnect();
                match World::read(&self.store, &self.config, &self.stats, Some(&world)).await {
                    Ok(next) => break next,
                    Err(error) => self.stats.complain("the database is away", &error),
                }
                self.gatekeeper.trip();
                sleep(RECONNECT).await;
            };
            self.gatekeeper.recovered().await;
            self.worlds.send_replace(next);
            tracing::info!("connected to the database again");
        }
    }

    /// With nobody waiting, the monitor's sync each second is enough.
    async fn poll_journal(&self, world: &Arc<World>) {
        loop {
            if self.parked_pops() == 0 {
                self.parked.notified().await;
            }
            sleep(POLL).await;
            if world.follower.age() >= POLL / 2 {
                let _ = world.sync().await;
            }
            world.ledger.lock().wake_due(world.now());
        }
    }

    async fn send_nudges(&self, world: &World) {
        loop {
            world.committed.notified().await;
            if self.board.brokers() > 1 {
                let _ = self.store.nudge(self.id).await;
                sleep(NUDGE_GAP).await;
            } else {
                sleep(POLL).await;
            }
        }
    }

    /// Nudges only shorten the wait for the next poll, so losing them is no error.
    async fn hear_nudges(&self) {
        let url = self.config.wakeup_url.as_ref().or(self.config.database_url.as_ref());
        let Some(url) = url.filter(|url| *url != "off") else { return };
        let nudged = Notify::new();
        let listen = async {
            loop {
                let world = self.last_world();
                let hear = |sender| {
                    if sender != self.id {
                        nudged.notify_one();
                    }
                };
                tokio::select! {
                    lost = Store::listen(url, hear) => tracing::debug!(?lost, "not listening for wake-ups"),
                    () = world.ended() => {}
                }
                let _ = timeout(Duration::from_secs(1), self.world_is_back()).await;
                sleep(RECONNECT).await;
            }
        };
        let follow = async {
            loop {
                nudged.notified().await;
                if let Ok(world) = self.synced_world().await {
                    self.board.hear(&world, self.id);
                }
            }
        };
        tokio::join!(listen, follow);
    }
}
