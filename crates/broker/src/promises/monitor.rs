//! The round that each broker makes once a second. It looks only at the groups in which something is happening.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use freshq_engine::model::{GroupId, IdMap, IdSet, QueueId};
use freshq_engine::{Activity, Reading, Session};
use freshq_freshness::Gate;

use super::leader::Leader;
use super::report::{GroupDecision, Report};
use super::shared::Promises;
use crate::admission::{GateTerms, Gatekeeper};
use crate::error::Result;

/// A broker that is alone and at rest skips its rounds for this long, so it makes every fifth. A starting broker looks a
/// little further back for reports, and the engine waits a little longer before it reads the journal unasked.
const LONGEST_REST: Duration = Duration::from_millis(4500);
/// A leader that has gone is missed only after so many rounds.
const ROUNDS_TO_MISS_A_LEADER: usize = 5;

pub(crate) struct Monitor<'a> {
    promises: &'a Promises,
    gatekeeper: &'a Gatekeeper,
    /// Without them it cannot rest, since it would be slow to notice a broker that starts.
    hears_wakeups: bool,
    /// The session of the last round.
    session: Weak<Session>,
    leader: Option<Leader>,
    /// The latest reports to another leader, oldest first. If this broker takes over, those were never read.
    reports_as_follower: VecDeque<Report>,
    last_round: Instant,
    /// When the last round that was not skipped had sent its report.
    reported_at: Option<Instant>,
    /// The queues whose gate may be out of date.
    changed_queues: IdSet<QueueId>,
}

/// One group's gate, for all brokers together.
struct GroupGate {
    group: GroupId,
    gate: Gate,
    offered_rate: f64,
}

impl<'a> Monitor<'a> {
    pub(crate) fn new(promises: &'a Promises, gatekeeper: &'a Gatekeeper, hears_wakeups: bool) -> Self {
        // The first round is a second away, and until then this broker must not take the whole of a shared limit.
        share_limits(promises, gatekeeper);
        Self {
            promises,
            gatekeeper,
            hears_wakeups,
            session: Weak::new(),
            leader: None,
            reports_as_follower: VecDeque::new(),
            last_round: Instant::now(),
            reported_at: None,
            changed_queues: IdSet::default(),
        }
    }

    pub(crate) async fn round(&mut self) -> Result<()> {
        let promises = self.promises;
        if self.reported_at.is_some_and(|at| at.elapsed() < LONGEST_REST) && self.is_at_rest() {
            self.last_round = Instant::now();
            return Ok(());
        }
        self.reported_at = None;
        let session = promises.engine.synced_session().await?;
        self.note_session(&session);
        promises.hear(&session.take_reports());

        let activity = session.take_activity();
        self.changed_queues.extend(activity.iter().map(|active| active.queue));
        let mut report = self.own_report(&activity);
        if promises.is_leader() {
            self.reports_as_follower.drain(..).rev().for_each(|earlier| report.extend_back(earlier));
            let leader = self.leader.get_or_insert_with(|| Leader::new(&session));
            leader.wake(activity.iter().map(|active| active.group));
            leader.decide(promises, &session, &report).await?;
        } else {
            self.follow(&report);
        }
        promises.decisions.lock().take_samples(session.now());
        let decisions = promises.latest_decisions();
        self.update_gates(&session, &decisions, &report);
        share_limits(promises, self.gatekeeper);

        // A broker that is alone only says that it is there.
        if promises.brokers() == 1 {
            report.seen.clear();
            report.demands.clear();
        } else if self.leader.is_some() {
            report.decisions = Some(decisions);
        }
        promises.send_report(&session, &report).await?;
        if promises.brokers() > 1 {
            promises.store.peers().wake(promises.broker_id).await?;
        }
        self.reported_at = Some(Instant::now());
        Ok(())
    }

    fn follow(&mut self, report: &Report) {
        self.leader = None;
        self.promises.peers.lock().mark_used();
        if self.reports_as_follower.len() == ROUNDS_TO_MISS_A_LEADER {
            self.reports_as_follower.pop_front();
        }
        self.reports_as_follower.push_back(report.clone());
    }

