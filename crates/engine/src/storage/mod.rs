//! What the engine needs of a database. The crate `freshq-store` is this on PostgreSQL, and [`MemoryStorage`] is this
//! for simulation. One suite of contract tests runs on both.

mod contract;
mod in_memory;
mod types;

pub use contract::Storage;
pub use in_memory::{Backup, Fate, Link, MemoryStorage, Trip};
pub use types::{
    BacklogPage, Changes, DuePage, DueSchedule, DueTimer, Expiry, FoundMessage, IdRun, LockedRows, NewCursor,
    NewSegment, NextDue, OldestMessage, OpenHead, PageLimits, Priority, RangePage, ReadEnd, ReadRequest, SeekTarget,
    Snapshot, SpanRead, StagedMessage, StorageError, StorageResult, SweepPlace, WantedHead,
};
