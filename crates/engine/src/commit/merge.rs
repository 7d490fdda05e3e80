//! Merges the commits of several requests into one, and splits its result again.

use std::sync::Arc;

use foldhash::HashSet;

use super::outcome::{Outcome, Outcomes};
use crate::model::{Append, Commit, CursorUpdate, Frames, IdHash, IdMap, IdSet, Offset, PartitionId, Written};
use crate::storage::{LockedRows, StorageError};

/// Carries an append's check for duplicates on, as far as memory allows. None means that it must be checked again.
pub(super) type ExtendCheck<'a> = &'a dyn Fn(&Append, Offset) -> Option<Offset>;

/// One commit that appends to each partition once and updates each cursor once.
pub(super) struct Merged {
    pub(super) commit: Commit,
    /// For each request, where its parts are in that commit.
    places: Vec<Places>,
}

#[derive(Default)]
struct Places {
    appends: Vec<Result<AppendPlace, LeftOut>>,
    /// Each with its index among the merged updates.
    cursor_updates: Vec<Result<usize, LeftOut>>,
}

/// Why a part is not in the merged commit.
#[derive(Clone, Copy)]
enum LeftOut {
    Stale,
    Locked,
}

impl LeftOut {
    fn outcome<T>(self) -> Outcome<T> {
        match self {
            Self::Stale => Outcome::Stale,
            Self::Locked => Outcome::Locked,
        }
    }

    fn error(self) -> StorageError {
        match self {
            Self::Stale => StorageError::Conflict,
            Self::Locked => StorageError::Locked,
        }
    }
}

#[derive(Clone, Copy)]
struct AppendPlace {
    /// Its index among the merged appends.
    append: usize,
    /// The index of its first message there.
    first_message: usize,
}

impl Merged {
    /// Parts that cannot go now are left out. All `commits` have the same atomicity.
    pub(super) fn new(commits: &[Commit], locked: &LockedRows, extend_check: ExtendCheck<'_>) -> Self {
        let mut merged = Commit { atomicity: commits[0].atomicity, ..Commit::default() };
        let mut appends = AppendMerger::default();
        let mut updated = IdSet::default();
        let mut add_update = |update: &CursorUpdate, merged: &mut Commit| {
            if locked.cursors.contains(&update.key) {
                return Err(LeftOut::Locked);
            }
            // Both updates name the same version, so the second could not apply.
            if !updated.insert(update.key) {
                return Err(LeftOut::Stale);
            }
            merged.cursor_updates.push(update.clone());
            Ok(merged.cursor_updates.len() - 1)
        };

        let mut places = Vec::with_capacity(commits.len());
        for commit in commits {
            places.push(Places {
                appends: commit.appends.iter().map(|append| appends.add(append, locked, extend_check)).collect(),
                cursor_updates: commit.cursor_updates.iter().map(|update| add_update(update, &mut merged)).collect(),
            });
            merged.dead_letters.extend_from_slice(&commit.dead_letters);
            merged.replayed.extend_from_slice(&commit.replayed);
            merged.unstaged.extend_from_slice(&commit.unstaged);
        }
        merged.appends = appends.joined.into_iter().map(JoinedAppend::finish).collect();
        Self { commit: merged, places }
    }

    /// Why a part was left out, if one was. A commit that must be whole cannot go then.
    pub(super) fn obstacle(&self) -> Option<StorageError> {
        let left_out_of = |places: &Places| {
            let append = places.appends.iter().find_map(|place| place.err());
            append.or_else(|| places.cursor_updates.iter().find_map(|place| place.err()))
        };
        self.places.iter().find_map(left_out_of).map(LeftOut::error)
    }

    /// Each request's share of what the storage said.
    pub(super) fn split(&self, written: &Written) -> Vec<Outcomes> {
        let append_outcome = |place: &Result<AppendPlace, LeftOut>| match *place {
            Ok(AppendPlace { append, first_message }) => match written.appends[append] {
                Some(head) => Outcome::Applied(head.end.back(self.commit.appends[append].frames.len()) + first_message),
                None => Outcome::Stale,
            },
            Err(left_out) => left_out.outcome(),
        };
        let update_outcome = |place: &Result<usize, LeftOut>| match *place {
            Ok(index) if written.cursor_updates[index] => Outcome::Applied(()),
            Ok(_) => Outcome::Stale,
            Err(left_out) => left_out.outcome(),
        };
        let outcomes = |places: &Places| Outcomes {
            appends: places.appends.iter().map(append_outcome).collect(),
            cursor_updates: places.cursor_updates.iter().map(update_outcome).collect(),
        };
        self.places.iter().map(outcomes).collect()
    }
}

