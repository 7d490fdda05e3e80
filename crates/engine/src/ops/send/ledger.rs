//! What a queue's [ledger](id_ledgers) says of the ids of one send.

use std::sync::Arc;

use foldhash::HashMap;

use crate::append::{Checked, Incoming, Message, Reread, WantedPartition};
use crate::error::Result;
use crate::model::{Append, Frame, Frames, IdHash, Queue, Segment, Span, id_ledgers};
use crate::ops::register::ensure_queues;
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

/// For each id, the name of the partition that was the last to store it.
pub(super) type Owners = HashMap<IdHash, String>;

pub(super) struct LedgerCheck {
    /// An entry for each message, with the partition that the message was sent to.
    entries: Incoming,
    checked: Checked,
}

impl LedgerCheck {
    /// Fails with `Conflict`, for another try, if the hidden queue had to be created or is being deleted.
    pub(super) async fn new(
        session: &Session,
        queue: &Queue,
        messages: &[Message<'_>],
        retries: &Retries,
    ) -> Result<Self> {
        let Some(ledgers) = session.catalog.id_ledgers() else {
            Box::pin(ensure_queues(session, vec![id_ledgers::new_queue()])).await?;
            return Err(StorageError::Conflict.into());
        };
        // The ledger goes by the queue's name and not its id. A try may append to a queue that has just been deleted
        // and created again, and later sends to that queue must find its entries.
        let name = format!("{}/{}", queue.tenant, queue.name);
        let wanted = WantedPartition { queue: &ledgers, name: &name };
        let Some(head) = session.heads.open(&[wanted], Reread::after(retries)).await?.remove(0) else {
            session.sync().await?;
            return Err(StorageError::Conflict.into());
        };
        let entries = Incoming { head, frames: Arc::new(entries_of(messages)) };
        let checked = session.deduplicator.check(std::slice::from_ref(&entries)).await?.remove(0);
        Ok(Self { entries, checked })
    }

    /// One for each message.
    pub(super) fn ids(&self) -> &[IdHash] {
        self.entries.frames.ids()
    }

    pub(super) fn has(&self, id: IdHash) -> bool {
        self.checked.last_copy_of(id).is_some()
    }

    /// Reads the last entry of each id that has one. An entry that retention has just deleted is left out.
    pub(super) async fn owners(&self, session: &Session) -> Result<Owners> {
        let offsets = self.ids().iter().filter_map(|id| self.checked.last_copy_of(*id));
        let spans = Vec::from_iter(offsets.map(|offset| Span::one(self.entries.head.partition_id(), offset)));
        let mut owners = Owners::default();
        let note_owner = |index: usize, segments: &[Segment]| {
            let offset = spans[index].from;
            let Some(segment) = segments.iter().find(|segment| segment.holds(offset)) else { return };
            let entry = segment.frame(offset);
            if let Ok(partition) = serde_json::from_slice(entry.payload) {
                owners.insert(IdHash::of(entry.transaction_id), partition);
            }
        };
        session.reader.read_all(&spans, note_owner).await?;
        Ok(owners)
    }

    /// The append that enters the messages at these indexes. It applies only if nobody has entered one of their ids
    /// since the check.
    pub(super) fn append(&self, indexes: &[usize]) -> Option<Append> {
        let all = &self.entries.frames;
        let frames = match indexes.len() {
            0 => return None,
            count if count == all.len() => all.clone(),
            _ => Arc::new(indexes.iter().map(|index| all.get(*index)).collect()),
        };
        Some(self.checked.append(&self.entries.head, frames))
    }
}

fn entries_of(messages: &[Message<'_>]) -> Frames {
    let mut entries = Frames::default();
    for run in messages.chunk_by(|a, b| a.partition == b.partition) {
        let payload = serde_json::to_vec(run[0].partition).expect("it is a string");
        for message in run {
            entries.push(Frame { transaction_id: message.frame.transaction_id, payload: &payload, ..Frame::default() });
        }
    }
    entries
}
