use freshq_engine::model::{DeadLetter as StoredLetter, DeadLetterFilter, DeadLetterId};
use freshq_engine::{Purpose, Session, Storage, first_page};
use freshq_protocol::{DeadLetter, DeadLetterList, DeadLetterQuery, Pagination};
use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::parts::{Held, given, page_size, payload, text};
use crate::error::{Error, Result};
use crate::ids;
use crate::services::Services;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeadLetterPage {
    #[serde(flatten)]
    pub(crate) list: DeadLetterList,
    /// The newest of those that `total` counts. As `upTo`, it keeps a replay or a deletion to those.
    pub(crate) newest_id: Option<String>,
    /// Give it as `after` for the next page. The last page has none.
    pub(crate) next: Option<String>,
}

pub(super) struct StoredPage {
    pub(super) letters: Held<Vec<StoredLetter>>,
    pub(super) next: Option<String>,
}

/// Newest first. A page ends early at the size of a reply.
pub(crate) async fn list(
    services: &Services,
    tenant: Uuid,
    query: &DeadLetterQuery,
    after: &Option<String>,
) -> Result<Held<DeadLetterPage>> {
    let session = services.engine.synced_session().await?;
    let pagination = Pagination { limit: page_size(query.limit, 100)?, offset: query.offset.unwrap_or(0) };
    let queue = given(&query.queue).map(|name| session.catalog().queue_named(tenant, name));
    if let Some(None) = queue {
        let list = DeadLetterList { messages: Vec::new(), pagination, total: 0 };
        return Ok(Held { value: DeadLetterPage { list, newest_id: None, next: None }, _room: None });
    }
    let mut filter = DeadLetterFilter {
        tenant,
        queue: queue.flatten().map(|queue| queue.id),
        group: given(&query.consumer_group),
        partition_name: given(&query.partition),
        failed_from: query.from,
        failed_to: query.to,
        ..DeadLetterFilter::default()
    };
    let counted = services.store.listings().count_dead_letters(&filter).await?;
    filter.up_to_id = parse_after(after)?.or(counted.newest);
    let StoredPage { letters, next } = read_page(services, &filter, pagination).await?;
    let messages = letters.value.into_iter().map(|letter| describe(&session, letter)).collect::<Result<_>>()?;
    let list = DeadLetterList { messages, pagination, total: counted.total };
    let newest_id = counted.newest.map(|id| ids::dead_letter(id).to_string());
    Ok(Held { value: DeadLetterPage { list, newest_id, next }, _room: letters._room })
}

/// The id that a page begins at.
pub(super) fn parse_after(after: &Option<String>) -> Result<Option<DeadLetterId>> {
    let invalid = |_| Error::invalid("after", "must be the `next` of an earlier page");
    given(after).map(|id| ids::parse_dead_letter(id).map_err(invalid)).transpose()
}

pub(super) async fn read_page(
    services: &Services,
    filter: &DeadLetterFilter<'_>,
    Pagination { limit, offset }: Pagination,
) -> Result<StoredPage> {
    let found = services.store.listings().dead_letters(filter, limit + 1, offset).await?;
    let page = first_page(&found, limit as usize);
    let next = found.get(page.len()).map(|first_left| ids::dead_letter(first_left.id).to_string());
    if page.is_empty() {
        return Ok(StoredPage { letters: Held { value: Vec::new(), _room: None }, next });
    }
    let bytes = page.iter().map(|letter| letter.bytes).sum();
    let room = services.engine.memory().reserve(Purpose::Listings, bytes).await?;
    let mut letters = services.store.dead_letters(&Vec::from_iter(page.iter().map(|letter| letter.id))).await?;
    letters.reverse();
    Ok(StoredPage { letters: Held { value: letters, _room: Some(room) }, next })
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
