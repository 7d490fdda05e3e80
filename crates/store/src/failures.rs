//! The last error of each message that has failed.

use std::collections::HashMap;

use freshq_engine::Failure;
use freshq_engine::model::{IdHash, PartitionId};
use freshq_engine::storage::StorageResult;
use freshq_protocol::Time;
use tokio_postgres::Row;

use crate::database::{Class, Database, Param, column, sql_time, time};

pub struct Failures<'a>(pub(crate) &'a Database);

/// What is known of one message's failures in one group.
#[derive(Clone, Debug)]
pub struct FailureRecord {
    pub group: String,
    pub count: u32,
    pub last_error: String,
    pub failed_at: Time,
    /// Whether the last one made a dead letter.
    pub is_final: bool,
}

/// The last of a message's failures in a group, and how many there were.
struct Folded<'a> {
    last: &'a Failure,
    count: i32,
}

impl Failures<'_> {
    /// `failures` are oldest first.
    pub async fn record(&self, failures: &[Failure]) -> StorageResult<()> {
        // A statement can change a row only once.
        let mut by_message = HashMap::<_, Folded<'_>>::new();
        for last in failures {
            let folded =
                by_message.entry((last.key.partition, last.id, &last.group)).or_insert(Folded { last, count: 0 });
            *folded = Folded { last, count: folded.count + 1 };
        }
        let rows = Vec::from_iter(by_message.into_values());
        let params: [&dyn Param; _] = [
            &column(&rows, |row| row.last.key.partition.0),
            &column(&rows, |row| &row.last.id.0[..]),
            &column(&rows, |row| &*row.last.group),
            &column(&rows, |row| row.last.queue.0),
            &column(&rows, |row| row.count),
            &column(&rows, |row| row.last.error.as_bytes()),
            &column(&rows, |row| row.last.is_dead_letter),
            &column(&rows, |row| sql_time(row.last.at)),
        ];
        self.0.execute(Class::Background, include_str!("../sql/failures_record.sql"), &params).await
    }

    /// One for each group in which the message has failed.
    pub async fn of_message(&self, partition: PartitionId, id: IdHash) -> StorageResult<Vec<FailureRecord>> {
        let sql = "select group_name, count, error, failed_at, is_final from freshq.failures where partition = $1 and hash = $2";
        let read = |row: &Row| FailureRecord {
            group: row.get("group_name"),
            count: row.get::<_, i32>("count") as u32,
            last_error: String::from_utf8_lossy(row.get("error")).into_owned(),
            failed_at: time(row, "failed_at"),
            is_final: row.get("is_final"),
        };
        Ok(self.0.query(Class::Listings, sql, &[&partition.0, &&id.0[..]]).await?.iter().map(read).collect())
    }
}
