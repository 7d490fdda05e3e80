//! Messages, newest first, a page at a time.

use std::sync::Arc;

use freshq_engine::model::{DeadLetterFilter, IdHash, Offset, PartitionId, Queue, Span};
use freshq_engine::{Purpose, Session};
use freshq_protocol::{Pagination, Time, limits};
use freshq_store::{IdSearch, ListPlace, MessageSearch, MessageStatus};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::find::find;
use super::message::{Status, StoredMessage};
use super::read::{PAGE_BYTES, read};
use crate::error::{Error, Result};
use crate::services::Services;
use crate::views::dead_letters::{parse_after, read_page};
use crate::views::parts::{Held, given, page_size};

const MICROS_PER_MINUTE: i64 = 60_000_000;
/// A page is filled in at most so many reads. Each looks twice as far as the one before, for messages with the status.
const MOST_READS: u32 = 16;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MessageQuery {
    pub(crate) queue: Option<String>,
    pub(crate) partition: Option<String>,
    #[serde(alias = "ns")]
    pub(crate) namespace: Option<String>,
    pub(crate) task: Option<String>,
    pub(crate) status: Option<Status>,
    /// Only the messages with this id, each with its errors. They come on one page.
    pub(crate) transaction_id: Option<String>,
    /// An hour ago by default, unless a `transactionId` is given.
    pub(crate) from: Option<Time>,
    /// Up to the end of its minute.
    pub(crate) to: Option<Time>,
    /// 200 by default.
    pub(crate) limit: Option<u32>,
    /// The `next` of the page before.
    pub(crate) after: Option<String>,
    /// At most 10000.
    pub(crate) offset: Option<u32>,
}

pub(crate) struct MessagePage {
    pub(crate) session: Arc<Session>,
    /// The queues that were searched.
    pub(crate) queues: Vec<Arc<Queue>>,
    pub(crate) messages: Held<Vec<StoredMessage>>,
    /// Where the next page begins, unless this is the last.
    pub(crate) next: Option<String>,
}

/// One page that is being made.
struct Lister<'a> {
    services: &'a Services,
    session: &'a Session,
    tenant: Uuid,
    query: &'a MessageQuery,
    search: MessageSearch<'a>,
    page: Pagination,
}

struct Listed {
    messages: Held<Vec<StoredMessage>>,
    next: Option<String>,
}

pub(crate) async fn list(services: &Services, tenant: Uuid, query: &MessageQuery) -> Result<MessagePage> {
    let page = Pagination { limit: page_size(query.limit, 200)?, offset: query.offset.unwrap_or(0) };
    if page.offset as usize > limits::BATCH {
        return Err(Error::invalid("offset", format!("must be at most {}; go further with `after`", limits::BATCH)));
    }
    let session = services.engine.synced_session().await?;
    let mut queues = session.catalog().queues_of(tenant);
    queues.retain(|queue| query.matches(queue));
    let ids: Vec<_> = queues.iter().map(|queue| queue.id).collect();
    let to = query.to.unwrap_or(session.now());
    let search = MessageSearch {
        queues: &ids,
        partition: given(&query.partition),
        from: query.from.unwrap_or(session.now().plus(-3600.0)),
        to: Time((to.0 / MICROS_PER_MINUTE + 1) * MICROS_PER_MINUTE),
        status: query.status.and_then(of_live_message),
        after: None,
    };
    let lister = Lister { services, session: &session, tenant, query, search, page };
    let Listed { messages, next } = match given(&query.transaction_id) {
        Some(id) => lister.with_id(id).await?,
        None if query.status == Some(Status::DeadLetter) => lister.dead().await?,
        None => lister.live().await?,
    };
    Ok(MessagePage { session, queues, messages, next })
}

impl MessageQuery {
    fn matches(&self, queue: &Queue) -> bool {
        let is = |wanted: &Option<String>, actual: &str| given(wanted).is_none_or(|wanted| wanted == actual);
        is(&self.queue, &queue.name) && is(&self.namespace, &queue.namespace) && is(&self.task, &queue.task)
    }

    fn admits(&self, message: &StoredMessage) -> bool {
        self.status.is_none_or(|wanted| message.status() == wanted)
    }
}

fn of_live_message(status: Status) -> Option<MessageStatus> {
    match status {
        Status::Pending => Some(MessageStatus::Pending),
        Status::Processing => Some(MessageStatus::Processing),
        Status::Completed => Some(MessageStatus::Completed),
        Status::DeadLetter | Status::Cancelled => None,
    }
}

