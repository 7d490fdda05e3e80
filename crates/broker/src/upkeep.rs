//! Background chores. Each runs on the leading broker, in short statements, for as long as it finds work.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::{Figures, Time};
use freshq_store::{Expiry, Queue, Sweep};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::error::Result;
use crate::promises::{SAMPLED_SECONDS, Sample};
use crate::sync::JOURNAL_KEPT;
use crate::world::World;

const JOURNAL_EVERY: Duration = Duration::from_secs(5);

pub(crate) async fn run(broker: &Broker, world: &Arc<World>) {
    let (config, store, trimmed) = (&broker.config.upkeep, &world.store, Mutex::default());
    tokio::join!(
        every(broker, config.retention_every, "retention failed", || retention(world)),
        every(broker, config.statistics_every, "statistics failed", || async { Ok(store.fold_statistics().await?) }),
        every(broker, config.history_every, "history failed", || history(broker, world)),
        every(broker, config.dedup_purge_every, "the purge of hashes failed", || drain(|| store.purge_hashes())),
        every(broker, config.idle_partitions_every, "removing idle partitions failed", || {
            drain(|| store.remove_idle_partitions(config.idle_partitions_kept))
        }),
        every(broker, JOURNAL_EVERY, "trimming the journal failed", || trim_journal(world, &trimmed)),
    );
}

async fn every<F: Future<Output = Result<()>>>(
    broker: &Broker,
    period: Duration,
    failure: &'static str,
    chore: impl Fn() -> F,
) {
    loop {
        tokio::time::sleep(period).await;
        if broker.board.is_led_by(broker.id)
            && let Err(error) = chore().await
        {
            broker.stats.complain(failure, &error);
        }
    }
}

async fn drain<F: Future<Output = freshq_store::Result<bool>>>(step: impl Fn() -> F) -> Result<()> {
    while step().await? {}
    Ok(())
}

async fn retention(world: &Arc<World>) -> Result<()> {
    let expires = |queue: &&Arc<Queue>| queue.options.expiry().or(queue.options.consumed_expiry()).is_some();
    let queues: Vec<_> = world.ledger.lock().catalog.all().filter(expires).cloned().collect();
    for queue in queues {
        for group in &queue.groups {
            while queue.options.max_wait_time_seconds > 0 && world.dead_letter_overdue(&queue, group).await? {}
        }
        let before = |age: Option<u32>| age.map_or(Time::EPOCH, |seconds| world.now().plus(-f64::from(seconds)));
        let expiry = Expiry {
            any_before: before(queue.options.expiry()),
            consumed_before: before(queue.options.consumed_expiry()),
            dedup_window_seconds: queue.options.dedup_window_seconds,
        };
        let mut place = Some(Sweep::default());
        while let Some(after) = place {
            place = world.store.expire(queue.id, expiry, after).await?;
        }
    }
    drain(|| world.store.empty_trash()).await
}

/// Goes on from the last row that it deleted, and now and then from the start, for a commit that came late.
async fn trim_journal(world: &World, trimmed: &Mutex<Option<String>>) -> Result<()> {
    let mut after = trimmed.lock().take().filter(|_| fastrand::u8(..60) > 0).unwrap_or_else(|| "0".to_owned());
    while let Some(last) = world.store.trim_journal(JOURNAL_KEPT, &after).await? {
        after = last;
    }
    *trimmed.lock() = Some(after);
    Ok(())
}

/// One row for each queue that was active in the period.
async fn history(broker: &Broker, world: &World) -> Result<()> {
    let (config, now) = (&broker.config.upkeep, world.now());
    let (queues, mut rows) = (Vec::from_iter(world.ledger.lock().catalog.all().cloned()), Vec::new());
    let changed = world.store.queues_changed_since_history().await?;
    for queue in queues {
        let sampled = queue.groups.iter().filter_map(|group| {
            let samples = broker.board.samples(group.id, now.plus(-config.history_every.as_secs_f64()));
            Some((group.name.clone(), json!(sum_up(&samples, config.history_every)?)))
        });
        let groups: serde_json::Map<_, _> = sampled.collect();
        if !groups.is_empty() || changed.contains(&queue.id) {
            rows.push((queue.id, Value::Object(groups)));
        }
    }
    Ok(world.store.record_history(&rows, config.history_every, config.history_kept).await?)
}

/// The worst moment, with the mean rates.
fn sum_up(samples: &[Sample], period: Duration) -> Option<Sample> {
    let worst = samples.iter().max_by(|a, b| a.figures.oldest_seconds.total_cmp(&b.figures.oldest_seconds))?;
    let seconds = period.as_secs_f64().min(SAMPLED_SECONDS.into()).max(samples.len() as f64);
    let mean = |rate: fn(&Figures) -> f64| samples.iter().map(|sample| rate(&sample.figures)).sum::<f64>() / seconds;
    let figures =
        Figures { arrival_rate: mean(|f| f.arrival_rate), throughput: mean(|f| f.throughput), ..worst.figures };
    Some(Sample { at: samples.last()?.at, figures, ..*worst })
}
