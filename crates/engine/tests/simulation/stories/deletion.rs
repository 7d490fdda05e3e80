//! Each push names two queues, and one of them is deleted again and again. The other does not deduplicate, so it
//! shows any message that an engine sends twice.

use freshq_protocol::QueueOptions;
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use crate::client::{Reader, TENANT, any_partition, configure, message, new_id};
use crate::network::millis;
use crate::stored;
use crate::world::World;

const KEPT: &str = "deletion.kept";
const DOOMED: &str = "deletion.doomed";

pub(super) async fn tell(world: &World) {
    configure(world, KEPT, QueueOptions { dedup_window_seconds: 0, ..QueueOptions::default() }).await;
    let producers = join_all((0..2).map(|_| produce(world)));
    let (confirmed, _) = join(producers, join(delete(world), consume(world))).await;
    world.settled().await;

    let mut ids: Vec<String> = stored::messages(world, KEPT).await.into_iter().map(|message| message.id).collect();
    ids.sort();
    assert!(ids.windows(2).all(|pair| pair[0] != pair[1]), "a push that was sent once is stored twice");
    for id in confirmed.iter().flatten() {
        assert!(ids.contains(id), "{id} was confirmed, and is not stored");
    }

    world.insist(async |engine| engine.delete_queue(TENANT, DOOMED).await).await;
    let id = new_id();
    world.ask_each(async |engine| engine.push(&[message(DOOMED, "a", &id)]).await).await;
    let stored = stored::messages(world, DOOMED).await;
    assert!(matches!(&stored[..], [only] if only.id == id), "a queue that was made anew holds {stored:?}");
}

/// It never sends a message again. Returns the ids that were confirmed.
async fn produce(world: &World) -> Vec<String> {
    let mut confirmed = Vec::new();
    while world.is_stormy() {
        let id = new_id();
        let messages = [message(KEPT, any_partition(), &id), message(DOOMED, any_partition(), &id)];
        let reply = world.ask(async |engine| engine.push(&messages).await).await;
        if reply.value.is_some() && !world.may_lose(reply.when) {
            confirmed.push(id);
        }
        sleep(millis(0..300)).await;
    }
    confirmed
}

async fn delete(world: &World) {
    while world.is_stormy() {
        world.ask(async |engine| engine.delete_queue(TENANT, DOOMED).await).await;
        sleep(millis(0..1000)).await;
    }
}

/// It meets deletions while it waits and while it holds a lease.
async fn consume(world: &World) {
    while world.is_stormy() {
        Reader::new(DOOMED, "g").work(world).await;
    }
}
