use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use freshq_engine::model::{GroupId, IdMap};
use freshq_protocol::Heartbeat;

use super::report::{Consumer, ConsumerId};

/// A consumer that has missed three heartbeats is gone.
const LONGEST_SILENCE: Duration = Duration::from_millis(1700);
/// A heartbeat tells the busy time since the one before. A consumer's first is taken to cover this long.
const FIRST_PERIOD: Duration = Duration::from_secs(1);
/// Two that arrive close together must not make a consumer look many times as busy as it is.
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// Past this many in one group, further consumers are not counted.
const MOST_CONSUMERS: usize = 100_000;

/// The consumers whose heartbeats come to this broker.
#[derive(Default)]
pub(super) struct Heartbeats(IdMap<GroupId, BTreeMap<ConsumerId, Heard>>);

struct Heard {
    at: Instant,
    consumer: Consumer,
}

impl Heartbeats {
    pub(super) fn hear(&mut self, group: GroupId, beat: &Heartbeat, now: Instant) {
        let consumers = self.0.entry(group).or_default();
        let last = consumers.remove(&beat.consumer);
        let seconds = last.map_or(FIRST_PERIOD, |last| SHORTEST_PERIOD.max(now - last.at)).as_secs_f64();
        if !beat.leaving && consumers.len() < MOST_CONSUMERS {
            let consumer =
                Consumer { workers: beat.workers, busy: beat.busy_seconds / seconds, autoscale: beat.autoscale };
            consumers.insert(beat.consumer, Heard { at: now, consumer });
        }
    }

    /// Forgets those that have fallen silent, and returns the rest.
    pub(super) fn current(&mut self, now: Instant) -> IdMap<GroupId, BTreeMap<ConsumerId, Consumer>> {
        self.0.retain(|_, consumers| {
            consumers.retain(|_, heard| now - heard.at < LONGEST_SILENCE);
            !consumers.is_empty()
        });
        let without_times = |consumers: &BTreeMap<ConsumerId, Heard>| {
            consumers.iter().map(|(id, heard)| (*id, heard.consumer)).collect()
        };
        self.0.iter().map(|(group, consumers)| (*group, without_times(consumers))).collect()
    }
}
