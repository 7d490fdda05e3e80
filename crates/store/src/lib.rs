//! The engine's storage on PostgreSQL, and the only part of freshq that knows SQL.
//!
//! [`Store`] implements the engine's `Storage`. What only a broker needs stands beside it: [`Listings`] for people,
//! [`Upkeep`] for the tables' own chores, [`Failures`] for messages' errors, [`Alerts`] for the webhook,
//! [`Moves`] for tasks that move messages, and [`Peers`] for the other brokers.
//!
//! Every call is one statement that commits by itself, and none relies on state in its connection.

mod alerts;
mod database;
mod failures;
mod later;
mod listings;
mod migrate;
mod moves;
mod peers;
pub mod segment_format;
mod storage;
mod store;
mod upkeep;

pub use alerts::{Alerts, QueuedAlert, StateChange};
pub use database::{Environment, PoolStatus, Target};
pub use failures::{FailureRecord, Failures};
pub use later::{FoundTimer, ScheduleListing, ScheduleSearch, TimerListing};
pub use listings::{
    CursorCount, CursorListing, Ending, IdSearch, ListPlace, Listings, MessageKey, MessageSearch, MessageStatus, Page,
    PartitionListing, QueueSize, SeekEffect,
};
pub use moves::{MoveStatus, MoveTask, Moves, NewMove};
pub use peers::Peers;
pub use storage::dead_letters::DeadLetterCount;
pub use store::Store;
pub use upkeep::{JournalPlace, QueueSample, Upkeep};
