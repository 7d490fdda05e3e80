//! Messages that queue mode takes and settles one by one, and that can move on to another queue.

mod forward;
mod receive;
mod received;
mod settle;

pub(crate) use forward::move_messages;
pub use forward::{Move, Redrive};
pub use receive::Receive;
pub(crate) use receive::receive;
pub use received::{Received, ReceivedMessage};
pub(crate) use settle::settle;
