//! One group's tracks, indexed so that no question costs a walk over its partitions.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use freshq_protocol::Time;
use freshq_store::{Cursor, Group, GroupId, LeaseId, Offset, PartitionId, Queue, Segment, TrackRow};
use tokio::sync::Notify;

use super::meter::Meter;
use super::turns::Turns;
use super::{Batch, Track};
use crate::delivery::is_suspect;

pub(crate) struct Book {
    pub(crate) queue: Arc<Queue>,
    index: usize,
    /// Scans under way. Until they end, the backlog is only partly known.
    pub(crate) scans: u32,
    pub(crate) meter: Meter,
    /// Messages after the cursors, and those of them under a lease.
    pub(crate) depth: u64,
    pub(crate) leased: u64,
    /// Tracks whose `oldest` may be too early, until they are read again.
    vague: HashSet<PartitionId>,
    tracks: HashMap<PartitionId, Track>,
    turns: Turns,
    /// Partitions that are ready, being claimed or leased.
    runnable: u32,
    timers: BTreeSet<(Time, PartitionId)>,
    by_age: BTreeSet<(Time, PartitionId)>,
    leases: HashMap<LeaseId, Held>,
    /// Wakes one parked pop, which wakes the next if it leaves work.
    bell: Arc<Notify>,
    /// Kept only once a pop has named a partition.
    named: Option<Box<Named>>,
}

#[derive(Default)]
struct Held {
    partitions: Vec<PartitionId>,
    metered: bool,
}

#[derive(Default)]
struct Named {
    ids: HashMap<Arc<str>, PartitionId>,
    bells: HashMap<Box<str>, Weak<Notify>>,
}

/// What a pop has room for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) messages: u64,
    pub(crate) partitions: usize,
}

/// A partition set aside for one claim, which must [`release`](Book::release) it.
pub(crate) struct Reservation {
    pub(crate) queue: Arc<Queue>,
    pub(crate) group: GroupId,
    pub(crate) partition: PartitionId,
    pub(crate) name: Arc<str>,
    pub(crate) cursor: Cursor,
    /// The claim ends before this offset.
    pub(crate) upto: Offset,
}

impl Book {
    pub(super) fn new(queue: Arc<Queue>, index: usize, now: Time) -> Self {
        Self {
            queue,
            index,
            scans: 0,
            meter: Meter::new(now),
            depth: 0,
            leased: 0,
            vague: HashSet::default(),
            tracks: HashMap::default(),
            turns: Turns::default(),
            runnable: 0,
            timers: BTreeSet::new(),
            by_age: BTreeSet::new(),
            leases: HashMap::default(),
            bell: Arc::default(),
            named: None,
        }
    }

    pub(crate) fn group(&self) -> &Group {
        &self.queue.groups[self.index]
    }

    pub(crate) fn track(&self, partition: PartitionId) -> Option<&Track> {
        self.tracks.get(&partition)
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.tracks.keys().copied()
    }

    /// The tracks with a backlog, the longest waiting first.
    pub(crate) fn behind(&self) -> impl ExactSizeIterator<Item = (PartitionId, &Track)> {
        self.by_age.iter().map(|(_, partition)| (*partition, &self.tracks[partition]))
    }

    pub(crate) fn held_under(&self, lease: LeaseId) -> &[PartitionId] {
        self.leases.get(&lease).map_or(&[], |held| &held.partitions)
    }

    pub(crate) fn take_vague(&mut self) -> Vec<(GroupId, PartitionId)> {
        let vague = std::mem::take(&mut self.vague).into_iter();
        let still_behind = vague.filter(|partition| self.track(*partition).is_some_and(|track| track.depth() > 0));
        still_behind.map(|partition| (self.group().id, partition)).collect()
    }

    pub(crate) fn runnable(&self) -> u32 {
        self.runnable
    }

    pub(super) fn reconfigure(&mut self, queue: Arc<Queue>, index: usize, now: Time) {
        let options_changed = queue.options != self.queue.options;
        (self.queue, self.index) = (queue, index);
        if options_changed {
            for (_, partition) in self.by_age.clone() {
                self.update(partition, now, |_| {});
            }
        }
    }

