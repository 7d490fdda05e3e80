//! Two groups work a queue with consumers that fail, dawdle, die and ack too late, while dead letters are replayed.
//! What they are given and told is recorded, and `history` checks it.

mod history;

use std::cell::{Cell, RefCell};

use freshq_engine::model::DeadLetterFilter;
use freshq_engine::{Ack, Engine};
use freshq_protocol::{AckStatus, QueueOptions};
use futures_util::future::{join, join_all, join3};
use tokio::time::sleep;

use self::history::{History, SentAck};
use crate::client::{Batch, Order, Reader, TENANT, configure, keep_pushing};
use crate::network::{chance, millis, one_of};
use crate::stored;
use crate::world::World;

const QUEUE: &str = "consuming";

pub(super) async fn tell(world: &World) {
    let order = configure(world, QUEUE, QueueOptions { retry_limit: 1, ..QueueOptions::default() }).await;
    let groups = ["billing", "audit"].map(|name| Consumers {
        world,
        order,
        reader: Reader::new(QUEUE, name),
        history: RefCell::default(),
    });
    let is_appending = Cell::new(true);
    let appending = async {
        join3(keep_pushing(world, QUEUE), keep_pushing(world, QUEUE), keep_replaying(world)).await;
        is_appending.set(false);
    };
    let consumers = [&groups[0], &groups[0], &groups[0], &groups[1]].map(|group| group.consume(&is_appending));
    join(appending, join_all(consumers)).await;

    let stored = stored::messages(world, QUEUE).await;
    for group in &groups {
        group.history.borrow().check(world, order, group.reader.group, &stored);
        let depths = world.ask_each(async |engine| depth(engine, group.reader).await).await;
        assert!(depths.iter().all(|depth| *depth == 0), "brokers see the depths {depths:?} when all is done");
    }
}

async fn depth(engine: &Engine, reader: Reader<'_>) -> freshq_engine::Result<u64> {
    let session = engine.synced_session().await?;
    let look_up = || Vec::from_iter(session.catalog().find_group(TENANT, reader.queue, reader.group));
    Ok(session.scanned_groups(look_up).await?.first().expect("a broker knows no such group").depth())
}

/// Returns when no dead letter is left, and no more can come.
async fn keep_replaying(world: &World) {
    while !world.is_settled() || !stored::dead_letters(world, QUEUE).await.is_empty() {
        sleep(millis(0..1500)).await;
        let replay = async |engine: &Engine| {
            let queue = engine.synced_session().await?.catalog().known_queue(TENANT, QUEUE)?;
            engine.replay(DeadLetterFilter { tenant: TENANT, queue: Some(queue.id), ..Default::default() }).await
        };
        // Two operators press the button at once.
        join(world.ask(replay), world.ask(replay)).await;
    }
}

struct Consumers<'a> {
    world: &'a World,
    order: Order,
    reader: Reader<'a>,
    history: RefCell<History>,
}

impl Consumers<'_> {
    async fn consume(&self, is_appending: &Cell<bool>) {
        while is_appending.get() || !stored::is_finished(self.world, self.reader).await {
            let batches = self.reader.pop(self.world).await;
            self.history.borrow_mut().batches.extend(batches.iter().cloned());
            join_all(batches.iter().map(|batch| self.handle(batch))).await;
        }
    }

    async fn handle(&self, batch: &Batch) {
        let mut batch = batch.clone();
        if self.order == Order::None {
            fastrand::shuffle(&mut batch.messages);
        }
        let batch = &batch;
        let mut acks = batch.complete_all();
        if self.world.is_stormy() {
            let some = fastrand::usize(1..=acks.len());
            match fastrand::u8(0..12) {
                0 => return,
                1 => sleep(millis(900..1200)).await,
                2 => self.extend_and_dawdle(batch).await,
                3 => acks.truncate(some),
                4 => self.send(batch, &acks[..some]).await,
                5..8 => acks[some - 1].status = one_of(&[AckStatus::Retry, AckStatus::Failed, AckStatus::Dlq]),
                _ => {}
            }
        }
        self.send(batch, &acks).await;
    }

    async fn extend_and_dawdle(&self, batch: &Batch) {
        let lease = batch.lease.unwrap();
        let reply = self.world.ask(async |engine| engine.extend(TENANT, lease, 2).await).await;
        if reply.value.is_some() {
            sleep(millis(900..1500)).await;
        }
    }

    /// `acks` are for the first messages of the batch.
    async fn send(&self, batch: &Batch, acks: &[Ack<'_>]) {
        let mut acks = acks.to_vec();
        // If a failover has lost the claim, nothing but its lease tells this ack from one of the next holder.
        if chance(0.1) && !self.world.may_lose(batch.when) {
            acks.iter_mut().for_each(|ack| *ack = Ack { lease: None, group: Some(self.reader.group), ..*ack });
        }
        let reply = self.world.ask(async |engine| engine.ack(TENANT, &acks).await).await;
        for (index, (ack, message)) in acks.iter().zip(&batch.messages).enumerate() {
            self.history.borrow_mut().acks.push(SentAck {
                when: reply.when,
                lease: ack.lease,
                partition: batch.partition,
                message: message.clone(),
                status: ack.status,
                result: reply.value.as_ref().map(|results| results[index]),
            });
        }
    }
}
