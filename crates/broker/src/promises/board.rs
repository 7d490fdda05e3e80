//! What the brokers and consumers have said lately.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshq_freshness::{Gate, share};
use freshq_protocol::{Figures, Heartbeat, Time, Verdict};
use freshq_store::{Group, GroupId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ledger::Reading;
use crate::world::World;

/// A broker or a consumer that has been silent for three of its periods is gone.
const BROKER_SILENCE: Duration = Duration::from_millis(3200);
const CONSUMER_SILENCE: Duration = Duration::from_millis(1700);
/// For how long the samples of an active group, one a second, are kept in memory.
pub(crate) const SAMPLED_SECONDS: u32 = 900;
const CONSUMERS_MAX: usize = 100_000;

/// What one broker tells the others each second.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Report {
    pub(super) broker: i64,
    pub(super) seconds: f64,
    pub(super) seen: HashMap<GroupId, Seen>,
    /// From the leader alone.
    pub(super) rulings: Option<HashMap<GroupId, Ruling>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Seen {
    pub(super) reading: Reading,
    /// The consumers that send heartbeats.
    pub(super) consumers: BTreeMap<u64, Consumer>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) workers: u32,
    /// The workers that were in a handler, on average.
    pub(super) busy: f64,
    pub(super) autoscale: bool,
}

/// The leader's word on a group.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ruling {
    pub(super) figures: Figures,
    pub(super) verdict: Option<Verdict>,
    pub(super) gate: Option<Gate>,
    /// Messages offered a second, to all brokers.
    pub(super) offered_rate: f64,
    pub(super) autoscalers: Vec<u64>,
    /// Workers that do not follow the verdict.
    pub(super) fixed_workers: u32,
}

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
pub(crate) struct Board {
    peers: AtomicUsize,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    reports: HashMap<i64, (Instant, Report)>,
    consumers: HashMap<GroupId, BTreeMap<u64, (Instant, Consumer)>>,
    rulings: HashMap<GroupId, Ruling>,
    samples: HashMap<GroupId, VecDeque<Sample>>,
}

impl Board {
    pub(crate) fn brokers(&self) -> usize {
        1 + self.peers.load(Relaxed)
    }

    pub(crate) fn is_led_by(&self, broker: i64) -> bool {
        self.notes.lock().reports.keys().all(|peer| *peer >= broker)
    }

    /// Takes in the reports that the last syncs brought.
    pub(crate) fn hear(&self, world: &World, own_id: i64) {
        let (texts, mut notes) = (std::mem::take(&mut *world.follower.reports.lock()), self.notes.lock());
        let reports = texts.iter().filter_map(|text| serde_json::from_str::<Report>(text).ok());
        for mut report in reports.filter(|report| report.broker != own_id) {
            if let Some(rulings) = report.rulings.take().filter(|_| report.broker < own_id) {
                notes.rulings = rulings;
            }
            notes.reports.insert(report.broker, (Instant::now(), report));
        }
        notes.reports.retain(|_, (heard, _)| heard.elapsed() < BROKER_SILENCE);
        self.peers.store(notes.reports.len(), Relaxed);
    }

    pub(super) fn peer_reports(&self) -> Vec<Report> {
        self.notes.lock().reports.values().map(|(_, report)| report.clone()).collect()
    }

    pub(super) fn heartbeat(&self, group: &Group, beat: &Heartbeat) -> Option<u32> {
        let notes = &mut *self.notes.lock();
        let consumers = notes.consumers.entry(group.id).or_default();
        let seconds = consumers.remove(&beat.consumer).map_or(1.0, |(last, _)| last.elapsed().as_secs_f64().max(0.05));
        if !beat.leaving && consumers.len() < CONSUMERS_MAX {
            let consumer =
                Consumer { workers: beat.workers, busy: beat.busy_seconds / seconds, autoscale: beat.autoscale };
            consumers.insert(beat.consumer, (Instant::now(), consumer));
        }
        let (promise, ruling) = (group.promise?, notes.rulings.get(&group.id));
        let desired =
            ruling.and_then(|ruling| ruling.verdict.as_ref()).map_or(promise.min_workers, |v| v.desired_workers);
        let others = ruling.iter().flat_map(|ruling| &ruling.autoscalers).filter(|other| **other != beat.consumer);
        let (members, rank) = (others.clone().count() + 1, others.filter(|other| **other < beat.consumer).count());
        Some(share(
            desired.saturating_sub(ruling.map_or(0, |ruling| ruling.fixed_workers)),
            members as u32,
            rank as u32,
        ))
    }

    /// The consumers whose heartbeats come to this broker.
    pub(super) fn consumers(&self) -> HashMap<GroupId, BTreeMap<u64, Consumer>> {
        let mut notes = self.notes.lock();
        notes
            .consumers
            .values_mut()
            .for_each(|consumers| consumers.retain(|_, (heard, _)| heard.elapsed() < CONSUMER_SILENCE));
        notes.consumers.retain(|_, consumers| !consumers.is_empty());
        let without_times =
            |consumers: &BTreeMap<_, (Instant, _)>| consumers.iter().map(|(id, (_, c))| (*id, *c)).collect();
        notes.consumers.iter().map(|(group, consumers)| (*group, without_times(consumers))).collect()
    }

    pub(super) fn ruling(&self, group: GroupId) -> Option<Ruling> {
        self.notes.lock().rulings.get(&group).cloned()
    }

    pub(super) fn rulings(&self) -> HashMap<GroupId, Ruling> {
        self.notes.lock().rulings.clone()
    }

    pub(super) fn rule(&self, rulings: HashMap<GroupId, Ruling>) {
        self.notes.lock().rulings = rulings;
    }

    /// The promise has changed, so the last verdict no longer applies.
    pub(super) fn forget_verdict(&self, group: GroupId) {
        self.notes.lock().rulings.entry(group).and_modify(|ruling| ruling.verdict = None);
    }

    pub(super) fn take_samples(&self, now: Time) {
        let Notes { rulings, samples, .. } = &mut *self.notes.lock();
        for (group, ruling) in rulings {
            let desired_workers = ruling.verdict.as_ref().map(|verdict| verdict.desired_workers);
            samples.entry(*group).or_default().push_back(Sample { at: now, figures: ruling.figures, desired_workers });
        }
        samples.retain(|_, samples| {
            while samples.pop_front_if(|sample| now.since(sample.at) > f64::from(SAMPLED_SECONDS)).is_some() {}
            !samples.is_empty()
        });
    }

    /// Seconds in which the group was idle have no sample.
    pub(crate) fn samples(&self, group: GroupId, since: Time) -> Vec<Sample> {
        self.notes
            .lock()
            .samples
            .get(&group)
            .into_iter()
            .flatten()
            .filter(|sample| sample.at >= since)
            .copied()
            .collect()
    }
}
