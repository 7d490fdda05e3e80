//! What people look at. It has a small share of the connections to itself, so a slow listing holds up no message.

use freshq_engine::model::{
    DeadLetterFilter, DeadLetterSize, GroupId, GroupRecord, IdHash, LeaseId, Offset, PartitionId, Position, QueueId,
    Span,
};
use freshq_engine::storage::StorageResult;
use freshq_protocol::{DatabaseFacts, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio_postgres::Row;

use crate::database::{Class, Database, Param, column, index_of, sql_time};
use crate::storage::dead_letters::{self, DeadLetterCount};
use crate::storage::positions;

pub struct Listings<'a>(pub(crate) &'a Database);

/// Rows in the order of their names.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a> {
    pub after: &'a str,
    pub limit: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct MessageKey {
    pub partition: PartitionId,
    pub offset: Offset,
    /// Dead letters are indexed by this.
    pub id: IdHash,
}

/// How a message ended, other than by being completed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    DeadLetter { group: String, retries: u32 },
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct QueueSize {
    pub queue: QueueId,
    pub messages: u64,
    pub segments: u64,
    pub bytes: u64,
    pub partitions: u64,
    pub dead_letters: u64,
    /// Bytes, at the pace of the last hour.
    pub growth_per_day: i64,
}

#[derive(Debug, Deserialize)]
pub struct PartitionListing {
    pub id: PartitionId,
    pub name: String,
    pub created_at: Time,
    pub total: u64,
    /// It includes the leased messages, which `processing` counts.
    pub pending: u64,
    pub processing: u64,
    pub dead_letters: u64,
    pub oldest: Option<Time>,
    pub newest: Option<Time>,
}

#[derive(Debug, Deserialize)]
pub struct CursorListing {
    pub group: GroupId,
    /// The partition's.
    pub name: String,
    pub lag: u64,
    pub consumed: u64,
    pub lease: Option<LeaseId>,
    pub oldest: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct CursorCount {
    pub group: GroupId,
    pub cursors: u64,
    pub has_consumed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageStatus {
    Pending,
    Processing,
    Completed,
}

#[derive(Clone, Copy, Debug)]
pub struct MessageSearch<'a> {
    pub queues: &'a [QueueId],
    pub partition: Option<&'a str>,
    pub from: Time,
    pub to: Time,
    pub status: Option<MessageStatus>,
    pub after: Option<ListPlace>,
}

/// A message's place among those that are listed. The greatest comes first.
#[derive(Clone, Copy, Debug)]
pub struct ListPlace {
    pub created_at: Time,
    pub partition: PartitionId,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct IdSearch<'a> {
    pub queues: &'a [QueueId],
    pub partition: Option<PartitionId>,
    pub partition_name: Option<&'a str>,
    pub id: IdHash,
}

/// What moving a group to a time would do, in messages.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct SeekEffect {
    pub skipped: u64,
    pub repeated: u64,
}

