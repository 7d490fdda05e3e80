//! What people look at, as typed values that any front can show. Each view first catches up with the database.

pub(crate) mod capacity;
pub(crate) mod dead_letters;
pub(crate) mod groups;
pub(crate) mod later;
pub(crate) mod messages;
pub(crate) mod metrics;
mod parts;
pub(crate) mod queues;

pub(crate) use parts::{given, page_size};
