//! The parts of a commit that concern unordered queues.
//!
//! Many workers share one partition there, through any number of brokers. So no part depends on the version of the
//! cursor that they share, and a race can be lost only over a range, which has few messages.

use std::sync::Arc;

use freshq_protocol::Time;

use super::cursor::{CursorKey, Position};
use super::ids::{GroupId, Offset, PartitionId, QueueId, RangeId, Version};
use super::open_range::{Cohort, MessageState, OpenRange, Places, RangeKey};
use super::segment::Span;
use super::update::{Condition, Progress};

/// Moves a cursor past its next messages, wherever it stands, and keeps them as open ranges. It takes fewer if there
/// are no more, and does not apply if there are none.
#[derive(Clone, Debug)]
pub struct Take {
    pub key: CursorKey,
    pub partition_name: Arc<str>,
    /// The group's revision, as the broker knew it. It is not stored.
    pub revision: i32,
    /// Unless this is set, the take does not apply without a stored cursor.
    pub may_create_cursor: bool,
    /// They follow one another, and each has all of its first so many places.
    pub ranges: Vec<NewRange>,
}

#[derive(Clone, Debug)]
pub struct NewRange {
    pub id: RangeId,
    pub cohorts: Vec<Cohort>,
}

/// What the storage made of a take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taken {
    /// It took the offsets from this one up to the cursor.
    pub first: Offset,
    /// Those of them that are cancelled, and so are not open.
    pub cancelled: Vec<Offset>,
    pub position: Position,
}

impl NewRange {
    /// Ranges for `count` messages in one state.
    pub fn holding(count: usize, state: MessageState) -> Vec<Self> {
        let range = |taken| {
            let cohorts = vec![Cohort { places: Places::first(count - taken), state }];
            Self { id: RangeId::unique(), cohorts }
        };
        (0..count).step_by(OpenRange::MOST_PLACES).map(range).collect()
    }

    pub fn places(&self) -> usize {
        self.cohorts.iter().map(|cohort| cohort.places.len()).sum()
    }

    pub fn leased_until(&self) -> Option<Time> {
        self.cohorts.iter().map(|cohort| cohort.state.until).max()
    }
}

/// A range with its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyedRange {
    pub key: RangeKey,
    pub range: Arc<OpenRange>,
}

impl KeyedRange {
    /// From the first of these places to the last.
    pub(crate) fn span_of(&self, places: Places) -> Span {
        let first = self.range.first;
        Span { partition: self.key.cursor.partition, from: first + places.start(), to: first + places.end() }
    }
}

impl Take {
    pub fn count(&self) -> usize {
        self.ranges.iter().map(NewRange::places).sum()
    }

    /// The ranges that it has stored.
    pub fn stored_ranges(&self, taken: &Taken) -> Vec<KeyedRange> {
        let mut stored = Vec::with_capacity(self.ranges.len());
        let mut first = taken.first;
        for new in &self.ranges {
            let whole = OpenRange {
                version: Version::UNSTORED.next(),
                first,
                deleted_before: Offset(0),
                cohorts: new.cohorts.clone(),
            };
            let range = whole.cut(taken.position.cursor.position, &taken.cancelled);
            if !range.cohorts.is_empty() {
                stored.push(KeyedRange { key: RangeKey { cursor: self.key, id: new.id }, range: Arc::new(range) });
            }
            first = first + new.places();
        }
        stored
    }
}

/// Changes messages of a range, and deletes the range if none stays open. It applies only if the stored range still
/// has the version of `base`, and no other transaction is changing it.
#[derive(Clone, Debug)]
pub struct RangeUpdate {
    pub key: RangeKey,
    pub base: Arc<OpenRange>,
    pub transitions: Vec<Transition>,
    pub progress: Progress,
}

/// Takes some messages from one state to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    pub places: Places,
    pub from: MessageState,
    /// What must be true of `from.until`.
    pub condition: Condition,
    /// None finishes them.
    pub to: Option<MessageState>,
}

impl Transition {
    /// Joins it with the last of these if they differ only in their places.
    pub(crate) fn add_to(self, transitions: &mut Vec<Self>) {
        match transitions.last_mut() {
            Some(last) if Self { places: last.places, ..self } == *last => last.places = last.places | self.places,
            _ => transitions.push(self),
        }
    }
}

impl RangeUpdate {
    pub fn new(KeyedRange { key, range }: KeyedRange, transitions: Vec<Transition>) -> Self {
        let ends_a_lease = |one: &&Transition| one.to.is_some_and(|to| to.expiries > one.from.expiries);
        let expired = transitions.iter().filter(ends_a_lease).map(|one| one.places.len()).sum();
        Self { key, base: range, transitions, progress: Progress { expired, ..Progress::default() } }
    }

    /// The range as it is stored afterwards.
    pub fn result(&self) -> OpenRange {
        let mut range = OpenRange { version: self.base.version.next(), ..OpenRange::clone(&self.base) };
        self.apply_to(&mut range);
        range
    }

    /// It does not apply before this time, by the storage's clock.
    pub fn not_before(&self) -> Option<Time> {
        self.deadlines(Condition::HoldHasEnded).max()
    }

    /// It does not apply from this time on.
    pub fn deadline(&self) -> Option<Time> {
        self.deadlines(Condition::HoldIsLive).min()
    }

    /// Whether its messages are still as it found them, in a newer version of its range.
    pub(crate) fn fits(&self, range: &OpenRange) -> bool {
        self.transitions.iter().all(|transition| range.has(transition.places, &transition.from))
    }

    pub(crate) fn apply_to(&self, range: &mut OpenRange) {
        for transition in &self.transitions {
            range.set(transition.places, transition.to);
        }
    }

    fn deadlines(&self, condition: Condition) -> impl Iterator<Item = Time> {
        self.transitions.iter().filter(move |one| one.condition == condition).map(|one| one.from.until)
    }
}

/// Marks a message of an unordered queue, so that no take opens it. It applies only if no group has taken it yet.
#[derive(Clone, Debug)]
pub struct Cancellation {
    pub queue: QueueId,
    pub partition: PartitionId,
    pub offset: Offset,
    /// These groups may have passed it: the same commit finishes it in their ranges, or they began after it.
    pub excused: Vec<GroupId>,
}
