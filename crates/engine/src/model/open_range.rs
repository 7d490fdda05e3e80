//! What a group remembers of an unordered partition, besides its cursor.
//!
//! There the cursor is a frontier: all before it has been handed out at least once. Of those messages, the ones that
//! are not finished are kept in open ranges. A range goes when its last message does, so this state follows what is
//! open and not what has passed.

use std::ops::{BitAnd, BitOr, Sub};
use std::sync::Arc;

use freshq_protocol::Time;

use super::cursor::CursorKey;
use super::ids::{LeaseId, Offset, RangeId, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RangeKey {
    pub cursor: CursorKey,
    pub id: RangeId,
}

/// The open messages among a few offsets that were first handed out together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenRange {
    pub version: Version,
    /// The offset of place 0.
    pub first: Offset,
    /// Messages before this offset have been deleted since it was opened, although a cache may still hold them.
    pub deleted_before: Offset,
    /// No two share a place or a state, and none is empty.
    pub cohorts: Vec<Cohort>,
}

/// A range as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRange {
    pub key: RangeKey,
    pub partition_name: Arc<str>,
    pub range: OpenRange,
}

/// The messages of a range that are in the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cohort {
    pub places: Places,
    pub state: MessageState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageState {
    /// It stays after it has expired, until the next claim replaces it.
    pub lease: Option<LeaseId>,
    /// The lease's deadline or, without a lease, the end of a rest. From then on the message is ready.
    pub until: Time,
    pub deliveries: u32,
    /// How many of those ended with the status `failed`, and how many with an expired lease.
    pub failures: u32,
    pub expiries: u32,
    pub first_delivered_at: Option<Time>,
    /// The first lease during which an ack was refused because it named no lease.
    pub refused_unnamed_ack: Option<LeaseId>,
}

impl MessageState {
    /// A message that has never been delivered.
    pub fn ready_at(until: Time) -> Self {
        Self {
            lease: None,
            until,
            deliveries: 0,
            failures: 0,
            expiries: 0,
            first_delivered_at: None,
            refused_unnamed_ack: None,
        }
    }

    pub fn live_lease(&self, now: Time) -> Option<LeaseId> {
        self.lease.filter(|_| self.until > now)
    }

    pub(crate) fn is_ready(&self, now: Time) -> bool {
        self.until <= now
    }

    /// Since its first delivery or, if it has had none, since it became ready. The message was stored by then, so this
    /// bounds its age without a read.
    pub(crate) fn open_since(&self) -> Time {
        self.first_delivered_at.unwrap_or(self.until)
    }

    /// The state that a claim puts a ready message in.
    pub fn leased(&self, lease: LeaseId, until: Time, now: Time) -> Self {
        Self {
            lease: Some(lease),
            until,
            deliveries: self.deliveries.saturating_add(1),
            expiries: self.expiries.saturating_add(self.lease.is_some().into()),
            first_delivered_at: self.first_delivered_at.or(Some(now)),
            ..*self
        }
    }
}

impl OpenRange {
    /// The most offsets in a range. Each change writes the whole range, so this bounds what an ack costs.
    pub const MOST_PLACES: usize = u128::BITS as usize;

    /// A range as the storage creates it: without the offsets from `end` on, and without those that are cancelled.
    pub fn cut(mut self, end: Offset, cancelled: &[Offset]) -> Self {
        let cancelled: Places = cancelled.iter().filter_map(|offset| self.place_of(*offset)).collect();
        let kept = Places::first(self.first.count_to(end)) - cancelled;
        self.cohorts.retain_mut(|cohort| {
            cohort.places = cohort.places & kept;
            !cohort.places.is_empty()
        });
        self
    }

    pub fn open(&self) -> Places {
        self.cohorts.iter().fold(Places::NONE, |open, cohort| open | cohort.places)
    }

    /// The offset after its last open message.
    pub fn end(&self) -> Offset {
        self.first + self.open().end()
    }

    /// When the last of its leases ends or ended.
    pub fn leased_until(&self) -> Option<Time> {
        self.cohorts.iter().filter(|cohort| cohort.state.lease.is_some()).map(|cohort| cohort.state.until).max()
    }

    pub fn offsets(&self, places: Places) -> impl Iterator<Item = Offset> + use<> {
        let first = self.first;
        places.iter().map(move |place| first + place)
    }

    /// None if the offset lies outside the range.
    pub fn place_of(&self, offset: Offset) -> Option<usize> {
        let place = self.first.count_to(offset);
        (offset >= self.first && place < Self::MOST_PLACES).then_some(place)
    }

    /// None unless the message is open here.
    pub fn state_of(&self, offset: Offset) -> Option<&MessageState> {
        let place = self.place_of(offset)?;
        self.cohorts.iter().find(|cohort| cohort.places.contains(place)).map(|cohort| &cohort.state)
    }

