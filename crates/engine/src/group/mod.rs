//! What each group still has to do: which partitions are ready, who holds which lease, and what an ack changes.
//!
//! Nothing here touches the storage. A group's state may be behind the storage and is never ahead of it, and whatever
//! is decided from it is written on condition that the cursor still has the version seen here.

mod agenda;
mod bells;
mod handle;
mod meter;
pub(crate) mod ordered;
mod state;

pub(crate) use agenda::Agenda;
pub(crate) use bells::Bells;
pub use handle::Group;
pub use meter::Reading;
pub use state::{Backlog, PartitionBacklog};
