//! Messages that enter their partition later: timers, which fire once, and schedules, which recur.

use std::sync::Arc;

use freshq_protocol::Time;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::frames::{Frame, Frames};
use super::ids::{ScheduleId, TimerId};

/// Timers belong to a queue's name, so the queue need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimerName {
    pub tenant: Uuid,
    pub queue: String,
    pub key: String,
}

/// Stands for the timers of one queue, or for all schedules. Lanes take turns, so a burst in one delays no other.
/// Two queues that get the same number only share their turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub i64);

impl Lane {
    pub const SCHEDULES: Self = Self(0);

    /// It is stored with each timer, so it must stay the same in every release.
    pub fn of(tenant: Uuid, queue: &str) -> Self {
        let mut hash = Xxh3::new();
        hash.update(tenant.as_bytes());
        hash.update(queue.as_bytes());
        Self(hash.digest() as i64 | 1)
    }
}

/// A time at which something in a lane is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneDue {
    pub lane: Lane,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    pub name: TimerName,
    pub kind: TimerKind,
    pub partition: String,
    pub deliver_at: Time,
    /// The one message, which has an id of its own.
    pub frames: Arc<Frames>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// It replaces what waits under its name, except that of several delayed pushes it leaves those for other
    /// partitions. It fires even if its transaction id is stored already.
    Plain,
    /// Its key is its transaction id, which counts once in each partition. So it gives way to a timer of its name and
    /// id that waits for the same partition, and is dropped if its id is stored when it fires.
    DelayedPush,
}

impl Timer {
    pub fn frame(&self) -> Frame<'_> {
        self.frames.get(0)
    }

    pub fn message_id(&self) -> Uuid {
        self.frame().own_id().unwrap_or_default()
    }

    pub fn due(&self) -> LaneDue {
        LaneDue { lane: Lane::of(self.name.tenant, &self.name.queue), at: self.deliver_at }
    }
}

#[derive(Clone, Debug)]
pub enum TimerChange {
    Set(Arc<Timer>),
    /// A delayed push that fails its commit, instead of giving way.
    SetNew(Arc<Timer>),
    /// Removes what waits under a name: for any partition, or only for one.
    Cancel {
        name: TimerName,
        partition: Option<String>,
    },
}

impl TimerChange {
    pub fn name(&self) -> &TimerName {
        match self {
            Self::Set(timer) | Self::SetNew(timer) => &timer.name,
            Self::Cancel { name, .. } => name,
        }
    }

    pub fn timer(&self) -> Option<&Arc<Timer>> {
        match self {
            Self::Set(timer) | Self::SetNew(timer) => Some(timer),
            Self::Cancel { .. } => None,
        }
    }
}

/// What a change found waiting, and then replaced, gave way to or cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EarlierTimer {
    pub transaction_id: String,
    pub message_id: Uuid,
}

/// Names a timer as it was last set. Timers of a lane fire in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerKey {
    pub due: LaneDue,
    pub id: TimerId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub tenant: Uuid,
    pub name: String,
    pub cron: String,
    pub timezone: String,
    pub queue: String,
    pub partition: String,
    pub payload: String,
    /// Who set it.
    pub producer: Option<String>,
    pub next_at: Time,
}

/// Moves a schedule on. It applies only if the schedule is unchanged and due.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub schedule: ScheduleId,
    pub due_at: Time,
    pub next_at: Time,
}
