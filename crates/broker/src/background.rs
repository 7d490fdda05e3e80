//! The broker's loops. Each is a task of its own, so one that is slow holds up no other, and one that panics is
//! started again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use freshq_engine::Retention;
use freshq_store::Peers;
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};

use crate::alerts::Webhook;
use crate::error::Result;
use crate::moves;
use crate::promises::Monitor;
use crate::services::Services;
use crate::upkeep::{self, JournalTrimmer};

const MONITOR_EVERY: Duration = Duration::from_secs(1);
const TRIM_JOURNAL_EVERY: Duration = Duration::from_secs(5);
const CHORES_AT_REST_EVERY: Duration = Duration::from_secs(60);
/// Failures that come within this long share a statement.
const SHORTEST_FAILURE_GAP: Duration = Duration::from_millis(20);
const RESTART_AFTER: Duration = Duration::from_secs(1);
const SHORTEST_WAKEUP_GAP: Duration = Duration::from_millis(5);
/// A longer gap would make wake-ups useless, since a broker with a waiting pop reads the journal unasked each 50 ms.
const LONGEST_WAKEUP_GAP: Duration = Duration::from_millis(40);
/// The look that a wake-up causes takes two or three round trips, so this leaves a peer idle for most of each gap.
const ROUND_TRIPS_BETWEEN_WAKEUPS: u32 = 8;
/// While a broker is alone, it looks only this often whether a commit needs a wake-up after all.
const WAKEUP_GAP_WHILE_ALONE: Duration = Duration::from_millis(50);

/// The loops run until the result is dropped.
pub(crate) fn start(services: &Arc<Services>) -> JoinSet<()> {
    let mut loops = Loops { services, tasks: JoinSet::new() };
    loops.supervise("sessions", async |services| services.engine.keep_connected().await);
    loops.supervise("monitor", monitor);
    loops.supervise("failures", record_failures);
    loops.supervise("old failures", purge_failures);
    loops.supervise("alerts", send_alerts);
    loops.supervise("published keys", fetch_keys);
    loops.supervise("sending wake-ups", send_wakeups);
    loops.supervise("hearing wake-ups", hear_wakeups);
    loops.supervise("log", log_figures);
    loops.supervise("moves", moves::keep_running);
    loops.supervise("retention", retention);
    loops.supervise("trash", empty_trash);
    loops.supervise("statistics", fold_statistics);
    loops.supervise("history", record_history);
    loops.supervise("old ids", purge_ids);
    loops.supervise("idle partitions", remove_idle_partitions);
    loops.supervise("journal", trim_journal);
    loops.tasks
}

struct Loops<'a> {
    services: &'a Arc<Services>,
    tasks: JoinSet<()>,
}

impl Loops<'_> {
    /// A loop returns only if the settings turn it off, and is then not started again.
    fn supervise<F>(&mut self, name: &'static str, run: impl Fn(Arc<Services>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let services = self.services.clone();
        self.tasks.spawn(async move {
            while AssertUnwindSafe(run(services.clone())).catch_unwind().await.is_err() {
                tracing::error!(name, "a background loop has failed, and starts again");
                sleep(RESTART_AFTER).await;
            }
        });
    }
}

/// Paces a loop, and logs its failures.
struct Rounds<'a> {
    services: &'a Services,
    ticks: Interval,
    failure: &'static str,
    last_chore: Option<Chore>,
}

/// A round of work that succeeded.
struct Chore {
    began_at: Instant,
    /// How many changes the engine had made by then.
    changes: u64,
}

impl Chore {
    fn makes_needless(&self, next: &Self) -> bool {
        self.changes == next.changes && next.began_at - self.began_at < CHORES_AT_REST_EVERY
    }
}

impl<'a> Rounds<'a> {
    fn new(services: &'a Services, period: Duration, failure: &'static str) -> Self {
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { services, ticks, failure, last_chore: None }
    }

    /// Waits for the next round, and runs `work` in it.
    async fn next(&mut self, work: impl Future<Output = Result<()>>) {
        self.ticks.tick().await;
        self.run(work).await;
    }

    /// The same, but only the leading broker does the work.
    async fn next_as_leader(&mut self, work: impl Future<Output = Result<()>>) {
        let promises = &self.services.promises;
        self.next(async { if promises.is_leader() { work.await } else { Ok(()) } }).await;
    }

    /// The same for work that changes leave behind. While this broker is alone and makes none, it is seldom done.
    async fn next_after_changes(&mut self, work: impl Future<Output = Result<()>>) {
        self.ticks.tick().await;
        let Services { engine, promises, .. } = self.services;
        let is_alone = promises.brokers() == 1;
        let this = Chore { began_at: Instant::now(), changes: engine.change_count() };
        let is_needless = is_alone && self.last_chore.as_ref().is_some_and(|last| last.makes_needless(&this));
        if is_needless {
            return;
        }
        let has_succeeded = promises.is_leader() && self.run(work).await;
        self.last_chore = (is_alone && has_succeeded).then_some(this);
    }

    /// Returns whether it succeeded.
    async fn run(&self, work: impl Future<Output = Result<()>>) -> bool {
        work.await.inspect_err(|error| self.services.engine.stats().complain(self.failure, error)).is_ok()
    }
}

