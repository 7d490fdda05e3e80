//! One group's partitions, indexed so that no question costs a walk over them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;

use super::partition::{HoldRules, PartitionState, Readiness, Status};
use super::reach::{Reach, reach};
use super::turns::{Timed, Turns, reindex};
use crate::group::figures::LongestWait;
use crate::group::leased::{LeasedMessages, OpenMessage};
use crate::group::wakeups::Wakeups;
use crate::group::wanted::PopLimits;
use crate::model::{Cursor, Hold, IdMap, IdSet, LeaseId, Offset, Partition, PartitionId, Position};

/// The search for the longest wait looks past this many partitions that are being retried, and then guesses.
const MOST_EXCEPTIONS_SEARCHED: usize = 10_000;

/// Messages after a cursor that were set aside for one claim.
pub(crate) struct Reserved {
    pub(crate) partition: PartitionId,
    pub(crate) name: Arc<str>,
    pub(crate) cursor: Cursor,
    pub(crate) up_to: Offset,
    /// When the message at the cursor was created.
    pub(crate) oldest: Time,
}

impl Reserved {
    pub(crate) fn count(&self) -> usize {
        self.cursor.position.count_to(self.up_to)
    }
}

/// How a reservation ended.
pub(crate) enum ClaimEnding {
    Leased {
        lease: LeaseId,
        /// None if there is no room to remember them.
        messages: Option<Box<LeasedMessages>>,
        /// Whether the lease counts as one worker for as long as it is held.
        is_worker: bool,
    },
    /// The partition is ready again if it has a backlog.
    Free,
    PausedUntil(Time),
    /// Its next segment is too large to share a reply.
    NeedsOwnReply,
}

/// A cursor, with the messages under its lease if they are remembered.
pub(crate) struct CursorView {
    pub(crate) cursor: Cursor,
    pub(crate) leased: Option<Arc<[OpenMessage]>>,
    /// If the message at the cursor is being retried.
    pub(crate) retry_due_at: Option<Time>,
}

#[derive(Default)]
struct HeldLease {
    partitions: IdSet<PartitionId>,
    is_worker: bool,
}

#[derive(Default)]
pub(crate) struct Partitions {
    rules: HoldRules,
    /// Every partition with a backlog, and some without, which spares a read at their next push.
    partitions: IdMap<PartitionId, PartitionState>,
    /// Built when a pop first names a partition.
    by_name: Option<HashMap<Arc<str>, PartitionId>>,
    by_age: BTreeSet<Timed>,
    by_next_change: BTreeSet<Timed>,
    ready: Turns,
    ready_alone: BTreeSet<Timed>,
    last_turn_was_alone: bool,
    leases: IdMap<LeaseId, HeldLease>,
    depth: u64,
    leased: u64,
    retrying: u64,
    runnable: u32,
    worker_leases: usize,
    changed_at: Time,
    wakeups: Wakeups,
}

impl Partitions {
    pub(crate) fn new(rules: HoldRules, now: Time) -> Self {
        Self { rules, changed_at: now, ..Self::default() }
    }

    pub(crate) fn set_rules(&mut self, rules: HoldRules, now: Time) {
        if rules != self.rules {
            self.rules = rules;
            for behind in self.by_age.clone() {
                self.change(behind.partition, now, |_| {});
            }
        }
    }

    pub(crate) fn merge(&mut self, read: Position, now: Time) {
        let partition = read.key.partition;
        if !self.partitions.contains_key(&partition) {
            self.add(partition, read.partition_name);
        }
        self.change(partition, now, |state| {
            let is_current = read.cursor.version >= state.cursor.version;
            if is_current {
                state.cursor = read.cursor;
                state.cursor.drop_hold_of_deleted();
                state.oldest = read.oldest.unwrap_or(now);
            } else if state.depth() == 0 {
                state.oldest = now;
            }
            state.end = state.end.max(read.end);
            if !read.for_others.is_empty() {
                state.exceptions.get_or_insert_default().exclude(read.for_others);
            }
            if let Some(created_at) = read.next_created_at.filter(|_| is_current) {
                state.update_exceptions(now);
                state.exceptions.iter_mut().for_each(|known| known.learn_next(state.cursor.position, created_at));
            }
        });
    }

    pub(crate) fn exclude(&mut self, partition: PartitionId, for_others: Vec<Range<Offset>>, now: Time) {
        self.change(partition, now, |state| state.exceptions.get_or_insert_default().exclude(for_others));
    }

