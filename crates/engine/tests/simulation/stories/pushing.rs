//! Producers race to push the same ids through different brokers, and an application stages messages besides.
//! Each id is stored once, where its producers were told.

use std::collections::BTreeMap;

use freshq_engine::Placed;
use freshq_engine::model::StagedId;
use freshq_engine::storage::StagedMessage;
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};

use crate::client::{TENANT, any_partition, message, new_id};
use crate::network::millis;
use crate::stored;
use crate::world::{Period, World};

const QUEUE: &str = "pushing";
const IDS: usize = 60;

struct Confirmation {
    id: String,
    placed: Placed,
}

pub(super) async fn tell(world: &World) {
    let producers = join_all((0..3).map(|_| produce(world)));
    let (confirmations, staged) = join(producers, stage(world)).await;
    world.settled().await;
    for id in &staged {
        while !stored::messages(world, QUEUE).await.iter().any(|message| &message.id == id) {
            sleep(millis(100..200)).await;
        }
    }

    let mut by_id = BTreeMap::new();
    for message in stored::messages(world, QUEUE).await {
        let earlier = by_id.insert(message.id.clone(), message);
        assert!(earlier.is_none(), "stored twice: {earlier:?}");
    }
    let mut told_new = Vec::new();
    for Confirmation { id, placed } in confirmations.iter().flatten() {
        let message = by_id.get(id).unwrap_or_else(|| panic!("{id} was confirmed as {placed:?}, and is not stored"));
        assert_eq!((message.partition, message.offset), (placed.partition, placed.offset), "{id} is elsewhere");
        if !placed.is_duplicate {
            assert!(!told_new.contains(&id), "two producers were told that {id} was new");
            told_new.push(id);
        }
    }
}

async fn produce(world: &World) -> Vec<Confirmation> {
    let mut confirmations = Vec::new();
    while world.is_stormy() {
        let numbers: Vec<usize> = (0..fastrand::usize(1..5)).map(|_| fastrand::usize(..IDS)).collect();
        let ids: Vec<String> = numbers.iter().map(usize::to_string).collect();
        let to_message = |(number, id)| message(QUEUE, ["a", "b", "c"][number % 3], id);
        let messages: Vec<_> = numbers.iter().copied().zip(ids.iter().map(String::as_str)).map(to_message).collect();
        let reply = world.ask(async |engine| engine.push(&messages).await).await;
        if let Some(places) = reply.value.filter(|_| !world.may_lose(reply.when)) {
            confirmations.extend(ids.into_iter().zip(places).map(|(id, placed)| Confirmation { id, placed }));
        }
        sleep(millis(0..300)).await;
    }
    confirmations
}

/// Returns the ids that no failover has lost.
async fn stage(world: &World) -> Vec<String> {
    let mut ids = Vec::new();
    while world.is_stormy() {
        let id = new_id();
        let staged_at = Instant::now();
        world.storage.stage(StagedMessage {
            id: StagedId::default(),
            tenant: TENANT,
            queue: QUEUE.to_owned(),
            partition: any_partition().to_owned(),
            transaction_id: id.clone(),
            payload: id.clone(),
            deliver_at: None,
            staged_at: None,
        });
        if !world.may_lose(Period::since(staged_at)) {
            ids.push(id);
        }
        sleep(millis(0..1000)).await;
    }
    ids
}
