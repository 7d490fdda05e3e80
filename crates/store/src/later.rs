//! The timers and schedules that people look at. It shares the connections of the other listings.

use std::time::SystemTime;

use freshq_engine::model::Schedule;
use freshq_engine::storage::StorageResult;
use freshq_protocol::Time;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::database::{Class, Param, time};
use crate::listings::{Listings, Page};
use crate::storage::timers::read_schedule;

const TIMER_COLUMNS: &str = "key, partition, deliver_at, set_at, transaction_id, message_id, producer";

/// Where delayed pushes to several partitions share a key, the one that is due first stands for them.
#[derive(Debug)]
pub struct TimerListing {
    pub key: String,
    pub partition: String,
    pub deliver_at: Time,
    pub set_at: Time,
    pub transaction_id: String,
    pub message_id: Uuid,
    pub producer: Option<String>,
}

#[derive(Debug)]
pub struct FoundTimer {
    pub listing: TimerListing,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScheduleSearch<'a> {
    pub tenant: Uuid,
    pub name: Option<&'a str>,
    pub queue: Option<&'a str>,
}

#[derive(Debug)]
pub struct ScheduleListing {
    pub schedule: Schedule,
    pub last_at: Option<Time>,
    /// Whether another that matches comes after it.
    pub has_more: bool,
}

impl Listings<'_> {
    pub async fn timers(&self, tenant: Uuid, queue: &str, page: Page<'_>) -> StorageResult<Vec<TimerListing>> {
        let sql = format!(
            "select distinct on (key) {TIMER_COLUMNS} from freshq.timers
            where tenant = $1 and queue = $2 and key > $3 order by key, deliver_at limit $4"
        );
        let params: [&dyn Param; _] = [&tenant, &queue, &page.after, &i64::from(page.limit)];
        Ok(self.0.query(Class::Listings, &sql, &params).await?.iter().map(read_timer).collect())
    }

    pub async fn count_timers(&self, tenant: Uuid, queue: &str) -> StorageResult<u64> {
        let sql = "select count(*) from freshq.timers where tenant = $1 and queue = $2";
        Ok(self.0.value::<i64>(Class::Listings, sql, &[&tenant, &queue]).await? as u64)
    }

    pub async fn timer(&self, tenant: Uuid, queue: &str, key: &str) -> StorageResult<Option<FoundTimer>> {
        let sql = format!(
            "select {TIMER_COLUMNS}, payload from freshq.timers
            where tenant = $1 and queue = $2 and key = $3 order by deliver_at limit 1"
        );
        let rows = self.0.query(Class::Listings, &sql, &[&tenant, &queue, &key]).await?;
        Ok(rows.first().map(|row| FoundTimer { listing: read_timer(row), payload: row.get("payload") }))
    }

    /// A page ends early if its payloads are large.
    pub async fn schedules(&self, search: ScheduleSearch<'_>, page: Page<'_>) -> StorageResult<Vec<ScheduleListing>> {
        let params: [&dyn Param; _] =
            [&search.tenant, &page.after, &search.name, &search.queue, &i64::from(page.limit)];
        let rows = self.0.query(Class::Listings, include_str!("../sql/schedules_page.sql"), &params).await?;
        let read = |row: &Row| ScheduleListing {
            schedule: read_schedule(row),
            last_at: row.get::<_, Option<SystemTime>>("last_at").map(Time::from),
            has_more: row.get("has_more"),
        };
        Ok(rows.iter().map(read).collect())
    }
}

fn read_timer(row: &Row) -> TimerListing {
    TimerListing {
        key: row.get("key"),
        partition: row.get("partition"),
        deliver_at: time(row, "deliver_at"),
        set_at: time(row, "set_at"),
        transaction_id: row.get("transaction_id"),
        message_id: row.get("message_id"),
        producer: row.get::<_, Option<&[u8]>>("producer").map(|bytes| String::from_utf8_lossy(bytes).into_owned()),
    }
}
