//! What a freshq queue does. This crate knows no HTTP, no SQL and no wall clock: it is given a [`Storage`], and a front
//! calls its [`Engine`].
//!
//! The storage is the only authority. An engine decides from what it remembers, and writes on condition that its
//! memory was still true. If it was not, it reads again and decides again.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `model` | Plain data, such as `Cursor` and `Commit` |
//! | `storage` | The trait, and its implementation in memory |
//! | `memory`, `retry`, `clock`, `calendar`, `due`, `grouping`, `signals`, `stats`, `failures`, `context` | Bounds and tools that all the rest share |
//! | `batch` | Lets concurrent requests share a statement |
//! | `group`, `catalog` | Each group's backlog and the rules of delivery; every queue and group by name |
//! | `read`, `append` | Reading messages; preparing them to be appended |
//! | `follow` | Keeps the catalog and the groups in step with the storage |
//! | `commit` | Merges commits, sends them, and notes what they did |
//! | `session` | Puts those parts together |
//! | `ops` | Push, pop, ack and the other operations |
//! | `background`, `engine` | The session's loops; the public face |

mod append;
mod background;
mod batch;
mod calendar;
mod catalog;
mod clock;
mod commit;
mod context;
mod due;
mod engine;
mod error;
mod failures;
mod follow;
mod group;
mod grouping;
mod memory;
pub mod model;
mod ops;
mod read;
mod retry;
mod session;
mod signals;
mod stats;
pub mod storage;

pub use append::{Message, Placed};
pub use catalog::{Catalog, pacing_groups};
pub use context::Settings;
pub use engine::Engine;
pub use error::{Error, Result};
pub use failures::{Failure, FailureLog};
pub use follow::JOURNAL_KEPT;
pub use group::{
    Action, Backlog, Group, Handling, LongestWait, PartitionBacklog, PopLimits, Reading, Receipt, Settle, Settled,
    Stage, Terms,
};
pub use memory::{Memory, Purpose, Room, SMALL_BYTES, in_proportion_to};
pub use model::IfMissing;
pub use ops::ack::{Ack, Acked, Refusal};
pub use ops::admin::{Definition, GroupDeletion, GroupName};
pub use ops::cancel::{Cancel, Cancelled, TooLate};
pub use ops::pop::Pop;
pub use ops::purge::{PurgeDepth, Purged};
pub use ops::receipts::{Move, Receive, Received, ReceivedMessage, Redrive};
pub use ops::replay::{Replayed, ReplayedMessage, first_page};
pub use ops::retention::Retention;
pub use ops::send::{IdScope, Sending};
pub use ops::timers::{Deferred, Delayed, Pushed};
pub use ops::transaction::{Transacted, Transaction};
pub use ops::{Delivered, Delivery, Run, Source};
pub use read::Read;
pub use session::{Activity, Gauges, Session};
pub use stats::{Counter, Stats};
pub use storage::Storage;
