//! From a request's messages to appends: sort them by partition, find each partition's head, and drop duplicates.
//! All of that is read here, before a commit is queued.

mod checked;
mod dedup;
mod draft;
mod head;
mod head_cache;
mod heads;
mod ids;
mod packed;
mod parts;
mod search;
mod window;

pub(crate) use checked::Checked;
pub(crate) use dedup::{Deduplicator, Incoming};
pub use draft::Placed;
pub(crate) use draft::{Draft, Duplicates};
pub(crate) use head::Head;
pub(crate) use head_cache::HeadCache;
pub(crate) use heads::{Heads, Reread, WantedPartition};
pub(crate) use ids::IdReader;
pub use parts::Message;
pub(crate) use parts::{Part, sort_by_partition};