#[derive(Default)]
struct AppendMerger<'a> {
    joined: Vec<JoinedAppend<'a>>,
    index_of: IdMap<PartitionId, usize>,
}

/// The appends of several requests to one partition, which become one segment.
struct JoinedAppend<'a> {
    first: &'a Append,
    later: Vec<&'a Append>,
    messages: usize,
    checked_up_to: Option<Offset>,
    /// The ids so far. It is filled only once a second append comes.
    ids: HashSet<IdHash>,
}

impl<'a> AppendMerger<'a> {
    fn add(
        &mut self,
        append: &'a Append,
        locked: &LockedRows,
        extend_check: ExtendCheck<'_>,
    ) -> Result<AppendPlace, LeftOut> {
        if locked.heads.contains(&append.partition.id) {
            return Err(LeftOut::Locked);
        }
        let mut checked_up_to = append.checked_up_to;
        if let Some(offset) = &mut checked_up_to {
            *offset = extend_check(append, *offset).ok_or(LeftOut::Stale)?;
        }
        let index = *self.index_of.entry(append.partition.id).or_insert(self.joined.len());
        let Some(joined) = self.joined.get_mut(index) else {
            let messages = append.frames.len();
            let ids = HashSet::default();
            self.joined.push(JoinedAppend { first: append, later: Vec::new(), messages, checked_up_to, ids });
            return Ok(AppendPlace { append: index, first_message: 0 });
        };
        let place = AppendPlace { append: index, first_message: joined.messages };
        if joined.join(append, checked_up_to) { Ok(place) } else { Err(LeftOut::Stale) }
    }
}

impl<'a> JoinedAppend<'a> {
    /// Refuses an append that repeats an id of an earlier one. Its request finds that id stored when it tries again.
    fn join(&mut self, append: &'a Append, checked_up_to: Option<Offset>) -> bool {
        if self.ids.is_empty() {
            self.ids.extend(self.first.frames.ids());
        }
        if checked_up_to.is_some() && append.frames.ids().iter().any(|id| self.ids.contains(id)) {
            return false;
        }
        self.ids.extend(append.frames.ids());
        self.later.push(append);
        self.messages += append.frames.len();
        self.checked_up_to = [self.checked_up_to, checked_up_to].into_iter().flatten().min();
        true
    }

    fn finish(self) -> Append {
        let mut append = Append { checked_up_to: self.checked_up_to, ..self.first.clone() };
        if !self.later.is_empty() {
            let all = || std::iter::once(&self.first).chain(&self.later).map(|append| &append.frames);
            let mut frames = Frames::with_capacity(self.messages, all().map(|frames| frames.as_bytes().len()).sum());
            for part in all() {
                frames.extend_from(part, 0..part.len());
            }
            append.frames = Arc::new(frames);
        }
        append
    }
}

#[cfg(test)]
mod tests {
    use freshq_protocol::Time;

    use super::*;
    use crate::model::{Appended, Condition, Cursor, CursorKey, Frame, GroupId, Partition, Progress, QueueId, Version};

    fn push(partition: i64, checked_up_to: i64, ids: &[&'static str]) -> Commit {
        let append = Append {
            partition: Partition { id: PartitionId(partition), queue: QueueId(1), name: "p".into() },
            head_version: Version(0),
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

    fn merge(commits: &[Commit], locked: &LockedRows) -> Merged {
        Merged::new(commits, locked, &|_, offset| Some(offset))
    }

    #[test]
    fn pushes_to_one_partition_become_one_segment_and_each_learns_its_offsets() {
        let commits = [push(1, 7, &["a", "b"]), push(2, 0, &["a"]), push(1, 5, &["c"]), push(1, 7, &["d", "b"])];
        let merged = merge(&commits, &LockedRows::default());
        let first = &merged.commit.appends[0];
        assert_eq!((merged.commit.appends.len(), first.frames.len(), first.checked_up_to), (2, 3, Some(Offset(5))));

        let head = Appended { end: Offset(10), version: Version(1), created_at: Time::EPOCH };
        let outcomes = merged.split(&Written { appends: vec![Some(head), None], cursor_updates: vec![] });
        let expected = [Outcome::Applied(Offset(7)), Outcome::Stale, Outcome::Applied(Offset(9)), Outcome::Stale];
        assert_eq!(Vec::from_iter(outcomes.iter().map(|outcomes| outcomes.appends[0])), expected);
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

        let outcomes = merged.split(&Written { appends: vec![], cursor_updates: vec![true] });
        let updates = Vec::from_iter(outcomes[..3].iter().map(|outcomes| outcomes.cursor_updates[0]));
        assert_eq!(updates, [Outcome::Applied(()), Outcome::Locked, Outcome::Stale]);
        assert_eq!(outcomes[3].appends, [Outcome::Locked]);
    }
}