    /// With a promise there is no rest, since only the journal tells of messages that were pushed in SQL.
    fn is_at_rest(&self) -> bool {
        let promises = self.promises;
        let Ok(session) = promises.engine.session() else { return false };
        self.hears_wakeups
            && promises.brokers() == 1
            && self.session.ptr_eq(&Arc::downgrade(&session))
            && !session.has_activity()
            && !session.has_reports()
            && !session.catalog().has_promises()
            && promises.decisions.lock().latest.is_empty()
            && promises.heartbeats.lock().current(Instant::now()).is_empty()
            && self.changed_queues.is_empty()
    }

    /// After a failover, ids may stand for other groups and queues.
    fn note_session(&mut self, session: &Arc<Session>) {
        if !self.session.ptr_eq(&Arc::downgrade(session)) {
            self.session = Arc::downgrade(session);
            self.leader = None;
            self.reports_as_follower.clear();
            self.changed_queues.extend(self.gatekeeper.gates.queues());
        }
    }

    fn own_report(&mut self, activity: &[Activity]) -> Report {
        let now = Instant::now();
        let seconds = (now - std::mem::replace(&mut self.last_round, now)).as_secs_f64();
        let mut seen = self.promises.heartbeats.lock().current(now);
        for active in activity.iter().filter(|active| active.reading != Reading::default()) {
            seen.entry(active.group).or_default().reading = active.reading;
        }
        for (group, errors) in self.promises.failures.take_errors() {
            seen.entry(group).or_default().errors = errors;
        }
        Report {
            broker: self.promises.broker_id,
            seconds,
            seen,
            refusals: self.promises.sources.refusals.recent(now),
            commit_seconds: self.promises.commit_seconds(),
            demands: self.gatekeeper.limits.take_demands(seconds),
            decisions: None,
        }
    }

    fn update_gates(&mut self, session: &Session, decisions: &IdMap<GroupId, GroupDecision>, own: &Report) {
        let gated = decisions.iter().filter(|(_, decision)| decision.gate.is_some());
        let busy: IdSet<QueueId> = gated.filter_map(|(id, _)| Some(session.catalog().group(*id)?.queue_id())).collect();
        // The busy queues are looked at once more in the next round, in case they have come to rest by then.
        let changed = std::mem::replace(&mut self.changed_queues, busy.clone());
        for id in changed.union(&busy) {
            let terms = session.catalog().queue(*id).zip(tightest_gate(session, *id, decisions));
            let terms = terms.map(|(queue, tightest)| GateTerms {
                queue,
                group: tightest.group,
                gate: tightest.own_share(own, self.promises.brokers()),
            });
            self.gatekeeper.gates.set(*id, terms);
        }
    }
}

fn share_limits(promises: &Promises, gatekeeper: &Gatekeeper) {
    gatekeeper.limits.share_with(promises.peers.lock().reports().map(|peer| peer.demands.as_slice()));
}

fn tightest_gate(session: &Session, queue: QueueId, decisions: &IdMap<GroupId, GroupDecision>) -> Option<GroupGate> {
    let records =
        session.catalog().groups_of(queue).into_iter().filter(|group| !group.is_paused()).map(|group| group.record());
    let opted_in = records.filter(|group| group.promise.is_some_and(|promise| promise.backpressure));
    let gates = opted_in.filter_map(|group| {
        let decision = decisions.get(&group.id).cloned().unwrap_or_else(|| GroupDecision::at_rest(&group));
        Some(GroupGate { group: group.id, gate: decision.gate?, offered_rate: decision.offered_rate })
    });
    gates.reduce(|a, b| if a.gate.tighter(b.gate) == a.gate { a } else { b })
}

impl GroupGate {
    /// Each broker takes the share that it has of the recent demand.
    fn own_share(&self, own: &Report, brokers: usize) -> Gate {
        if brokers == 1 {
            return self.gate;
        }
        let offered_here = own.seen.get(&self.group).map_or(0.0, |seen| seen.reading.arrived + seen.reading.refused);
        // A broker that was offered nothing keeps a little, for the producer that comes next.
        let floor = 1.0 + 0.02 * self.offered_rate;
        let share = ((offered_here / own.seconds + floor) / (self.offered_rate + brokers as f64 * floor)).min(1.0);
        let Gate { burst, credit, rate, retry_after } = self.gate;
        Gate { burst: burst * share, credit: credit * share, rate: rate * share, retry_after }
    }
}