impl Listings<'_> {
    /// Exact and current, at a cost that does not grow with the partitions.
    pub async fn queue_sizes(&self, queues: &[QueueId]) -> StorageResult<Vec<QueueSize>> {
        self.rows(include_str!("../sql/queue_sizes.sql"), &[&column(queues, |id| id.0)]).await
    }

    /// Each partition with the backlog of the slowest of `groups`.
    pub async fn partitions(
        &self,
        queue: QueueId,
        groups: &[GroupId],
        page: Page<'_>,
    ) -> StorageResult<Vec<PartitionListing>> {
        let params: [&dyn Param; _] = [&queue.0, &column(groups, |id| id.0), &page.after, &i64::from(page.limit)];
        self.rows(include_str!("../sql/partitions_page.sql"), &params).await
    }

    /// A page for each of these groups.
    pub async fn cursors(&self, groups: &[&GroupRecord], page: Page<'_>) -> StorageResult<Vec<CursorListing>> {
        let queues = column(groups, |group| group.queue.0);
        let params: [&dyn Param; _] =
            [&queues, &column(groups, |group| group.id.0), &page.after, &i64::from(page.limit)];
        self.rows(include_str!("../sql/cursors_page.sql"), &params).await
    }

    /// Every group's position on each of these partitions.
    pub async fn positions_on(&self, partitions: &[PartitionId]) -> StorageResult<Vec<Position>> {
        positions::on_partitions(self.0, Class::Listings, partitions).await
    }

    /// For each of these groups that has cursors.
    pub async fn cursor_counts(&self, groups: &[GroupId]) -> StorageResult<Vec<CursorCount>> {
        let sql = r#"select group_id as "group", count(*) as cursors, bool_or(consumed > 0) as has_consumed
            from freshq.cursors where group_id = any($1) group by group_id"#;
        self.rows(sql, &[&column(groups, |id| id.0)]).await
    }

    /// Spans that hold at least the newest `count` messages that match, newest first. Each lies within one segment.
    pub async fn newest_messages(&self, search: MessageSearch<'_>, count: usize) -> StorageResult<Vec<Span>> {
        let status = search.status.map(|status| match status {
            MessageStatus::Pending => "pending",
            MessageStatus::Processing => "processing",
            MessageStatus::Completed => "completed",
        });
        let params: [&dyn Param; _] = [
            &column(search.queues, |id| id.0),
            &search.partition,
            &sql_time(search.from),
            &sql_time(search.to),
            &status,
            &(count as i64),
            &search.after.map(|place| sql_time(place.created_at)),
            &search.after.map(|place| place.partition.0),
            &search.after.map(|place| place.offset.0),
        ];
        self.spans(include_str!("../sql/messages_newest.sql"), &params).await
    }

    /// A span for each of the newest messages with an id, newest first.
    pub async fn messages_with_id(&self, search: IdSearch<'_>, most: u32) -> StorageResult<Vec<Span>> {
        let params: [&dyn Param; _] = [
            &column(search.queues, |id| id.0),
            &search.partition.map(|id| id.0),
            &search.partition_name,
            &&search.id.0[..],
            &i64::from(most),
        ];
        self.spans(include_str!("../sql/messages_with_id.sql"), &params).await
    }

    /// Those of each message.
    pub async fn endings(&self, messages: &[MessageKey]) -> StorageResult<Vec<Vec<Ending>>> {
        let partitions = column(messages, |message| message.partition.0);
        let offsets = column(messages, |message| message.offset.0);
        let ids = column(messages, |message| &message.id.0[..]);
        let sql = r#"
            with wanted as (select * from unnest($1, $2, $3) with ordinality wanted(partition, "offset", hash, ordinal))
            select ordinal, group_name, retries from wanted join freshq.dead_letters using (partition, hash, "offset")
            union all
            select ordinal, null, null from wanted join freshq.cancelled using (partition, "offset")"#;
        let mut endings = vec![Vec::new(); messages.len()];
        for row in self.0.query(Class::Listings, sql, &[&partitions, &offsets, &ids]).await? {
            endings[index_of(row.get("ordinal"))].push(match row.get("group_name") {
                Some(group) => Ending::DeadLetter { group, retries: row.get::<_, i32>("retries") as u32 },
                None => Ending::Cancelled,
            });
        }
        Ok(endings)
    }

    /// Newest first.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        limit: u32,
        offset: u32,
    ) -> StorageResult<Vec<DeadLetterSize>> {
        dead_letters::newest_first(self.0, filter, limit, offset).await
    }

    pub async fn count_dead_letters(&self, filter: &DeadLetterFilter<'_>) -> StorageResult<DeadLetterCount> {
        dead_letters::count(self.0, filter).await
    }

    /// Returns how many.
    pub async fn delete_dead_letters(&self, filter: &DeadLetterFilter<'_>) -> StorageResult<u64> {
        dead_letters::delete(self.0, filter).await
    }

    /// The samples that were recorded for a group since a time, oldest first.
    pub async fn history<T: DeserializeOwned>(
        &self,
        queue: QueueId,
        group: &str,
        since: Time,
    ) -> StorageResult<Vec<T>> {
        #[derive(Deserialize)]
        struct Recorded<T> {
            sample: T,
        }
        let sql = "select groups -> $2 as sample from freshq.history
            where queue = $1 and at >= $3 and groups ? $2 order by at";
        let rows: Vec<Recorded<T>> = self.rows(sql, &[&queue.0, &group, &sql_time(since)]).await?;
        Ok(rows.into_iter().map(|row| row.sample).collect())
    }

    pub async fn database_facts(&self) -> StorageResult<DatabaseFacts> {
        Ok(self.rows(include_str!("../sql/database_facts.sql"), &[]).await?.pop().unwrap_or_default())
    }

    pub async fn is_read_only(&self) -> StorageResult<bool> {
        self.0.value(Class::Listings, "select current_setting('transaction_read_only')::bool", &[]).await
    }

    pub async fn seek_effect(&self, group: GroupId, to: Time) -> StorageResult<SeekEffect> {
        Ok(self
            .rows(include_str!("../sql/seek_effect.sql"), &[&group.0, &sql_time(to)])
            .await?
            .pop()
            .unwrap_or_default())
    }

    async fn spans(&self, sql: &str, params: &[&dyn Param]) -> StorageResult<Vec<Span>> {
        let read = |row: &Row| Span {
            partition: PartitionId(row.get("partition")),
            from: Offset(row.get("low")),
            to: Offset(row.get("high")),
        };
        Ok(self.0.query(Class::Listings, sql, params).await?.iter().map(read).collect())
    }

    async fn rows<T: DeserializeOwned>(&self, sql: &str, params: &[&dyn Param]) -> StorageResult<Vec<T>> {
        self.0.query_as(Class::Listings, sql, params).await
    }
}
