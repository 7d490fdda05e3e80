//! Requests as the stories make them, and replies in a form that they can keep.

use std::time::Duration;

use freshq_engine::model::{Frame, IdHash, Lease, NewQueue, Offset, PartitionId, Subscription};
use freshq_engine::{Ack, Delivery, GroupName, Message, Pop, PopLimits, Run, Source, Terms};
use freshq_protocol::{AckStatus, QueueOptions};
use tokio::time::sleep;
use uuid::Uuid;

use crate::network::{millis, one_of};
use crate::world::{Period, World};

pub(crate) const TENANT: Uuid = Uuid::nil();
pub(crate) const LEASE: Duration = Duration::from_secs(1);
pub(crate) const LEASED: Terms = Terms::Lease { seconds: Some(LEASE.as_secs() as u32) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Kept,
    None,
}

pub(crate) fn any_partition() -> &'static str {
    one_of(&["a", "b", "c"])
}

pub(crate) fn new_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Its payload is its id.
pub(crate) fn message<'a>(queue: &'a str, partition: &'a str, id: &'a str) -> Message<'a> {
    let frame = Frame { transaction_id: id.as_bytes(), payload: id.as_bytes(), ..Frame::default() };
    Message { tenant: TENANT, queue, partition, frame }
}

/// What one pop got from one partition.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub(crate) when: Period,
    pub(crate) lease: Option<Lease>,
    pub(crate) partition: PartitionId,
    pub(crate) messages: Vec<Received>,
}

#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) id: String,
    pub(crate) offset: Offset,
}

impl Batch {
    fn new(when: Period, delivery: &Delivery, run: &Run) -> Self {
        let messages = run.messages().map(|message| Received {
            id: String::from_utf8_lossy(message.frame.transaction_id).into_owned(),
            offset: message.offset,
        });
        Self { when, lease: delivery.lease, partition: run.partition(), messages: messages.collect() }
    }

    pub(crate) fn ack(&self, message: &Received, status: AckStatus) -> Ack<'static> {
        let id = IdHash::of(message.id.as_bytes());
        Ack { partition: self.partition, lease: self.lease, group: None, id, status, delay_ms: None, error: None }
    }

    pub(crate) fn complete_all(&self) -> Vec<Ack<'static>> {
        self.messages.iter().map(|message| self.ack(message, AckStatus::Completed)).collect()
    }
}

/// A group on a queue.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) queue: &'a str,
    pub(crate) group: &'a str,
    pub(crate) subscription: Subscription,
    pub(crate) terms: Terms,
}

impl<'a> Reader<'a> {
    /// It begins at the oldest message, and takes leases.
    pub(crate) fn new(queue: &'a str, group: &'a str) -> Self {
        Self { queue, group, subscription: Subscription::All, terms: LEASED }
    }

    pub(crate) fn name(self) -> GroupName<'a> {
        GroupName { tenant: TENANT, queue: self.queue, group: self.group }
    }

    /// A pop of any size, from the queue or from one partition.
    pub(crate) fn any_pop(self) -> Pop<'a> {
        let one_partition = Source::Partition { queue: self.queue, partition: any_partition() };
        let whole_queue = Source::Queue(self.queue);
        Pop {
            tenant: TENANT,
            source: one_of(&[whole_queue, whole_queue, whole_queue, one_partition]),
            group: self.group,
            subscription: self.subscription,
            wanted: PopLimits::new(fastrand::usize(1..6), fastrand::usize(1..3)),
            most_unordered: one_of(&[None, None, Some(2)]),
            terms: self.terms,
            wait: one_of(&[Duration::ZERO, millis(0..1000), millis(0..1000)]),
            counts_as_worker: true,
        }
    }

    pub(crate) async fn pop(self, world: &World) -> Vec<Batch> {
        let reply = world.ask(async |engine| engine.pop(&self.any_pop()).await).await;
        let Some(Some(delivery)) = reply.value else {
            sleep(millis(0..50)).await;
            return Vec::new();
        };
        delivery.runs.iter().map(|run| Batch::new(reply.when, &delivery, run)).collect()
    }

    /// Pops once, and completes what it got.
    pub(crate) async fn work(self, world: &World) -> Vec<Batch> {
        let batches = self.pop(world).await;
        let acks: Vec<_> = batches.iter().flat_map(Batch::complete_all).collect();
        if !acks.is_empty() {
            world.ask(async |engine| engine.ack(TENANT, &acks).await).await;
        }
        batches
    }
}

/// Makes it ordered or not by chance, and says which. Most guarantees are the same for both.
pub(crate) async fn configure(world: &World, queue: &str, options: QueueOptions) -> Order {
    let order = one_of(&[Order::Kept, Order::None]);
    let queue = NewQueue { options, ordered: order == Order::Kept, ..NewQueue::listed(TENANT, queue) };
    world.insist(async |engine| engine.configure(&queue).await).await;
    order
}

/// Pushes a new message until it is stored for good, and returns its id.
pub(crate) async fn push_one(world: &World, queue: &str) -> String {
    let id = new_id();
    let partition = any_partition();
    world.insist(async |engine| engine.push(&[message(queue, partition, &id)]).await).await;
    id
}

/// Pushes now and then for as long as the storm lasts, and at least once. Returns the ids.
pub(crate) async fn keep_pushing(world: &World, queue: &str) -> Vec<String> {
    let mut ids = vec![push_one(world, queue).await];
    while world.is_stormy() {
        sleep(millis(0..300)).await;
        ids.push(push_one(world, queue).await);
    }
    ids
}
