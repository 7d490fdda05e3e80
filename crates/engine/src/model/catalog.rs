//! Queues and groups, as they are stored.

use std::collections::BTreeMap;

use freshq_protocol::{Promise, QueueOptions, QueueSettings, State, Time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ids::{GroupId, QueueId};

/// What a front keeps with a queue. The engine reads none of it.
pub type Labels = BTreeMap<String, String>;

/// What a request does about a queue or a group that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    Refuse,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Queue {
    pub id: QueueId,
    pub tenant: Uuid,
    pub name: String,
    pub namespace: String,
    pub task: String,
    pub options: QueueOptions,
    /// When this changes, its groups get new ids, so nothing that was decided the other way can be written.
    pub ordered: bool,
    pub paused: bool,
    pub labels: Labels,
    /// Rises each time that it is configured differently.
    pub revision: i32,
    /// False while it has only been popped or promised, so that a misspelt name is not listed.
    pub listed: bool,
    pub created_at: Time,
}

impl Queue {
    pub fn settings(&self) -> QueueSettings {
        QueueSettings::new(self.options.clone(), self.ordered)
    }
}

/// A queue with all of its groups.
#[derive(Clone, Debug)]
pub struct QueueRecord {
    pub queue: Queue,
    pub groups: Vec<GroupRecord>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct GroupRecord {
    pub id: GroupId,
    pub queue: QueueId,
    pub name: String,
    /// None before the group's first pop.
    pub mode: Option<StartMode>,
    /// Where it has no cursor, the group begins at the first message created at or after this time.
    pub start_at: Time,
    /// Rises when its start or many of its cursors move at once.
    pub revision: i32,
    /// It is also paused while its queue is.
    pub paused: bool,
    pub promise: Option<Promise>,
    /// The last state that was announced.
    pub promise_state: State,
    pub created_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartMode {
    All,
    New,
    Timestamp,
}

/// Where a group asks to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscription {
    All,
    New,
    /// `New`, for a group whose first pop came at this time, before the queue existed.
    NewSince(Time),
    From(Time),
}

impl Subscription {
    pub fn mode(self) -> StartMode {
        match self {
            Self::All => StartMode::All,
            Self::New | Self::NewSince(_) => StartMode::New,
            Self::From(_) => StartMode::Timestamp,
        }
    }

    /// None means the moment at which the group is created.
    pub fn start(self) -> Option<Time> {
        match self {
            Self::All => Some(Time::EPOCH),
            Self::New => None,
            Self::NewSince(time) | Self::From(time) => Some(time),
        }
    }

    /// The subscription that was stored with this mode and start.
    pub fn stored(mode: StartMode, start: Time) -> Self {
        match mode {
            StartMode::All => Self::All,
            StartMode::New => Self::NewSince(start),
            StartMode::Timestamp => Self::From(start),
        }
    }
}

/// Chooses queues by namespace, by task or by both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector<'a> {
    pub namespace: Option<&'a str>,
    pub task: Option<&'a str>,
}

impl Selector<'_> {
    pub fn matches(&self, queue: &Queue) -> bool {
        self.namespace.is_none_or(|namespace| queue.namespace == namespace)
            && self.task.is_none_or(|task| queue.task == task)
    }
}

#[derive(Clone, Debug)]
pub struct NewQueue<'a> {
    pub tenant: Uuid,
    pub name: &'a str,
    pub namespace: &'a str,
    pub task: &'a str,
    pub options: QueueOptions,
    /// Only configuring a queue makes it unordered.
    pub ordered: bool,
    /// Only configuring a queue sets them. None leaves them as they are.
    pub labels: Option<&'a Labels>,
    pub listed: bool,
}

impl<'a> NewQueue<'a> {
    /// A queue as its first push creates it. `shop.orders` is the task `orders` in the namespace `shop`.
    pub fn listed(tenant: Uuid, name: &'a str) -> Self {
        let mut parts = name.split('.');
        let namespace = parts.next().unwrap_or_default();
        let task = parts.next().unwrap_or_default();
        let options = QueueOptions::unconfigured();
        Self { tenant, name, namespace, task, options, ordered: true, labels: None, listed: true }
    }

    /// A queue as a pop or a promise creates it.
    pub fn unlisted(tenant: Uuid, name: &'a str) -> Self {
        Self { listed: false, ..Self::listed(tenant, name) }
    }
}
