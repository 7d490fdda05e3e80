use freshq_protocol::Time;

use super::tables::{Entry, Log, Tables};
use crate::model::{Offset, QueueId};
use crate::storage::types::{Expiry, IdRun, OldestMessage, SweepPlace};

impl Tables {
    pub(super) fn oldest_message(&self, queue: QueueId) -> Option<OldestMessage> {
        let created_at = self.logs_of(queue).filter_map(sweep_place).min()?.oldest;
        Some(OldestMessage { queue, created_at })
    }

    pub(super) fn forget_ids(&mut self, queue: QueueId, created_before: Time) {
        for log in self.logs.values_mut().filter(|log| log.partition.queue == queue) {
            log.spent.retain(|run| run.created_at >= created_before);
        }
    }

    /// One step takes one partition.
    pub(super) fn expire(&mut self, queue: QueueId, expiry: Expiry, after: SweepPlace) -> Option<SweepPlace> {
        let is_due =
            |place: &SweepPlace| *place > after && place.oldest < expiry.any_before.max(expiry.consumed_before);
        let place = self.logs_of(queue).filter_map(sweep_place).filter(is_due).min()?;
        let positions = self.positions_on(place.partition).map(|position| position.cursor.position);
        let open = self.ranges.iter().filter(|(key, _)| key.cursor.partition == place.partition);
        let passed_by_all = positions.chain(open.map(|(_, range)| range.first)).min().unwrap_or(Offset(0));

        let log = self.logs.get_mut(&place.partition)?;
        let retained_before = log.segments.len();
        while let Some(segment) = log.segments.pop_front_if(|segment| {
            let is_consumed = segment.created_at < expiry.consumed_before && segment.end() <= passed_by_all;
            segment.created_at < expiry.any_before || is_consumed
        }) {
            if segment.created_at.plus(expiry.dedup_window_seconds.into()) > self.now {
                let ids = segment.frames.ids().to_vec();
                log.spent.push(IdRun { first: segment.first, created_at: segment.created_at, ids });
            }
        }
        if log.segments.len() < retained_before {
            let first_retained = log.first_retained();
            log.cancelled.retain(|offset| *offset >= first_retained);
            let mut ranges = Vec::new();
            self.ranges.retain(|key, range| {
                if key.cursor.partition != place.partition || range.first >= first_retained {
                    return true;
                }
                ranges.push(*key);
                range.deleted_before = first_retained;
                range.version = range.version.next();
                range.end() > first_retained || range.leased_until().is_some_and(|until| until > self.now)
            });
            self.journal.push(Entry::for_all(vec![place.partition], ranges));
        }
        Some(place)
    }
}

fn sweep_place(log: &Log) -> Option<SweepPlace> {
    Some(SweepPlace { oldest: log.segments.front()?.created_at, partition: log.partition.id })
}
