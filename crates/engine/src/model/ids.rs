//! Numbers that must not be mistaken for one another.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Add;

use foldhash::fast::FixedState;
use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

/// A map for keys that no client chooses. Its order is the same in every run, so a simulation can be replayed.
pub type IdMap<K, V> = HashMap<K, V, FixedState>;
pub type IdSet<K> = HashSet<K, FixedState>;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $integer);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(QueueId(i32));
number!(GroupId(i32));
number!(PartitionId(i64));
number!(DeadLetterId(i64));
number!(LeaseId(i64));
number!(RangeId(i64));
number! {
    /// Each time that a timer is set, it gets a higher one.
    TimerId(i64)
}
number! {
    /// Each time that a schedule is changed, it gets a new one.
    ScheduleId(i64)
}
number! {
    /// A message that an application wrote straight to the storage, and that is in no partition yet.
    StagedId(i64)
}
number! {
    /// A message's place in its partition, from 0.
    Offset(i64)
}
number! {
    /// Rises by one with each write to a cursor, an open range or the head of a partition.
    Version(i64)
}
number! {
    /// Marks an engine's commits in the journal, so that it does not read back what it knows.
    WriterId(i64)
}

/// When the storage's server started. After a restart or a failover, offsets and versions may be used again, so
/// nothing that was read in one epoch may be relied on in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(pub Time);

impl Offset {
    /// How many offsets lie from this one up to `end`. None do if `end` comes first.
    pub fn count_to(self, end: Self) -> usize {
        (end.0 - self.0).max(0) as usize
    }

    /// The offset that lies `count` before this one, or the first.
    pub fn back(self, count: usize) -> Self {
        Self((self.0 - count as i64).max(0))
    }
}

impl Add<usize> for Offset {
    type Output = Self;

    fn add(self, count: usize) -> Self {
        Self(self.0 + count as i64)
    }
}

impl Version {
    /// The version of a cursor that has never been written.
    pub const UNSTORED: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl LeaseId {
    /// A front packs the id into a UUID, whose version leaves it this many bits.
    const BITS: u32 = 60;

    /// The lowest bit says whether the lease covers one message alone. It is kept in the id, so that every
    /// broker knows it when the lease expires.
    pub(crate) fn random(is_for_one_message: bool) -> Self {
        Self(fastrand::i64(1..1 << (Self::BITS - 1)) << 1 | i64::from(is_for_one_message))
    }

    pub(crate) fn is_for_one_message(self) -> bool {
        self.0 & 1 == 1
    }
}

impl RangeId {
    /// A broker chooses it, so that it can look for a range whose commit had an unknown outcome.
    pub fn unique() -> Self {
        Self(fastrand::i64(1..))
    }
}

impl WriterId {
    pub fn random() -> Self {
        Self(fastrand::i64(1..))
    }
}
