//! While two groups work, an operator cancels messages, pauses the queue and changes whether it is ordered. No message
//! is lost by that, none comes again once it is completed, and none comes once it is cancelled.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use freshq_engine::{Acked, Cancel, Cancelled};
use freshq_protocol::{AckStatus, QueueOptions, QueueSettings};
use futures_util::future::{join, join_all, join3};
use tokio::time::{Instant, sleep};

use crate::client::{Reader, TENANT, configure, push_one};
use crate::network::{chance, millis, one_of};
use crate::stored;
use crate::world::World;

const QUEUE: &str = "controls";
const GROUPS: [&str; 2] = ["billing", "audit"];

#[derive(Default)]
struct Record {
    /// When each group was last given each id.
    asked_at: BTreeMap<(&'static str, String), Instant>,
    /// From when each group must not be given each id.
    finished_at: BTreeMap<(&'static str, String), Instant>,
    /// The ids that no cancel can have withdrawn.
    uncancelled: Vec<String>,
}

impl Record {
    fn have_all_begun(&self) -> bool {
        GROUPS.iter().all(|group| self.asked_at.keys().any(|(given_to, _)| given_to == group))
    }
}

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions::default()).await;
    let record = RefCell::<Record>::default();
    let is_operating = Cell::new(true);
    let operator = async {
        join3(push_and_cancel(world, &record), pause_and_resume(world), change_order(world, &record)).await;
        is_operating.set(false);
    };
    let consumers = [GROUPS[0], GROUPS[0], GROUPS[1]].map(|group| consume(world, group, &record, &is_operating));
    join(operator, join_all(consumers)).await;

    let Record { asked_at, finished_at, uncancelled } = record.take();
    for (key, finished_at) in &finished_at {
        assert!(asked_at.get(key).is_none_or(|asked_at| asked_at < finished_at), "{key:?} came after it was finished");
    }
    for (group, id) in uncancelled.iter().flat_map(|id| GROUPS.map(|group| (group, id.clone()))) {
        assert!(asked_at.contains_key(&(group, id.clone())), "{group} never got {id}");
    }
}

async fn push_and_cancel(world: &World, record: &RefCell<Record>) {
    while world.is_stormy() {
        let id = push_one(world, QUEUE).await;
        sleep(millis(0..100)).await;
        if chance(0.6) {
            record.borrow_mut().uncancelled.push(id);
            continue;
        }
        let cancel = Cancel { tenant: TENANT, queue: QUEUE, transaction_id: &id, partition: None };
        let reply = world.ask(async |engine| engine.cancel(cancel).await).await;
        match reply.value.filter(|_| !world.may_lose(reply.when)) {
            Some(Cancelled::Withdrawn) => {
                record.borrow_mut().finished_at.extend(GROUPS.map(|group| ((group, id.clone()), reply.when.end)));
            }
            Some(Cancelled::TooLate(_)) => record.borrow_mut().uncancelled.push(id),
            Some(Cancelled::Absent) => panic!("{id} was pushed, and a cancel does not find it"),
            None => {}
        }
    }
}

async fn pause_and_resume(world: &World) {
    while world.is_stormy() {
        let group = one_of(&[None, Some(GROUPS[0])]);
        for paused in [true, false] {
            world.insist(async |engine| engine.set_paused(TENANT, QUEUE, group, paused).await).await;
            sleep(millis(0..800)).await;
        }
    }
}

/// It is often refused, since messages are in flight.
async fn change_order(world: &World, record: &RefCell<Record>) {
    while world.is_stormy() {
        sleep(millis(0..1500)).await;
        // A cancel holds only while the queue is unordered, so a group that began after the change would get the message.
        let ordered = chance(0.4) && record.borrow().have_all_begun();
        let change = |old: &QueueSettings| Ok(QueueSettings::new(old.options.clone(), ordered));
        world.ask(async |engine| engine.change_settings(TENANT, QUEUE, change).await).await;
    }
}

async fn consume(world: &World, group: &'static str, record: &RefCell<Record>, is_operating: &Cell<bool>) {
    let reader = Reader::new(QUEUE, group);
    while is_operating.get() || !stored::is_finished(world, reader).await {
        for batch in reader.pop(world).await {
            let key = |index: usize| (group, batch.messages[index].id.clone());
            for index in 0..batch.messages.len() {
                record.borrow_mut().asked_at.insert(key(index), batch.when.start);
            }
            let mut acks = batch.complete_all();
            if world.is_stormy() && chance(0.3) {
                let last = acks.last_mut().unwrap();
                (last.status, last.delay_ms) = (AckStatus::Retry, Some(fastrand::u32(..300)));
            }
            let reply = world.ask(async |engine| engine.ack(TENANT, &acks).await).await;
            let results = reply.value.filter(|_| !world.may_lose(reply.when)).unwrap_or_default();
            for (index, result) in results.iter().enumerate() {
                if acks[index].status == AckStatus::Completed && matches!(result, Acked::Applied { .. }) {
                    record.borrow_mut().finished_at.insert(key(index), reply.when.end);
                }
            }
        }
    }
}
