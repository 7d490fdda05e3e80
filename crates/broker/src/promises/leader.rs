//! What the leading broker does each second: it decides on the groups that are not at rest, and announces changes.

use std::sync::Arc;

use freshq_engine::model::{GroupId, IdMap, IdSet};
use freshq_engine::{Group, Session};
use freshq_protocol::{Diagnosis, GroupStatus, State, Time};
use freshq_store::StateChange;
use serde_json::json;

use super::alert::Alert;
use super::backlog::{DueBacklog, due_backlogs};
use super::peers::PeerReports;
use super::report::{GroupDecision, Report, Seen};
use super::shared::Promises;
use super::surroundings::{Measured, Surroundings};
use super::watch::Watch;
use crate::error::Result;

pub(super) struct Leader {
    /// They are kept while a group is at rest, since they hold what was learnt of its workers.
    watches: IdMap<GroupId, Watch>,
    /// The groups to decide on in the next round, whether or not anything happens in them.
    awake: IdSet<GroupId>,
}

/// A promise whose state is not the one that was last announced.
struct Change {
    group: GroupId,
    alert: Alert,
}

impl Leader {
    /// A new leader looks at every group once, since the last one may have left a promise half recovered.
    pub(super) fn new(session: &Session) -> Self {
        let catalog = session.catalog();
        let groups = catalog.all_queues().into_iter().flat_map(|queue| catalog.groups_of(queue.id));
        Self { watches: IdMap::default(), awake: groups.map(|group| group.id()).collect() }
    }

    pub(super) fn wake(&mut self, groups: impl Iterator<Item = GroupId>) {
        self.awake.extend(groups);
    }

    pub(super) async fn decide(&mut self, promises: &Promises, session: &Session, own: &Report) -> Result<()> {
        let seen = add_up(own, &mut promises.peers.lock());
        let surroundings = promises.surroundings();
        self.wake(seen.keys().copied());
        let (groups, unscanned): (Vec<_>, Vec<_>) =
            self.awake_groups(session).into_iter().partition(|group| group.is_scanned());
        let backlogs = due_backlogs(session, &groups).await?;

        // A backlog that is only partly known would pass for a recovery, so such a group keeps its last decision.
        let last = promises.latest_decisions();
        let mut decisions: IdMap<GroupId, GroupDecision> =
            unscanned.iter().filter_map(|group| Some((group.id(), last.get(&group.id())?.clone()))).collect();
        let mut changes = Vec::new();
        let nothing = Seen::default();
        for (group, backlog) in groups.iter().zip(backlogs) {
            let record = group.record();
            let seen = seen.get(&record.id).unwrap_or(&nothing);
            let watch = self.watches.entry(record.id).or_default();
            let decision = watch.decide(&record, seen, &backlog, own.seconds, session.now());
            changes.extend(Change::of(group, &decision, &backlog, &surroundings, session.now()));
            if decision.is_at_rest(&record) {
                self.awake.remove(&record.id);
            } else {
                decisions.insert(record.id, decision);
            }
        }
        // A state is recorded before it is served, so whoever has seen it finds it again after a restart.
        announce(promises, &changes).await;
        promises.decisions.lock().latest = decisions;
        Ok(())
    }

    /// Forgets those that have been deleted.
    fn awake_groups(&mut self, session: &Session) -> Vec<Arc<Group>> {
        let mut groups = Vec::with_capacity(self.awake.len());
        self.awake.retain(|id| {
            let Some(group) = session.catalog().group(*id) else {
                self.watches.remove(id);
                return false;
            };
            groups.push(group);
            true
        });
        groups
    }
}

/// What all brokers saw of each group, as if over the time of this broker's report. A peer's last report stands in for
/// one that is late, but its failures have been counted by then.
fn add_up(own: &Report, peers: &mut PeerReports) -> IdMap<GroupId, Seen> {
    let mut sums = own.seen.clone();
    for report in peers.reports() {
        for (group, seen) in &report.seen {
            let sum = sums.entry(*group).or_default();
            sum.reading.add_rates(&seen.reading, own.seconds / report.seconds);
            sum.consumers.extend(&seen.consumers);
            sum.scalers.extend(&seen.scalers);
        }
    }
    for (group, seen) in peers.unused_reports().flat_map(|report| &report.seen) {
        let sum = sums.entry(*group).or_default();
        sum.reading.add_troubles(&seen.reading);
        sum.errors.add_all(&seen.errors);
    }
    peers.mark_used();
    sums
}

impl Change {
    fn of(
        group: &Arc<Group>,
        decision: &GroupDecision,
        backlog: &DueBacklog,
        surroundings: &Surroundings,
        now: Time,
    ) -> Option<Self> {
        let record = group.record();
        let verdict = decision.verdict.as_ref().filter(|verdict| verdict.state != record.promise_state)?;
        let queue = group.queue();
        let status = GroupStatus {
            queue: queue.name.clone(),
            group: record.name.clone(),
            figures: decision.figures,
            promise: record.promise,
            verdict: Some(verdict.clone()),
        };
        let measured = Measured { queue: &queue, group: &record, backlog, recent: Some(&decision.recent) };
        let alert = Alert::new(surroundings.report(measured, status), queue.tenant, record.promise_state, now);
        Some(Self { group: record.id, alert })
    }

    fn log(&self) {
        let GroupStatus { queue, group, verdict, .. } = &self.alert.report.status;
        let Diagnosis { cause, remedy, .. } = &self.alert.report.diagnosis;
        let reason = verdict.as_ref().map(|verdict| &verdict.reason);
        match self.alert.state() {
            State::Kept => tracing::info!(queue, group, reason, "promise kept"),
            state => tracing::warn!(queue, group, reason, cause, remedy, "promise {state}"),
        }
    }
}

/// The database lets one broker alone record a change, and that one logs it and queues its alert.
async fn announce(promises: &Promises, changes: &[Change]) {
    if changes.is_empty() {
        return;
    }
    let to_record = |change: &Change| StateChange {
        group: change.group,
        state: change.alert.state(),
        alert: promises.has_webhook.then(|| json!(change.alert).to_string()),
    };
    match promises.store.alerts().announce(&Vec::from_iter(changes.iter().map(to_record))).await {
        Ok(recorded) => {
            let recorded = IdSet::from_iter(recorded);
            changes.iter().filter(|change| recorded.contains(&change.group)).for_each(Change::log);
            promises.alert_queued.notify_one();
        }
        Err(error) => promises.engine.stats().complain("cannot record a promise's state", &error),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_peers_failures_count_once_whether_its_reports_are_late_or_bunched() {
        let report = r#"{"broker":30,"seconds":1.0,"seen":{"7":{"reading":{"completed":10.0,"failed":1.0}}}}"#;
        let own = Report { seconds: 1.0, ..Report::default() };
        let mut peers = PeerReports::new(20);
        let rounds = [1, 0, 2].map(|reports| {
            peers.hear(&vec![report.to_owned(); reports], Instant::now());
            let reading = add_up(&own, &mut peers)[&GroupId(7)].reading;
            (reading.completed, reading.failed)
        });
        assert_eq!(rounds, [(10.0, 1.0), (10.0, 0.0), (10.0, 2.0)]);
    }
}
