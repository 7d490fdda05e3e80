//! The chores that the tables need. Each is one bounded step, and is safe to run on several brokers at once.

use std::time::Duration;

use freshq_engine::model::QueueId;
use freshq_engine::storage::StorageResult;
use serde_json::Value;

use crate::database::{Class, Database, Param, column};

pub struct Upkeep<'a>(pub(crate) &'a Database);

/// How far the journal has been trimmed. The default is its beginning.
#[derive(Clone, Debug, Default)]
pub struct JournalPlace(Option<String>);

pub struct QueueSample {
    pub queue: QueueId,
    /// Each group's figures, by its name.
    pub groups: Value,
}

impl Upkeep<'_> {
    /// Removes some partitions that have been empty for `idle`. Like the next three, it says whether there were any.
    pub async fn remove_idle_partitions(&self, idle: Duration) -> StorageResult<bool> {
        let sql = "select freshq.remove_idle_partitions(make_interval(secs => $1)) > 0";
        self.0.value(Class::Background, sql, &[&idle.as_secs_f64()]).await
    }

    /// Removes ids of deleted messages whose deduplication window has ended.
    pub async fn purge_ids(&self) -> StorageResult<bool> {
        self.0.value(Class::Background, "select freshq.purge_hashes() > 0", &[]).await
    }

    /// Removes messages' errors that are older than `keep`, and what is noted of replays that have been deleted.
    pub async fn purge_failures_and_replays(&self, keep: Duration) -> StorageResult<bool> {
        self.0.value(Class::Background, include_str!("../sql/diagnosis_purge.sql"), &[&keep.as_secs_f64()]).await
    }

    /// Removes segments of deleted queues.
    pub async fn empty_trash(&self) -> StorageResult<bool> {
        self.0.value(Class::Background, "select freshq.empty_trash() > 0", &[]).await
    }

    /// Deletes some entries that are older than `keep`. Returns where to go on, if there were any.
    pub async fn trim_journal(&self, keep: Duration, after: &JournalPlace) -> StorageResult<Option<JournalPlace>> {
        let sql = "select freshq.trim_journal(make_interval(secs => $1), coalesce($2, '0'))";
        let last: Option<String> = self.0.value(Class::Background, sql, &[&keep.as_secs_f64(), &after.0]).await?;
        Ok(last.map(|last| JournalPlace(Some(last))))
    }

    /// Adds recent commits to the queues' totals.
    pub async fn fold_statistics(&self) -> StorageResult<()> {
        self.0.execute(Class::Background, include_str!("../sql/statistics_fold.sql"), &[]).await
    }

    /// The queues whose size has changed since their last row in the history.
    pub async fn queues_with_outdated_history(&self) -> StorageResult<Vec<QueueId>> {
        let rows = self.0.query(Class::Background, include_str!("../sql/history_outdated.sql"), &[]).await?;
        Ok(rows.iter().map(|row| QueueId(row.get("queue"))).collect())
    }

    /// Stores the samples, at most once in each `period`, and deletes some that are older than `keep`.
    pub async fn record_history(&self, samples: &[QueueSample], period: Duration, keep: Duration) -> StorageResult<()> {
        let params: [&dyn Param; _] = [
            &column(samples, |sample| sample.queue.0),
            &column(samples, |sample| sample.groups.clone()),
            &period.as_secs_f64(),
            &keep.as_secs_f64(),
        ];
        self.0.execute(Class::Background, include_str!("../sql/history_record.sql"), &params).await
    }
}
