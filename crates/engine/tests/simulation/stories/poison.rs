//! Some messages kill every consumer that gets them. With `maxDeliveries` they become dead letters, once each,
//! and the messages that were leased together with them are still done.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use freshq_protocol::QueueOptions;
use futures_util::future::{join, join_all};

use crate::client::{Batch, Reader, TENANT, configure, push_one};
use crate::stored;
use crate::world::World;

const QUEUE: &str = "poison";
const MAX_DELIVERIES: u32 = 2;

fn is_poison(id: &str) -> bool {
    id < "3"
}

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions { max_deliveries: MAX_DELIVERIES, ..QueueOptions::default() }).await;
    let is_pushing = Cell::new(true);
    let producer = async {
        let mut ids = Vec::new();
        for _ in 0..8 {
            ids.push(push_one(world, QUEUE).await);
        }
        is_pushing.set(false);
        ids
    };
    let done = RefCell::default();
    let (ids, _) = join(producer, join_all((0..2).map(|_| work(world, &is_pushing, &done)))).await;

    let letters = stored::dead_letters(world, QUEUE).await;
    for id in &ids {
        let copies = letters.iter().filter(|letter| letter.frame().transaction_id == id.as_bytes()).count();
        if is_poison(id) {
            assert_eq!(copies, 1, "dead letters of the poison {id}");
        } else if world.has_had_faults() {
            // A pop whose reply is lost looks like a consumer that died, so faults can condemn any message.
            assert!(copies == 1 || copies == 0 && done.borrow().contains(id), "{id} has {copies} dead letters");
        } else {
            assert!(copies == 0 && done.borrow().contains(id), "{id} was blamed for the poison beside it");
        }
    }
}

async fn work(world: &World, is_pushing: &Cell<bool>, done: &RefCell<BTreeSet<String>>) {
    let reader = Reader::new(QUEUE, "g");
    while is_pushing.get() || !stored::is_finished(world, reader).await {
        let batches = reader.pop(world).await;
        let ids: Vec<_> = batches.iter().flat_map(|batch| &batch.messages).map(|one| one.id.clone()).collect();
        if ids.is_empty() || ids.iter().any(|id| is_poison(id)) {
            continue;
        }
        done.borrow_mut().extend(ids);
        let acks: Vec<_> = batches.iter().flat_map(Batch::complete_all).collect();
        world.ask(async |engine| engine.ack(TENANT, &acks).await).await;
    }
}
