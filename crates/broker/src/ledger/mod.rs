//! The broker's picture of every queue, and of each group's backlog. It does no IO and is handed `now`.
//!
//! It may be behind the database and is never ahead of it. Whatever is decided from it is written
//! on condition that the cursor is still at the version seen here.

mod book;
mod catalog;
mod meter;
mod track;
mod turns;

use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;
use freshq_store::{GroupId, Offset, PartitionId, Queue, QueueId, Segment, TrackRow};
use tokio::sync::Notify;

pub(crate) use book::{Book, Reservation, Wanted};
use catalog::Catalog;
pub(crate) use meter::Reading;
pub(crate) use track::{Batch, Entry, Track, released_at};

/// Tracks without a backlog spare a read at the next push. Past this many, they are dropped.
const IDLE_TRACKS_MAX: usize = 200_000;

pub(crate) struct Ledger {
    pub(crate) catalog: Catalog,
    books: HashMap<GroupId, Book>,
    /// Rung when the catalog changes or a scan ends.
    pub(crate) news: Arc<Notify>,
    registry_budget: usize,
}

/// A group whose backlog must be read.
pub(crate) struct Scan {
    pub(crate) group: GroupId,
    pub(crate) queue: QueueId,
    /// Its tracks so far, which may no longer have a backlog.
    pub(crate) known: Vec<(GroupId, PartitionId)>,
}

impl Ledger {
    pub(crate) fn new(registry_budget: usize) -> Self {
        Self { catalog: Catalog::default(), books: HashMap::default(), news: Arc::default(), registry_budget }
    }

    pub(crate) fn book(&mut self, group: GroupId) -> Option<&mut Book> {
        self.books.get_mut(&group)
    }

    pub(crate) fn books(&mut self) -> impl Iterator<Item = &mut Book> {
        self.books.values_mut()
    }

    pub(crate) fn registry_budget(&self) -> usize {
        self.registry_budget
    }

    /// Takes in `queues`, and drops those of `asked` that are not among them.
    pub(crate) fn replace_queues(&mut self, asked: &[QueueId], queues: Vec<Queue>, now: Time) -> Vec<Scan> {
        let old = asked.iter().filter_map(|id| self.catalog.remove(*id)).collect::<Vec<_>>();
        let old_groups = old.iter().flat_map(|queue| &queue.groups);
        let mut old_books: HashMap<_, _> = old_groups.filter_map(|group| self.books.remove_entry(&group.id)).collect();
        let mut scans = Vec::new();
        for queue in queues.into_iter().map(Arc::new) {
            for (index, group) in queue.groups.iter().enumerate() {
                let old = old_books.remove(&group.id);
                let is_current = old.as_ref().is_some_and(|book| book.group().revision == group.revision);
                let mut book = old.unwrap_or_else(|| Book::new(queue.clone(), index, now));
                book.reconfigure(queue.clone(), index, now);
                if !is_current {
                    book.scans += 1;
                    let known = book.partitions().map(|partition| (group.id, partition)).collect();
                    scans.push(Scan { group: group.id, queue: queue.id, known });
                }
                self.books.insert(group.id, book);
            }
            self.catalog.insert(queue);
        }
        self.news.notify_waiters();
        scans
    }

    pub(crate) fn scanned(&mut self, group: GroupId) {
        if let Some(book) = self.book(group) {
            book.scans -= 1;
        }
        self.news.notify_waiters();
    }

    pub(crate) fn merge(&mut self, rows: Vec<TrackRow>, now: Time) {
        for row in rows {
            if let Some(book) = self.book(row.group) {
                book.merge(row, now);
            }
        }
    }

    pub(crate) fn forget(&mut self, (group, partition): (GroupId, PartitionId), now: Time) {
        if let Some(book) = self.book(group) {
            book.forget(partition, now);
        }
    }

    /// Notes a segment that this broker appended, and adds to `unknown` the tracks that must be read for it.
    pub(crate) fn appended(
        &mut self,
        (queue, partition, name): (QueueId, PartitionId, &Arc<str>),
        segment: &Segment,
        now: Time,
        unknown: &mut Vec<(GroupId, PartitionId)>,
    ) {
        for group in self.catalog.get(queue).into_iter().flat_map(|queue| &queue.groups) {
            if self.books.get_mut(&group.id).is_some_and(|book| !book.appended(partition, name, segment, now)) {
                unknown.push((group.id, partition));
            }
        }
    }

    /// The offset before which no group of this group's queue has anything left to read.
    pub(crate) fn passed_by_all(&self, group: GroupId, partition: PartitionId) -> Offset {
        let groups = self.books.get(&group).into_iter().flat_map(|book| &book.queue.groups);
        groups.filter_map(|group| Some(self.books.get(&group.id)?.track(partition)?.cursor.position)).min().unwrap_or(0)
    }

    /// Readies the partitions whose lease or delay has run out.
    pub(crate) fn wake_due(&mut self, now: Time) {
        self.books().for_each(|book| book.wake_due(now));
    }

    pub(crate) fn drop_idle_tracks(&mut self) {
        if self.books().map(|book| book.idle_tracks()).sum::<usize>() > IDLE_TRACKS_MAX {
            self.books().for_each(Book::drop_idle_tracks);
        }
    }
}