    /// Takes in what the database said, unless this broker already knows something newer.
    pub(super) fn merge(&mut self, row: TrackRow, now: Time) {
        if !self.tracks.contains_key(&row.partition) {
            self.add(row.partition, row.name.into());
        }
        self.update(row.partition, now, |track| {
            let was_behind = track.depth() > 0;
            track.next = track.next.max(row.next);
            if row.cursor.version >= track.cursor.version {
                track.cursor = row.cursor;
                track.oldest = row.oldest.unwrap_or(now);
            } else if !was_behind {
                track.oldest = now;
            }
        });
    }

    /// False if the track must be read first.
    pub(super) fn appended(&mut self, partition: PartitionId, name: &Arc<str>, segment: &Segment, now: Time) -> bool {
        self.meter.reading.arrived += segment.frames.len() as f64;
        if segment.at < self.group().start_at {
            return false;
        }
        if segment.first == 0 && !self.tracks.contains_key(&partition) {
            self.add(partition, name.clone());
        }
        self.update(partition, now, |track| {
            if track.depth() == 0 {
                track.oldest = segment.at;
            }
            track.next = track.next.max(segment.offsets().end);
        })
    }

    /// Notes a cursor that this broker wrote. `oldest` is when the message now at it was created, if known.
    pub(crate) fn moved(&mut self, partition: PartitionId, cursor: Cursor, oldest: Option<Time>, now: Time) {
        let mut is_vague = false;
        self.update(partition, now, |track| {
            if cursor.version > track.cursor.version {
                is_vague = oldest.is_none() && cursor.position != track.cursor.position && cursor.position < track.next;
                (track.cursor, track.oldest) = (cursor, oldest.unwrap_or(track.oldest));
            }
        });
        if is_vague {
            self.vague.insert(partition);
        }
    }

    /// Sets aside ready partitions, each with all it has up to what is still wanted.
    pub(crate) fn reserve(&mut self, only: Option<&str>, wanted: &mut Wanted, taken: &mut Vec<Reservation>, now: Time) {
        self.wake_due(now);
        if let Some(name) = only {
            if let Some(partition) = self.named().ids.get(name).copied() {
                self.reserve_one(partition, wanted, taken, now);
            }
            return;
        }
        while wanted.messages > 0 && wanted.partitions > 0 {
            let Some(partition) = self.turns.next() else { break };
            self.reserve_one(partition, wanted, taken, now);
        }
        self.pass_on();
    }

    fn reserve_one(&mut self, partition: PartitionId, wanted: &mut Wanted, taken: &mut Vec<Reservation>, now: Time) {
        let Some(track) = self.tracks.get_mut(&partition).filter(|track| track.filed.ready) else { return };
        // A message that may be killing its consumers travels alone, so that no other is blamed with it.
        if is_suspect(&track.cursor, &self.queue.options) {
            *wanted = Wanted { messages: 1, partitions: 0 };
            if !taken.is_empty() {
                return;
            }
        }
        let count = track.depth().min(wanted.messages);
        *wanted = Wanted { messages: wanted.messages - count, partitions: wanted.partitions.saturating_sub(1) };
        let (name, cursor) = (track.name.clone(), track.cursor.clone());
        let (queue, group, upto) = (self.queue.clone(), self.group().id, cursor.position + count as Offset);
        taken.push(Reservation { queue, group, partition, name, cursor, upto });
        self.update(partition, now, |track| track.reserved = true);
    }

    /// Ends a reservation. `batch` is remembered for the acks, and the partition rests until `rest`.
    pub(crate) fn release(&mut self, partition: PartitionId, batch: Option<Arc<Batch>>, rest: Time, now: Time) {
        self.update(partition, now, |track| (track.reserved, track.batch, track.rests_until) = (false, batch, rest));
    }

    /// Counts a lease as one worker for as long as it is held.
    pub(crate) fn meter_lease(&mut self, lease: LeaseId, now: Time) {
        if let Some(held) = self.leases.get_mut(&lease).filter(|held| !held.metered) {
            held.metered = true;
            self.meter.change(1, 0, now);
        }
    }

