//! What can be asked of the engine. Each operation is a short async function: it reads what it needs, decides with
//! the pure code in `group` and `append`, and commits. If what it read has changed by then, it starts again.

pub(crate) mod ack;
pub(crate) mod admin;
pub(crate) mod cancel;
mod claim;
mod delivery;
mod drafts;
pub(crate) mod extend;
mod leases;
mod overdue;
pub(crate) mod pop;
pub(crate) mod purge;
pub(crate) mod push;
mod ranges;
pub(crate) mod receipts;
mod register;
pub(crate) mod replay;
pub(crate) mod retention;
pub(crate) mod send;
pub(crate) mod staged;
mod subscribe;
pub(crate) mod timers;
pub(crate) mod transaction;

pub use delivery::{Delivered, Delivery, Run};
pub use subscribe::Source;
