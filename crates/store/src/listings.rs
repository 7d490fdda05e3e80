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
use crate::storage::{dead_letters, positions};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    DeadLetter,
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
    pub async fn newest_messages(&self, search: MessageSearch<'_>, count: u32) -> StorageResult<Vec<Span>> {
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
            &i64::from(count),
        ];
        let rows = self.0.query(Class::Listings, include_str!("../sql/messages_newest.sql"), &params).await?;
        let read = |row: &Row| Span {
            partition: PartitionId(row.get("partition")),
            from: Offset(row.get("low")),
            to: Offset(row.get("high")),
        };
        Ok(rows.iter().map(read).collect())
    }

    /// The newest message with this id.
    pub async fn find_message(&self, partition: PartitionId, id: IdHash) -> StorageResult<Option<Offset>> {
        let sql = include_str!("../sql/message_find.sql");
        let rows = self.0.query(Class::Listings, sql, &[&partition.0, &&id.0[..]]).await?;
        Ok(rows.first().map(|row| Offset(row.get(0))))
    }

    /// One for each message.
    pub async fn endings(&self, messages: &[MessageKey]) -> StorageResult<Vec<Option<Ending>>> {
        let partitions = column(messages, |message| message.partition.0);
        let offsets = column(messages, |message| message.offset.0);
        let ids = column(messages, |message| &message.id.0[..]);
        let sql = r#"
            with wanted as (select * from unnest($1, $2, $3) with ordinality wanted(partition, "offset", hash, ordinal))
            select ordinal, true as is_dead from wanted join freshq.dead_letters using (partition, hash, "offset")
            union all
            select ordinal, false from wanted join freshq.cancelled using (partition, "offset")"#;
        let mut endings = vec![None; messages.len()];
        for row in self.0.query(Class::Listings, sql, &[&partitions, &offsets, &ids]).await? {
            let ending = if row.get("is_dead") { Ending::DeadLetter } else { Ending::Cancelled };
            endings[index_of(row.get("ordinal"))] = Some(ending);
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

    pub async fn count_dead_letters(&self, filter: &DeadLetterFilter<'_>) -> StorageResult<u64> {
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

    async fn rows<T: DeserializeOwned>(&self, sql: &str, params: &[&dyn Param]) -> StorageResult<Vec<T>> {
        self.0.query_as(Class::Listings, sql, params).await
    }
}