    /// What a parked pop waits on.
    pub(crate) fn bell(&mut self, only: Option<&str>) -> Arc<Notify> {
        let Some(name) = only else { return self.bell.clone() };
        let bells = &mut self.named().bells;
        bells.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if bells.len() == bells.capacity() {
                bells.retain(|_, bell| bell.strong_count() > 0);
            }
            let bell = Arc::default();
            bells.insert(name.into(), Arc::downgrade(&bell));
            bell
        })
    }

    /// Wakes another parked pop if there is work for it.
    pub(crate) fn pass_on(&self) {
        if !self.turns.is_empty() {
            self.bell.notify_one();
        }
    }

    pub(crate) fn wake_due(&mut self, now: Time) {
        while let Some(&(_, partition)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.update(partition, now, |_| {});
        }
    }

    pub(super) fn forget(&mut self, partition: PartitionId, now: Time) {
        self.update(partition, now, |track| track.next = 0);
        if let (Some(track), Some(named)) = (self.tracks.remove(&partition), &mut self.named)
            && named.ids.get(&track.name) == Some(&partition)
        {
            named.ids.remove(&track.name);
        }
    }

    pub(super) fn idle_tracks(&self) -> usize {
        self.tracks.len() - self.by_age.len()
    }

    pub(super) fn drop_idle_tracks(&mut self) {
        self.tracks.retain(|_, track| track.depth() > 0 || track.reserved);
        self.tracks.shrink_to(2 * self.tracks.len());
        if let Some(named) = &mut self.named {
            named.ids.retain(|_, partition| self.tracks.contains_key(partition));
        }
    }

    fn named(&mut self) -> &mut Named {
        let ids = || self.tracks.iter().map(|(partition, track)| (track.name.clone(), *partition)).collect();
        self.named.get_or_insert_with(|| Box::new(Named { ids: ids(), bells: HashMap::default() }))
    }

    fn add(&mut self, partition: PartitionId, name: Arc<str>) {
        if let Some(named) = &mut self.named {
            named.ids.insert(name.clone(), partition);
        }
        self.tracks.insert(partition, Track::new(name));
    }

    /// The one way in which a track changes, so that the indexes follow. False if there is no such track.
    fn update(&mut self, partition: PartitionId, now: Time, change: impl FnOnce(&mut Track)) -> bool {
        let Some(track) = self.tracks.get_mut(&partition) else { return false };
        let was_runnable = track.filed.ready || track.filed.lease != 0 || track.reserved;
        change(track);
        let (old, new) = (track.filed, track.filing(&self.queue.options, now));
        track.filed = new;
        track.batch.take_if(|batch| batch.lease != new.lease);

        self.depth = self.depth + new.depth - old.depth;
        self.leased = self.leased + new.leased - old.leased;
        self.runnable += u32::from(new.ready || new.lease != 0 || track.reserved);
        self.runnable -= u32::from(was_runnable);
        self.meter.reading.runnable = self.meter.reading.runnable.max(self.runnable);
        refile(&mut self.by_age, partition, old.oldest, new.oldest);
        refile(&mut self.timers, partition, old.wakes_at, new.wakes_at);
        if new.ready && self.turns.is_empty() {
            self.bell.notify_one();
        }
        self.turns.refile(partition, old.oldest.filter(|_| old.ready), new.oldest.filter(|_| new.ready));
        if new.ready
            && !old.ready
            && let Some(bell) = self.named.as_ref().and_then(|named| named.bells.get(&*track.name)?.upgrade())
        {
            bell.notify_one();
        }
        if old.lease != new.lease {
            self.refile_lease(partition, old.lease, new.lease, now);
        }
        true
    }

    fn refile_lease(&mut self, partition: PartitionId, old: LeaseId, new: LeaseId, now: Time) {
        if let Some(held) = self.leases.get_mut(&old) {
            held.partitions.retain(|other| *other != partition);
            if held.partitions.is_empty() && self.leases.remove(&old).is_some_and(|held| held.metered) {
                self.meter.change(-1, 0, now);
            }
        }
        if new != 0 {
            self.leases.entry(new).or_default().partitions.push(partition);
        }
    }
}

fn refile(index: &mut BTreeSet<(Time, PartitionId)>, partition: PartitionId, old: Option<Time>, new: Option<Time>) {
    if old != new {
        old.map(|time| index.remove(&(time, partition)));
        index.extend(new.map(|time| (time, partition)));
    }
}
