//! Acks: find the cursor, decide from what the ledger knows, and write if that was still true.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use freshq_protocol::{Ack, AckStatus, QUEUE_MODE, limits};
use freshq_store::{GroupId, Guard, Hash, Offset, PartitionId, Queue, Span, hash};
use uuid::Uuid;

use super::moves::{Step, count_late};
use super::settle::{Answer, resolve, settle};
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids::{self, Lease};
use crate::ledger::{Batch, Entry, Track};
use crate::push::TRIES;
use crate::world::World;

/// How far behind its cursor a resent ack is recognised.
const LOOK_BACK: Offset = limits::BATCH as Offset;

/// The acks of a request that concern one cursor.
pub(crate) struct AckSet<'a> {
    partition: PartitionId,
    group: Option<&'a str>,
    /// The live lease must be one of these, if there are any.
    leases: Vec<Lease>,
    /// Each ack's index in the request.
    pub(crate) indexes: Vec<usize>,
    answers: Vec<Answer>,
    errors: Vec<Option<&'a str>>,
    /// Whether its track has been read since the request came. Only then is a refusal final.
    is_fresh: bool,
}

/// What came of one ack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Acked {
    Applied {
        released: bool,
        dead_lettered: bool,
    },
    /// It had been completed before.
    Noop,
    Refused(&'static str),
}

/// What a set comes to, if its step is applied.
pub(crate) struct Verdict {
    pub(crate) acked: Vec<Acked>,
    pub(crate) step: Option<Step>,
}

impl<'a> AckSet<'a> {
    /// `group` and `leases` hold for the acks that name none of their own.
    pub(crate) fn gather(acks: &'a [Ack<'a>], group: Option<&'a str>, leases: &[Lease]) -> Result<Vec<Self>> {
        let given = |text: &'a Option<freshq_protocol::Text<'a>>| text.as_deref().filter(|text| !text.is_empty());
        let key = |ack: &'a Ack<'a>| (&*ack.partition_id, given(&ack.lease_id), given(&ack.consumer_group).or(group));
        let (mut sets, mut places, mut index) = (Vec::new(), HashMap::default(), 0);
        let mut rest = acks;
        while let Some(first) = rest.first() {
            let (partition, lease, group) = key(first);
            let run;
            (run, rest) = rest.split_at(rest.iter().take_while(|ack| key(ack) == (partition, lease, group)).count());
            let (partition, lease) = (ids::parse_partition(partition)?, lease.map(Lease::parse).transpose()?);
            let place = *places.entry((partition, lease, group)).or_insert_with(|| {
                let (leases, group) =
                    (lease.map_or_else(|| leases.to_vec(), |own| vec![own]), group.filter(|g| !g.is_empty()));
                let (indexes, answers, errors) = Default::default();
                sets.push(Self { partition, group, leases, indexes, answers, errors, is_fresh: false });
                sets.len() - 1
            });
            sets[place].indexes.extend(index..index + run.len());
            sets[place].errors.extend(run.iter().map(|ack| ack.error.as_deref()));
            sets[place].answers.extend(run.iter().map(|ack| Answer {
                hash: hash(ack.transaction_id.as_bytes()),
                status: ack.status.unwrap_or_default(),
                delay_ms: ack.delay_ms,
            }));
            index += run.len();
        }
        Ok(sets)
    }

    fn refuse(&self, reason: &'static str) -> Verdict {
        Verdict { acked: vec![Acked::Refused(reason); self.answers.len()], step: None }
    }
}

