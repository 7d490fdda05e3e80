//! Retention deletes what every group has done, on any broker and on two at once. It takes nothing from a group
//! that is slow, an id still counts as a duplicate when its message has gone, and in the end nothing is left.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use freshq_engine::Retention;
use freshq_protocol::QueueOptions;
use futures_util::future::{join, join_all, join3};
use tokio::time::sleep;

use crate::client::{Reader, configure, keep_pushing, message};
use crate::network::millis;
use crate::stored;
use crate::world::World;

const QUEUE: &str = "retention";

pub(super) async fn tell(world: &World) {
    let options = QueueOptions { retention_enabled: true, completed_retention_seconds: 1, ..QueueOptions::default() };
    configure(world, QUEUE, options).await;
    let readers = [Reader::new(QUEUE, "quick"), Reader::new(QUEUE, "slow")];
    for reader in readers {
        world.insist(async |engine| engine.pop(&reader.any_pop()).await).await;
    }
    let first = [message(QUEUE, "a", "first")];
    world.insist(async |engine| engine.push(&first).await).await;

    let is_pushing = Cell::new(true);
    let producer = async {
        let ids = keep_pushing(world, QUEUE).await;
        is_pushing.set(false);
        ids
    };
    let consumers = [
        consume(world, readers[0], Duration::ZERO, &is_pushing),
        consume(world, readers[1], millis(0..5000), &is_pushing),
    ];
    let sweepers = join(sweep(world, &is_pushing), sweep(world, &is_pushing));
    let (ids, received, _) = join3(producer, join_all(consumers), sweepers).await;

    for of_group in received {
        assert!(ids.iter().all(|id| of_group.contains(id)), "retention took a message that a group had not done");
    }
    for placed in world.ask_each(async |engine| engine.push(&first).await).await {
        assert!(placed[0].is_duplicate, "an id was forgotten with its message");
    }
}

async fn consume(world: &World, reader: Reader<'_>, late_by: Duration, is_pushing: &Cell<bool>) -> BTreeSet<String> {
    sleep(late_by).await;
    let mut ids = BTreeSet::new();
    while is_pushing.get() || !stored::is_finished(world, reader).await {
        let batches = reader.work(world).await;
        ids.extend(batches.into_iter().flat_map(|batch| batch.messages).map(|message| message.id));
    }
    ids
}

/// Returns when nothing is left.
async fn sweep(world: &World, is_pushing: &Cell<bool>) {
    let mut retention = Retention::default();
    while is_pushing.get() || !stored::messages(world, QUEUE).await.is_empty() {
        world.ask(async |engine| retention.round(&engine.session()?).await).await;
        sleep(millis(0..800)).await;
    }
}
