use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use freshq_protocol::Time;
use uuid::Uuid;

use crate::model::{
    Cursor, CursorKey, DeadLetter, DeadLetterId, Epoch, GroupId, GroupRecord, LaneDue, Offset, OpenRange, Partition,
    PartitionId, Position, Queue, QueueId, RangeKey, Schedule, ScheduleId, Segment, StagedId, Subscription, Timer,
    TimerKey, Version, WriterId,
};
use crate::storage::types::{IdRun, LockedRows, NewCursor, NewSegment, StagedMessage, StorageError, StorageResult};

#[derive(Clone, Default)]
pub(super) struct Tables {
    /// The time of the call that is being served.
    pub(super) now: Time,
    /// How far the clock has been put forward.
    pub(super) clock_gain: Duration,
    pub(super) epoch: Epoch,
    pub(super) locked: LockedRows,
    pub(super) queues: BTreeMap<QueueId, Queue>,
    pub(super) groups: BTreeMap<GroupId, GroupRecord>,
    pub(super) discoveries: BTreeMap<Discovery, Subscription>,
    pub(super) logs: BTreeMap<PartitionId, Log>,
    pub(super) cursors: BTreeMap<CursorKey, Cursor>,
    pub(super) ranges: BTreeMap<RangeKey, OpenRange>,
    pub(super) timers: BTreeMap<TimerKey, StoredTimer>,
    pub(super) schedules: BTreeMap<ScheduleId, Schedule>,
    pub(super) dead_letters: BTreeMap<DeadLetterId, DeadLetter>,
    pub(super) staged: BTreeMap<StagedId, Staged>,
    /// A snapshot is a length of this.
    pub(super) journal: Vec<Entry>,
    last_id: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Discovery {
    pub(super) tenant: Uuid,
    pub(super) group: String,
    pub(super) namespace: Option<String>,
    pub(super) task: Option<String>,
}

/// A partition's messages.
#[derive(Clone)]
pub(super) struct Log {
    pub(super) partition: Partition,
    pub(super) version: Version,
    pub(super) end: Offset,
    /// When the newest message was created. It never goes back.
    pub(super) newest: Time,
    pub(super) segments: VecDeque<Segment>,
    /// The ids of deleted segments.
    pub(super) spent: Vec<IdRun>,
    pub(super) cancelled: BTreeSet<Offset>,
}

#[derive(Clone)]
pub(super) struct StoredTimer {
    pub(super) timer: Timer,
    pub(super) set_at: Time,
}

#[derive(Clone)]
pub(super) struct Staged {
    pub(super) message: StagedMessage,
    /// The first snapshot that sees it.
    pub(super) seen_from: usize,
}

#[derive(Clone)]
pub(super) enum Entry {
    Queue(QueueId),
    Group(GroupId),
    /// Without a writer, every reader is told.
    Rows {
        writer: Option<WriterId>,
        partitions: Vec<PartitionId>,
        cursors: Vec<CursorKey>,
        ranges: Vec<RangeKey>,
        dues: Vec<LaneDue>,
    },
    /// Of a commit that tells more than keys.
    Results {
        writer: WriterId,
        segments: Vec<NewSegment>,
        cursors: Vec<NewCursor>,
    },
    Staged(StagedId),
}

impl Entry {
    /// It tells every reader to read these partitions and ranges again.
    pub(super) fn for_all(partitions: Vec<PartitionId>, ranges: Vec<RangeKey>) -> Self {
        Self::Rows { writer: None, partitions, cursors: Vec::new(), ranges, dues: Vec::new() }
    }
}

impl Tables {
    /// Ids of all kinds share one sequence.
    pub(super) fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn check_epoch(&self, epoch: Epoch) -> StorageResult<()> {
        if epoch == self.epoch { Ok(()) } else { Err(StorageError::Restarted) }
    }

    pub(super) fn logs_of(&self, queue: QueueId) -> impl Iterator<Item = &Log> {
        self.logs.values().filter(move |log| log.partition.queue == queue)
    }

    pub(super) fn groups_of(&self, queue: QueueId) -> impl Iterator<Item = &GroupRecord> {
        self.groups.values().filter(move |group| group.queue == queue)
    }

    pub(super) fn position(&self, key: CursorKey) -> Option<Position> {
        let group = self.groups.get(&key.group)?;
        let log = self.logs.get(&key.partition).filter(|log| log.partition.queue == group.queue)?;
        let cursor = match self.cursors.get(&key) {
            Some(stored) => Cursor { position: stored.position.max(log.first_retained()), ..stored.clone() },
            None => Cursor { position: log.offset_at(group.start_at), ..Cursor::default() },
        };
        let at_cursor = log.segments.iter().find(|segment| segment.end() > cursor.position);
        let oldest = at_cursor.map(|segment| segment.created_at);
        let ahead = log.segments.iter().filter(|segment| segment.end() > cursor.position);
        let replays = ahead.flat_map(|segment| segment.for_others_than(&group.name));
        let for_others: Vec<_> = replays.filter(|run| run.end > cursor.position).collect();
        let next =
            for_others.iter().fold(cursor.position + 1, |next, run| if run.contains(&next) { run.end } else { next });
        let next_created_at =
            log.segments.iter().find(|segment| segment.end() > next).map(|segment| segment.created_at);
        Some(Position {
            key,
            partition_name: log.partition.name.clone(),
            cursor,
            end: log.end,
            oldest,
            for_others,
            next_created_at,
        })
    }
}

impl Log {
    pub(super) fn first_retained(&self) -> Offset {
        self.segments.front().map_or(self.end, |segment| segment.first)
    }

    /// The first retained offset that was created at or after a time.
    pub(super) fn offset_at(&self, time: Time) -> Offset {
        self.segments.iter().find(|segment| segment.created_at >= time).map_or(self.end, |segment| segment.first)
    }

    /// The ids from `from` up to `to`, of deleted messages too.
    pub(super) fn ids(&self, from: Offset, to: Offset) -> Vec<IdRun> {
        let spent = self.spent.iter().map(|run| (run.first, run.created_at, &run.ids[..]));
        let retained = self.segments.iter().map(|segment| (segment.first, segment.created_at, segment.frames.ids()));
        let mut runs = Vec::new();
        for (first, created_at, ids) in spent.chain(retained) {
            let wanted = first.count_to(from)..first.count_to(to).min(ids.len());
            if !wanted.is_empty() {
                runs.push(IdRun { first: first + wanted.start, created_at, ids: ids[wanted].to_vec() });
            }
        }
        runs
    }
}
