//! What each group still has to do: which partitions are ready, who holds which lease, and what an ack changes.
//!
//! Nothing here touches the storage. A group's state may be behind the storage and is never ahead of it, and whatever
//! is decided from it is written on condition that the cursor still has the version seen here.

mod handle;
mod meter;
mod notifiers;
pub(crate) mod ordered;
mod schedule;
mod state;

pub use handle::Group;
pub use meter::Reading;
pub(crate) use notifiers::Notifiers;
pub(crate) use schedule::Schedule;
pub use state::{Backlog, PartitionBacklog};
