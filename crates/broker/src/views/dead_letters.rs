use freshq_engine::model::{DeadLetter as StoredLetter, DeadLetterFilter};
use freshq_engine::{Purpose, Session, Storage, first_page};
use freshq_protocol::{DeadLetter, DeadLetterList, DeadLetterQuery, Pagination};
use uuid::Uuid;

use super::parts::{Held, given, page_size, payload, text};
use crate::error::Result;
use crate::ids;
use crate::services::Services;

/// Newest first. A page ends early at the size of a reply.
pub(crate) async fn list(services: &Services, tenant: Uuid, query: &DeadLetterQuery) -> Result<Held<DeadLetterList>> {
    let session = services.engine.synced_session().await?;
    let pagination = Pagination { limit: page_size(query.limit, 100)?, offset: query.offset.unwrap_or(0) };
    let queue = given(&query.queue).map(|name| session.catalog().queue_named(tenant, name));
    if let Some(None) = queue {
        return Ok(Held { value: DeadLetterList { messages: Vec::new(), pagination, total: 0 }, _room: None });
    }
    let filter = DeadLetterFilter {
        tenant,
        queue: queue.flatten().map(|queue| queue.id),
        group: given(&query.consumer_group),
        partition_name: given(&query.partition),
        failed_from: query.from,
        failed_to: query.to,
        ..DeadLetterFilter::default()
    };
    let total = services.store.listings().count_dead_letters(&filter).await?;
    let Held { value: letters, _room } = read_page(services, &filter, pagination).await?;
    let messages = letters.into_iter().map(|letter| describe(&session, letter)).collect::<Result<_>>()?;
    Ok(Held { value: DeadLetterList { messages, pagination, total }, _room })
}

pub(super) async fn read_page(
    services: &Services,
    filter: &DeadLetterFilter<'_>,
    Pagination { limit, offset }: Pagination,
) -> Result<Held<Vec<StoredLetter>>> {
    let found = services.store.listings().dead_letters(filter, limit, offset).await?;
    let page = first_page(&found, found.len());
    if page.is_empty() {
        return Ok(Held { value: Vec::new(), _room: None });
    }
    let bytes = page.iter().map(|letter| letter.bytes).sum();
    let room = services.engine.memory().reserve(Purpose::Listings, bytes).await?;
    let mut letters = services.store.dead_letters(&Vec::from_iter(page.iter().map(|letter| letter.id))).await?;
    letters.reverse();
    Ok(Held { value: letters, _room: Some(room) })
}

fn describe(session: &Session, letter: StoredLetter) -> Result<DeadLetter> {
    let frame = letter.frames.get(0);
    let queue = session.catalog().queue(letter.partition.queue);
    Ok(DeadLetter {
        id: ids::dead_letter(letter.id).to_string(),
        transaction_id: text(frame.transaction_id),
        partition_id: ids::partition(letter.partition.id).to_string(),
        queue: queue.map(|queue| queue.name.clone()).unwrap_or_default(),
        partition: letter.partition.name.to_string(),
        consumer_group: letter.group,
        data: payload(frame.payload)?,
        error_message: letter.error,
        retry_count: letter.retries,
        trace_id: frame.trace_id.map(text),
        producer_sub: frame.producer.map(text),
        created_at: letter.created_at,
        failed_at: letter.failed_at,
    })
}
