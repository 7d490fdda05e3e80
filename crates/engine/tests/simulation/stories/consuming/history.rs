//! The guarantees of delivery, checked against all that one group was given and told.

use freshq_engine::Acked;
use freshq_engine::model::{Lease, PartitionId};
use freshq_protocol::AckStatus;

use crate::client::{Batch, LEASE, Order, Received};
use crate::network::CLOCK_ERROR;
use crate::stored::Stored;
use crate::world::{Period, World};

#[derive(Default)]
pub(super) struct History {
    pub(super) batches: Vec<Batch>,
    pub(super) acks: Vec<SentAck>,
}

#[derive(Debug)]
pub(super) struct SentAck {
    pub(super) when: Period,
    pub(super) lease: Option<Lease>,
    pub(super) partition: PartitionId,
    pub(super) message: Received,
    pub(super) status: AckStatus,
    /// None if no reply came.
    pub(super) result: Option<Acked>,
}

impl SentAck {
    fn may_have_applied(&self) -> bool {
        matches!(self.result, None | Some(Acked::Applied { .. } | Acked::DeadLettered))
    }

    fn may_have_completed(&self) -> bool {
        self.status == AckStatus::Completed && self.may_have_applied()
    }

    fn may_have_dead_lettered(&self) -> bool {
        matches!(self.status, AckStatus::Failed | AckStatus::Dlq)
            && matches!(self.result, None | Some(Acked::DeadLettered))
    }

    fn has_finished_its_message(&self) -> bool {
        match self.result {
            Some(Acked::DeadLettered) => true,
            Some(Acked::Applied { .. }) => self.status == AckStatus::Completed,
            _ => false,
        }
    }
}

impl History {
    /// `stored` is all that the queue holds in the end, when the group has done everything.
    pub(super) fn check(&self, world: &World, order: Order, group: &str, stored: &[Stored]) {
        let is_for_group = |message: &&Stored| message.only_group.as_deref().is_none_or(|only| only == group);
        let stored: Vec<&Stored> = stored.iter().filter(is_for_group).collect();
        for batch in self.batches.iter().filter(|batch| !world.may_lose(batch.when)) {
            match order {
                Order::Kept => self.check_order(batch, &stored),
                Order::None => check_are_stored(batch, &stored),
            }
            self.check_nothing_finished_returns(world, batch);
            self.check_lease_is_exclusive(world, order, batch);
        }
        for message in &stored {
            let acks = || self.acks.iter().filter(|ack| ack.message.id == message.id);
            assert!(acks().any(SentAck::may_have_completed), "{group} never completed {message:?}");
            let replays = stored.iter().filter(|other| other.id == message.id).count() - 1;
            let deaths = acks().filter(|ack| ack.may_have_dead_lettered()).count();
            assert!(replays <= deaths, "{message:?} was replayed {replays} times, and died {deaths} times");
        }
    }

    /// A batch is an unbroken piece of its partition, and every message before it has been answered.
    fn check_order(&self, batch: &Batch, stored: &[&Stored]) {
        let of_partition = stored.iter().filter(|message| message.partition == batch.partition);
        let (earlier, rest): (Vec<&Stored>, Vec<&Stored>) =
            of_partition.partition(|message| message.offset < batch.messages[0].offset);
        let is_same = |(given, stored): (&Received, &&Stored)| given.offset == stored.offset && given.id == stored.id;
        let is_piece = batch.messages.len() <= rest.len() && batch.messages.iter().zip(&rest).all(is_same);
        assert!(is_piece, "{batch:?} is no piece of {rest:?}");
        for message in earlier {
            let has_passed = |ack: &SentAck| {
                let may_have_finished = ack.may_have_completed() || ack.may_have_dead_lettered();
                may_have_finished && ack.message.id == message.id && ack.when.start <= batch.when.end
            };
            assert!(self.acks.iter().any(has_passed), "{batch:?} has overtaken {message:?}");
        }
    }

    fn check_nothing_finished_returns(&self, world: &World, batch: &Batch) {
        let earlier = self.acks.iter().filter(|ack| ack.when.end < batch.when.start && !world.may_lose(ack.when));
        // An ack that names no lease may have been for an earlier copy of a replayed message.
        for ack in earlier.filter(|ack| ack.has_finished_its_message() && ack.lease.is_some()) {
            let is_acked = |message: &Received| message.id == ack.message.id && message.offset == ack.message.offset;
            assert!(!batch.messages.iter().any(is_acked), "{batch:?} came after {ack:?}");
        }
    }

    /// Nobody else gets the partition, or without order the message, while the lease is surely live, unless an ack
    /// may have ended it.
    fn check_lease_is_exclusive(&self, world: &World, order: Order, batch: &Batch) {
        let surely_live_until = batch.when.start + LEASE - CLOCK_ERROR;
        let is_held = |message: &&Received| {
            order == Order::Kept || batch.messages.iter().any(|held| held.offset == message.offset)
        };
        let others =
            self.batches.iter().filter(|other| other.partition == batch.partition && other.lease != batch.lease);
        for other in others.filter(|other| batch.when.end <= other.when.end && other.when.end < surely_live_until) {
            if order == Order::Kept && other.when.start <= batch.when.end {
                continue;
            }
            let between = Period { start: batch.when.start.min(other.when.start), end: other.when.end };
            for message in other.messages.iter().filter(is_held) {
                let may_have_ended_it = |ack: &SentAck| {
                    let is_for_lease = ack.lease.is_none_or(|lease| Some(lease) == batch.lease);
                    let is_for_message = order == Order::Kept || ack.message.id == message.id;
                    let is_aimed_at_it = is_for_lease && is_for_message && ack.partition == batch.partition;
                    is_aimed_at_it && ack.may_have_applied() && ack.when.overlaps(between)
                };
                // A reply can be so slow that its own lease had ended before the other's began.
                let may_have_come_first = other.when.start + LEASE - CLOCK_ERROR <= batch.when.end;
                let is_explained =
                    may_have_come_first || world.may_lose(between) || self.acks.iter().any(may_have_ended_it);
                assert!(is_explained, "{other:?} was given out under the lease of {batch:?}");
            }
        }
    }
}

fn check_are_stored(batch: &Batch, stored: &[&Stored]) {
    assert!(batch.messages.is_sorted_by(|a, b| a.offset < b.offset), "{batch:?} has a message twice");
    for given in &batch.messages {
        let is_it =
            |one: &&Stored| one.partition == batch.partition && one.offset == given.offset && one.id == given.id;
        assert!(stored.iter().any(is_it), "{given:?} is not stored for this group");
    }
}