impl Broker {
    /// Each set is settled by itself. Returns what came of each of the `count` acks.
    pub(crate) async fn ack(&self, tenant: Uuid, mut sets: Vec<AckSet<'_>>, count: usize) -> Result<Vec<Acked>> {
        let (world, mut results) = (self.world()?, vec![Acked::Noop; count]);
        for _ in 0..TRIES {
            let mut verdicts = Vec::with_capacity(sets.len());
            for set in &mut sets {
                verdicts.push(world.judge(tenant, set).await?);
            }
            let has_step: Vec<_> = verdicts.iter().map(|verdict| verdict.step.is_some()).collect();
            let steps = verdicts.iter_mut().filter_map(|verdict| verdict.step.take()).collect();
            let mut applied = world.take_steps(steps).await?.into_iter();
            let mut outcomes = verdicts.into_iter().zip(has_step);
            sets.retain(|set| match outcomes.next() {
                Some((verdict, has_step)) if !has_step || applied.next() == Some(true) => {
                    set.indexes.iter().zip(verdict.acked).for_each(|(index, acked)| results[*index] = acked);
                    false
                }
                _ => true,
            });
            if sets.is_empty() {
                return Ok(results);
            }
        }
        Err(Error::contended())
    }
}

/// A set's cursor, as the ledger has it.
struct Located {
    queue: Arc<Queue>,
    group: GroupId,
    track: Track,
}

impl World {
    pub(crate) async fn judge(self: &Arc<Self>, tenant: Uuid, set: &mut AckSet<'_>) -> Result<Verdict> {
        loop {
            let located = self.locate(tenant, set);
            let pair = located.as_ref().map(|located| (located.group, set.partition));
            let mut verdict = match &located {
                Some(located) => self.decide(located, set).await?,
                None => set.refuse("the group has no cursor on this partition"),
            };
            if verdict.acked.iter().all(|acked| matches!(acked, Acked::Applied { .. })) {
                return Ok(verdict);
            }
            if set.is_fresh {
                if let Some(located) = located {
                    Box::pin(self.forgive_resends(&located.track, set, &mut verdict)).await?;
                }
                return Ok(verdict);
            }
            set.is_fresh = true;
            match pair {
                Some(pair) => self.refresh(vec![pair]).await?,
                None => Box::pin(self.load_partition(tenant, set.partition)).await?,
            }
        }
    }

    /// A set that names no group means that of its lease, or else queue mode.
    fn locate(&self, tenant: Uuid, set: &AckSet<'_>) -> Option<Located> {
        let mut ledger = self.ledger.lock();
        let found = |book: &crate::ledger::Book| {
            let track = book.track(set.partition).filter(|_| book.queue.tenant == tenant)?;
            Some(Located { queue: book.queue.clone(), group: book.group().id, track: track.clone() })
        };
        let mut names: Vec<String> = set.group.map(str::to_owned).into_iter().collect();
        for lease in &set.leases {
            let Some(book) = ledger.book(lease.group) else { continue };
            let located = found(book).filter(|_| set.group.is_none_or(|name| name == book.group().name));
            if let Some(located) = located.filter(|one| set.leases.len() == 1 || one.track.cursor.lease == lease.id) {
                return Some(located);
            }
            names.extend(set.group.is_none().then(|| book.group().name.clone()));
        }
        if names.is_empty() {
            names.push(QUEUE_MODE.to_owned());
        }
        let candidates =
            ledger.books().filter(|book| names.contains(&book.group().name)).filter_map(|book| found(book));
        candidates.max_by_key(|one| set.leases.iter().any(|lease| lease.id == one.track.cursor.lease))
    }

    /// Reads every group's track on a partition that the ledger does not know.
    async fn load_partition(self: &Arc<Self>, tenant: Uuid, partition: PartitionId) -> Result<()> {
        self.sync().await?;
        let mut rows = self.store.partition_tracks(&[partition]).await?;
        let mut ledger = self.ledger.lock();
        rows.retain(|row| ledger.book(row.group).is_some_and(|book| book.queue.tenant == tenant));
        ledger.merge(rows, self.now());
        Ok(())
    }