    /// Returns false if it does not know where the group stands on the partition.
    pub(crate) fn appended(
        &mut self,
        partition: &Partition,
        offsets: &Range<Offset>,
        created_at: Time,
        now: Time,
    ) -> bool {
        if !self.partitions.contains_key(&partition.id) {
            if offsets.start > Offset(0) {
                return false;
            }
            self.add(partition.id, partition.name.clone());
        }
        self.change(partition.id, now, |state| {
            // A later segment may have been heard of first.
            if state.depth() == 0 || offsets.contains(&state.cursor.position) {
                state.oldest = created_at;
            }
            state.end = state.end.max(offsets.end);
        });
        true
    }

    /// Returns false if it could not learn when the message now at the cursor was created.
    pub(crate) fn cursor_moved(
        &mut self,
        partition: PartitionId,
        cursor: Cursor,
        oldest: impl FnOnce() -> Option<Time>,
        now: Time,
    ) -> bool {
        let mut is_exact = true;
        self.change(partition, now, |state| {
            if cursor.version <= state.cursor.version {
                return;
            }
            if cursor.position != state.cursor.position && cursor.position < state.end {
                match oldest() {
                    Some(oldest) => state.oldest = oldest,
                    None => is_exact = false,
                }
            }
            state.cursor = cursor;
        });
        is_exact
    }

    /// For an ordered queue. Each partition gives all that it has, up to what is still wanted.
    pub(crate) fn reserve(&mut self, only: Option<&str>, wanted: &mut PopLimits, now: Time) -> Vec<Reserved> {
        self.wake_due(now);
        if let Some(name) = only {
            let partition = self.partition_named(name);
            return Vec::from_iter(partition.and_then(|partition| self.reserve_one(partition, wanted, now)));
        }
        let mut reserved = Vec::new();
        while !wanted.is_met()
            && let Some(partition) = self.next_turn(wanted)
        {
            reserved.extend(self.reserve_one(partition, wanted, now));
        }
        self.pass_on_wakeup(None);
        reserved
    }

    /// Reserves as many of a ready partition's messages as are wanted, and as no other claim has reserved.
    pub(crate) fn reserve_messages(
        &mut self,
        partition: PartitionId,
        wanted: &mut PopLimits,
        now: Time,
    ) -> Option<Reserved> {
        let state =
            self.partitions.get(&partition).filter(|state| state.indexed.is_ready() && wanted.messages() > 0)?;
        let end = state.end.back(state.reserved);
        let Reach { up_to, messages } = reach(&state.cursor, wanted.messages(), end, now);
        wanted.count_messages(messages);
        let count = state.cursor.position.count_to(up_to);
        let reserved =
            Reserved { partition, name: state.name.clone(), cursor: state.cursor.clone(), up_to, oldest: state.oldest };
        self.change(partition, now, |state| state.reserved += count);
        Some(reserved)
    }

    /// Reserves messages that are about to be appended, if they would be ready at once and have nothing before them.
    pub(crate) fn reserve_ahead(&mut self, partition: PartitionId, count: usize, now: Time) -> Option<Reserved> {
        let state = self.partitions.get(&partition)?;
        let is_finished = state.depth() == 0
            && state.reserved == 0
            && state.cursor.hold == Hold::Free
            && state.cursor.redeliveries.is_none();
        if !is_finished || self.rules.hold_seconds > 0 {
            return None;
        }
        let up_to = state.cursor.position + count;
        let reserved =
            Reserved { partition, name: state.name.clone(), cursor: state.cursor.clone(), up_to, oldest: now };
        self.change(partition, now, |state| state.reserved = count);
        Some(reserved)
    }

    pub(crate) fn release(&mut self, partition: PartitionId, count: usize, ending: ClaimEnding, now: Time) {
        if let ClaimEnding::Leased { lease, is_worker: true, .. } = ending
            && let Some(held) = self.leases.get_mut(&lease).filter(|held| !held.is_worker)
        {
            held.is_worker = true;
            self.worker_leases += 1;
        }
        self.change(partition, now, |state| {
            state.reserved = state.reserved.saturating_sub(count);
            state.paused_until = None;
            state.needs_own_reply = matches!(ending, ClaimEnding::NeedsOwnReply);
            match ending {
                ClaimEnding::Leased { messages, .. } => state.leased = messages,
                ClaimEnding::PausedUntil(time) => state.paused_until = Some(time),
                ClaimEnding::Free | ClaimEnding::NeedsOwnReply => {}
            }
        });
    }

