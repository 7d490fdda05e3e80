use std::sync::Arc;

use foldhash::HashSet;

use super::appends::{AppendMerger, AppendPlace};
use super::parts::{Latest, LeftOut};
use super::ranges::RangeMerger;
use super::takes::{TakeMerger, TakePlace};
use crate::commit::outcome::{Landed, Outcome, Outcomes};
use crate::model::{
    Commit, Condition, CursorKey, CursorUpdate, IdSet, KeyedRange, RangeUpdate, TimerChange, TimerName, Written,
};
use crate::storage::{LockedRows, StorageError};

/// One commit that names each partition, cursor and range once.
pub(in crate::commit) struct Merged {
    pub(in crate::commit) commit: Commit,
    /// For each request, where its parts are in that commit.
    places: Vec<PartsOfRequest>,
}

/// Each number is an index among the merged parts of its kind.
#[derive(Default)]
struct PartsOfRequest {
    appends: Vec<Result<AppendPlace, LeftOut>>,
    cursor_updates: Vec<Result<usize, LeftOut>>,
    range_updates: Vec<Result<usize, LeftOut>>,
    takes: Vec<Result<TakePlace, LeftOut>>,
    timer_changes: Vec<Result<usize, LeftOut>>,
}

/// The parts of which no two can be joined.
#[derive(Default)]
struct Unjoined<'a> {
    commit: Commit,
    cursors: IdSet<CursorKey>,
    /// Those of earlier requests.
    timers: HashSet<&'a TimerName>,
}

impl Merged {
    /// Parts that cannot go now are left out. All `commits` have the same atomicity.
    pub(in crate::commit) fn new(commits: &[Commit], locked: &LockedRows, latest: &dyn Latest) -> Self {
        let mut appends = AppendMerger::default();
        let mut ranges = RangeMerger::default();
        let mut takes = TakeMerger::default();
        let mut rest = Unjoined::default();
        let mut places = Vec::with_capacity(commits.len());
        for commit in commits {
            let append_places = Vec::from_iter(commit.appends.iter().map(|append| appends.add(append, locked, latest)));
            let add_update = |update: &CursorUpdate| match update.condition {
                // Another request's messages could end where its own would have.
                Condition::JustAppended if append_places.iter().any(Result::is_err) => Err(LeftOut::Stale),
                _ => rest.add_update(update, locked),
            };
            places.push(PartsOfRequest {
                cursor_updates: commit.cursor_updates.iter().map(add_update).collect(),
                appends: append_places,
                range_updates: commit.range_updates.iter().map(|update| ranges.add(update, latest)).collect(),
                takes: commit.takes.iter().map(|take| takes.add(take, locked)).collect(),
                timer_changes: commit.timer_changes.iter().map(|change| rest.add_timer_change(change)).collect(),
            });
            rest.finish_request(commit);
        }
        let commit = Commit {
            atomicity: commits[0].atomicity,
            appends: appends.finish(),
            range_updates: ranges.finish(),
            takes: takes.finish(),
            ..rest.commit
        };
        Self { commit, places }
    }

    /// Why a part was left out, if one was. A commit that must be whole cannot go then.
    pub(in crate::commit) fn obstacle(&self) -> Option<StorageError> {
        let left_out_of = |places: &PartsOfRequest| {
            let append = places.appends.iter().find_map(|place| place.err());
            let mut others = places.cursor_updates.iter().chain(&places.range_updates).chain(&places.timer_changes);
            append.or_else(|| others.find_map(|place| place.err()))
        };
        self.places.iter().find_map(left_out_of).map(LeftOut::error)
    }

