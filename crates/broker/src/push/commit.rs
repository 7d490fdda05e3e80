//! One statement for many requests: find each partition's tail, drop duplicates, append the rest.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_store::{Append, Appended, Frames, GroupId, Hash, Offset, PartitionId, Segment, Span};

use super::tail::Tail;
use super::{Duplicates, Outcome, Part, Placed, PushJob, TRIES};
use crate::error::{Error, Result};
use crate::world::World;
use crate::write::Passengers;

/// Hashes read in one statement while a tail catches up.
const CATCH_UP_PAGE: Offset = 200_000;

/// Plain pushes share one commit and atomic jobs another. If those conflict, each goes alone.
pub(crate) async fn commit(world: &Arc<World>, jobs: &[PushJob], passengers: &mut Passengers) -> Result<Vec<Outcome>> {
    let (atomic, plain): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.riders.is_some());
    let mut plain = commit_together(world, &plain, passengers).await?.into_iter();
    let mut outcomes = if atomic.is_empty() { Vec::new() } else { commit_together(world, &atomic, passengers).await? };
    if atomic.len() > 1 && !outcomes.iter().all(|outcome| matches!(outcome, Outcome::Placed(_))) {
        outcomes.clear();
        for job in atomic {
            outcomes.extend(commit_together(world, &[job], passengers).await?);
        }
    }
    let mut atomic = outcomes.into_iter();
    Ok(jobs.iter().filter_map(|job| if job.riders.is_some() { atomic.next() } else { plain.next() }).collect())
}

/// All that the jobs have for one partition.
struct Target<'a> {
    /// Each with the index of its job.
    parts: Vec<(usize, &'a Part)>,
    tail: Option<Box<Tail>>,
    /// The offsets of stored messages that incoming ones duplicate.
    stored: HashMap<Hash, Offset>,
}

/// A target's messages without the duplicates.
struct Draft {
    frames: Frames,
    /// For each incoming message in order. Unless `is_stored`, the offset counts from the segment's start.
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    offset: Offset,
    is_stored: bool,
    duplicate: bool,
}

async fn commit_together(world: &Arc<World>, jobs: &[&PushJob], passengers: &mut Passengers) -> Result<Vec<Outcome>> {
    let mut targets = gather(world, jobs);
    let outcomes = commit_targets(world, jobs, &mut targets, passengers).await;
    targets.into_iter().for_each(|target| target.put_back(world));
    outcomes
}

fn gather<'a>(world: &World, jobs: &[&'a PushJob]) -> Vec<Target<'a>> {
    let (mut targets, mut places) = (Vec::new(), HashMap::default());
    for (job, part) in jobs.iter().enumerate().flat_map(|(index, job)| job.parts.iter().map(move |part| (index, part)))
    {
        let place = *places.entry((part.queue.id, &*part.name)).or_insert_with(|| {
            let wanted = (part.queue.id, &part.name, part.queue.options.dedup_window_seconds);
            let tail = world.caches.tails.take(part.key).filter(|tail| (tail.queue, &tail.name, tail.window) == wanted);
            targets.push(Target { parts: Vec::new(), tail, stored: HashMap::default() });
            targets.len() - 1
        });
        targets[place].parts.push((job, part));
    }
    targets
}

