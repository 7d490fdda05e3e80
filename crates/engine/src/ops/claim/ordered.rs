//! A claim on ordered queues: it reads the messages of its reservations, and then writes their cursors.

use std::sync::Arc;

use freshq_protocol::Time;

use super::task::{Claimed, PAUSE_AFTER_REFUSAL_SECONDS, PAUSE_WHILE_BLOCKED_SECONDS, PAUSE_WHILE_LOCKED};
use crate::commit::Outcome;
use crate::error::{Error, Result};
use crate::group::backlog::ClaimEnding;
use crate::group::ordered::{ClaimPlan, Reservation};
use crate::group::{Group, Terms};
use crate::memory::SMALL_BYTES;
use crate::model::{Commit, CursorUpdate, Lease, LeaseId};
use crate::ops::delivery::{Delivery, Run};
use crate::session::Session;
use crate::storage::{ReadEnd, SpanRead, StorageError};

/// A reservation, and how it will be released.
pub(in crate::ops) struct Slot {
    group: Arc<Group>,
    reservation: Reservation,
    ending: ClaimEnding,
    is_locked: bool,
}

impl Slot {
    pub(in crate::ops) fn new(group: &Arc<Group>, reservation: Reservation, now: Time) -> Self {
        // This stands if the claim fails half-way.
        let ending = ClaimEnding::PausedUntil(now.plus(PAUSE_AFTER_REFUSAL_SECONDS));
        Self { group: group.clone(), reservation, ending, is_locked: false }
    }

    fn end_with(&mut self, outcome: Outcome<()>, now: Time) {
        self.is_locked = outcome == Outcome::Locked;
        self.ending = match outcome {
            Outcome::Locked => ClaimEnding::PausedUntil(now.plus(PAUSE_WHILE_LOCKED.as_secs_f64())),
            Outcome::Stale if !self.has_cursor_changed() => {
                ClaimEnding::PausedUntil(now.plus(PAUSE_AFTER_REFUSAL_SECONDS))
            }
            Outcome::Stale | Outcome::Applied(()) => ClaimEnding::Free,
        };
    }

    fn has_cursor_changed(&self) -> bool {
        let known = self.group.read(|state| state.cursor(self.reservation.key.partition));
        known.is_none_or(|known| known.cursor != self.reservation.cursor)
    }
}

pub(in crate::ops) struct OrderedClaim {
    pub(in crate::ops) slots: Vec<Slot>,
    pub(in crate::ops) terms: Terms,
    /// Whether its lease counts as a worker.
    pub(in crate::ops) is_worker: bool,
}

struct PlannedDelivery {
    slot: usize,
    run: Run,
    planned_at: Time,
}

/// Moves a cursor past messages that are not for its group.
struct PlannedSkip {
    slot: usize,
    update: CursorUpdate,
}

struct PlannedDeadLetter {
    slot: usize,
    commit: Commit,
}

/// What is to be done for the slots, each named by its index.
#[derive(Default)]
struct Plans {
    deliveries: Vec<PlannedDelivery>,
    skips: Vec<PlannedSkip>,
    dead_letters: Vec<PlannedDeadLetter>,
    /// Retention has deleted all that was reserved on these.
    emptied: Vec<usize>,
    /// Why a partition gave nothing. The pop fails with this if no other partition gives anything.
    failure: Option<Error>,
}

impl OrderedClaim {
    pub(in crate::ops) async fn run(mut self, session: Arc<Session>) -> Result<Claimed> {
        let outcome = self.claim(&session).await;
        let now = session.now();
        for Slot { group, reservation, ending, .. } in self.slots {
            group.change(now, |state| state.release(reservation.key.partition, reservation.span().len(), ending, now));
        }
        outcome
    }

    async fn claim(&mut self, session: &Session) -> Result<Claimed> {
        let spans: Vec<_> = self.slots.iter().map(|slot| slot.reservation.span()).collect();
        let read = session.reader.read(&spans).await?;
        let mut plans = Plans::default();
        for (index, read) in read.spans.into_iter().enumerate() {
            self.plan(session, index, read, &mut plans);
        }

        let lease = self.new_lease(&plans.deliveries);
        let runs = self.write_cursors(session, lease, plans.deliveries, plans.skips).await?;
        // The runs are committed, so from here on nothing may make the pop fail.
        for PlannedDeadLetter { slot, commit } in plans.dead_letters {
            let outcome = Box::pin(self.write_dead_letter(session, slot, commit)).await;
            plans.failure = outcome.err().or(plans.failure);
        }
        if !plans.emptied.is_empty() {
            let outcome = Box::pin(self.reread(session, &plans.emptied)).await;
            plans.failure = outcome.err().or(plans.failure);
        }

        if runs.is_empty() {
            return match plans.failure {
                Some(error) => Err(error),
                None if self.slots.iter().any(|slot| slot.is_locked) => Ok(Claimed::Locked),
                None => Ok(Claimed::Nothing),
            };
        }
        let lease = self.terms.is_lease().then_some(lease);
        Ok(Claimed::Delivery(Delivery { lease, runs, room: read.room }))
    }

