//! What people look at. None of it is on a message's path.

use std::time::SystemTime;

use freshq_protocol::{DatabaseFacts, Time};
use serde::Deserialize;

use crate::{GroupId, Hash, LeaseId, Offset, PartitionId, QueueId, Result, Store};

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
    pub pending: u64,
    pub processing: u64,
    pub dead_letters: u64,
    pub oldest: Option<Time>,
    pub newest: Option<Time>,
}

#[derive(Debug, Deserialize)]
pub struct CursorListing {
    pub name: String,
    pub lag: u64,
    pub consumed: u64,
    pub lease: Option<LeaseId>,
    pub oldest: Option<Time>,
}

/// Some offsets of one segment: from `first` up to, but without, `last`.
#[derive(Debug, Deserialize)]
pub struct MessageRange {
    pub partition: PartitionId,
    pub queue: QueueId,
    pub first: Offset,
    pub last: Offset,
}

impl Store {
    /// Exact and current, at a cost that does not grow with the partitions.
    pub async fn queue_sizes(&self, queues: Option<Vec<QueueId>>) -> Result<Vec<QueueSize>> {
        self.query_as(include_str!("../sql/queue_sizes.sql"), &[&queues]).await
    }

    /// Partitions by name, each with the backlog of the slowest of `groups`.
    pub async fn partition_page(
        &self,
        queue: QueueId,
        groups: Vec<GroupId>,
        after: &str,
        limit: u32,
    ) -> Result<Vec<PartitionListing>> {
        self.query_as(include_str!("../sql/partitions_page.sql"), &[&queue, &groups, &after, &i64::from(limit)]).await
    }

    pub async fn cursor_page(
        &self,
        queue: QueueId,
        group: GroupId,
        after: &str,
        limit: u32,
    ) -> Result<Vec<CursorListing>> {
        self.query_as(include_str!("../sql/cursors_page.sql"), &[&queue, &group, &after, &i64::from(limit)]).await
    }

    /// For each group that has cursors: how many, and whether it has consumed anything.
    pub async fn cursor_counts(&self, groups: Vec<GroupId>) -> Result<Vec<(GroupId, i64, bool)>> {
        let sql =
            "select group_id, count(*), bool_or(consumed > 0) from freshq.cursors where group_id = any($1) group by 1";
        Ok(self.query_long(sql, &[&groups]).await?.iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect())
    }

    /// Ranges that hold at least the newest `count` messages of a period, newest first.
    pub async fn newest_messages(
        &self,
        queues: Vec<QueueId>,
        partition: Option<&str>,
        (from, to): (Time, Time),
        status: Option<&str>,
        count: u32,
    ) -> Result<Vec<MessageRange>> {
        let (from, to) = (SystemTime::from(from), SystemTime::from(to));
        let sql = include_str!("../sql/messages_newest.sql");
        self.query_as(sql, &[&queues, &partition, &from, &to, &status, &i64::from(count)]).await
    }

    pub async fn find_message(&self, partition: PartitionId, hash: &Hash) -> Result<Option<Offset>> {
        let rows = self.query_long(include_str!("../sql/message_find.sql"), &[&partition, &&hash[..]]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// What was recorded for a group since a time, oldest first.
    pub async fn history<T: for<'a> Deserialize<'a>>(
        &self,
        queue: QueueId,
        group: &str,
        since: Time,
    ) -> Result<Vec<T>> {
        let sql = "select groups -> $2 as sample from freshq.history where queue = $1 and at >= $3 and groups ? $2 order by at";
        #[derive(Deserialize)]
        struct Recorded<T> {
            sample: T,
        }
        let rows: Vec<Recorded<T>> = self.query_as(sql, &[&queue, &group, &SystemTime::from(since)]).await?;
        Ok(rows.into_iter().map(|row| row.sample).collect())
    }

    pub async fn facts(&self) -> Result<DatabaseFacts> {
        Ok(self.query_as(include_str!("../sql/database_facts.sql"), &[]).await?.pop().unwrap_or_default())
    }
}
