//! What all brokers know of producers and of the database, which every group's diagnosis shares.

use std::collections::BTreeMap;

use freshq_engine::model::{GroupRecord, Queue};
use freshq_freshness::{Database, Facts, Pause, Recent, Refused, diagnose};
use freshq_protocol::{GroupReport, GroupStatus, QUEUE_MODE};
use uuid::Uuid;

use super::backlog::DueBacklog;
use crate::admission::QueueRefusal;

#[derive(Default)]
pub(crate) struct Surroundings {
    pub(crate) database: Database,
    /// By tenant and queue.
    pub(crate) refusals: BTreeMap<Uuid, BTreeMap<String, Vec<Refused>>>,
}

/// One group, with what has been measured of it.
pub(super) struct Measured<'a> {
    pub(super) queue: &'a Queue,
    pub(super) group: &'a GroupRecord,
    pub(super) backlog: &'a DueBacklog,
    /// None until the leader has looked at it.
    pub(super) recent: Option<&'a Recent>,
}

impl Surroundings {
    /// Takes in what one broker has seen.
    pub(super) fn add(&mut self, refusals: &[QueueRefusal], commit_seconds: f64) {
        self.database.commit_seconds = self.database.commit_seconds.max(commit_seconds);
        for QueueRefusal { tenant, queue, refused } in refusals {
            let of_queue = self.refusals.entry(*tenant).or_default().entry(queue.clone()).or_default();
            match of_queue.iter_mut().find(|known| known.by == refused.by) {
                Some(known) => known.messages += refused.messages,
                None => of_queue.push(refused.clone()),
            }
        }
    }

    pub(super) fn report(
        &self,
        Measured { queue, group, backlog, recent }: Measured<'_>,
        status: GroupStatus,
    ) -> GroupReport {
        let refusals = self.refusals.get(&queue.tenant).and_then(|queues| queues.get(&queue.name));
        let diagnosis = diagnose(&Facts {
            queue: &queue.name,
            group: &group.name,
            is_ordered: queue.ordered,
            // Only SQS gives a queue labels, and it gives some to each that it creates.
            speaks_sqs: group.name == QUEUE_MODE && !queue.labels.is_empty(),
            pause: queue.paused.then_some(Pause::Queue).or(group.paused.then_some(Pause::Group)),
            has_begun: group.mode.is_some(),
            is_measured: recent.is_some(),
            promise: group.promise,
            verdict: status.verdict.as_ref(),
            figures: status.figures,
            backlog: &backlog.shape,
            recent: recent.unwrap_or(&Recent::default()),
            refusals: refusals.map_or(&[], Vec::as_slice),
            database: &self.database,
        });
        let mut report = GroupReport::new(status, backlog.is_paused);
        report.diagnosis = diagnosis;
        report
    }
}