    /// Ignored if the lease has ended since they were read.
    pub(crate) fn remember_leased(&mut self, partition: PartitionId, messages: Box<LeasedMessages>) {
        let state = self.partitions.get_mut(&partition);
        if let Some(state) = state.filter(|state| state.indexed.lease == Some(messages.lease)) {
            state.leased = Some(messages);
        }
    }

    pub(crate) fn wake_due(&mut self, now: Time) {
        while let Some(due) = self.by_next_change.first().filter(|next| next.time <= now) {
            self.change(due.partition, now, |_| {});
        }
    }

    pub(crate) fn pass_on_wakeup(&mut self, only: Option<&str>) {
        let Some(name) = only else {
            self.wakeups.any_partition |= self.has_ready();
            return;
        };
        let state = self.partition_named(name).and_then(|partition| self.partitions.get(&partition));
        if let Some(state) = state.filter(|state| state.indexed.is_ready()) {
            self.wakeups.named_partitions.push(state.name.clone());
        }
    }

    pub(crate) fn forget(&mut self, partition: PartitionId, now: Time) {
        // Without a backlog, it leaves every index.
        self.change(partition, now, |state| state.end = Offset(0));
        let Some(forgotten) = self.partitions.remove(&partition) else { return };
        // Its name may have passed to a newer partition.
        if let Some(by_name) = &mut self.by_name
            && by_name.get(&forgotten.name) == Some(&partition)
        {
            by_name.remove(&forgotten.name);
        }
    }

    pub(crate) fn drop_idle(&mut self) {
        self.partitions.retain(|_, state| state.depth() > 0 || state.reserved > 0);
        self.partitions.shrink_to(2 * self.partitions.len());
        if let Some(by_name) = &mut self.by_name {
            by_name.retain(|_, partition| self.partitions.contains_key(partition));
        }
    }

