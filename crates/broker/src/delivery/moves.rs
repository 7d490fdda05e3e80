//! Writing cursors, for claims, acks and extensions alike.

use std::sync::Arc;

use freshq_protocol::Time;
use freshq_store::{Cursor, CursorMove, Frames, GroupId, Guard, NewDeadLetter, PartitionId, Riders, Segment};

use crate::error::Result;
use crate::ledger::Entry;
use crate::push::{Duplicates, Incoming, Outcome};
use crate::world::World;

/// A change to a cursor, with what the ledger is told once it has been applied.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) change: CursorMove,
    pub(crate) dead_letters: Vec<NewDeadLetter>,
    /// When the message at the new position was created, if that is known.
    pub(crate) oldest: Option<Time>,
    pub(crate) completed: usize,
    pub(crate) late: usize,
}

impl Step {
    pub(crate) fn new((group, partition): (GroupId, PartitionId), guard: Guard, cursor: Cursor) -> Self {
        let change = CursorMove { group, partition, guard, cursor };
        Self { change, dead_letters: Vec::new(), oldest: None, completed: 0, late: 0 }
    }

    pub(crate) fn pair(&self) -> (GroupId, PartitionId) {
        self.change.key()
    }

    /// Copies `entry` out of `segments`. False if retention has deleted it.
    pub(super) fn dead_letter(&mut self, entry: Entry, segments: &[Arc<Segment>], retries: u32, error: String) -> bool {
        let holder = segments.get(segments.partition_point(|segment| segment.offsets().end <= entry.offset));
        let Some(segment) = holder.filter(|segment| segment.first <= entry.offset) else { return false };
        let ((group, partition), mut frames) = (self.pair(), Frames::default());
        frames.push(segment.frame(entry.offset));
        let (offset, created_at) = (entry.offset, entry.at);
        self.dead_letters.push(NewDeadLetter { group, partition, offset, created_at, retries, frames, error });
        true
    }
}

impl World {
    /// Applies each step by itself, and says which were applied. The tracks of the others are read again.
    pub(crate) async fn take_steps(self: &Arc<Self>, steps: Vec<Step>) -> Result<Vec<bool>> {
        let pairs: Vec<_> = steps.iter().map(Step::pair).collect();
        let is_plain: Vec<_> = steps.iter().map(|step| step.dead_letters.is_empty()).collect();
        let (plain, burdened): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.dead_letters.is_empty());
        let mut plain = if plain.is_empty() { Vec::new() } else { self.write_steps(plain).await? }.into_iter();
        let burdened = burdened.into_iter().map(|step| self.take_together(vec![step], &[], Duplicates::Skip));
        let burdened = futures_util::future::try_join_all(burdened).await?;
        let mut burdened = burdened.iter().map(|outcome| matches!(outcome, Outcome::Placed(_)));
        let applied = is_plain.into_iter().filter_map(|is| if is { plain.next() } else { burdened.next() });
        let applied: Vec<_> = applied.collect();
        let lost = pairs.into_iter().zip(&applied).filter(|(_, applied)| !**applied);
        self.refresh(lost.map(|(pair, _)| pair).collect()).await?;
        Ok(applied)
    }

    /// Applies the steps and appends the messages, or does neither.
    pub(crate) async fn take_together(
        self: &Arc<Self>,
        mut steps: Vec<Step>,
        messages: &[Incoming<'_>],
        duplicates: Duplicates,
    ) -> Result<Outcome> {
        let riders = Riders {
            moves: steps.iter().map(|step| step.change.clone()).collect(),
            dead_letters: steps.iter_mut().flat_map(|step| std::mem::take(&mut step.dead_letters)).collect(),
            ..Riders::default()
        };
        let mut job = self.push_job(messages, duplicates, Some(riders)).await?;
        job.steps = steps;
        self.write_push(job).await
    }

    pub(crate) fn note_steps<'a>(&self, steps: impl Iterator<Item = &'a Step>) {
        let (mut ledger, now, mut completed) = (self.ledger.lock(), self.now(), 0);
        for step in steps {
            let CursorMove { group, partition, cursor, .. } = &step.change;
            let Some(book) = ledger.book(*group) else { continue };
            let has_more = book.track(*partition).is_some_and(|track| track.next > cursor.position);
            let cached = || has_more.then(|| self.caches.segments.time_of(*partition, cursor.position)).flatten();
            book.moved(
                *partition,
                Cursor { version: cursor.version + 1, ..cursor.clone() },
                step.oldest.or_else(cached),
                now,
            );
            book.meter.reading.completed += step.completed as f64;
            book.meter.reading.late += step.late as f64;
            completed += step.completed;
            if step.completed > 0 {
                self.caches.segments.drop_before(*partition, ledger.passed_by_all(*group, *partition));
            }
        }
        self.stats.completed(completed);
    }
}

/// How many of these messages have waited longer than their group's promise.
pub(super) fn count_late(entries: &[Entry], queue: &freshq_store::Queue, group: GroupId, now: Time) -> usize {
    let promise = queue.group_with_id(group).and_then(|group| group.promise);
    let allowed = promise.map(|promise| promise.max_lag_seconds + f64::from(queue.options.delayed_processing));
    allowed.map_or(0, |allowed| entries.partition_point(|entry| now.since(entry.at) > allowed))
}
