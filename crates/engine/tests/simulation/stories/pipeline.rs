//! Workers turn each input into an output, in a transaction with its ack. Every output has a new id, so
//! deduplication hides nothing. Each input ends with exactly one output.

use std::cell::Cell;

use freshq_engine::model::Frame;
use freshq_engine::{Ack, Message, Transacted, Transaction};
use freshq_protocol::{AckStatus, QueueOptions};
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use crate::client::{Batch, Reader, TENANT, any_partition, configure, keep_pushing, message, new_id};
use crate::network::{chance, millis};
use crate::stored;
use crate::world::World;

const INPUTS: &str = "pipeline.in";
const OUTPUTS: &str = "pipeline.out";

pub(super) async fn tell(world: &World) {
    configure(world, INPUTS, QueueOptions::default()).await;
    let is_pushing = Cell::new(true);
    let producer = async {
        let ids = keep_pushing(world, INPUTS).await;
        is_pushing.set(false);
        ids
    };
    let (inputs, _) = join(producer, join_all((0..3).map(|_| work(world, &is_pushing)))).await;

    let outputs = stored::messages(world, OUTPUTS).await;
    for input in &inputs {
        let count = outputs.iter().filter(|output| &output.payload == input).count();
        assert_eq!(count, 1, "the outputs of {input}");
    }
    assert_eq!(outputs.len(), inputs.len());
}

async fn work(world: &World, is_pushing: &Cell<bool>) {
    let reader = Reader::new(INPUTS, "g");
    while is_pushing.get() || !stored::is_finished(world, reader).await {
        for batch in reader.pop(world).await {
            if world.is_stormy() && chance(0.15) {
                sleep(millis(800..1300)).await;
            }
            process(world, &batch).await;
        }
    }
}

async fn process(world: &World, batch: &Batch) {
    let mut acks = batch.complete_all();
    // Handing one back overrules the acks behind it, so their outputs must not be stored.
    if world.is_stormy() && chance(0.3) {
        acks[fastrand::usize(..batch.messages.len())].status = AckStatus::Retry;
    }
    let is_completed = |ack: &Ack<'_>| ack.status == AckStatus::Completed;
    let inputs = batch.messages.iter().zip(&acks).filter(|(_, ack)| is_completed(ack));
    let ids: Vec<String> = acks.iter().map(|_| new_id()).collect();
    let mut outputs = Vec::new();
    for ((input, _), id) in inputs.zip(&ids) {
        let output = message(OUTPUTS, any_partition(), id);
        outputs.push(Message { frame: Frame { payload: input.id.as_bytes(), ..output.frame }, ..output });
    }
    let required_leases = Vec::from_iter(batch.lease.filter(|_| chance(0.5)));
    let transaction = Transaction {
        tenant: TENANT,
        messages: &outputs,
        acks: &acks,
        required_leases: &required_leases,
        ..Transaction::default()
    };

    let reply = world.ask(async |engine| engine.transact(transaction).await).await;
    let Some(outcome) = reply.value.filter(|_| !world.may_lose(reply.when)) else { return };
    let stored = stored::messages(world, OUTPUTS).await;
    let stored_count = stored.iter().filter(|output| ids.contains(&output.id)).count();
    let expected_count = if matches!(outcome, Transacted::Committed { .. }) { outputs.len() } else { 0 };
    assert_eq!(stored_count, expected_count, "the outputs of a transaction that ended as {outcome:?}");
}
