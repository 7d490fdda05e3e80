//! Chooses the messages that a pop will lease, and reserves them so that no other pop of this broker chooses them too.

use std::sync::Arc;

use freshq_protocol::Time;

use super::ranges::{OpenRanges, Returned};
use crate::group::backlog::{HoldRules, Partitions, Reserved};
use crate::group::wanted::PopLimits;
use crate::model::{
    Cohort, Condition, CursorKey, GroupRecord, MessageState, NewRange, PartitionId, Queue, RangeUpdate, Take,
    Transition, Version,
};

/// What was reserved on one partition.
pub(crate) struct Selected {
    pub(crate) partition: PartitionId,
    pub(crate) partition_name: Arc<str>,
    pub(crate) fresh: Option<Reserved>,
    pub(crate) returned: Vec<Returned>,
}

/// The same, with all that its claim needs.
pub(crate) struct Selection {
    pub(crate) queue: Arc<Queue>,
    pub(crate) group: Arc<GroupRecord>,
    pub(crate) selected: Selected,
}

pub(in crate::group) struct Selector<'a> {
    pub(in crate::group) partitions: &'a mut Partitions,
    pub(in crate::group) ranges: &'a mut OpenRanges,
    pub(in crate::group) rules: HoldRules,
    /// Pops take turns at this. Returned messages are the older, but one that keeps returning must not starve the rest.
    pub(in crate::group) returned_go_first: bool,
    pub(in crate::group) now: Time,
}

impl Selector<'_> {
    /// Each partition gives all that it has, up to what is still wanted.
    pub(in crate::group) fn select(&mut self, only: Option<&str>, wanted: &mut PopLimits) -> Vec<Selected> {
        if let Some(name) = only {
            let partition = self.ranges.partition_named(name).or_else(|| self.partitions.partition_named(name));
            return Vec::from_iter(partition.and_then(|partition| self.select_in(partition, wanted)));
        }
        let mut all: Vec<Selected> = Vec::new();
        while !wanted.is_met()
            && let Some(partition) = self.next_partition(wanted)
            && let Some(selected) = self.select_in(partition, wanted)
        {
            all.push(selected);
        }
        all
    }

    /// Reserves messages that were created before a time, along with a few younger ones that lie beside them.
    pub(in crate::group) fn select_older(&mut self, created_before: Time, most: usize) -> Vec<Selected> {
        let is_old = |returned: &Returned| returned.cohort.state.open_since() < created_before;
        let old = self.ranges.returned(None, self.now).find(is_old);
        let oldest = self.partitions.oldest_first().take_while(|(_, partition)| partition.oldest < created_before);
        let behind: Vec<PartitionId> = oldest.map(|(id, _)| id).take(most).collect();

        let mut wanted = PopLimits::new(most, most);
        let mut all = Vec::from_iter(old.and_then(|returned| {
            self.ranges.reserve(&returned, self.now);
            self.selected(returned.range.key.cursor.partition, None, vec![returned])
        }));
        for partition in behind {
            let fresh = self.reserve_fresh(partition, &mut wanted);
            all.extend(self.selected(partition, fresh, Vec::new()));
        }
        all
    }

    fn next_partition(&mut self, wanted: &PopLimits) -> Option<PartitionId> {
        let first_returned = self.ranges.returned(None, self.now).next();
        let returned = first_returned.filter(|returned| !(wanted.has_taken_any() && self.travels_alone(returned)));
        let with_returned = returned.map(|returned| returned.range.key.cursor.partition);
        if self.ranges.is_full() || (self.returned_go_first && with_returned.is_some()) {
            return with_returned;
        }
        self.partitions.next_turn(wanted).or(with_returned)
    }

    fn select_in(&mut self, partition: PartitionId, wanted: &mut PopLimits) -> Option<Selected> {
        let mut fresh = if self.returned_go_first { None } else { self.reserve_fresh(partition, wanted) };
        let returned = self.reserve_returned(partition, wanted);
        if self.returned_go_first {
            fresh = self.reserve_fresh(partition, wanted);
        }
        let selected = self.selected(partition, fresh, returned)?;
        wanted.count_partition();
        Some(selected)
    }

    fn reserve_fresh(&mut self, partition: PartitionId, wanted: &mut PopLimits) -> Option<Reserved> {
        if self.ranges.is_full() {
            return None;
        }
        self.partitions.reserve_messages(partition, wanted, self.now)
    }

    fn reserve_returned(&mut self, partition: PartitionId, wanted: &mut PopLimits) -> Vec<Returned> {
        let mut chosen = Vec::new();
        for Returned { range, cohort } in self.ranges.returned(Some(partition), self.now) {
            let whole = Returned { range, cohort };
            if self.travels_alone(&whole) {
                if wanted.has_taken_any() {
                    break;
                }
                *wanted = PopLimits::new(1, 1);
            }
            let places = cohort.places.lowest(wanted.messages());
            if places.is_empty() {
                break;
            }
            wanted.count_messages(places.len());
            chosen.push(Returned { cohort: Cohort { places, ..cohort }, ..whole });
        }
        for returned in &chosen {
            self.ranges.reserve(returned, self.now);
        }
        chosen
    }

    /// It was in a lease that expired, so it may be what kills its consumers.
    fn travels_alone(&self, returned: &Returned) -> bool {
        let state = returned.cohort.state;
        self.rules.isolates_suspects() && (state.lease.is_some() || state.expiries > 0)
    }

    /// None if that is nothing.
    fn selected(&self, partition: PartitionId, fresh: Option<Reserved>, returned: Vec<Returned>) -> Option<Selected> {
        let partition_name = match &fresh {
            Some(fresh) => fresh.name.clone(),
            None if returned.is_empty() => return None,
            None => self.ranges.partition_name(partition)?.clone(),
        };
        Some(Selected { partition, partition_name, fresh, returned })
    }
}

impl Selection {
    pub(crate) fn key(&self) -> CursorKey {
        CursorKey { group: self.group.id, partition: self.selected.partition }
    }

    pub(crate) fn count(&self) -> usize {
        let returned: usize = self.selected.returned.iter().map(|returned| returned.cohort.places.len()).sum();
        returned + self.selected.fresh.as_ref().map_or(0, Reserved::count)
    }

    /// What leases its fresh messages.
    pub(crate) fn take(&self, fresh: &Reserved, leased: MessageState) -> Take {
        Take {
            key: self.key(),
            partition_name: self.selected.partition_name.clone(),
            revision: self.group.revision,
            may_create_cursor: fresh.cursor.version == Version::UNSTORED,
            ranges: NewRange::holding(fresh.count(), leased),
        }
    }
}

impl Returned {
    /// What leases these messages again.
    pub(crate) fn lease(&self, leased: MessageState) -> RangeUpdate {
        let Cohort { places, state } = self.cohort;
        let to = Some(leased);
        RangeUpdate::new(
            self.range.clone(),
            vec![Transition { places, from: state, condition: Condition::HoldHasEnded, to }],
        )
    }
}