/// Targets leave the list as they are appended to.
async fn commit_targets(
    world: &Arc<World>,
    jobs: &[&PushJob],
    targets: &mut Vec<Target<'_>>,
    passengers: &mut Passengers,
) -> Result<Vec<Outcome>> {
    let riders: Vec<_> = jobs.iter().filter_map(|job| job.riders.as_ref()).collect();
    let count = |job: &PushJob| job.parts.iter().map(|part| part.indexes.len()).sum();
    let mut outcomes: Vec<_> = jobs.iter().map(|job| Outcome::Placed(vec![Placed::default(); count(job)])).collect();
    let conflict = || jobs.iter().map(|_| Outcome::Conflict).collect();
    let mut unknown_tracks = Vec::new();
    for attempt in 0..TRIES {
        open_tails(world, targets, attempt > 0).await?;
        // A queue was deleted. Its jobs store nothing, and start again with a new one.
        for (job, _) in targets.iter().filter(|target| target.tail.is_none()).flat_map(|target| &target.parts) {
            outcomes[*job] = Outcome::Conflict;
        }
        if targets.iter().any(|target| target.tail.is_none()) {
            if !riders.is_empty() {
                return Ok(conflict());
            }
            targets.iter_mut().for_each(|t| t.parts.retain(|(job, _)| !matches!(outcomes[*job], Outcome::Conflict)));
            targets.retain(|target| !target.parts.is_empty());
        }
        catch_up(world, targets).await?;
        find_duplicates(world, targets).await?;
        let drafts = match targets.iter().map(|target| target.draft(jobs)).collect::<Result<Vec<_>, _>>() {
            Ok(drafts) => drafts,
            Err(index) => return Ok(jobs.iter().map(|_| Outcome::Aborted(index)).collect()),
        };
        let appends: Vec<_> = targets.iter().zip(&drafts).filter_map(|(t, draft)| t.append(draft, jobs)).collect();
        let Some(written) = world.commit(jobs.len(), &appends, &riders, passengers).await? else {
            return open_tails(world, targets, true).await.map(|()| conflict());
        };
        if !riders.is_empty() {
            world.note_steps(jobs.iter().flat_map(|job| &job.steps));
        }
        let mut appended = written.appended.into_iter();
        for (mut target, draft) in std::mem::take(targets).into_iter().zip(drafts) {
            let first = match draft.frames.is_empty() {
                true => Some(0),
                false => {
                    appended.next().flatten().map(|end| target.note(world, draft.frames, end, &mut unknown_tracks))
                }
            };
            match first {
                Some(first) => target.answer(&draft.places, first, &mut outcomes).put_back(world),
                None => targets.push(target),
            }
        }
        // The messages are stored whatever comes of this: a failure ends the world, and the next one finds them.
        let _ = world.refresh(std::mem::take(&mut unknown_tracks)).await;
        if targets.is_empty() {
            return Ok(outcomes);
        }
    }
    Err(Error::contended())
}

