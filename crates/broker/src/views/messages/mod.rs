//! Stored messages, each with how far the groups have come with it.

mod find;
mod list;
mod message;
mod read;

pub(crate) use find::find;
pub(crate) use list::{MessagePage, MessageQuery, list};
pub(crate) use message::{Status, StoredMessage};
