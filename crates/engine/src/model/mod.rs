//! Plain data: what is stored, and what is sent to be stored.

mod catalog;
mod commit;
mod cursor;
mod dead_letter;
mod frames;
mod headers;
pub(crate) mod id_ledgers;
mod ids;
mod open_range;
mod range_writes;
mod redeliveries;
mod segment;
mod timer;
mod update;

pub use catalog::{GroupRecord, IfMissing, Labels, NewQueue, Queue, QueueRecord, Selector, StartMode, Subscription};
pub use commit::{Append, Appended, Atomicity, Commit, CursorUpdate, JournalDetail, Written};
pub use cursor::{Cursor, CursorKey, Hold, Lease, Position};
pub use dead_letter::{DeadLetter, DeadLetterFilter, DeadLetterSize, NewDeadLetter};
pub use frames::{Frame, Frames, IdHash, Replay};
pub use headers::{Attribute, Headers, MovedFrom};
pub use ids::{
    DeadLetterId, Epoch, GroupId, IdMap, IdSet, LeaseId, Offset, PartitionId, QueueId, RangeId, ScheduleId, StagedId,
    TimerId, Version, WriterId,
};
pub use open_range::{Cohort, MessageState, OpenRange, Places, RangeKey, StoredRange};
pub use range_writes::{Cancellation, KeyedRange, NewRange, RangeUpdate, Take, Taken, Transition};
pub use redeliveries::{Failures, OwnLease, Redeliveries, ReturnCount, ReturnCounts};
pub use segment::{Damage, LARGEST_SEGMENT, Moment, Partition, Segment, Span};
pub use timer::{EarlierTimer, Lane, LaneDue, Schedule, Tick, Timer, TimerChange, TimerKey, TimerKind, TimerName};
pub use update::{Condition, Progress};