    /// Whether all these messages are open and in this state.
    pub(crate) fn has(&self, places: Places, state: &MessageState) -> bool {
        self.cohorts.iter().any(|cohort| cohort.places & places == places && cohort.state == *state)
    }

    /// Puts messages in a state. Without one they are finished.
    pub(crate) fn set(&mut self, places: Places, state: Option<MessageState>) {
        self.cohorts.retain_mut(|cohort| {
            cohort.places = cohort.places - places;
            !cohort.places.is_empty()
        });
        let Some(state) = state else { return };
        match self.cohorts.iter_mut().find(|cohort| cohort.state == state) {
            Some(alike) => alike.places = alike.places | places,
            None => self.cohorts.push(Cohort { places, state }),
        }
    }
}

/// A set of places in a range, as a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Places(pub u128);

impl Places {
    pub const NONE: Self = Self(0);

    pub fn one(place: usize) -> Self {
        Self(1 << place)
    }

    /// The first `count` places, or all if there are fewer.
    pub fn first(count: usize) -> Self {
        Self(!u128::MAX.unbounded_shl(count.min(OpenRange::MOST_PLACES) as u32))
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, place: usize) -> bool {
        !(self & Self::one(place)).is_empty()
    }

    /// Its lowest place.
    pub fn start(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    /// The place after its highest.
    pub fn end(self) -> usize {
        OpenRange::MOST_PLACES - self.0.leading_zeros() as usize
    }

    /// From the lowest up.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let mut rest = self;
        std::iter::from_fn(move || {
            let lowest = (!rest.is_empty()).then(|| rest.start())?;
            rest = rest - Self::one(lowest);
            Some(lowest)
        })
    }

    /// Its lowest `count` places, or all if it has fewer.
    pub(crate) fn lowest(self, count: usize) -> Self {
        if count >= self.len() { self } else { self.iter().take(count).collect() }
    }

    pub(crate) fn moved_up(self, by: usize) -> Self {
        Self(self.0 << by)
    }
}

impl BitOr for Places {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Places {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Places {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<usize> for Places {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        places.into_iter().fold(Self::NONE, |set, place| set | Self::one(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leased(lease: i64) -> MessageState {
        MessageState::ready_at(Time(0)).leased(LeaseId(lease), Time(10), Time(1))
    }

    fn range_of(count: usize) -> OpenRange {
        let cohorts = vec![Cohort { places: Places::first(count), state: leased(1) }];
        OpenRange { version: Version(1), first: Offset(1000), deleted_before: Offset(0), cohorts }
    }

    #[test]
    fn places_cover_both_ends_of_a_range() {
        assert_eq!(Places::first(0), Places::NONE);
        assert_eq!(Places::first(500).len(), OpenRange::MOST_PLACES);
        let ends = Places::from_iter([0, 127]);
        assert_eq!(Vec::from_iter(ends.iter()), [0, 127]);
        assert_eq!((ends.start(), ends.end()), (0, 128));
        assert_eq!(ends.lowest(1), Places::one(0));
    }

    #[test]
    fn messages_in_the_same_state_share_a_cohort_however_they_got_there() {
        let mut range = range_of(10);
        range.set(Places::one(7), Some(leased(2)));
        range.set(Places::from_iter([0, 9]), None);
        range.set(Places::one(3), Some(leased(2)));
        assert_eq!(range.cohorts.len(), 2);
        assert!(range.has(Places::from_iter([3, 7]), &leased(2)));
        assert!(!range.has(Places::from_iter([3, 4]), &leased(2)));
        assert_eq!(range.end(), Offset(1009));
        assert_eq!(range.state_of(Offset(1000)), None);
        assert_eq!(range.state_of(Offset(999)), None);
    }

    #[test]
    fn a_cut_leaves_out_what_is_not_there_yet_and_what_is_cancelled() {
        let range = range_of(10).cut(Offset(1004), &[Offset(5), Offset(1001), Offset(2000)]);
        assert_eq!(Vec::from_iter(range.offsets(range.open())), [Offset(1000), Offset(1002), Offset(1003)]);
        assert_eq!(range_of(10).cut(Offset(990), &[]).cohorts, []);
    }

    #[test]
    fn a_claim_counts_an_expiry_only_if_it_replaces_a_lease() {
        let again = leased(1).leased(LeaseId(2), Time(30), Time(20));
        assert_eq!((again.deliveries, again.expiries, again.first_delivered_at), (2, 1, Some(Time(1))));
        let rested = MessageState { lease: None, ..leased(1) };
        assert_eq!(rested.leased(LeaseId(2), Time(30), Time(20)).expiries, 0);
    }
}
