//! What each group still has to do: which messages are ready, who holds which lease, and what an ack changes.
//!
//! Nothing here touches the storage. A group's state may be behind the storage and is never ahead of it, and whatever
//! is decided from it is written on condition that the cursor or the range is still as it was seen here.

pub(crate) mod answers;
pub(crate) mod backlog;
mod figures;
mod handle;
pub(crate) mod leased;
mod meter;
mod notifiers;
pub(crate) mod ordered;
mod receipts;
mod schedule;
pub(crate) mod standby;
mod state;
pub(crate) mod unordered;
mod wakeups;
mod wanted;

pub use figures::{Backlog, Handling, LongestWait, PartitionBacklog, Stage};
pub use handle::Group;
pub use meter::Reading;
pub(crate) use notifiers::Notifiers;
pub use receipts::{Action, Receipt, Settle, Settled};
pub(crate) use schedule::Schedule;
pub(crate) use state::GroupState;
pub use wanted::{PopLimits, Terms};
