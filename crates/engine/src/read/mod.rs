//! Reading messages: from a cache of recent segments, and else from the storage.

mod cache;
mod chunks;
mod reader;

pub(crate) use cache::SegmentCache;
pub use reader::Read;
pub(crate) use reader::{REPLY_BYTES, Reader};
