//! The leader's latest decisions, and the recent past of each group's figures.

use std::collections::VecDeque;

use freshq_engine::model::{GroupId, IdMap};
use freshq_protocol::{Figures, Time};
use serde::{Deserialize, Serialize};

use super::report::GroupDecision;

/// For how long the samples of an active group, one a second, are kept in memory.
pub(crate) const SAMPLED_SECONDS: u32 = 900;
/// How often the samples of groups that have come to rest are cleared out.
const CLEAR_OUT_SECONDS: f64 = 60.0;

/// A group at one moment.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sample {
    pub(crate) at: Time,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    pub(crate) desired_workers: Option<u32>,
}

#[derive(Default)]
pub(super) struct Decisions {
    /// A group at rest has none.
    pub(super) latest: IdMap<GroupId, GroupDecision>,
    samples: IdMap<GroupId, VecDeque<Sample>>,
    cleared_out_at: Time,
}

impl Decisions {
    pub(super) fn take_samples(&mut self, now: Time) {
        for (group, decision) in &self.latest {
            let desired_workers = decision.verdict.as_ref().map(|verdict| verdict.desired_workers);
            self.samples.entry(*group).or_default().push_back(Sample {
                at: now,
                figures: decision.figures,
                desired_workers,
            });
        }
        if now.since(self.cleared_out_at) >= CLEAR_OUT_SECONDS {
            self.cleared_out_at = now;
            self.samples.retain(|_, samples| {
                samples.retain(|sample| now.since(sample.at) <= f64::from(SAMPLED_SECONDS));
                !samples.is_empty()
            });
        }
    }

    /// The seconds in which the group was at rest have no sample.
    pub(super) fn samples(&self, group: GroupId, since: Time) -> Vec<Sample> {
        self.samples.get(&group).into_iter().flatten().filter(|sample| sample.at >= since).copied().collect()
    }

    pub(super) fn sampled_groups(&self) -> Vec<GroupId> {
        self.samples.keys().copied().collect()
    }
}
