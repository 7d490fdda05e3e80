//! The hidden queue that lets an id count once in a whole queue.
//!
//! Each queue that needs it has a partition there, its ledger. An entry is a message with that id, whose payload names
//! the partition that has stored it. So a ledger is deduplicated, cached and trimmed like any other partition.

use freshq_protocol::QueueOptions;
use uuid::{Uuid, uuid};

use super::catalog::NewQueue;

/// A tenant of its own keeps it out of users' way.
pub(crate) const TENANT: Uuid = uuid!("4b8f2d61-93ac-4e57-b0d4-7c1e65a9f328");
pub(crate) const NAME: &str = "freshq-id-ledgers";
/// As long as SQS remembers an id.
const WINDOW_SECONDS: u32 = 300;

pub(crate) fn new_queue() -> NewQueue<'static> {
    let options = QueueOptions {
        dedup_window_seconds: WINDOW_SECONDS,
        retention_enabled: true,
        retention_seconds: WINDOW_SECONDS,
        ..QueueOptions::default()
    };
    NewQueue { options, ..NewQueue::unlisted(TENANT, NAME) }
}