impl Lister<'_> {
    async fn with_id(&self, id: &str) -> Result<Listed> {
        if given(&self.query.after).is_some() {
            return Err(Error::invalid("after", "the messages with a transactionId come on one page"));
        }
        let MessageSearch { queues, partition, to, .. } = self.search;
        let search = IdSearch { queues, partition: None, partition_name: partition, id: IdHash::of(id.as_bytes()) };
        let mut found = find(self.services, self.tenant, search).await?;
        let period = self.query.from.unwrap_or(Time::EPOCH)..to;
        let matching = found.value.into_iter().filter(|one| self.query.admits(one) && period.contains(&one.created_at));
        found.value = matching.skip(self.page.offset as usize).take(self.page.limit as usize).collect();
        Ok(Listed { messages: found, next: None })
    }

    async fn dead(&self) -> Result<Listed> {
        let MessageSearch { queues, partition, from, to, .. } = self.search;
        let filter = DeadLetterFilter {
            tenant: self.tenant,
            queue: if let [only] = queues { Some(*only) } else { None },
            partition_name: partition,
            failed_from: Some(from),
            failed_to: Some(to),
            up_to_id: parse_after(&self.query.after)?,
            ..DeadLetterFilter::default()
        };
        let page = read_page(self.services, &filter, self.page).await?;
        let mut messages = Vec::new();
        for letter in page.letters.value.iter().filter(|letter| queues.contains(&letter.partition.queue)) {
            messages.extend(StoredMessage::of_dead_letter(self.session, letter)?);
        }
        Ok(Listed { messages: Held { value: messages, _room: page.letters._room }, next: page.next })
    }

    async fn live(&self) -> Result<Listed> {
        let room = self.services.engine.memory().reserve(Purpose::Listings, PAGE_BYTES).await?;
        let mut messages = Vec::new();
        let next = self.fill(&mut messages).await?;
        Ok(Listed { messages: Held { value: messages, _room: Some(room) }, next: next.map(format_place) })
    }

    /// Returns where the next page begins. The database knows a message's status only roughly, so some of what it names
    /// is left out, and it is asked again.
    async fn fill(&self, page: &mut Vec<StoredMessage>) -> Result<Option<ListPlace>> {
        let limit = self.page.limit as usize;
        let mut after = given(&self.query.after).map(parse_place).transpose()?;
        let mut to_skip = self.page.offset as usize;
        let mut page_bytes = 0;
        for reads in 0..MOST_READS {
            // Without a status to check, the offset passes over messages unread.
            let unread = if self.query.status.is_none() { std::mem::take(&mut to_skip) } else { 0 };
            // The one more than fits shows whether there is another page.
            let wanted = ((to_skip + limit + 1 - page.len()) << reads).min(limits::BATCH + 1);
            let search = MessageSearch { after, ..self.search };
            let spans = self.services.store.listings().newest_messages(search, unread + wanted).await?;
            let spans = part_of(&spans, unread, wanted);
            let named: usize = spans.iter().map(Span::len).sum();
            let messages = read(self.services, self.session, self.tenant, &spans).await?;
            let is_the_end = named < wanted && messages.len() == named;

            for message in messages {
                let is_on_page = self.query.admits(&message) && to_skip == 0;
                let is_full = page.len() == limit || (!page.is_empty() && page_bytes + message.bytes() > PAGE_BYTES);
                if is_on_page && is_full {
                    return Ok(after);
                }
                after = Some(ListPlace {
                    created_at: message.created_at,
                    partition: message.partition.id,
                    offset: message.offset,
                });
                if is_on_page {
                    page_bytes += message.bytes();
                    page.push(message);
                } else if self.query.admits(&message) {
                    to_skip -= 1;
                }
            }
            if is_the_end {
                return Ok(None);
            }
        }
        Ok(after)
    }
}

/// The parts of `spans` that hold `to_take` messages after the first `to_skip`. The messages of each count from its end.
fn part_of(spans: &[Span], mut to_skip: usize, mut to_take: usize) -> Vec<Span> {
    let mut taken = Vec::new();
    for span in spans {
        let skipped = to_skip.min(span.len());
        to_skip -= skipped;
        let count = to_take.min(span.len() - skipped);
        to_take -= count;
        let to = span.to.back(skipped);
        taken.extend((count > 0).then_some(Span { from: to.back(count), to, ..*span }));
    }
    taken
}

fn format_place(ListPlace { created_at, partition, offset }: ListPlace) -> String {
    format!("{}-{}-{}", created_at.0, partition.0, offset.0)
}

fn parse_place(text: &str) -> Result<ListPlace> {
    match text.split('-').map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref() {
        Ok(&[micros, partition, offset]) => {
            Ok(ListPlace { created_at: Time(micros), partition: PartitionId(partition), offset: Offset(offset) })
        }
        _ => Err(Error::invalid("after", "must be the `next` of an earlier page")),
    }
}
