use freshq_protocol::{DeadLetter, DeadLetterList, DeadLetterQuery, DeadLetterSelection, Pagination, limits};
use freshq_store::{DeadLetterFilter, DeadLetterRow, Frame, Riders};
use uuid::Uuid;

use super::{known_queue, page_size, payload, text};
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids;
use crate::push::{Duplicates, Incoming, Outcome, Placed, TRIES};

/// Dead letters replayed in one commit.
const REPLAY_PAGE: u32 = 500;

/// What a replay did.
#[derive(Default)]
pub(crate) struct Replayed {
    pub(crate) count: u64,
    /// The queue, the partition and the place of the last one.
    pub(crate) last: Option<(String, String, Placed)>,
}

impl Broker {
    pub(crate) async fn dead_letters(&self, tenant: Uuid, query: &DeadLetterQuery) -> Result<DeadLetterList> {
        let world = self.synced_world().await?;
        let given = |name| Option::as_deref(name).filter(|name: &&str| !name.is_empty());
        let filter = DeadLetterFilter {
            tenant,
            // No queue has the id 0.
            queue: given(&query.queue).map(|name| world.queue(tenant, name).map_or(0, |queue| queue.id)),
            group: given(&query.consumer_group),
            partition_name: given(&query.partition),
            from: query.from,
            to: query.to,
            ..DeadLetterFilter::default()
        };
        let pagination = Pagination { limit: page_size(query.limit, 100)?, offset: query.offset.unwrap_or(0) };
        let rows = world.store.dead_letters(&filter, true, pagination.limit, pagination.offset).await?;
        let letter = |row: DeadLetterRow| {
            let frame = row.frames.get(0);
            Ok(DeadLetter {
                id: ids::dead_letter(row.id).to_string(),
                transaction_id: text(frame.transaction_id),
                partition_id: ids::partition(row.partition).to_string(),
                queue: world.ledger.lock().catalog.get(row.queue).map(|queue| queue.name.clone()).unwrap_or_default(),
                data: payload(frame.payload)?,
                trace_id: frame.trace_id.map(text),
                producer_sub: frame.producer.map(text),
                partition: row.partition_name,
                consumer_group: row.group,
                error_message: row.error,
                retry_count: row.retries,
                created_at: row.created_at,
                failed_at: row.failed_at,
            })
        };
        let messages = rows.into_iter().map(letter).collect::<Result<_>>()?;
        Ok(DeadLetterList { messages, pagination, total: world.store.count_dead_letters(&filter).await? })
    }

    pub(crate) async fn select_dead_letters<'a>(
        &self,
        tenant: Uuid,
        chosen: &'a DeadLetterSelection,
    ) -> Result<DeadLetterFilter<'a>> {
        for (field, name) in [("consumerGroup", &chosen.consumer_group), ("partition", &chosen.partition)] {
            name.as_deref().map(limits::check_name).transpose().map_err(|problem| Error::invalid(field, problem))?;
        }
        Ok(DeadLetterFilter {
            tenant,
            id: chosen.id.as_deref().map(ids::parse_dead_letter).transpose()?,
            queue: Some(known_queue(&*self.synced_world().await?, tenant, &chosen.queue)?.id),
            group: chosen.consumer_group.as_deref(),
            partition_name: chosen.partition.as_deref(),
            ..DeadLetterFilter::default()
        })
    }

    /// Appends each to its partition, for its own group alone, in the commit that removes it.
    pub(crate) async fn replay(&self, mut filter: DeadLetterFilter<'_>) -> Result<Replayed> {
        let (world, mut replayed, mut conflicts) = (self.synced_world().await?, Replayed::default(), 0);
        // What fails again meanwhile is not replayed again.
        filter.up_to_id = world.store.dead_letters(&filter, true, 1, 0).await?.first().map(|newest| newest.id);
        while conflicts < TRIES {
            let rows = world.store.dead_letters(&filter, false, REPLAY_PAGE, 0).await?;
            let Some(last) = rows.last().filter(|_| filter.up_to_id.is_some()) else { return Ok(replayed) };
            let queue = world.ledger.lock().catalog.get(last.queue).cloned().ok_or_else(Error::contended)?;
            let messages = rows.iter().map(|row| {
                let frame = Frame { only_group: Some(row.group.as_bytes()), ..row.frames.get(0) };
                Incoming { tenant: queue.tenant, queue: &queue.name, partition: &row.partition_name, frame }
            });
            let riders = Riders { replayed: rows.iter().map(|row| row.id).collect(), ..Riders::default() };
            match world.append(&Vec::from_iter(messages), Duplicates::Store, Some(riders)).await? {
                Outcome::Placed(placed) => {
                    replayed.count += rows.len() as u64;
                    replayed.last =
                        placed.last().map(|placed| (queue.name.clone(), last.partition_name.clone(), *placed));
                }
                _ => conflicts += 1,
            }
        }
        Err(Error::contended())
    }
}
