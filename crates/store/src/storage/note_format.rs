//! The column `note` of the journal: a [`Stored`] in postcard's encoding. Its first byte is the variant, so a later
//! format is a new variant. A reader that does not know it reads again what the entry names.

use freshq_engine::model::{Append, Cursor, CursorUpdate, Offset, QueueId, Version};
use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

use super::cursor_row::HoldColumns;

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Format1(#[serde(borrow)] Note<'a>),
}

/// What a commit sent, in the order of its statement. The order of the fields is the format.
#[derive(Serialize, Deserialize)]
pub(super) struct Note<'a> {
    #[serde(borrow)]
    pub(super) appends: Vec<NotedAppend<'a>>,
    /// None for a cursor with redeliveries, which is rare and is read again.
    pub(super) cursors: Vec<Option<NotedCursor>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NotedAppend<'a> {
    pub(super) queue: QueueId,
    pub(super) partition_name: &'a str,
    pub(super) messages: usize,
}

/// A cursor as it is once its update has been applied. The time is in microseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct NotedCursor {
    version: Version,
    position: Offset,
    lease: i64,
    lease_end: i64,
    until: i64,
    consumed: u64,
}

pub(super) fn encode(appends: &[&Append], updates: &[&CursorUpdate]) -> Vec<u8> {
    let note = Note {
        appends: appends.iter().map(|append| NotedAppend::of(append)).collect(),
        cursors: updates.iter().map(|update| NotedCursor::after(update)).collect(),
    };
    postcard::to_stdvec(&Stored::Format1(note)).expect("a vector can always grow")
}

pub(super) fn decode(bytes: &[u8]) -> Option<Note<'_>> {
    let Stored::Format1(note) = postcard::from_bytes(bytes).ok()?;
    Some(note)
}

impl<'a> NotedAppend<'a> {
    fn of(Append { partition, frames, .. }: &'a Append) -> Self {
        Self { queue: partition.queue, partition_name: &partition.name, messages: frames.len() }
    }
}

impl NotedCursor {
    fn after(CursorUpdate { cursor, .. }: &CursorUpdate) -> Option<Self> {
        let HoldColumns { lease, lease_end, until } = cursor.hold.into();
        cursor.redeliveries.is_none().then_some(Self {
            version: cursor.version.next(),
            position: cursor.position,
            lease,
            lease_end,
            until: until.0,
            consumed: cursor.consumed,
        })
    }
}

impl From<NotedCursor> for Cursor {
    fn from(NotedCursor { version, position, lease, lease_end, until, consumed }: NotedCursor) -> Self {
        let hold = HoldColumns { lease, lease_end, until: Time(until) }.into();
        Self { version, position, hold, consumed, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use freshq_engine::model::{Hold, LeaseId};

    use super::*;

    #[test]
    fn format_1_stays_readable_and_a_later_one_is_not_misread() {
        let stored = [0, 1, 6, 1, b'p', 9, 2, 0, 1, 4, 6, 14, 10, 16, 3];
        let Note { appends, cursors } = decode(&stored).unwrap();
        assert_eq!((appends[0].queue, appends[0].partition_name, appends[0].messages), (QueueId(3), "p", 9));
        let hold = Hold::Leased { lease: LeaseId(7), end: Offset(5), until: Time(8) };
        let cursor = Cursor { version: Version(2), position: Offset(3), hold, consumed: 3, ..Cursor::default() };
        assert_eq!(Vec::from_iter(cursors.into_iter().map(|noted| noted.map(Cursor::from))), [None, Some(cursor)]);
        assert!(decode(&[&[1], &stored[1..]].concat()).is_none());
    }
}