/// Reads the heads that are not cached or, with `all`, every one. Partitions are created as needed.
async fn open_tails(world: &World, targets: &mut [Target<'_>], all: bool) -> Result<()> {
    let (now, mut targets) = (world.now(), Vec::from_iter(targets.iter_mut().filter(|t| all || t.tail.is_none())));
    if targets.is_empty() {
        return Ok(());
    }
    let window = |part: &Part| part.queue.options.dedup_window_seconds;
    let parts: Vec<_> = targets.iter().map(|target| target.parts[0].1).collect();
    let wanted = parts.iter().map(|part| (part.queue.id, &*part.name, now.plus(-f64::from(window(part)))));
    let opened = world.store.open_partitions(&wanted.collect::<Vec<_>>()).await?;
    for ((target, part), open) in targets.iter_mut().zip(parts).zip(opened) {
        target.tail = open.map(|open| match target.tail.take() {
            Some(mut tail) if tail.id == open.id && tail.vouched >= open.window_start => {
                (tail.version, tail.next) = (open.version, open.next);
                tail
            }
            _ => Box::new(Tail::new(part.queue.id, part.name.clone(), window(part), open)),
        });
    }
    Ok(())
}

/// Reads the ids that each tail lacks: another broker appended them, or they were not cached.
async fn catch_up(world: &World, targets: &mut [Target<'_>]) -> Result<()> {
    loop {
        let (mut tails, mut spans, mut room) = (Vec::new(), Vec::new(), CATCH_UP_PAGE);
        for tail in targets.iter_mut().filter_map(|target| target.tail.as_mut()) {
            if tail.window > 0 && tail.vouched < tail.next && room > 0 {
                let to = tail.next.min(tail.vouched + room);
                room -= to - tail.vouched;
                spans.push(Span { partition: tail.id, from: tail.vouched, to });
                tails.push(tail);
            }
        }
        if spans.is_empty() {
            return Ok(());
        }
        let mut segments = world.store.read_hashes(&spans).await?;
        segments.sort_unstable_by_key(|segment| segment.next);
        for segment in segments {
            world.stats.reread(segment.hashes.len());
            tails[segment.span].remember(&segment.hashes, segment.next, segment.at, world.now());
        }
        tails.into_iter().zip(spans).for_each(|(tail, span)| tail.vouched = span.to);
    }
}

/// Checks each matching fingerprint against the whole hash and the window.
async fn find_duplicates(world: &World, targets: &mut [Target<'_>]) -> Result<()> {
    let mut suspects = BTreeSet::new();
    for (index, target) in targets.iter().enumerate() {
        let hashes = target.parts.iter().flat_map(|(_, part)| part.frames.hashes());
        suspects.extend(hashes.flat_map(|hash| target.tail().suspects(hash)).map(|end| (index, end)));
    }
    if suspects.is_empty() {
        return Ok(());
    }
    let span = |&(index, end): &(usize, Offset)| Span { partition: targets[index].tail().id, from: end - 1, to: end };
    let (spans, suspects) = (Vec::from_iter(suspects.iter().map(span)), Vec::from_iter(suspects));
    for segment in world.store.read_hashes(&spans).await? {
        let target = &mut targets[suspects[segment.span].0];
        if world.now().since(segment.at) < f64::from(target.tail().window) {
            segment.with_offsets().for_each(|(offset, hash)| _ = target.stored.entry(*hash).or_insert(offset));
        }
    }
    Ok(())
}

impl Target<'_> {
    fn tail(&self) -> &Tail {
        self.tail.as_ref().expect("targets without a tail are dropped once they have been opened")
    }

    /// The error is the index in its request of a duplicate that aborts its job.
    fn draft(&self, jobs: &[&PushJob]) -> Result<Draft, usize> {
        let count = self.parts.iter().map(|(_, part)| part.frames.len()).sum();
        let bytes = self.parts.iter().map(|(_, part)| part.frames.size()).sum();
        let mut draft = Draft { frames: Frames::with_capacity(count, bytes), places: Vec::with_capacity(count) };
        let mut drafted = HashMap::with_capacity_and_hasher(if count > 1 { count } else { 0 }, Default::default());
        for &(job, part) in &self.parts {
            let policy = jobs[job].duplicates;
            for (index, hash) in part.frames.hashes().iter().enumerate() {
                let fresh = Place { offset: draft.frames.len() as Offset, is_stored: false, duplicate: false };
                let (place, is_own) = match self.stored.get(hash) {
                    _ if policy == Duplicates::Store => (fresh, true),
                    Some(&offset) => (Place { offset, is_stored: true, duplicate: true }, false),
                    None if count == 1 => (fresh, true),
                    None => match drafted.entry(hash) {
                        Entry::Occupied(seen)
                            if self.tail().window > 0 || matches!(seen.get(), (by, _) if *by == job) =>
                        {
                            (Place { offset: seen.get().1, duplicate: true, ..fresh }, seen.get().0 == job)
                        }
                        entry => {
                            entry.insert_entry((job, fresh.offset));
                            (fresh, true)
                        }
                    },
                };
                if policy == Duplicates::Abort && !is_own {
                    return Err(part.indexes[index] as usize);
                }
                if !place.duplicate {
                    draft.frames.push_from(&part.frames, index);
                }
                draft.places.push(place);
            }
        }
        Ok(draft)
    }

    fn append<'a>(&self, draft: &'a Draft, jobs: &[&PushJob]) -> Option<Append<'a>> {
        let tail = self.tail();
        let deduplicates =
            tail.window > 0 && self.parts.iter().any(|(job, _)| jobs[*job].duplicates != Duplicates::Store);
        let (vouched, frames) = (deduplicates.then_some(tail.vouched), &draft.frames);
        (!frames.is_empty()).then_some(Append { partition: tail.id, version: tail.version, vouched, frames })
    }

    /// Tells the caches and the ledger of a committed segment, and returns its first offset.
    fn note(
        &mut self,
        world: &World,
        frames: Frames,
        end: Appended,
        unknown: &mut Vec<(GroupId, PartitionId)>,
    ) -> Offset {
        let (now, first) = (world.now(), end.next - frames.len() as Offset);
        let tail = self.tail.as_mut().expect("it was appended to");
        (tail.version, tail.next) = (end.version, end.next);
        if tail.vouched == first {
            tail.remember(frames.hashes(), end.next, end.at, now);
        }
        let segment = Arc::new(Segment { first, at: end.at, frames });
        if !self.parts[0].1.queue.groups.is_empty() {
            world.caches.segments.insert(tail.id, segment.clone());
        }
        world.ledger.lock().appended((tail.queue, tail.id, &tail.name), &segment, now, unknown);
        first
    }

    fn answer(self, places: &[Place], first: Offset, outcomes: &mut [Outcome]) -> Self {
        let askers = self.parts.iter().flat_map(|(job, part)| part.indexes.iter().map(move |index| (*job, *index)));
        for ((job, index), place) in askers.zip(places) {
            if let Outcome::Placed(placed) = &mut outcomes[job] {
                let offset = place.offset + if place.is_stored { 0 } else { first };
                placed[index as usize] = Placed { partition: self.tail().id, offset, duplicate: place.duplicate };
            }
        }
        self
    }

    fn put_back(self, world: &World) {
        if let (Some(tail), Some((_, part))) = (self.tail, self.parts.first()) {
            world.caches.tails.put(part.key, tail);
        }
    }
}
