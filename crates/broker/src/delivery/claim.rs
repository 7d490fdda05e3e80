//! Turning reservations into a lease: read the messages, then write the cursors.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshq_protocol::Time;
use freshq_store::{Cursor, Frame, Frames, GroupId, Guard, PartitionId, Segment, Span};

use super::moves::{Step, count_late};
use super::trouble;
use crate::error::{Error, Result};
use crate::ids::Lease;
use crate::ledger::{Batch, Entry, Reservation, released_at};
use crate::world::World;

/// A reply takes no more messages past this many bytes of payload.
const REPLY_BYTES: usize = 16 << 20;
const REST_AFTER_DAMAGE_SECONDS: f64 = 5.0;
/// The database's clock did not agree that a lease or a delay had ended, or a statement failed.
const REST_AFTER_REFUSAL_SECONDS: f64 = 0.005;

/// How a pop wants its messages.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) group: Arc<str>,
    pub(super) auto_ack: bool,
    pub(super) lease_seconds: Option<u32>,
    /// Whether the lease counts as a worker.
    pub(super) metered: bool,
}

pub(crate) struct Delivery {
    /// None with `autoAck`.
    pub(crate) lease: Option<Lease>,
    /// Never empty.
    pub(crate) runs: Vec<Run>,
}

/// The messages from one partition.
pub(crate) struct Run {
    /// Its cursor has counted an expired lease, and is otherwise as it was before the claim.
    pub(crate) from: Reservation,
    batch: Arc<Batch>,
    segments: Vec<Arc<Segment>>,
}

impl Run {
    pub(crate) fn len(&self) -> usize {
        self.batch.entries.len()
    }

    /// About what its messages take, judged by the segments that hold them.
    pub(crate) fn payload_bytes(&self) -> usize {
        let sum = |part: fn(&Frames) -> usize| self.segments.iter().map(|segment| part(&segment.frames)).sum::<usize>();
        sum(Frames::size) * self.len() / sum(Frames::len)
    }

    /// Each message with the number of this attempt at it.
    pub(crate) fn messages(&self) -> impl Iterator<Item = (&Entry, Frame<'_>, u32)> {
        let returned = self.from.cursor.trouble.as_ref().map_or(&[][..], |trouble| &trouble.returned);
        let mut segments = &self.segments[..];
        self.batch.entries.iter().map(move |entry| {
            while segments[0].offsets().end <= entry.offset {
                segments = &segments[1..];
            }
            (entry, segments[0].frame(entry.offset), 1 + trouble::times(returned, entry.offset))
        })
    }
}

/// How a reservation ends.
struct End {
    group: GroupId,
    partition: PartitionId,
    batch: Option<Arc<Batch>>,
    rest: Time,
}

/// What to do with one reservation.
enum Plan {
    Deliver(Vec<Entry>),
    /// Move the cursor, and deliver nothing yet.
    Pass(Box<Step>),
    Rest(Time),
}

impl World {
    /// None if every partition turned out to have nothing for this pop.
    pub(super) async fn claim(self: &Arc<Self>, reserved: Vec<Reservation>, terms: &Terms) -> Result<Option<Delivery>> {
        let soon = self.now().plus(REST_AFTER_REFUSAL_SECONDS);
        let end = |one: &Reservation| End { group: one.group, partition: one.partition, batch: None, rest: soon };
        let mut ends: Vec<_> = reserved.iter().map(end).collect();
        let outcome = self.lease(reserved, terms, &mut ends).await;
        let (mut ledger, now) = (self.ledger.lock(), self.now());
        let has_room = self.stats.registry_bytes.load(Relaxed) <= ledger.registry_budget();
        for End { group, partition, batch, rest } in ends {
            let Some(book) = ledger.book(group) else { continue };
            if let Some(batch) = batch.as_ref().filter(|_| terms.metered) {
                book.meter_lease(batch.lease, now);
            }
            book.release(partition, batch.filter(|_| has_room), rest, now);
        }
        outcome
    }

    /// Fills in, for each reservation, the batch to remember and how long the partition rests.
    async fn lease(
        self: &Arc<Self>,
        reserved: Vec<Reservation>,
        terms: &Terms,
        ends: &mut [End],
    ) -> Result<Option<Delivery>> {
        let span = |one: &Reservation| Span { partition: one.partition, from: one.cursor.position, to: one.upto };
        let found = self.read_spans(&reserved.iter().map(span).collect::<Vec<_>>(), REPLY_BYTES).await?;
        let (now, mut room, mut damage) = (self.now(), REPLY_BYTES, None::<Error>);
        let (mut chosen, mut passes, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (mut from, found)) in reserved.into_iter().zip(found).enumerate() {
            match found {
                Ok(segments) if segments.first().is_none_or(|first| first.first >= from.upto) => {
                    emptied.push((from.group, from.partition));
                }
                Ok(segments) => match plan(&mut from, &segments, &terms.group, &mut room, now) {
                    Plan::Deliver(entries) => chosen.push((index, from, entries, segments)),
                    Plan::Pass(step) => passes.push((index, *step)),
                    Plan::Rest(until) => ends[index].rest = until,
                },
                Err(error) => {
                    self.stats.complain("a partition is blocked", &error);
                    (ends[index].rest, damage) = (now.plus(REST_AFTER_DAMAGE_SECONDS), Some(error));
                }
            }
        }
        self.refresh(emptied).await?;

        let is_alone = matches!(&chosen[..], [(_, _, entries, _)] if entries.len() == 1);
        let lease = Lease::new(chosen.first().map_or(0, |(_, from, ..)| from.group), is_alone);
        let claims = chosen.iter().map(|(_, from, entries, _)| claim_step(from, entries, lease, terms, now));
        let (passed, passes): (Vec<_>, Vec<_>) = passes.into_iter().unzip();
        let applied = self.take_steps(claims.chain(passes).collect()).await?;
        let indexes = chosen.iter().map(|(index, ..)| *index).chain(passed);
        indexes.zip(&applied).filter(|(_, applied)| **applied).for_each(|(index, _)| ends[index].rest = Time::EPOCH);

        let mut runs = Vec::with_capacity(chosen.len());
        for ((index, from, entries, segments), _) in chosen.into_iter().zip(applied).filter(|(_, applied)| *applied) {
            let batch = Batch::new(lease.id, entries, &self.stats.registry_bytes);
            ends[index].batch = Some(batch.clone());
            runs.push(Run { from, batch, segments });
        }
        match damage {
            _ if !runs.is_empty() => Ok(Some(Delivery { lease: (!terms.auto_ack).then_some(lease), runs })),
            Some(damage) => Err(damage),
            None => Ok(None),
        }
    }

