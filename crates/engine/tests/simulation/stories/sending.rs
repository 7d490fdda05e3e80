//! Rival producers send the same ids to different partitions. Each id is stored once in the whole queue, and every
//! producer is told that place. After a purge, each counts once again. A send to a queue that does not exist creates
//! none, not even through a timer.

use std::cell::RefCell;

use freshq_engine::{Delayed, Error, IdScope, Placed, PurgeDepth, Sending, Storage};
use freshq_protocol::QueueOptions;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::client::{TENANT, any_partition, configure, message, new_id};
use crate::network::millis;
use crate::stored;
use crate::world::World;

const QUEUE: &str = "sending";

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions::default()).await;
    let ids = Vec::from_iter((0..12).map(|_| new_id()));
    race_for(world, &ids).await;
    // A purge goes by its broker's clock, which may be a little off.
    sleep(millis(1000..1001)).await;
    world.insist(async |engine| engine.purge(TENANT, QUEUE, PurgeDepth::Everything).await).await;
    assert!(stored::messages(world, QUEUE).await.is_empty());
    race_for(world, &ids).await;
    send_after_deletion(world).await;
}

async fn race_for(world: &World, ids: &[String]) {
    let told = RefCell::default();
    join_all((0..3).map(|_| produce(world, ids, &told))).await;
    world.settled().await;

    let messages = stored::messages(world, QUEUE).await;
    for (id, placed) in told.take() {
        let copies = messages.iter().filter(|message| message.id == id);
        let places = Vec::from_iter(copies.map(|message| (message.partition, message.offset)));
        assert_eq!(places, [(placed.partition, placed.offset)], "the places of {id}");
    }
}

async fn produce(world: &World, ids: &[String], told: &RefCell<Vec<(String, Placed)>>) {
    for near in ids.windows(3) {
        let chosen = Vec::from_iter((0..fastrand::usize(1..4)).map(|_| &near[fastrand::usize(..3)]));
        let messages = Vec::from_iter(chosen.iter().map(|id| message(QUEUE, any_partition(), id)));
        let pushed = world.insist(async |engine| {
            let queue = engine.synced_session().await?.catalog().listed_queue(TENANT, QUEUE)?;
            engine.send(Sending { queue: &queue, messages: &messages, delayed: &[], id_scope: IdScope::Queue }).await
        });
        let placed = pushed.await.placed;
        told.borrow_mut().extend(chosen.into_iter().cloned().zip(placed));
        sleep(millis(0..300)).await;
    }
}

/// The brokers that did not delete the queue may still believe in it.
async fn send_after_deletion(world: &World) {
    let queue = world.insist(async |engine| engine.synced_session().await?.catalog().listed_queue(TENANT, QUEUE)).await;
    let now = world.ask_each(async |engine| Ok(engine.session()?.now())).await[0];
    world.insist(async |engine| engine.delete_queue(TENANT, QUEUE).await).await;

    let id = new_id();
    let at_once = [message(QUEUE, any_partition(), &id)];
    let later = [Delayed { message: at_once[0], deliver_at: now.plus(2.0) }];
    let sending = Sending { queue: &queue, messages: &[], delayed: &[], id_scope: IdScope::Partition };
    for sending in [Sending { delayed: &later, ..sending }, Sending { messages: &at_once, ..sending }] {
        let outcome = world.insist(async |engine| Ok(engine.send(sending).await)).await;
        assert!(matches!(outcome, Err(Error::NotFound(_))), "{outcome:?}");
    }
    sleep(millis(3000..3001)).await;
    assert!(world.storage.queues(None).await.unwrap().iter().all(|record| record.queue.name != QUEUE));
}