    pub(crate) fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }

    pub(crate) fn cursor(&self, partition: PartitionId) -> Option<CursorView> {
        let state = self.partitions.get(&partition)?;
        let leased = state.leased.as_ref().map(|leased| leased.messages.clone());
        Some(CursorView { cursor: state.cursor.clone(), leased, retry_due_at: state.retry_due_at() })
    }

    pub(crate) fn retry_due_at(&self, partition: PartitionId) -> Option<Time> {
        self.partitions.get(&partition).filter(|_| self.retrying > 0)?.retry_due_at()
    }

    pub(crate) fn retrying(&self) -> u64 {
        self.retrying
    }

    pub(crate) fn position(&self, partition: PartitionId) -> Option<Offset> {
        Some(self.partitions.get(&partition)?.cursor.position)
    }

    pub(crate) fn is_behind_on(&self, partition: PartitionId) -> bool {
        self.partitions.get(&partition).is_some_and(|state| state.depth() > 0)
    }

    pub(crate) fn partitions_under(&self, lease: LeaseId) -> impl Iterator<Item = PartitionId> {
        self.leases.get(&lease).into_iter().flat_map(|held| held.partitions.iter().copied())
    }

    /// The partitions with a backlog.
    pub(crate) fn oldest_first(&self) -> impl ExactSizeIterator<Item = (PartitionId, &PartitionState)> {
        self.by_age.iter().map(|behind| (behind.partition, &self.partitions[&behind.partition]))
    }

    /// Each message is due `delay` seconds after its creation.
    pub(crate) fn longest_wait(&self, delay: f64) -> Option<LongestWait> {
        let mut longest = None::<LongestWait>;
        for (index, (_, state)) in self.oldest_first().enumerate() {
            // Neither this partition nor a later one can have waited since before then.
            let earliest = state.oldest.plus(delay);
            if self.depth == 0 || longest.as_ref().is_some_and(|wait| wait.since <= earliest) {
                break;
            }
            if index == MOST_EXCEPTIONS_SEARCHED {
                let are_all_retries = self.depth == self.retrying;
                return if are_all_retries { longest } else { Some(LongestWait::new(state.name.clone(), earliest)) };
            }
            longest = longest.into_iter().chain(state.longest_wait(delay)).min_by_key(|wait| wait.since);
        }
        longest
    }

    pub(crate) fn known(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        self.by_next_change.first().map(|next| next.time)
    }

    pub(crate) fn depth(&self) -> u64 {
        self.depth
    }

    pub(crate) fn leased(&self) -> u64 {
        self.leased
    }

    pub(crate) fn runnable(&self) -> u32 {
        self.runnable
    }

    pub(crate) fn worker_leases(&self) -> usize {
        self.worker_leases
    }

    pub(crate) fn idle_partitions(&self) -> usize {
        self.partitions.len() - self.by_age.len()
    }

    pub(crate) fn changed_at(&self) -> Time {
        self.changed_at
    }

    fn has_ready(&self) -> bool {
        !self.ready.is_empty() || !self.ready_alone.is_empty()
    }

    /// A message that must travel alone needs a pop that has nothing yet. Such messages get every other pop, so
    /// neither they nor the rest can starve.
    pub(crate) fn next_turn(&mut self, wanted: &PopLimits) -> Option<PartitionId> {
        if !wanted.has_taken_any() {
            let is_their_turn = !self.last_turn_was_alone || self.ready.is_empty();
            let alone = self.ready_alone.first().filter(|_| is_their_turn);
            self.last_turn_was_alone = alone.is_some();
            if let Some(alone) = alone {
                return Some(alone.partition);
            }
        }
        self.ready.next()
    }

    fn reserve_one(&mut self, partition: PartitionId, wanted: &mut PopLimits, now: Time) -> Option<Reserved> {
        let state = self.partitions.get(&partition).filter(|state| state.indexed.is_ready())?;
        if state.indexed.readiness == Readiness::ReadyAlone {
            *wanted = PopLimits::new(1, 1);
        }
        wanted.count_partition();
        self.reserve_messages(partition, wanted, now)
    }

    pub(crate) fn partition_named(&mut self, name: &str) -> Option<PartitionId> {
        let index_all = || self.partitions.iter().map(|(id, state)| (state.name.clone(), *id)).collect();
        self.by_name.get_or_insert_with(index_all).get(name).copied()
    }

    fn add(&mut self, partition: PartitionId, name: Arc<str>) {
        if let Some(by_name) = &mut self.by_name {
            by_name.insert(name.clone(), partition);
        }
        self.partitions.insert(partition, PartitionState::new(name));
        self.wakeups.partitions_added += 1;
    }

    /// The one way in which a partition changes, so that the sums and the indexes follow.
    fn change(&mut self, partition: PartitionId, now: Time, change: impl FnOnce(&mut PartitionState)) {
        let Some(state) = self.partitions.get_mut(&partition) else { return };
        change(state);
        state.update_exceptions(now);
        let new = state.status(self.rules, now);
        let old = std::mem::replace(&mut state.indexed, new);
        state.leased.take_if(|leased| Some(leased.lease) != new.lease);
        if new.is_ready() && !old.is_ready() {
            if self.by_name.is_some() {
                self.wakeups.named_partitions.push(state.name.clone());
            }
            // If others were ready before, a pop has been woken already, and it passes the wake-up on.
            self.wakeups.any_partition |= !self.has_ready();
        }
        if new != old {
            self.changed_at = now;
            self.reindex(partition, &old, &new);
        }
    }

    fn reindex(&mut self, partition: PartitionId, old: &Status, new: &Status) {
        self.depth = self.depth + new.depth - old.depth;
        self.leased = self.leased + new.leased - old.leased;
        self.retrying = self.retrying + u64::from(new.is_retrying) - u64::from(old.is_retrying);
        self.runnable = self.runnable + u32::from(new.is_runnable()) - u32::from(old.is_runnable());
        reindex(&mut self.by_age, partition, old.oldest, new.oldest);
        reindex(&mut self.by_next_change, partition, old.changes_at, new.changes_at);
        let alone = Readiness::ReadyAlone;
        reindex(&mut self.ready_alone, partition, old.oldest_if(alone), new.oldest_if(alone));
        self.ready.update(partition, old.oldest_if(Readiness::Ready), new.oldest_if(Readiness::Ready));
        if old.lease == new.lease {
            return;
        }
        if let Some(lease) = old.lease {
            self.leave_lease(lease, partition);
        }
        if let Some(lease) = new.lease {
            self.leases.entry(lease).or_default().partitions.insert(partition);
        }
    }

    fn leave_lease(&mut self, lease: LeaseId, partition: PartitionId) {
        let Some(held) = self.leases.get_mut(&lease) else { return };
        held.partitions.remove(&partition);
        if held.partitions.is_empty() {
            self.worker_leases -= usize::from(held.is_worker);
            self.leases.remove(&lease);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CursorKey, GroupId, Version};

    const NOW: Time = Time(1_000_000_000);

    fn backlog(rules: HoldRules) -> Partitions {
        Partitions::new(rules, NOW)
    }

    /// A partition whose ten messages were created just now.
    fn position(partition: i64, version: i64, hold: Hold) -> Position {
        Position {
            key: CursorKey { group: GroupId(1), partition: PartitionId(partition) },
            partition_name: partition.to_string().into(),
            cursor: Cursor { version: Version(version), hold, ..Cursor::default() },
            end: Offset(10),
            oldest: Some(NOW),
            for_others: Vec::new(),
            next_created_at: None,
        }
    }

    fn leased_until(until: Time) -> Hold {
        Hold::Leased { lease: LeaseId(2), end: Offset(4), until }
    }

    /// Reserves, and returns each partition with the number of its messages.
    fn pop(backlog: &mut Partitions, messages: usize, now: Time) -> Vec<(i64, i64)> {
        let reserved = backlog.reserve(None, &mut PopLimits::new(messages, usize::MAX), now);
        reserved.iter().map(|one| (one.partition.0, one.up_to.0)).collect()
    }

    #[test]
    fn a_reserved_partition_goes_to_no_second_pop() {
        let mut backlog = backlog(HoldRules::default());
        backlog.merge(position(1, 0, Hold::Free), NOW);
        backlog.merge(position(2, 0, Hold::Free), NOW);
        assert_eq!(pop(&mut backlog, 15, NOW), [(1, 10), (2, 5)]);
        assert_eq!(pop(&mut backlog, 15, NOW), []);
        backlog.release(PartitionId(2), 5, ClaimEnding::Free, NOW);
        assert_eq!(pop(&mut backlog, 15, NOW), [(2, 10)]);
    }

    #[test]
    fn a_lease_holds_its_partition_until_it_expires_and_then_wakes_a_pop() {
        let mut backlog = backlog(HoldRules::default());
        backlog.merge(position(1, 1, leased_until(NOW.plus(5.0))), NOW);
        assert_eq!((backlog.depth(), backlog.leased(), backlog.next_wake()), (10, 4, Some(NOW.plus(5.0))));
        assert_eq!(pop(&mut backlog, 1, NOW.plus(4.9)), []);
        assert!(!backlog.take_wakeups().any_partition);

        backlog.wake_due(NOW.plus(5.0));
        assert!(backlog.take_wakeups().any_partition);
        assert_eq!((backlog.leased(), backlog.partitions_under(LeaseId(2)).count()), (0, 0));
    }

    #[test]
    fn an_older_reading_does_not_undo_a_newer_one() {
        let mut backlog = backlog(HoldRules::default());
        backlog.merge(position(1, 2, leased_until(NOW.plus(5.0))), NOW);
        backlog.merge(Position { end: Offset(3), ..position(1, 1, Hold::Free) }, NOW);
        assert_eq!((backlog.depth(), backlog.leased()), (10, 4));
    }

    #[test]
    fn a_delay_holds_a_partition_from_its_first_message() {
        let mut backlog = backlog(HoldRules { hold_seconds: 3, ..HoldRules::default() });
        backlog.merge(position(1, 0, Hold::Free), NOW);
        assert_eq!((pop(&mut backlog, 1, NOW.plus(2.0)), backlog.runnable()), (vec![], 0));
        assert_eq!(pop(&mut backlog, 1, NOW.plus(3.0)), [(1, 1)]);
    }

    #[test]
    fn suspects_travel_alone_and_take_turns_with_the_rest() {
        let mut backlog = backlog(HoldRules { isolates_suspects: true, ..HoldRules::default() });
        for suspect in [1, 2] {
            backlog.merge(position(suspect, 1, leased_until(NOW)), NOW);
        }
        for innocent in [3, 4] {
            backlog.merge(position(innocent, 0, Hold::Free), NOW);
        }
        let pops = [(); 3].map(|()| pop(&mut backlog, 100, NOW));
        assert_eq!(pops, [vec![(1, 1)], vec![(3, 10), (4, 10)], vec![(2, 1)]]);
    }

    #[test]
    fn a_forgotten_partition_leaves_nothing_behind() {
        let mut backlog = backlog(HoldRules::default());
        backlog.merge(position(1, 1, leased_until(NOW.plus(5.0))), NOW);
        backlog.forget(PartitionId(1), NOW);
        assert_eq!((backlog.depth(), backlog.runnable(), backlog.next_wake()), (0, 0, None));
        assert!(backlog.leases.is_empty() && backlog.partitions.is_empty());
    }
}