    /// Each request's share of what the storage said.
    pub(in crate::commit) fn split(&self, written: &Written) -> Vec<Outcomes> {
        let commit = &self.commit;
        let stored_range = |(update, is_applied): (&RangeUpdate, &bool)| {
            is_applied.then(|| KeyedRange { key: update.key, range: Arc::new(update.result()) })
        };
        let updated: Vec<_> = commit.range_updates.iter().zip(&written.range_updates).map(stored_range).collect();
        let taken: Vec<_> = (commit.takes.iter().zip(&written.takes))
            .map(|(take, taken)| taken.as_ref().map_or_else(Vec::new, |taken| take.stored_ranges(taken)))
            .collect();

        let landed = |AppendPlace { append, first_message }| {
            let head = written.appends[append]?;
            let first = head.end.back(commit.appends[append].frames.len()) + first_message;
            Some(Landed { first, created_at: head.created_at })
        };
        let share = |place: &TakePlace| Some(place.share_of(written.takes[place.take].as_ref()?, &taken[place.take]));
        let outcomes = |places: &PartsOfRequest| Outcomes {
            appends: outcomes_of(&places.appends, |place| landed(*place)),
            cursor_updates: outcomes_of(&places.cursor_updates, |index| written.cursor_updates[*index].then_some(())),
            range_updates: outcomes_of(&places.range_updates, |index| updated[*index].clone()),
            takes: outcomes_of(&places.takes, share),
            timer_changes: places
                .timer_changes
                .iter()
                .flatten()
                .map(|index| written.timer_changes[*index].clone())
                .collect(),
        };
        self.places.iter().map(outcomes).collect()
    }
}

/// `applied` gives none for a part that was sent and did not apply.
fn outcomes_of<P, T>(places: &[Result<P, LeftOut>], applied: impl Fn(&P) -> Option<T>) -> Vec<Outcome<T>> {
    let outcome = |place: &Result<P, LeftOut>| match place {
        Ok(place) => applied(place).map_or(Outcome::Stale, Outcome::Applied),
        Err(left_out) => left_out.outcome(),
    };
    places.iter().map(outcome).collect()
}

impl<'a> Unjoined<'a> {
    fn add_update(&mut self, update: &CursorUpdate, locked: &LockedRows) -> Result<usize, LeftOut> {
        if locked.cursors.contains(&update.key) {
            return Err(LeftOut::Locked);
        }
        // Both updates name the same version, so the second could not apply.
        if !self.cursors.insert(update.key) {
            return Err(LeftOut::Stale);
        }
        self.commit.cursor_updates.push(update.clone());
        Ok(self.commit.cursor_updates.len() - 1)
    }

    fn add_timer_change(&mut self, change: &TimerChange) -> Result<usize, LeftOut> {
        // One statement cannot put the changes of two requests in order.
        if self.timers.contains(change.name()) {
            return Err(LeftOut::Stale);
        }
        self.commit.timer_changes.push(change.clone());
        Ok(self.commit.timer_changes.len() - 1)
    }

    /// Adds the parts that have no outcome of their own.
    fn finish_request(&mut self, commit: &'a Commit) {
        self.timers.extend(commit.timer_changes.iter().map(TimerChange::name));
        self.commit.dead_letters.extend_from_slice(&commit.dead_letters);
        self.commit.replayed.extend_from_slice(&commit.replayed);
        self.commit.unstaged.extend_from_slice(&commit.unstaged);
        self.commit.cancellations.extend_from_slice(&commit.cancellations);
        self.commit.fired.extend_from_slice(&commit.fired);
        self.commit.ticks.extend_from_slice(&commit.ticks);
    }
}

#[cfg(test)]
mod tests {
    use freshq_protocol::Time;

    use super::*;
    use crate::commit::Share;
    use crate::model::{
        Append, Appended, Cursor, CursorKey, Frame, GroupId, MessageState, NewRange, Offset, OpenRange, Partition,
        PartitionId, Position, Progress, QueueId, RangeKey, Take, Taken, Version,
    };