async fn monitor(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, MONITOR_EVERY, "cannot measure the groups");
    let mut monitor = Monitor::new(&services.promises, &services.gatekeeper, services.wakeup_source.is_some());
    loop {
        rounds.next(monitor.round()).await;
        services.telemetry.take_reading();
    }
}

async fn record_failures(services: Arc<Services>) {
    loop {
        services.engine.failures().added().await;
        if let Err(error) = services.promises.failures.record().await {
            services.engine.stats().complain("cannot record why messages failed", &error);
        }
        sleep(SHORTEST_FAILURE_GAP).await;
    }
}

async fn purge_failures(services: Arc<Services>) {
    let period = services.config.upkeep.idle_partitions_every;
    let mut rounds = Rounds::new(&services, period, "the purge of old failures failed");
    loop {
        rounds.next_as_leader(upkeep::purge_failures_and_replays(&services.store)).await;
    }
}

async fn retention(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, services.config.upkeep.retention_every, "retention failed");
    let mut retention = Retention::default();
    loop {
        rounds.next_as_leader(async { Ok(retention.round(&services.engine.session()?).await?) }).await;
    }
}

async fn empty_trash(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, services.config.upkeep.retention_every, "emptying the trash failed");
    loop {
        rounds.next_after_changes(upkeep::empty_trash(&services.store)).await;
    }
}

async fn fold_statistics(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, services.config.upkeep.statistics_every, "statistics failed");
    loop {
        rounds.next_after_changes(async { Ok(services.store.upkeep().fold_statistics().await?) }).await;
    }
}

async fn record_history(services: Arc<Services>) {
    let Services { store, engine, promises, config, .. } = &*services;
    let mut rounds = Rounds::new(&services, config.upkeep.history_every, "history failed");
    loop {
        let record = async { upkeep::record_history(store, &*engine.session()?, promises, &config.upkeep).await };
        rounds.next_as_leader(record).await;
    }
}

async fn purge_ids(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, services.config.upkeep.dedup_purge_every, "the purge of old ids failed");
    loop {
        rounds.next_as_leader(upkeep::purge_ids(&services.store)).await;
    }
}

async fn remove_idle_partitions(services: Arc<Services>) {
    let config = &services.config.upkeep;
    let mut rounds = Rounds::new(&services, config.idle_partitions_every, "removing idle partitions failed");
    loop {
        rounds.next_as_leader(upkeep::remove_idle_partitions(&services.store, config.idle_partitions_kept)).await;
    }
}

async fn trim_journal(services: Arc<Services>) {
    let mut rounds = Rounds::new(&services, TRIM_JOURNAL_EVERY, "trimming the journal failed");
    let mut trimmer = JournalTrimmer::default();
    loop {
        rounds.next_after_changes(trimmer.round(&services.store)).await;
    }
}

async fn log_figures(services: Arc<Services>) {
    let telemetry = &services.telemetry;
    loop {
        let before = telemetry.totals();
        sleep(services.config.upkeep.log_every).await;
        telemetry.log(&telemetry.totals().since(&before), services.store.pool_status());
    }
}

async fn send_alerts(services: Arc<Services>) {
    let Some(url) = &services.config.alert_webhook else { return };
    match Webhook::new(&services, url) {
        Ok(webhook) => webhook.keep_sending().await,
        Err(error) => tracing::error!(%error, "no alert can be sent to the webhook"),
    }
}

async fn fetch_keys(services: Arc<Services>) {
    if let Some(verifier) = &services.verifier {
        verifier.keep_fetching_keys().await;
    }
}

/// A wake-up only shortens the other brokers' wait for their next look at the journal, so losing one is no error.
async fn send_wakeups(services: Arc<Services>) {
    loop {
        services.engine.wakeup_wanted().await;
        if services.promises.brokers() > 1 {
            let asked = Instant::now();
            let _ = services.store.peers().wake(services.promises.broker_id()).await;
            sleep(wakeup_gap(asked.elapsed())).await;
        } else {
            sleep(WAKEUP_GAP_WHILE_ALONE).await;
        }
    }
}

/// Wake-ups that would be closer together than this become one. Each makes every other broker read the journal, so
/// the gap grows when the database is slow to answer.
fn wakeup_gap(round_trip: Duration) -> Duration {
    (round_trip * ROUND_TRIPS_BETWEEN_WAKEUPS).clamp(SHORTEST_WAKEUP_GAP, LONGEST_WAKEUP_GAP)
}

async fn hear_wakeups(services: Arc<Services>) {
    let Some(source) = &services.wakeup_source else { return };
    let woken = Notify::new();
    let woken_by = |sender| {
        if sender != services.promises.broker_id() {
            woken.notify_one();
        }
    };
    let listen = async {
        loop {
            let lost = Peers::listen(source, &woken_by).await;
            tracing::debug!(?lost, "not listening for wake-ups");
            sleep(RESTART_AFTER).await;
        }
    };
    let follow = async {
        loop {
            woken.notified().await;
            if let Ok(session) = services.engine.synced_session().await {
                services.promises.hear(&session.take_reports());
            }
        }
    };
    tokio::join!(listen, follow);
}
