use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use freshq_engine::model::{GroupId, IdMap};
use freshq_protocol::{Heartbeat, ScalerHeartbeat};

use super::report::{Consumer, ConsumerId, Seen};

/// A consumer that has missed three heartbeats is gone.
const LONGEST_SILENCE: Duration = Duration::from_millis(1700);
/// A heartbeat tells the busy time since the one before. A consumer's first is taken to cover this long.
const FIRST_PERIOD: Duration = Duration::from_secs(1);
/// Two that arrive close together must not make a consumer look many times as busy as it is.
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// Past this many in one group, further consumers are not counted.
const MOST_CONSUMERS: usize = 100_000;

/// The consumers and scalers whose heartbeats come to this broker.
#[derive(Default)]
pub(super) struct Heartbeats(IdMap<GroupId, BTreeMap<ConsumerId, Heard>>);

struct Heard {
    at: Instant,
    sender: Sender,
}

enum Sender {
    Consumer(Consumer),
    Scaler,
}

impl Heartbeats {
    pub(super) fn hear(&mut self, group: GroupId, beat: &Heartbeat, now: Instant) {
        let last = self.forget(group, beat.consumer);
        let seconds = last.map_or(FIRST_PERIOD, |last| SHORTEST_PERIOD.max(now - last.at)).as_secs_f64();
        let consumer = Consumer { workers: beat.workers, busy: beat.busy_seconds / seconds, autoscale: beat.autoscale };
        if !beat.leaving {
            self.remember(group, beat.consumer, Heard { at: now, sender: Sender::Consumer(consumer) });
        }
    }

    pub(super) fn hear_scaler(&mut self, group: GroupId, beat: &ScalerHeartbeat, now: Instant) {
        self.forget(group, beat.scaler);
        if !beat.leaving {
            self.remember(group, beat.scaler, Heard { at: now, sender: Sender::Scaler });
        }
    }

    /// Forgets those that have fallen silent, and returns the rest.
    pub(super) fn current(&mut self, now: Instant) -> IdMap<GroupId, Seen> {
        self.0.retain(|_, senders| {
            senders.retain(|_, heard| now - heard.at < LONGEST_SILENCE);
            !senders.is_empty()
        });
        let mut by_group = IdMap::<GroupId, Seen>::default();
        for (group, senders) in &self.0 {
            let seen = by_group.entry(*group).or_default();
            for (id, heard) in senders {
                match heard.sender {
                    Sender::Consumer(consumer) => _ = seen.consumers.insert(*id, consumer),
                    Sender::Scaler => _ = seen.scalers.insert(*id),
                }
            }
        }
        by_group
    }

    fn forget(&mut self, group: GroupId, id: ConsumerId) -> Option<Heard> {
        self.0.get_mut(&group)?.remove(&id)
    }

    fn remember(&mut self, group: GroupId, id: ConsumerId, heard: Heard) {
        let senders = self.0.entry(group).or_default();
        if senders.len() < MOST_CONSUMERS {
            senders.insert(id, heard);
        }
    }
}