    fn push(partition: i64, checked_up_to: i64, ids: &[&'static str]) -> Commit {
        let append = Append {
            partition: Partition { id: PartitionId(partition), queue: QueueId(1), name: "p".into() },
            head_version: Version(0),
            encoded: None,
            checked_up_to: Some(Offset(checked_up_to)),
            frames: Arc::new(
                ids.iter().map(|id| Frame { transaction_id: id.as_bytes(), ..Frame::default() }).collect(),
            ),
        };
        Commit { appends: vec![append], ..Commit::default() }
    }

    fn ack(partition: i64) -> Commit {
        let key = CursorKey { group: GroupId(1), partition: PartitionId(partition) };
        let update =
            CursorUpdate { key, condition: Condition::None, cursor: Cursor::default(), progress: Progress::default() };
        Commit { cursor_updates: vec![update], ..Commit::default() }
    }

    /// A broker that has learnt nothing since the commits were built.
    struct Unchanged;

    impl Latest for Unchanged {
        fn extend_check(&self, _: &Append, checked_up_to: Offset) -> Option<Offset> {
            Some(checked_up_to)
        }

        fn range(&self, _: RangeKey) -> Option<Arc<OpenRange>> {
            None
        }
    }

    fn merge(commits: &[Commit], locked: &LockedRows) -> Merged {
        Merged::new(commits, locked, &Unchanged)
    }

    #[test]
    fn pushes_to_one_partition_become_one_segment_and_each_learns_its_offsets() {
        let commits = [push(1, 7, &["a", "b"]), push(2, 0, &["a"]), push(1, 5, &["c"]), push(1, 7, &["d", "b"])];
        let merged = merge(&commits, &LockedRows::default());
        let first = &merged.commit.appends[0];
        assert_eq!((merged.commit.appends.len(), first.frames.len(), first.checked_up_to), (2, 3, Some(Offset(5))));

        let head = Appended { end: Offset(10), version: Version(1), created_at: Time::EPOCH };
        let outcomes = merged.split(&Written { appends: vec![Some(head), None], ..Written::default() });
        let at = |first| Outcome::Applied(Landed { first: Offset(first), created_at: Time::EPOCH });
        let expected = [at(7), Outcome::Stale, at(9), Outcome::Stale];
        assert_eq!(Vec::from_iter(outcomes.iter().map(|outcomes| outcomes.appends[0])), expected);
    }

    #[test]
    fn a_lease_on_messages_that_are_left_out_is_left_out_too() {
        let lease = CursorUpdate { condition: Condition::JustAppended, ..ack(1).cursor_updates.remove(0) };
        let leasing = |id| Commit { cursor_updates: vec![lease.clone()], ..push(1, 0, &[id]) };
        let leases_beside_a =
            |id| merge(&[push(1, 0, &["a"]), leasing(id)], &LockedRows::default()).commit.cursor_updates;
        assert_eq!([leases_beside_a("a").len(), leases_beside_a("b").len()], [0, 1]);
    }

    /// The reservations of a take that applied are released together, so a claim must not release its own again.
    #[test]
    fn a_claim_that_gets_nothing_of_a_shared_take_still_learns_that_it_applied() {
        let key = CursorKey { group: GroupId(1), partition: PartitionId(1) };
        let claim_of_two = || {
            let ranges = NewRange::holding(2, MessageState::ready_at(Time::EPOCH));
            let take = Take { key, partition_name: "p".into(), revision: 0, may_create_cursor: false, ranges };
            Commit { takes: vec![take], ..Commit::default() }
        };
        let merged = merge(&[claim_of_two(), claim_of_two()], &LockedRows::default());

        let end = Offset(2);
        let cursor = Cursor { position: end, ..Cursor::default() };
        let position = Position {
            key,
            partition_name: "p".into(),
            cursor,
            end,
            oldest: None,
            for_others: Vec::new(),
            next_created_at: None,
        };
        let only_two = Taken { first: Offset(0), cancelled: Vec::new(), position };
        let outcomes = merged.split(&Written { takes: vec![Some(only_two)], ..Written::default() });
        assert!(matches!(&outcomes[0].takes[..], [Outcome::Applied(Share::Ranges(ranges))] if ranges.len() == 1));
        assert_eq!(outcomes[1].takes, [Outcome::Applied(Share::Nothing)]);

        let outcomes = merged.split(&Written { takes: vec![None], ..Written::default() });
        assert!(outcomes.iter().all(|outcomes| outcomes.takes == [Outcome::Stale]));
    }

    #[test]
    fn a_locked_row_or_a_second_update_keeps_out_only_its_own_part() {
        let commits = [ack(1), ack(2), ack(1), push(1, 0, &["a"])];
        let locked = LockedRows {
            heads: [PartitionId(1)].into_iter().collect(),
            cursors: [commits[1].cursor_updates[0].key].into_iter().collect(),
        };
        let merged = merge(&commits, &locked);
        assert_eq!(merged.commit.rows(), 1);
        assert!(matches!(merged.obstacle(), Some(StorageError::Locked)));

        let outcomes = merged.split(&Written { cursor_updates: vec![true], ..Written::default() });
        let updates = Vec::from_iter(outcomes[..3].iter().map(|outcomes| outcomes.cursor_updates[0]));
        assert_eq!(updates, [Outcome::Applied(()), Outcome::Locked, Outcome::Stale]);
        assert_eq!(outcomes[3].appends, [Outcome::Locked]);
    }
}
