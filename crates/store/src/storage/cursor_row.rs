//! A cursor as the table `cursors` holds it.

use freshq_engine::model::{
    Cursor, Failures, Hold, LeaseId, Offset, OwnLease, Redeliveries, ReturnCount, ReturnCounts, Version,
};
use freshq_protocol::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use crate::database::time;

/// In the column `lease`.
const NO_LEASE: i64 = 0;

/// The three columns that make up a [`Hold`]. Without a lease, `until` is the end of a rest, or the epoch if there
/// is none.
#[derive(Clone, Copy)]
pub(super) struct HoldColumns {
    pub(super) lease: i64,
    pub(super) lease_end: i64,
    pub(super) until: Time,
}

impl From<Hold> for HoldColumns {
    fn from(hold: Hold) -> Self {
        match hold {
            Hold::Free => Self { lease: NO_LEASE, lease_end: 0, until: Time::EPOCH },
            Hold::Resting { until } => Self { lease: NO_LEASE, lease_end: 0, until },
            Hold::Leased { lease, end, until } => Self { lease: lease.0, lease_end: end.0, until },
        }
    }
}

impl From<HoldColumns> for Hold {
    fn from(HoldColumns { lease, lease_end, until }: HoldColumns) -> Self {
        match lease {
            NO_LEASE if until == Time::EPOCH => Self::Free,
            NO_LEASE => Self::Resting { until },
            _ => Self::Leased { lease: LeaseId(lease), end: Offset(lease_end), until },
        }
    }
}

/// The JSON in the column `trouble`: [`Redeliveries`] or, in an unordered queue, only `cancelled`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct TroubleColumn {
    /// How often the message at `failing` has failed.
    retries: u32,
    failing: Offset,
    returned: Vec<(Offset, u32)>,
    expired: Vec<(Offset, u32)>,
    skipped: Vec<Offset>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    own_leases: Vec<OwnLeaseRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refused_unnamed_ack: Option<LeaseId>,
    /// Only the functions in SQL write it.
    #[serde(skip_serializing)]
    cancelled: u32,
}

/// The own leases of messages that follow one another and have fared alike, as those of one claim mostly have. Times
/// are microseconds since 1970.
#[derive(Serialize, Deserialize)]
struct OwnLeaseRun {
    first: Offset,
    count: usize,
    lease: LeaseId,
    until: i64,
    deliveries: u32,
    since: i64,
}

impl OwnLeaseRun {
    fn all_of(own_leases: &[OwnLease]) -> Vec<Self> {
        let goes_on = |own: &OwnLease, next: &OwnLease| OwnLease { offset: own.offset + 1, ..*own } == *next;
        let run = |alike: &[OwnLease]| {
            let OwnLease { offset, lease, until, deliveries, first_delivered_at } = alike[0];
            Self { first: offset, count: alike.len(), lease, until: until.0, deliveries, since: first_delivered_at.0 }
        };
        own_leases.chunk_by(goes_on).map(run).collect()
    }

    fn own_leases(&self) -> impl Iterator<Item = OwnLease> {
        (0..self.count).map(|index| OwnLease {
            offset: self.first + index,
            lease: self.lease,
            until: Time(self.until),
            deliveries: self.deliveries,
            first_delivered_at: Time(self.since),
        })
    }
}

pub(super) fn trouble_column(cursor: &Cursor) -> Option<Value> {
    let redeliveries = cursor.redeliveries.as_ref()?;
    let pairs = |counts: &ReturnCounts| counts.0.iter().map(|count| (count.before, count.times)).collect();
    Some(json!(TroubleColumn {
        retries: redeliveries.failures.map_or(0, |failures| failures.count),
        failing: redeliveries.failures.map_or(Offset(0), |failures| failures.offset),
        returned: pairs(&redeliveries.returned),
        expired: pairs(&redeliveries.expired),
        skipped: redeliveries.skipped.clone(),
        own_leases: OwnLeaseRun::all_of(&redeliveries.own_leases),
        refused_unnamed_ack: redeliveries.refused_unnamed_ack,
        cancelled: 0,
    }))
}

impl From<TroubleColumn> for Redeliveries {
    fn from(column: TroubleColumn) -> Self {
        let counts = |pairs: Vec<(Offset, u32)>| {
            ReturnCounts(pairs.into_iter().map(|(before, times)| ReturnCount { before, times }).collect())
        };
        Self {
            failures: (column.retries > 0).then_some(Failures { offset: column.failing, count: column.retries }),
            returned: counts(column.returned),
            expired: counts(column.expired),
            skipped: column.skipped,
            own_leases: column.own_leases.iter().flat_map(OwnLeaseRun::own_leases).collect(),
            refused_unnamed_ack: column.refused_unnamed_ack,
        }
    }
}

pub(super) fn read_cursor(row: &Row) -> Cursor {
    let hold = HoldColumns { lease: row.get("lease"), lease_end: row.get("lease_end"), until: time(row, "until") };
    let trouble: Option<Json<TroubleColumn>> = row.get("trouble");
    let cancelled = trouble.as_ref().map_or(0, |Json(column)| column.cancelled);
    Cursor {
        version: Version(row.get("version")),
        position: Offset(row.get("position")),
        hold: hold.into(),
        consumed: row.get::<_, i64>("consumed") as u64,
        cancelled,
        redeliveries: trouble.filter(|_| cancelled == 0).map(|Json(column)| Box::new(column.into())),
    }
}