    async fn decide(self: &Arc<Self>, Located { queue, group, track }: &Located, set: &AckSet<'_>) -> Result<Verdict> {
        let (cursor, now) = (&track.cursor, self.now());
        let is_named = set.leases.is_empty() || set.leases.iter().any(|lease| lease.id == cursor.lease);
        if !cursor.is_leased(now) || !is_named {
            return Ok(set.refuse("the lease has expired, was released or is another's"));
        }
        let span = Span { partition: set.partition, from: cursor.position, to: cursor.lease_end };
        let batch = match &track.batch {
            Some(batch) => batch.clone(),
            None => {
                let segments = Box::pin(self.read_span(span, usize::MAX)).await?;
                let name = queue.group_with_id(*group).map_or("", |group| &group.name);
                let entries = Entry::after(cursor, name, &segments).map(|(entry, _)| entry);
                let entries = entries.take_while(|entry| entry.offset < span.to).collect();
                Batch::new(cursor.lease, entries, &self.stats.registry_bytes)
            }
        };
        let entries = &batch.entries[batch.entries.partition_point(|entry| entry.offset < span.from)..];
        let places = resolve(entries, &set.answers);
        if places.iter().all(Option::is_none) {
            return Ok(set.refuse(NOT_IN_BATCH));
        }
        let settled = settle(cursor, entries, &set.answers, &places, &queue.options, now, fastrand::f64());
        let applied = Acked::Applied { released: settled.cursor.lease == 0, dead_lettered: false };
        let mut acked: Vec<_> =
            places.iter().map(|place| place.map_or(Acked::Refused(NOT_IN_BATCH), |_| applied)).collect();
        let mut step = Step {
            oldest: entries[settled.completed..].iter().find(|e| e.offset == settled.cursor.position).map(|e| e.at),
            completed: settled.completed,
            late: count_late(&entries[..settled.completed], queue, *group, now),
            ..Step::new((*group, set.partition), Guard::Ahead, settled.cursor)
        };
        if let Some((index, entry, retries)) = settled.dead_letter {
            let span = Span { from: entry.offset, to: entry.offset + 1, ..span };
            let error = set.errors[index].unwrap_or("the consumer gave no reason");
            let error = error[..error.floor_char_boundary(limits::ERROR_BYTES)].to_owned();
            let dead_lettered = step.dead_letter(entry, &Box::pin(self.read_span(span, 1)).await?, retries, error);
            acked[index] = Acked::Applied { released: true, dead_lettered };
        }
        Ok(Verdict { acked, step: Some(step) })
    }

    /// Completing a message that is already behind the cursor is harmless: the first reply was lost.
    async fn forgive_resends(self: &Arc<Self>, track: &Track, set: &AckSet<'_>, verdict: &mut Verdict) -> Result<()> {
        let is_resend = |(answer, acked): &(&Answer, &mut Acked)| {
            answer.status == AckStatus::Completed && matches!(acked, Acked::Refused(_))
        };
        let refused: Vec<_> = set.answers.iter().zip(&mut verdict.acked).filter(is_resend).collect();
        let position = track.cursor.position;
        if refused.is_empty() || position == 0 || track.cursor.version == 0 {
            return Ok(());
        }
        let span = Span { partition: set.partition, from: (position - LOOK_BACK).max(0), to: position };
        let mut done: HashSet<Hash> =
            self.store.read_hashes(&[span]).await?.into_iter().flat_map(|s| s.hashes).collect();
        // The segment that the cursor stands in ends after the span.
        for segment in self.read_span(Span { from: position - 1, ..span }, 1).await.unwrap_or_default() {
            done.extend(segment.offsets().take_while(|offset| *offset < position).map(|offset| segment.hash(offset)));
        }
        refused
            .into_iter()
            .filter(|(answer, _)| done.contains(&answer.hash))
            .for_each(|(_, acked)| *acked = Acked::Noop);
        Ok(())
    }
}

const NOT_IN_BATCH: &str = "the transactionId is not among the open messages of the lease";
