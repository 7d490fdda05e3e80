//! The chores of the leading broker. Each goes on in short statements for as long as it finds work.

use std::collections::BTreeMap;
use std::time::Duration;

use freshq_engine::model::QueueId;
use freshq_engine::{JOURNAL_KEPT, Session};
use freshq_protocol::Figures;
use freshq_store::{JournalPlace, QueueSample, Store};
use serde_json::{Map, Value, json};

use crate::config::UpkeepConfig;
use crate::error::Result;
use crate::promises::{Promises, SAMPLED_SECONDS, Sample};

const FAILURES_KEPT: Duration = Duration::from_secs(7 * 86_400);

pub(crate) async fn purge_failures_and_replays(store: &Store) -> Result<()> {
    while store.upkeep().purge_failures_and_replays(FAILURES_KEPT).await? {}
    Ok(())
}

pub(crate) async fn purge_ids(store: &Store) -> Result<()> {
    while store.upkeep().purge_ids().await? {}
    Ok(())
}

pub(crate) async fn empty_trash(store: &Store) -> Result<()> {
    while store.upkeep().empty_trash().await? {}
    Ok(())
}

pub(crate) async fn remove_idle_partitions(store: &Store, idle: Duration) -> Result<()> {
    while store.upkeep().remove_idle_partitions(idle).await? {}
    Ok(())
}

#[derive(Default)]
pub(crate) struct JournalTrimmer {
    place: JournalPlace,
    rounds: u32,
}

impl JournalTrimmer {
    /// Going on from the last deleted entry skips the dead ones. But a commit that came late can leave an entry
    /// before that place, so one round in this many begins at the start.
    const START_OVER_EVERY: u32 = 60;

    pub(crate) async fn round(&mut self, store: &Store) -> Result<()> {
        self.rounds = self.rounds.wrapping_add(1);
        if self.rounds.is_multiple_of(Self::START_OVER_EVERY) {
            self.place = JournalPlace::default();
        }
        while let Some(place) = store.upkeep().trim_journal(JOURNAL_KEPT, &self.place).await? {
            self.place = place;
        }
        Ok(())
    }
}

/// Writes one row for each queue that was active in the last period, or whose size has changed.
pub(crate) async fn record_history(
    store: &Store,
    session: &Session,
    promises: &Promises,
    config: &UpkeepConfig,
) -> Result<()> {
    let mut queues = BTreeMap::<QueueId, Map<String, Value>>::new();
    for queue in store.upkeep().queues_with_outdated_history().await? {
        queues.entry(queue).or_default();
    }
    let since = session.now().plus(-config.history_every.as_secs_f64());
    for group in promises.sampled_groups().into_iter().filter_map(|id| session.catalog().group(id)) {
        if let Some(summed) = sum_up(&promises.samples(group.id(), since), config.history_every) {
            queues.entry(group.queue_id()).or_default().insert(group.name().to_string(), json!(summed));
        }
    }
    let rows: Vec<_> = queues.into_iter().map(|(queue, groups)| QueueSample { queue, groups: groups.into() }).collect();
    Ok(store.upkeep().record_history(&rows, config.history_every, config.history_kept).await?)
}

/// The worst moment of a period, with its mean rates.
fn sum_up(samples: &[Sample], period: Duration) -> Option<Sample> {
    let worst = samples.iter().max_by(|a, b| a.figures.oldest_seconds.total_cmp(&b.figures.oldest_seconds))?;
    // A second without a sample was idle, unless it is so long ago that its sample was dropped.
    let seconds = period.as_secs_f64().min(SAMPLED_SECONDS.into()).max(samples.len() as f64);
    let figures = Figures {
        arrival_rate: samples.iter().map(|sample| sample.figures.arrival_rate).sum::<f64>() / seconds,
        throughput: samples.iter().map(|sample| sample.figures.throughput).sum::<f64>() / seconds,
        ..worst.figures
    };
    Some(Sample { at: samples.last()?.at, figures, ..*worst })
}
