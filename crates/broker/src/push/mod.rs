//! From a request's messages to committed segments.

mod commit;
mod staged;
mod tail;

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use freshq_store::{Frame, Frames, Offset, PartitionId, Queue, Riders};
use uuid::Uuid;

pub(crate) use commit::commit;
pub(crate) use staged::drain_staged;
pub(crate) use tail::TailCache;

use crate::broker::Broker;
use crate::delivery::Step;
use crate::error::{Error, Result};
use crate::lane::ROW_WEIGHT;
use crate::world::World;

/// How often a conditional write may lose its race before the client is told to try again.
pub(crate) const TRIES: usize = 50;

/// A message on its way in. Its names have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub(crate) tenant: Uuid,
    pub(crate) queue: &'a str,
    pub(crate) partition: &'a str,
    pub(crate) frame: Frame<'a>,
}

/// Where a message is stored, or the one that it duplicates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placed {
    pub(crate) partition: PartitionId,
    pub(crate) offset: Offset,
    pub(crate) duplicate: bool,
}

/// What becomes of a message whose id is stored already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duplicates {
    Skip,
    Abort,
    /// A replayed dead letter keeps its id.
    Store,
}

pub(crate) enum Outcome {
    /// One for each message, in order.
    Placed(Vec<Placed>),
    /// The message at this index is a duplicate, so nothing was applied.
    Aborted(usize),
    /// Something that the job relied on has changed, so nothing was applied.
    Conflict,
}

/// One request's messages for one partition.
struct Part {
    queue: Arc<Queue>,
    name: Arc<str>,
    key: u64,
    frames: Frames,
    /// Each frame's index in the request.
    indexes: Vec<u32>,
}

pub(crate) struct PushJob {
    parts: Vec<Part>,
    duplicates: Duplicates,
    /// With riders, the job commits whole or not at all.
    riders: Option<Riders>,
    /// The riders' moves. The lane tells the ledger of them, since their request may be gone by then.
    pub(crate) steps: Vec<Step>,
}

impl PushJob {
    pub(crate) fn weight(&self) -> usize {
        let letters = self.riders.iter().flat_map(|riders| &riders.dead_letters).map(|letter| &letter.frames);
        self.parts.iter().map(|part| &part.frames).chain(letters).map(|frames| frames.size() + ROW_WEIGHT).sum()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| part.key)
    }
}

impl Broker {
    /// Stores messages that a producer sent. Each partition takes all of its share, or none.
    pub(crate) async fn push(&self, messages: &[Incoming<'_>]) -> Result<Vec<Placed>> {
        let world = self.world()?;
        self.admit(&world, messages, async {
            for _ in 0..TRIES {
                if let Outcome::Placed(placed) = world.append(messages, Duplicates::Skip, None).await? {
                    return Ok(placed);
                }
                world.sync().await?;
            }
            Err(Error::contended())
        })
        .await
    }
}

impl World {
    pub(crate) async fn append(
        self: &Arc<Self>,
        messages: &[Incoming<'_>],
        duplicates: Duplicates,
        riders: Option<Riders>,
    ) -> Result<Outcome> {
        self.write_push(self.push_job(messages, duplicates, riders).await?).await
    }

    pub(crate) async fn push_job(
        self: &Arc<Self>,
        messages: &[Incoming<'_>],
        duplicates: Duplicates,
        riders: Option<Riders>,
    ) -> Result<PushJob> {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let (mut parts, mut places) = (Vec::<Part>::new(), HashMap::default());
        let mut index = 0;
        for run in messages.chunk_by(|a, b| (a.partition, a.queue, a.tenant) == (b.partition, b.queue, b.tenant)) {
            let Incoming { tenant, queue, partition, .. } = run[0];
            let queue = match parts.last().filter(|last| last.queue.name == queue && last.queue.tenant == tenant) {
                Some(last) => last.queue.clone(),
                None => self.use_queue(tenant, queue, true).await?,
            };
            let place = *places.entry((queue.id, partition)).or_insert_with(|| {
                let bytes = run.iter().map(|one| one.frame.payload.len() + one.frame.transaction_id.len() + 8).sum();
                let (key, frames) = (KEYS.hash_one((queue.id, partition)), Frames::with_capacity(run.len(), bytes));
                parts.push(Part { queue, name: partition.into(), key, frames, indexes: Vec::new() });
                parts.len() - 1
            });
            run.iter().for_each(|message| parts[place].frames.push(message.frame));
            parts[place].indexes.extend(index..index + run.len() as u32);
            index += run.len() as u32;
        }
        Ok(PushJob { parts, duplicates, riders, steps: Vec::new() })
    }
}
