//! What this broker knows of the promises, for requests and for its own loops.

use std::sync::Arc;
use std::time::Instant;

use freshq_engine::Engine;
use freshq_engine::model::{GroupId, GroupRecord, IdMap, Queue};
use freshq_freshness::{Keeper, lag_seconds, share};
use freshq_protocol::{Figures, GroupStatus, Heartbeat, Promise, State, Time, Verdict};
use freshq_store::Store;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::backlog::DueBacklog;
use super::decisions::{Decisions, Sample};
use super::heartbeats::Heartbeats;
use super::peers::PeerReports;
use super::report::{BrokerId, GroupDecision, Report};
use crate::error::{Error, Result};

pub(crate) struct Promises {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Store,
    pub(super) broker_id: BrokerId,
    pub(super) has_webhook: bool,
    pub(super) peers: Mutex<PeerReports>,
    pub(super) heartbeats: Mutex<Heartbeats>,
    pub(super) decisions: Mutex<Decisions>,
    pub(super) alert_queued: Notify,
}

impl Promises {
    /// Learns of the other brokers, and makes this one known to them.
    pub(crate) async fn join(engine: &Arc<Engine>, store: &Store, has_webhook: bool) -> Result<Self> {
        let session = engine.session()?;
        let broker_id = session.now().0;
        let promises = Self {
            engine: engine.clone(),
            store: store.clone(),
            broker_id,
            has_webhook,
            peers: Mutex::new(PeerReports::new(broker_id)),
            heartbeats: Mutex::default(),
            decisions: Mutex::default(),
            alert_queued: Notify::new(),
        };
        promises.hear(&store.peers().recent_reports().await?);
        let report = Report { broker: broker_id, seconds: 1.0, ..Report::default() };
        // A database that takes no writes just now must not keep a broker from starting.
        let _ = store.peers().report(session.writer(), &json!(report).to_string()).await;
        let _ = store.peers().wake(broker_id).await;
        Ok(promises)
    }

    pub(crate) fn broker_id(&self) -> i64 {
        self.broker_id
    }

    pub(crate) fn brokers(&self) -> usize {
        1 + self.peers.lock().count()
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.peers.lock().is_own_the_oldest()
    }

    /// Takes in what other brokers have reported.
    pub(crate) fn hear(&self, reports: &[String]) {
        let mut peers = self.peers.lock();
        if let Some(decisions) = peers.hear(reports, Instant::now()) {
            self.decisions.lock().latest = decisions;
        }
        self.engine.set_peers(peers.count());
    }

    /// Returns the consumer's share of the desired workers, if its group has a promise.
    pub(crate) fn heartbeat(&self, group: Option<&GroupRecord>, beat: &Heartbeat) -> Result<Option<u32>> {
        if !(0.0..=1e9).contains(&beat.busy_seconds) || beat.workers > 1_000_000 {
            let problem = "busySeconds must be from 0 to a billion, and workers at most a million";
            return Err(Error::Invalid(problem.to_owned()));
        }
        let Some(group) = group else { return Ok(None) };
        self.heartbeats.lock().hear(group.id, beat, Instant::now());
        let decisions = self.decisions.lock();
        let share_of = |promise| match decisions.latest.get(&group.id) {
            Some(decision) => workers_for(beat, decision, promise),
            None => workers_for(beat, &GroupDecision::default(), promise),
        };
        Ok(group.promise.map(share_of))
    }

    /// The group's backlog as it is now, with the leader's latest rates and verdict.
    pub(crate) fn status(&self, queue: &Queue, group: &GroupRecord, backlog: &DueBacklog) -> GroupStatus {
        let latest = self.decisions.lock().latest.get(&group.id).cloned();
        let is_at_rest = backlog.depth == 0 && group.promise_state == State::Kept;
        let decision = latest.or_else(|| is_at_rest.then(|| GroupDecision::at_rest(group))).unwrap_or_default();
        let figures = Figures {
            depth: backlog.depth,
            oldest_seconds: backlog.oldest_seconds,
            lag_seconds: lag_seconds(backlog.depth as f64, decision.figures.throughput, backlog.oldest_seconds),
            ..decision.figures
        };
        let verdict = group.promise.map(|promise| match backlog.is_paused {
            true => Keeper::while_paused(&promise),
            false => decision.verdict.unwrap_or_else(|| unmeasured(group, promise)),
        });
        GroupStatus { queue: queue.name.clone(), group: group.name.clone(), figures, promise: group.promise, verdict }
    }

    /// The group's promise has changed, so the last verdict no longer applies.
    pub(crate) fn forget_verdict(&self, group: GroupId) {
        if let Some(decision) = self.decisions.lock().latest.get_mut(&group) {
            decision.verdict = None;
        }
    }

    pub(crate) fn samples(&self, group: GroupId, since: Time) -> Vec<Sample> {
        self.decisions.lock().samples(group, since)
    }

    /// The groups that may have samples.
    pub(crate) fn sampled_groups(&self) -> Vec<GroupId> {
        self.decisions.lock().sampled_groups()
    }

    pub(super) fn latest_decisions(&self) -> IdMap<GroupId, GroupDecision> {
        self.decisions.lock().latest.clone()
    }
}

/// The consumers that follow the promise share what the others do not cover, in the order of their ids.
fn workers_for(beat: &Heartbeat, decision: &GroupDecision, promise: Promise) -> u32 {
    let desired = decision.verdict.as_ref().map_or(promise.min_workers, |verdict| verdict.desired_workers);
    let others = || decision.autoscalers.iter().filter(|other| **other != beat.consumer);
    let members = others().count() + 1;
    let rank = others().filter(|other| **other < beat.consumer).count();
    share(desired.saturating_sub(decision.fixed_workers), members as u32, rank as u32)
}

fn unmeasured(group: &GroupRecord, promise: Promise) -> Verdict {
    Verdict {
        state: group.promise_state,
        reason: Keeper::caveat(&promise).unwrap_or_else(|| "not measured yet".to_owned()),
        desired_workers: promise.min_workers,
        on_time_share: 1.0,
    }
}