    /// Undoes a claim whose client has hung up.
    pub(super) async fn hand_back(self: &Arc<Self>, delivery: Delivery) {
        let undo = |Run { from, batch, .. }: Run| {
            let cursor = Cursor { version: from.cursor.version + 1, ..from.cursor };
            Step { oldest: Some(batch.entries[0].at), ..Step::new((from.group, from.partition), Guard::Any, cursor) }
        };
        // If this fails, the lease runs out instead.
        let _ = self.take_steps(delivery.runs.into_iter().map(undo).collect()).await;
    }
}

/// `segments` hold at least one message of the reservation. `room` is the bytes left in the reply.
fn plan(from: &mut Reservation, segments: &[Arc<Segment>], group: &str, room: &mut usize, now: Time) -> Plan {
    let (options, pair) = (&from.queue.options, (from.group, from.partition));
    let (old_lease, old_end) = (from.cursor.lease, from.cursor.lease_end);
    let has_expired = old_lease != 0 && from.cursor.position < old_end;
    if has_expired {
        let trouble = trouble::of(&mut from.cursor);
        trouble::count(&mut trouble.returned, old_end);
        trouble::count(&mut trouble.expired, old_end);
    } else if old_lease != 0 {
        from.cursor.until = Time::EPOCH;
    }
    (from.cursor.lease, from.cursor.lease_end) = (0, 0);

    let upto = from.upto.min(segments[segments.len() - 1].offsets().end);
    let mut open = Entry::after(&from.cursor, group, segments).take_while(|(entry, _)| entry.offset < upto).peekable();
    let pass = |position| {
        let mut cursor = from.cursor.clone();
        trouble::advance(&mut cursor, position);
        Box::new(Step::new(pair, guard(&from.cursor), cursor))
    };
    let Some(&(first, _)) = open.peek() else { return Plan::Pass(pass(upto)) };

    let expiries = from.cursor.trouble.as_ref().map_or(0, |trouble| trouble::times(&trouble.expired, first.offset));
    let is_culprit = has_expired && Lease::was_alone(old_lease) && first.offset < old_end;
    if is_culprit && options.max_deliveries > 0 && expiries >= options.max_deliveries {
        let mut step = pass(first.offset + 1);
        step.dead_letter(first, segments, expiries, format!("its lease expired {expiries} times (maxDeliveries)"));
        return Plan::Pass(step);
    }
    let released = released_at(first.at, options);
    if released > now {
        return Plan::Rest(released);
    }
    let delay = options.delayed_processing;
    let entries = open.take_while(|(entry, bytes)| {
        let fits = *room > 0 && (delay == 0 || entry.at.plus(delay.into()) <= now);
        *room = room.saturating_sub(*bytes);
        fits
    });
    let mut chosen = Vec::with_capacity((upto - first.offset) as usize);
    chosen.extend(entries.map(|(entry, _)| entry));
    if chosen.is_empty() { Plan::Rest(Time::EPOCH) } else { Plan::Deliver(chosen) }
}

/// A lease or a delay ends by the database's clock, whatever this broker believes.
fn guard(cursor: &Cursor) -> Guard {
    if cursor.until == Time::EPOCH { Guard::Any } else { Guard::Passed }
}

fn claim_step(from: &Reservation, entries: &[Entry], lease: Lease, terms: &Terms, now: Time) -> Step {
    let (first, end) = (entries[0], entries[entries.len() - 1].offset + 1);
    let mut step = Step::new((from.group, from.partition), guard(&from.cursor), from.cursor.clone());
    let cursor = &mut step.change.cursor;
    if terms.auto_ack {
        trouble::advance(cursor, end);
        (cursor.until, cursor.consumed) = (Time::EPOCH, cursor.consumed + entries.len() as i64);
        (step.completed, step.late) = (entries.len(), count_late(entries, &from.queue, from.group, now));
    } else {
        trouble::advance(cursor, first.offset);
        let seconds = terms.lease_seconds.unwrap_or(from.queue.options.lease_time);
        (cursor.lease, cursor.lease_end, cursor.until) = (lease.id, end, now.plus(seconds.into()));
        step.oldest = Some(first.at);
    }
    step
}
