//! What this broker knows of the promises, for requests and for its own loops.

use std::sync::Arc;
use std::time::Instant;

use freshq_engine::model::{GroupId, GroupRecord, IdMap, Queue};
use freshq_engine::storage::StorageError;
use freshq_engine::{Engine, Session};
use freshq_freshness::{Keeper, lag_seconds, share};
use freshq_protocol::{Figures, GroupReport, GroupStatus, Heartbeat, Promise, ScalerHeartbeat, State, Time, Verdict};
use freshq_store::Store;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::backlog::DueBacklog;
use super::decisions::{Decisions, Sample};
use super::failures::Failures;
use super::heartbeats::Heartbeats;
use super::peers::PeerReports;
use super::report::{BrokerId, ConsumerId, GroupDecision, Report};
use super::surroundings::{Measured, Surroundings};
use crate::admission::Refusals;
use crate::error::{Error, Result};
use crate::telemetry::Telemetry;

pub(crate) struct Promises {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Store,
    pub(super) broker_id: BrokerId,
    pub(super) has_webhook: bool,
    pub(super) peers: Mutex<PeerReports>,
    pub(super) heartbeats: Mutex<Heartbeats>,
    pub(super) decisions: Mutex<Decisions>,
    pub(crate) alert_queued: Notify,
    pub(super) sources: Sources,
    pub(crate) failures: Failures,
    /// What the database said to this broker's last report, if it refused that.
    write_error: Mutex<Option<String>>,
}

/// The other parts of the broker that a diagnosis draws on.
pub(crate) struct Sources {
    pub(crate) refusals: Arc<Refusals>,
    pub(crate) telemetry: Arc<Telemetry>,
}

impl Promises {
    /// Learns of the other brokers, and makes this one known to them.
    pub(crate) async fn join(engine: &Arc<Engine>, store: &Store, sources: Sources, has_webhook: bool) -> Result<Self> {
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
            sources,
            failures: Failures::new(engine, store),
            write_error: Mutex::default(),
        };
        promises.hear(&store.peers().recent_reports().await?);
        let report = Report { broker: broker_id, seconds: 1.0, ..Report::default() };
        // A database that takes no writes just now must not keep a broker from starting.
        let _ = promises.send_report(&session, &report).await;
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

    /// Whether the database took this broker's last report, or at least did not refuse it.
    pub(crate) fn is_database_writable(&self) -> bool {
        self.write_error.lock().is_none()
    }

    /// As the leader last measured them. They are zero for a group at rest.
    pub(crate) fn latest_figures(&self, group: GroupId) -> Figures {
        self.decisions.lock().latest.get(&group).map(|decision| decision.figures).unwrap_or_default()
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

    /// Returns the scaler's share of the desired workers, if its group has a promise.
    pub(crate) fn scaler_heartbeat(&self, group: &GroupRecord, beat: &ScalerHeartbeat) -> Option<u32> {
        let promise = group.promise?;
        self.heartbeats.lock().hear_scaler(group.id, beat, Instant::now());
        let decision = self.decisions.lock().latest.get(&group.id).cloned().unwrap_or_default();
        Some(share_among(desired_workers(&decision, promise), &decision.scalers, beat.scaler))
    }

    /// What this broker and its peers have seen lately.
    pub(crate) fn surroundings(&self) -> Surroundings {
        let mut surroundings = Surroundings::default();
        surroundings.database.write_error = self.write_error.lock().clone();
        surroundings.add(&self.sources.refusals.recent(Instant::now()), self.commit_seconds());
        for report in self.peers.lock().reports() {
            surroundings.add(&report.refusals, report.commit_seconds);
        }
        surroundings
    }

    /// The group's backlog as it is now, with the leader's latest rates and verdict, and what they come to.
    pub(crate) fn group_report(
        &self,
        queue: &Queue,
        group: &GroupRecord,
        backlog: &DueBacklog,
        surroundings: &Surroundings,
    ) -> GroupReport {
        let latest = self.decisions.lock().latest.get(&group.id).cloned();
        let is_at_rest = backlog.depth == 0 && group.promise_state == State::Kept;
        let decision = latest.or_else(|| is_at_rest.then(|| GroupDecision::at_rest(group)));
        let is_measured = decision.is_some();
        let decision = decision.unwrap_or_default();
        let figures = Figures {
            depth: backlog.depth,
            oldest_seconds: backlog.oldest_seconds,
            lag_seconds: lag_seconds(backlog.depth as f64, decision.figures.throughput, backlog.oldest_seconds),
            ..decision.figures
        };
        let recent = &decision.recent;
        let verdict = group.promise.map(|promise| {
            let on_time_share =
                recent.on_time_share(promise.max_lag_seconds, backlog.depth as f64, backlog.oldest_seconds);
            match decision.verdict {
                _ if backlog.is_paused => Verdict { on_time_share, ..Keeper::while_paused(&promise) },
                Some(verdict) => verdict,
                None => unmeasured(group, promise, on_time_share),
            }
        });
        let status = GroupStatus {
            queue: queue.name.clone(),
            group: group.name.clone(),
            figures,
            promise: group.promise,
            verdict,
        };
        surroundings.report(Measured { queue, group, backlog, recent: is_measured.then_some(recent) }, status)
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

    /// A report is the one write that a broker makes whatever its clients do, so it also shows whether writes are taken.
    pub(super) async fn send_report(&self, session: &Session, report: &Report) -> Result<()> {
        let outcome = self.store.peers().report(session.writer(), &json!(report).to_string()).await;
        *self.write_error.lock() = match &outcome {
            Err(StorageError::Failed(answer)) => Some(format!("the database answers: {answer}")),
            _ => None,
        };
        Ok(outcome?)
    }

    /// What a commit has taken lately or, if that is longer, what the oldest push has waited for one.
    pub(super) fn commit_seconds(&self) -> f64 {
        let mean = self.sources.telemetry.recent().work.four_numbers().commit_millis / 1e3;
        mean.max(self.engine.last_session().push_delay().as_secs_f64())
    }
}

/// The consumers that follow the promise share what the others do not cover.
fn workers_for(beat: &Heartbeat, decision: &GroupDecision, promise: Promise) -> u32 {
    let uncovered = desired_workers(decision, promise).saturating_sub(decision.fixed_workers);
    share_among(uncovered, &decision.autoscalers, beat.consumer)
}

fn desired_workers(decision: &GroupDecision, promise: Promise) -> u32 {
    decision.verdict.as_ref().map_or(promise.min_workers, |verdict| verdict.desired_workers)
}

/// In the order of their ids. The one that asks need not be among the known members yet.
fn share_among(workers: u32, known: &[ConsumerId], asking: ConsumerId) -> u32 {
    let others = || known.iter().filter(|other| **other != asking);
    let rank = others().filter(|other| **other < asking).count();
    share(workers, others().count() as u32 + 1, rank as u32)
}

fn unmeasured(group: &GroupRecord, promise: Promise, on_time_share: f64) -> Verdict {
    Verdict {
        state: group.promise_state,
        reason: Keeper::caveat(&promise).unwrap_or_else(|| "not measured yet".to_owned()),
        desired_workers: promise.min_workers,
        on_time_share,
    }
}