    fn plan(&mut self, session: &Session, index: usize, read: SpanRead, plans: &mut Plans) {
        let now = session.now();
        let Slot { reservation, ending, .. } = &mut self.slots[index];
        if read.segments.is_empty() {
            match read.end {
                ReadEnd::Complete => plans.emptied.push(index),
                ReadEnd::Damaged(damage) => {
                    session.context.stats().complain("a partition is blocked", &damage);
                    *ending = ClaimEnding::PausedUntil(now.plus(PAUSE_WHILE_BLOCKED_SECONDS));
                    plans.failure = Some(StorageError::from(damage).into());
                }
                ReadEnd::NoRoomFor(bytes) if bytes > SMALL_BYTES => *ending = ClaimEnding::NeedsOwnReply,
                // It was this partition's turn, but cached partitions filled the reply. It gets the next one alone.
                ReadEnd::NoRoomFor(_) | ReadEnd::NotReached if index == 0 => *ending = ClaimEnding::NeedsOwnReply,
                ReadEnd::NoRoomFor(_) | ReadEnd::NotReached => *ending = ClaimEnding::Free,
            }
            return;
        }
        match reservation.plan(&read.segments, now) {
            ClaimPlan::Deliver(messages) => {
                let run = Run::ordered(reservation, messages, read.segments, now);
                plans.deliveries.push(PlannedDelivery { slot: index, run, planned_at: now });
            }
            ClaimPlan::Skip(update) => plans.skips.push(PlannedSkip { slot: index, update }),
            ClaimPlan::DeadLetter(update, letter) => {
                let commit = Commit { cursor_updates: vec![update], dead_letters: vec![letter], ..Commit::whole() };
                plans.dead_letters.push(PlannedDeadLetter { slot: index, commit });
            }
            ClaimPlan::WaitUntil(time) => *ending = ClaimEnding::PausedUntil(time),
        }
    }

    fn new_lease(&self, deliveries: &[PlannedDelivery]) -> Lease {
        let is_for_one_message = matches!(deliveries, [only] if only.run.messages.len() == 1);
        let first = deliveries.first().map_or(0, |first| first.slot);
        Lease { id: LeaseId::random(is_for_one_message), group: self.slots[first].group.id() }
    }

    /// Returns the runs whose cursors were written.
    async fn write_cursors(
        &mut self,
        session: &Session,
        lease: Lease,
        deliveries: Vec<PlannedDelivery>,
        skips: Vec<PlannedSkip>,
    ) -> Result<Vec<Run>> {
        let mut updates = Vec::with_capacity(deliveries.len() + skips.len());
        for PlannedDelivery { slot, run, planned_at } in &deliveries {
            updates.push(self.slots[*slot].reservation.deliver(&run.messages, lease.id, self.terms, *planned_at));
        }
        updates.extend(skips.iter().map(|skip| skip.update.clone()));
        let outcomes = session.committer.update_cursors(updates).await?;
        let (delivery_outcomes, skip_outcomes) = outcomes.split_at(deliveries.len());

        let now = session.now();
        for (skip, outcome) in skips.iter().zip(skip_outcomes) {
            self.slots[skip.slot].end_with(*outcome, now);
        }
        let mut runs = Vec::with_capacity(deliveries.len());
        for (PlannedDelivery { slot, run, .. }, outcome) in deliveries.into_iter().zip(delivery_outcomes) {
            let slot = &mut self.slots[slot];
            slot.end_with(*outcome, now);
            if !outcome.is_applied() {
                continue;
            }
            if self.terms.is_lease() {
                let messages = session.lease_cache.remember(lease.id, &run.messages);
                slot.ending = ClaimEnding::Leased { lease: lease.id, messages, is_worker: self.is_worker };
            }
            runs.push(run);
        }
        Ok(runs)
    }

    async fn write_dead_letter(&mut self, session: &Session, index: usize, commit: Commit) -> Result<()> {
        let slot = &mut self.slots[index];
        let outcome = match session.committer.commit(commit).await {
            Ok(_) => Outcome::Applied(()),
            Err(Error::Storage(StorageError::Locked)) => Outcome::Locked,
            Err(Error::Storage(StorageError::Conflict)) => {
                session.positions.refresh(vec![slot.reservation.key.into()]).await?;
                Outcome::Stale
            }
            Err(error @ Error::Storage(StorageError::Rejected(_))) => {
                slot.ending = ClaimEnding::PausedUntil(session.now().plus(PAUSE_WHILE_BLOCKED_SECONDS));
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        slot.end_with(outcome, session.now());
        Ok(())
    }

    async fn reread(&mut self, session: &Session, indexes: &[usize]) -> Result<()> {
        session
            .positions
            .refresh(indexes.iter().map(|index| self.slots[*index].reservation.key.into()).collect())
            .await?;
        for index in indexes {
            self.slots[*index].end_with(Outcome::Stale, session.now());
        }
        Ok(())
    }
}
