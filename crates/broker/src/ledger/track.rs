use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshq_protocol::{QueueOptions, Time};
use freshq_store::{Cursor, Hash, LeaseId, Offset, Segment};

/// One group on one partition.
#[derive(Clone)]
pub(crate) struct Track {
    pub(crate) name: Arc<str>,
    pub(crate) cursor: Cursor,
    /// The partition's end.
    pub(crate) next: Offset,
    /// When the message at the cursor was created, while there is one.
    pub(crate) oldest: Time,
    /// The ack registry: the ids under the lease, if this broker gave it and had room.
    pub(crate) batch: Option<Arc<Batch>>,
    /// A claim is on its way to the database.
    pub(super) reserved: bool,
    /// A claim failed in a way that trying again at once would not mend.
    pub(super) rests_until: Time,
    /// What the book's indexes hold of this track.
    pub(super) filed: Filed,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Filed {
    pub(super) depth: u64,
    pub(super) leased: u64,
    pub(super) lease: LeaseId,
    pub(super) oldest: Option<Time>,
    pub(super) wakes_at: Option<Time>,
    pub(super) ready: bool,
}

impl Track {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            cursor: Cursor::default(),
            next: 0,
            oldest: Time::EPOCH,
            batch: None,
            reserved: false,
            rests_until: Time::EPOCH,
            filed: Filed::default(),
        }
    }

    pub(crate) fn depth(&self) -> u64 {
        (self.next - self.cursor.position).max(0) as u64
    }

    /// What the indexes should hold.
    pub(super) fn filing(&self, options: &QueueOptions, now: Time) -> Filed {
        let depth = self.depth();
        if depth == 0 {
            return Filed::default();
        }
        let released = released_at(self.oldest, options);
        // Retention may have deleted all that a lease covered.
        let spent_lease = self.cursor.lease != 0 && self.cursor.position >= self.cursor.lease_end;
        let due = released.max(self.rests_until).max(if spent_lease { Time::EPOCH } else { self.cursor.until });
        let is_leased = self.cursor.is_leased(now);
        Filed {
            depth,
            leased: if is_leased { (self.cursor.lease_end - self.cursor.position) as u64 } else { 0 },
            lease: if is_leased { self.cursor.lease } else { 0 },
            oldest: Some(self.oldest),
            wakes_at: (due > now).then_some(if is_leased { self.cursor.until } else { due }),
            ready: due <= now && !self.reserved,
        }
    }
}

/// When the queue's delay and window buffer let a partition go, from when its first waiting message was created.
pub(crate) fn released_at(created: Time, options: &QueueOptions) -> Time {
    let hold = options.delayed_processing.max(options.window_buffer);
    if hold > 0 { created.plus(hold.into()) } else { Time::EPOCH }
}

/// A message that a group is to be given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) offset: Offset,
    pub(crate) at: Time,
    pub(crate) hash: Hash,
}

impl Entry {
    /// The messages from `cursor` on, without those that are for another group or already dead letters.
    pub(crate) fn after<'a>(
        cursor: &'a Cursor,
        group: &'a str,
        segments: &'a [Arc<Segment>],
    ) -> impl Iterator<Item = (Self, usize)> + 'a {
        let skipped = cursor.trouble.as_ref().map_or(&[][..], |trouble| &trouble.skipped);
        segments.iter().flat_map(move |segment| {
            (segment.first.max(cursor.position)..segment.offsets().end).filter_map(move |offset| {
                let frame = segment.frame(offset);
                let is_due = frame.only_group.is_none_or(|only| only == group.as_bytes()) && !skipped.contains(&offset);
                is_due.then(|| (Self { offset, at: segment.at, hash: segment.hash(offset) }, frame.payload.len()))
            })
        })
    }
}

/// The messages under one lease on one partition.
pub(crate) struct Batch {
    pub(crate) lease: LeaseId,
    pub(crate) entries: Vec<Entry>,
    /// The bytes of all batches, which this one leaves when dropped.
    registry: Arc<AtomicUsize>,
}

impl Batch {
    pub(crate) fn new(lease: LeaseId, entries: Vec<Entry>, registry: &Arc<AtomicUsize>) -> Arc<Self> {
        registry.fetch_add(size_of_val(&entries[..]), Relaxed);
        Arc::new(Self { lease, entries, registry: registry.clone() })
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.registry.fetch_sub(size_of_val(&self.entries[..]), Relaxed);
    }
}
