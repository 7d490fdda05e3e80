//! `maxWaitTimeSeconds`: a message that has waited too long becomes a dead letter.

use std::sync::Arc;

use freshq_protocol::Time;
use freshq_store::{Group, Guard, Queue, Span};

use super::moves::Step;
use super::trouble;
use crate::error::Result;
use crate::ledger::Entry;
use crate::world::World;

const PARTITIONS_PER_STEP: usize = 50;
const MESSAGES_PER_PARTITION: i64 = 200;
const BYTES_PER_STEP: usize = 8 << 20;

impl World {
    /// One bounded step. True if it dead-lettered anything.
    pub(crate) async fn dead_letter_overdue(self: &Arc<Self>, queue: &Queue, group: &Group) -> Result<bool> {
        let (now, seconds) = (self.now(), queue.options.max_wait_time_seconds);
        let before = now.plus(-f64::from(seconds));
        let (spans, cursors): (Vec<_>, Vec<_>) = {
            let mut ledger = self.ledger.lock();
            let behind = ledger.book(group.id).into_iter().flat_map(|book| book.behind());
            let overdue =
                behind.take_while(|(_, track)| track.oldest < before).filter(|(_, t)| !t.cursor.is_leased(now));
            let span =
                |partition, from, next: i64| Span { partition, from, to: next.min(from + MESSAGES_PER_PARTITION) };
            let spans = overdue.map(|(id, track)| (span(id, track.cursor.position, track.next), track.cursor.clone()));
            spans.take(PARTITIONS_PER_STEP).unzip()
        };
        let mut steps = Vec::new();
        for ((span, cursor), found) in spans.iter().zip(cursors).zip(self.read_spans(&spans, BYTES_PER_STEP).await?) {
            let mut segments = found.unwrap_or_default();
            segments.retain(|segment| segment.at < before);
            let Some(end) = segments.last().map(|last| last.offsets().end.min(span.to)) else { continue };
            let guard = if cursor.lease == 0 { Guard::Any } else { Guard::Passed };
            let mut step = Step::new((group.id, span.partition), guard, cursor.clone());
            for (entry, _) in Entry::after(&cursor, &group.name, &segments).take_while(|(entry, _)| entry.offset < end)
            {
                step.dead_letter(entry, &segments, 0, format!("it waited more than {seconds} s (maxWaitTimeSeconds)"));
            }
            let next = &mut step.change.cursor;
            trouble::advance(next, end);
            (next.lease, next.lease_end, next.until) = (0, 0, Time::EPOCH);
            steps.push(step);
        }
        Ok(self.take_steps(steps).await?.contains(&true))
    }
}
