//! The only part of freshq that knows SQL: the schema, its statements and the segment format.
//!
//! Every call is one statement that commits by itself, and none leaves state on its connection.
//! Writes are conditional: the broker decides from what it remembers, and the database applies the
//! decision only if that memory was still true.

mod catalog;
mod commit;
mod connect;
mod cursor;
mod dead_letters;
mod error;
mod journal;
mod listings;
mod migrate;
mod pool;
mod reads;
mod segment;
mod upkeep;

pub use catalog::{Group, Queue, QueueSpec, Subscription};
pub use commit::{Append, Appended, Riders, Session, Written};
pub use cursor::{Cursor, CursorMove, Guard, TrackRow, Trouble};
pub use dead_letters::{DeadLetterFilter, DeadLetterRow, NewDeadLetter};
pub use error::{Error, Result};
pub use journal::{Changes, Staged};
pub use listings::{CursorListing, MessageRange, PartitionListing, QueueSize};
pub use pool::{PoolStatus, Store};
pub use reads::{OpenPartition, Span, StoredHashes};
pub use segment::{Frame, Frames, Hash, Segment, hash};
pub use upkeep::{Alert, Expiry, Sweep};

pub type QueueId = i32;
pub type GroupId = i32;
pub type PartitionId = i64;
/// A message's place in its partition, from 0.
pub type Offset = i64;
/// Never 0, which stands for no lease.
pub type LeaseId = i64;
