//! An operator moves a group to the end, back to the beginning, or deletes it, while a message is leased.
//! Every broker follows at once, and the old lease moves nothing.

use std::collections::BTreeSet;

use freshq_engine::GroupDeletion;
use freshq_engine::storage::SeekTarget;
use freshq_protocol::{QueueOptions, Time};

use crate::client::{Batch, Reader, TENANT, configure, push_one};
use crate::network::one_of;
use crate::stored;
use crate::world::World;

const QUEUE: &str = "seeking";

#[derive(Clone, Copy, Debug)]
enum Change {
    Seek(SeekTarget),
    Delete(GroupDeletion),
}

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions::default()).await;
    let reader = Reader::new(QUEUE, "g");
    let mut all = BTreeSet::new();
    while world.is_stormy() {
        for _ in 0..2 {
            all.insert(push_one(world, QUEUE).await);
        }
        let held = reader.pop(world).await;
        let change = one_of(&[
            Change::Seek(SeekTarget::End),
            Change::Seek(SeekTarget::Time(Time::EPOCH)),
            Change::Delete(GroupDeletion::CursorsOnly),
            Change::Delete(GroupDeletion::Everything),
        ]);
        apply(world, reader, change).await;
        let stale_acks: Vec<_> = held.iter().flat_map(Batch::complete_all).collect();
        world.ask(async |engine| engine.ack(TENANT, &stale_acks).await).await;

        let new = push_one(world, QUEUE).await;
        all.insert(new.clone());
        let expected = match change {
            Change::Seek(SeekTarget::End) => BTreeSet::from([new]),
            Change::Seek(SeekTarget::Time(_)) | Change::Delete(_) => all.clone(),
        };
        assert_eq!(drain(world, reader).await, expected, "after {change:?}");
    }
}

async fn apply(world: &World, reader: Reader<'_>, change: Change) {
    let request = async |engine: &freshq_engine::Engine| match change {
        Change::Seek(target) => engine.seek(reader.name(), None, target, freshq_engine::IfMissing::Create).await,
        Change::Delete(deletion) => engine.delete_group(TENANT, reader.group, Some(QUEUE), deletion).await,
    };
    world.insist(request).await;
}

async fn drain(world: &World, reader: Reader<'_>) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    while stored::is_behind(world, reader).await {
        let batches = reader.work(world).await;
        ids.extend(batches.into_iter().flat_map(|batch| batch.messages).map(|message| message.id));
    }
    ids
}
