//! What brokers tell each other each second. Brokers of different releases read it, so its JSON must stay.

use std::collections::{BTreeMap, BTreeSet};

use freshq_engine::Reading;
use freshq_engine::model::{GroupId, IdMap};
use freshq_freshness::{Errors, Gate, Recent};
use freshq_protocol::{Figures, Verdict};
use serde::{Deserialize, Serialize};

use crate::admission::{Demand, QueueRefusal};

/// When a broker started, by the database's clock. The lowest leads.
pub(super) type BrokerId = i64;
/// A consumer process names itself with a random number.
pub(super) type ConsumerId = u64;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Report {
    pub(super) broker: BrokerId,
    /// How long a time it covers.
    pub(super) seconds: f64,
    pub(super) seen: IdMap<GroupId, Seen>,
    /// These two cover the last ten seconds.
    pub(super) refusals: Vec<QueueRefusal>,
    pub(super) commit_seconds: f64,
    /// Under the rate limits that brokers share.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) demands: Vec<Demand>,
    /// From the leader alone.
    #[serde(rename = "rulings")]
    pub(super) decisions: Option<IdMap<GroupId, GroupDecision>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Seen {
    pub(super) reading: Reading,
    /// The consumers that send heartbeats.
    pub(super) consumers: BTreeMap<ConsumerId, Consumer>,
    /// The programs that start and stop consumers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) scalers: BTreeSet<ConsumerId>,
    #[serde(skip_serializing_if = "Errors::is_empty")]
    pub(super) errors: Errors,
}

impl Report {
    /// Makes it cover an earlier report of the same broker too, which no leader has taken in.
    pub(super) fn extend_back(&mut self, earlier: Self) {
        self.seconds += earlier.seconds;
        for (group, mut earlier) in earlier.seen {
            let seen = self.seen.entry(group).or_default();
            seen.reading.add_rates(&earlier.reading, 1.0);
            seen.reading.add_troubles(&earlier.reading);
            earlier.errors.add_all(&seen.errors);
            seen.errors = earlier.errors;
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) workers: u32,
    /// The workers that were in a handler, on average.
    pub(super) busy: f64,
    pub(super) autoscale: bool,
}

/// What the leader made of a group.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct GroupDecision {
    pub(super) figures: Figures,
    pub(super) verdict: Option<Verdict>,
    pub(super) gate: Option<Gate>,
    /// Messages offered a second, to all brokers.
    pub(super) offered_rate: f64,
    pub(super) autoscalers: Vec<ConsumerId>,
    /// Workers that do not follow the verdict.
    pub(super) fixed_workers: u32,
    pub(super) scalers: Vec<ConsumerId>,
    pub(super) recent: Recent,
}
