//! Where a group stands on a partition.

use std::time::SystemTime;

use freshq_protocol::Time;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use crate::pool::{column, time};
use crate::{GroupId, LeaseId, Offset, PartitionId, QueueId, Result, Store};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Rises by one with each write; 0 while nothing is stored.
    pub version: i64,
    /// The first offset that is not done.
    pub position: Offset,
    /// 0 if there is none. It covers the offsets from `position` up to `lease_end`.
    pub lease: LeaseId,
    pub lease_end: Offset,
    /// The lease's deadline or, without a lease, the end of a retry delay.
    pub until: Time,
    pub consumed: i64,
    pub trouble: Option<Box<Trouble>>,
}

impl Cursor {
    pub fn is_leased(&self, now: Time) -> bool {
        self.lease != 0 && self.until > now && self.position < self.lease_end
    }
}

/// What has gone wrong with the messages after a cursor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// Failures of the message at `failing`.
    pub retries: u32,
    pub failing: Offset,
    /// Each pair says that everything before an offset was delivered and came back so many times.
    pub returned: Vec<(Offset, u32)>,
    /// The same, for those that came back because a lease expired.
    pub expired: Vec<(Offset, u32)>,
    /// Offsets that were dead-lettered while earlier ones were still open.
    pub skipped: Vec<Offset>,
}

/// What must be true of the stored `until`, by the database's clock, for a move to apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Passed = -1,
    Any = 0,
    Ahead = 1,
}

/// Replaces a cursor, if the stored one is still at `cursor.version`.
#[derive(Clone, Debug)]
pub struct CursorMove {
    pub group: GroupId,
    pub partition: PartitionId,
    pub guard: Guard,
    pub cursor: Cursor,
}

impl CursorMove {
    pub fn key(&self) -> (GroupId, PartitionId) {
        (self.group, self.partition)
    }
}

/// A cursor and its partition, as of one snapshot.
#[derive(Clone, Debug)]
pub struct TrackRow {
    pub group: GroupId,
    pub partition: PartitionId,
    pub name: String,
    pub next: Offset,
    /// When the message at the cursor was created, if there is one.
    pub oldest: Option<Time>,
    pub cursor: Cursor,
}

impl TrackRow {
    fn read(row: &Row) -> Self {
        Self {
            group: row.get(0),
            partition: row.get(1),
            name: row.get(2),
            next: row.get(3),
            oldest: row.get::<_, Option<SystemTime>>(4).map(Time::from),
            cursor: Cursor {
                version: row.get(5),
                position: row.get(6),
                lease: row.get(7),
                lease_end: row.get(8),
                until: time(row, 9),
                consumed: row.get(10),
                trouble: row.get::<_, Option<Json<_>>>(11).map(|Json(trouble)| trouble),
            },
        }
    }
}

impl Store {
    /// A pair gives no row if either half is gone, or if they belong to different queues.
    pub async fn tracks(&self, pairs: &[(GroupId, PartitionId)]) -> Result<Vec<TrackRow>> {
        let (groups, partitions) = (column(pairs, |pair| pair.0), column(pairs, |pair| pair.1));
        let rows = self.query("select * from freshq.tracks($1, $2, false)", &[&groups, &partitions]).await?;
        Ok(rows.iter().map(TrackRow::read).collect())
    }

    /// Every group's track on these partitions.
    pub async fn partition_tracks(&self, partitions: &[PartitionId]) -> Result<Vec<TrackRow>> {
        let rows = self.query("select * from freshq.partition_tracks($1)", &[&partitions.to_vec()]).await?;
        Ok(rows.iter().map(TrackRow::read).collect())
    }

    /// The tracks that are behind among the next partitions by name, and the name to go on after.
    pub async fn backlog(
        &self,
        group: GroupId,
        queue: QueueId,
        after: &str,
    ) -> Result<(Vec<TrackRow>, Option<String>)> {
        let sql = "select (track).*, resume from freshq.backlog($1, $2, $3, 5000)";
        let rows = self.query(sql, &[&group, &queue, &after]).await?;
        let tracks = rows.iter().filter(|row| row.get::<_, Option<GroupId>>(0).is_some()).map(TrackRow::read);
        Ok((tracks.collect(), rows[0].get(12)))
    }
}
