//! Plain data: what is stored, and what is sent to be stored.

mod catalog;
mod commit;
mod cursor;
mod dead_letter;
mod frames;
mod ids;
mod redeliveries;
mod segment;

pub use catalog::{GroupRecord, NewQueue, Queue, QueueRecord, Selector, StartMode, Subscription};
pub use commit::{Append, Appended, Atomicity, Commit, Condition, CursorUpdate, Progress, Written};
pub use cursor::{Cursor, CursorKey, Hold, Lease, Position};
pub use dead_letter::{DeadLetter, DeadLetterFilter, DeadLetterSize, NewDeadLetter};
pub use frames::{Frame, Frames, IdHash};
pub use ids::{
    DeadLetterId, Epoch, GroupId, IdMap, IdSet, LeaseId, Offset, PartitionId, QueueId, StagedId, Version, WriterId,
};
pub use redeliveries::{Failures, Redeliveries, ReturnCount, ReturnCounts};
pub use segment::{Damage, LARGEST_SEGMENT, Moment, Partition, Segment, Span};
