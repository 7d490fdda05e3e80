//! Queues, groups and promises: few rows, which every broker holds in full.

use std::time::SystemTime;

use freshq_protocol::{Promise, QueueOptions, State, Time};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::pool::time;
use crate::{GroupId, PartitionId, QueueId, Result, Store};

#[derive(Clone, Debug, Deserialize)]
pub struct Queue {
    pub id: QueueId,
    pub tenant: Uuid,
    pub name: String,
    pub namespace: String,
    pub task: String,
    pub options: QueueOptions,
    /// False while it has only been popped or promised.
    pub listed: bool,
    pub created_at: Time,
    pub groups: Vec<Group>,
}

impl Queue {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn group_with_id(&self, id: GroupId) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub name: String,
    /// `all`, `new` or `timestamp`; none before the group's first pop.
    pub mode: Option<String>,
    pub start_at: Time,
    /// Rises when many of its cursors move at once.
    pub revision: i32,
    pub promise: Option<Promise>,
    /// The last state that was announced.
    pub promise_state: State,
    pub created_at: Time,
}

/// Where a group starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscription {
    All,
    New,
    /// `New`, for a first pop that came at this time.
    NewSince(Time),
    From(Time),
}

impl Subscription {
    fn columns(self) -> (&'static str, Option<SystemTime>) {
        match self {
            Self::All => ("all", Some(SystemTime::UNIX_EPOCH)),
            Self::New => ("new", None),
            Self::NewSince(time) => ("new", Some(time.into())),
            Self::From(time) => ("timestamp", Some(time.into())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct QueueSpec<'a> {
    pub tenant: Uuid,
    pub name: &'a str,
    pub namespace: &'a str,
    pub task: &'a str,
    pub options: QueueOptions,
    pub listed: bool,
    /// Whether namespace, task and options replace those of a queue that exists.
    pub replace: bool,
}

impl<'a> QueueSpec<'a> {
    /// A queue as its first use creates it: `shop.orders` is task `orders` in namespace `shop`.
    pub fn by_use(tenant: Uuid, name: &'a str, listed: bool) -> Self {
        let mut parts = name.split('.');
        let (namespace, task) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        Self { tenant, name, namespace, task, options: QueueOptions::unconfigured(), listed, replace: false }
    }
}

impl Store {
    /// The queues with these ids, or all of them.
    pub async fn queues(&self, ids: Option<Vec<QueueId>>) -> Result<Vec<Queue>> {
        self.query_as(include_str!("../sql/catalog.sql"), &[&ids]).await
    }

    pub async fn ensure_queue(&self, spec: &QueueSpec<'_>) -> Result<QueueId> {
        let QueueSpec { tenant, name, namespace, task, options, listed, replace } = spec;
        let sql = include_str!("../sql/queue_ensure.sql");
        Ok(self.query(sql, &[tenant, name, namespace, task, &json!(options), listed, replace]).await?[0].get(0))
    }

    pub async fn delete_queue(&self, queue: QueueId) -> Result<()> {
        self.query_long("select freshq.delete_queue($1)", &[&queue]).await.map(drop)
    }

    /// Creates a group. Its first subscription counts, and later ones are ignored.
    pub async fn ensure_group(&self, queue: QueueId, name: &str, subscription: Option<Subscription>) -> Result<()> {
        let (mode, start) = subscription.map(Subscription::columns).unzip();
        let start = start.unwrap_or(Some(SystemTime::UNIX_EPOCH));
        self.query(include_str!("../sql/group_ensure.sql"), &[&queue, &name, &mode, &start]).await.map(drop)
    }

    /// Remembers a group's first pop by `selector`, and returns the subscription that it fixed.
    pub async fn ensure_discovery(
        &self,
        tenant: Uuid,
        group: &str,
        selector: &str,
        subscription: Subscription,
    ) -> Result<Subscription> {
        let (mode, start) = subscription.columns();
        let sql = include_str!("../sql/discovery_ensure.sql");
        let row = &self.query(sql, &[&tenant, &group, &selector, &mode, &start]).await?[0];
        Ok(match row.get(0) {
            "all" => Subscription::All,
            "new" => Subscription::NewSince(time(row, 1)),
            _ => Subscription::From(time(row, 1)),
        })
    }

    pub async fn forget_discoveries(&self, tenant: Uuid, group: &str) -> Result<()> {
        let sql = "delete from freshq.discoveries where tenant = $1 and group_name = $2";
        self.query(sql, &[&tenant, &group]).await.map(drop)
    }

    pub async fn set_start(&self, groups: Vec<GroupId>, start: Time) -> Result<()> {
        self.query(include_str!("../sql/group_set_start.sql"), &[&groups, &SystemTime::from(start)]).await.map(drop)
    }

    /// Drops the groups' cursors and, with `forget`, the groups too. Returns how many cursors.
    pub async fn delete_groups(&self, groups: Vec<GroupId>, forget: bool) -> Result<i64> {
        Ok(self.query_long("select freshq.delete_groups($1, $2)", &[&groups, &forget]).await?[0].get(0))
    }

    /// Moves one cursor or all to a time, or to the end. Returns how many.
    pub async fn seek(&self, group: GroupId, partition: Option<PartitionId>, to: Option<Time>) -> Result<i64> {
        let to = to.map(SystemTime::from);
        Ok(self.query_long("select freshq.seek($1, $2, $3)", &[&group, &partition, &to]).await?[0].get(0))
    }

    pub async fn set_promise(&self, group: GroupId, promise: Option<Promise>) -> Result<()> {
        let promise = promise.map(|promise| json!(promise));
        self.query(include_str!("../sql/promise_set.sql"), &[&group, &promise]).await.map(drop)
    }

    /// Records a promise's state and queues `alert`. False if that state was announced already.
    pub async fn announce(&self, group: GroupId, state: State, alert: Option<&str>) -> Result<bool> {
        let sql = include_str!("../sql/promise_announce.sql");
        Ok(!self.query(sql, &[&group, &state.to_string().as_str(), &alert]).await?.is_empty())
    }
}
