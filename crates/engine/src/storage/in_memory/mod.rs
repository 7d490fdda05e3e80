//! The storage in memory, for simulation and for tests. It is written to be plainly right, not quick.

mod catalog;
mod journal;
mod link;
mod ranges;
mod reads;
mod retention;
mod storage;
mod tables;
mod timers;
mod writes;

pub use link::{Fate, Link, Trip};
pub use storage::{Backup, MemoryStorage};
