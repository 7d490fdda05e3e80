//! Backpressure: a queue's gate lets in what its promised group can still start in time.

use std::sync::Arc;
use std::time::Duration;

use freshq_admission::{Admission, Decision};
use freshq_engine::Session;
use freshq_engine::model::{GroupId, IdMap, Queue, QueueId};
use freshq_freshness::Gate;
use parking_lot::RwLock;

use super::controller::{ControllerStats, stats_of, unlimited};
use crate::error::{Error, Result};

/// Up to this share is added to `Retry-After`, so that producers which were refused together come back apart.
const RETRY_JITTER: f64 = 0.2;

#[derive(Clone)]
pub(crate) struct GateTerms {
    pub(crate) queue: Arc<Queue>,
    /// The group whose promise is the tightest.
    pub(crate) group: GroupId,
    /// This broker's share of it.
    pub(crate) gate: Gate,
}

struct OpenGate {
    admission: Admission,
    terms: GateTerms,
}

#[derive(Default)]
pub(crate) struct Gates(RwLock<IdMap<QueueId, OpenGate>>);

impl Gates {
    /// None removes the queue's gate.
    pub(crate) fn set(&self, queue: QueueId, terms: Option<GateTerms>) {
        let mut gates = self.0.write();
        let old = gates.remove(&queue);
        let Some(terms) = terms else { return };
        // The old controller is kept for the sake of its counters.
        let admission = old.map_or_else(unlimited, |old| old.admission);
        let Gate { credit, rate, .. } = terms.gate;
        admission.controller().bucket().reset(burst_of(terms.gate), rate, credit, admission.now());
        gates.insert(queue, OpenGate { admission, terms });
    }

    pub(crate) fn queues(&self) -> Vec<QueueId> {
        self.0.read().keys().copied().collect()
    }

    /// `refused_for` is told the group whose promise refuses the messages.
    pub(super) fn pass(
        &self,
        session: &Session,
        queue: &Queue,
        cost: u64,
        refused_for: impl FnOnce(&str),
    ) -> Result<()> {
        let gates = self.0.read();
        let Some(OpenGate { admission, terms }) = gates.get(&queue.id) else { return Ok(()) };
        // A batch that is larger than the whole burst gets in when the bucket is full, and is not refused for ever.
        let charged = cost.min(burst_of(terms.gate));
        if let Decision::Admitted(_) = admission.controller().try_admit(charged, admission.now()) {
            return Ok(());
        }
        let Some(group) = session.catalog().group(terms.group).filter(|group| !group.is_paused()) else {
            return Ok(());
        };
        group.count_refused(cost, session.now());
        refused_for(group.name());
        Err(Error::Throttled {
            reason: format!(
                "group {:?} could not keep its promise with more messages in {:?}",
                group.name(),
                queue.name
            ),
            retry_after: Duration::from_secs_f64(terms.gate.retry_after * (1.0 + RETRY_JITTER * fastrand::f64())),
        })
    }

    pub(super) fn stats(&self) -> Vec<ControllerStats> {
        let stats = |open: &OpenGate| ControllerStats {
            kind: "promise",
            tenant: Some(open.terms.queue.tenant),
            queue: open.terms.queue.name.clone(),
            stats: stats_of(&open.admission),
        };
        self.0.read().values().map(stats).collect()
    }
}

fn burst_of(gate: Gate) -> u64 {
    gate.burst.max(1.0) as u64
}
