//! Bounded steps of background work. Each is safe to run on several brokers at once.

use std::time::{Duration, SystemTime};

use freshq_protocol::Time;
use serde_json::Value;

use crate::pool::column;
use crate::{PartitionId, QueueId, Result, Store};

/// What retention deletes from a queue.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub any_before: Time,
    /// Only once every group has passed them.
    pub consumed_before: Time,
    /// Hashes outlive their messages for the rest of this.
    pub dedup_window_seconds: u32,
}

/// A place in a queue's partitions, which are ordered by their oldest message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep(Time, PartitionId);

#[derive(Debug)]
pub struct Alert {
    pub id: i64,
    pub body: String,
    pub age_seconds: f64,
}

impl Store {
    /// Returns where to go on, unless it reached the end.
    pub async fn expire(&self, queue: QueueId, expiry: Expiry, after: Sweep) -> Result<Option<Sweep>> {
        let [any, consumed, since] = [expiry.any_before, expiry.consumed_before, after.0].map(SystemTime::from);
        let window = f64::from(expiry.dedup_window_seconds);
        let sql = "select * from freshq.expire($1, $2, $3, make_interval(secs => $4), $5, $6)";
        let row = &self.query(sql, &[&queue, &any, &consumed, &window, &since, &after.1]).await?[0];
        Ok(row.get::<_, Option<SystemTime>>(0).map(|since| Sweep(since.into(), row.get(1))))
    }

    /// True if it removed any, as for the next two.
    pub async fn remove_idle_partitions(&self, idle: Duration) -> Result<bool> {
        let sql = "select freshq.remove_idle_partitions(make_interval(secs => $1)) > 0";
        Ok(self.query(sql, &[&idle.as_secs_f64()]).await?[0].get(0))
    }

    pub async fn purge_hashes(&self) -> Result<bool> {
        Ok(self.query("select freshq.purge_hashes() > 0", &[]).await?[0].get(0))
    }

    pub async fn empty_trash(&self) -> Result<bool> {
        Ok(self.query("select freshq.empty_trash() > 0", &[]).await?[0].get(0))
    }

    /// Deletes rows older than `keep` past the xid `after`. Returns the last one's, if there was any.
    pub async fn trim_journal(&self, keep: Duration, after: &str) -> Result<Option<String>> {
        let sql = "select freshq.trim_journal(make_interval(secs => $1), $2)";
        Ok(self.query(sql, &[&keep.as_secs_f64(), &after]).await?[0].get(0))
    }

    /// Adds recent commits to the queues' totals.
    pub async fn fold_statistics(&self) -> Result<()> {
        self.query(include_str!("../sql/statistics_fold.sql"), &[]).await.map(drop)
    }

    /// The queues whose size is not that of their last row in the history.
    pub async fn queues_changed_since_history(&self) -> Result<Vec<QueueId>> {
        let sql = "select t.queue from freshq.totals t where t.bytes <> coalesce((
            select h.retained_bytes from freshq.history h where h.queue = t.queue order by h.at desc limit 1), 0)";
        Ok(self.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Stores each queue's samples, at most once a `period`, and deletes those older than `keep`.
    pub async fn record_history(&self, samples: &[(QueueId, Value)], period: Duration, keep: Duration) -> Result<()> {
        let (queues, groups) = (column(samples, |sample| sample.0), column(samples, |sample| sample.1.clone()));
        let sql = include_str!("../sql/history_record.sql");
        self.query(sql, &[&queues, &groups, &period.as_secs_f64(), &keep.as_secs_f64()]).await.map(drop)
    }

    /// The oldest alert, which no broker takes again for `hold`.
    pub async fn take_alert(&self, hold: Duration) -> Result<Option<Alert>> {
        let rows = self.query(include_str!("../sql/alert_take.sql"), &[&hold.as_secs_f64()]).await?;
        Ok(rows.first().map(|row| Alert { id: row.get(0), body: row.get(1), age_seconds: row.get(2) }))
    }

    pub async fn postpone_alert(&self, id: i64, delay: Duration) -> Result<()> {
        let sql = "update freshq.alerts set due_at = clock_timestamp() + make_interval(secs => $2) where id = $1";
        self.query(sql, &[&id, &delay.as_secs_f64()]).await.map(drop)
    }

    pub async fn delete_alert(&self, id: i64) -> Result<()> {
        self.query("delete from freshq.alerts where id = $1", &[&id]).await.map(drop)
    }
}
