//! Consumers settle messages one by one: they delete some, in any order, hide some for longer, give some back and
//! forget some. No message is given out while it is hidden or after it was deleted, and in an ordered queue none
//! overtakes an open one. One that comes too often moves to another queue, once and with its headers, and a move brings
//! it back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use freshq_engine::model::{Frame, Headers, Offset, PartitionId};
use freshq_engine::{Action, Engine, Message, Move, Receipt, Receive, Redrive, Result, Settle, Settled};
use freshq_protocol::{QUEUE_MODE, QueueOptions};
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::client::{LEASE, Order, Reader, TENANT, any_partition, configure, message, new_id};
use crate::network::{chance, millis, one_of};
use crate::stored;
use crate::world::{Period, World};

const QUEUE: &str = "receipts";
const DEAD: &str = "receipts-dead";
const MOST_DELIVERIES: u32 = 3;
const HEADERS: &[u8] = br#"{"attributes":{"n":{"type":"String","value":"v"}}}"#;
/// A broker's clock may be behind the storage's by a statement's trip.
const CLOCK_ERROR: Duration = Duration::from_millis(400);

#[derive(Clone)]
struct Taken {
    id: String,
    receipt: Receipt,
    when: Period,
}

/// What the consumers know of one message.
#[derive(Default)]
struct Life {
    deliveries: Vec<Taken>,
    /// For each delivery that was not given back or deleted, until when it was hidden for certain.
    hidden_until: BTreeMap<u32, Instant>,
    /// When a consumer first tried to delete it, and when one was told that it had.
    delete_sent_at: Option<Instant>,
    deleted_at: Option<Instant>,
}

type Lives = RefCell<BTreeMap<String, Life>>;

fn is_poison(id: &str) -> bool {
    id < "3"
}

pub(super) async fn tell(world: &World) {
    let order = configure(world, QUEUE, QueueOptions::default()).await;
    configure(world, DEAD, QueueOptions::default()).await;
    let is_pushing = Cell::new(true);
    let producer = async {
        let ids = produce(world).await;
        is_pushing.set(false);
        ids
    };
    let lives = Lives::default();
    let (ids, _) = join(producer, join_all((0..3).map(|_| consume(world, &lives, &is_pushing)))).await;

    let lives = lives.take();
    let dead = stored::messages(world, DEAD).await;
    for id in &ids {
        let copies = dead.iter().filter(|message| message.payload == *id).count();
        let life = lives.get(id);
        life.inspect(|life| life.check(id));
        match copies {
            0 => assert!(life.is_some_and(|life| life.delete_sent_at.is_some()), "{id} was lost"),
            1 => assert!(life.is_none_or(|life| life.deleted_at.is_none()), "{id} was both deleted and moved"),
            _ => panic!("{id} was moved {copies} times"),
        }
    }
    if order == Order::Kept {
        check_order(&lives, |id| dead.iter().any(|message| message.payload == id));
    }
    move_back(world, Vec::from_iter(dead.into_iter().map(|message| message.payload))).await;
}

async fn produce(world: &World) -> Vec<String> {
    let mut ids = Vec::new();
    for _ in 0..6 {
        let batch = Vec::from_iter((0..fastrand::usize(1..5)).map(|_| new_id()));
        let partition = any_partition();
        let with_headers = |id| {
            let plain = message(QUEUE, partition, id);
            Message { frame: Frame { headers: Some(HEADERS), ..plain.frame }, ..plain }
        };
        let messages = Vec::from_iter(batch.iter().map(|id| with_headers(id.as_str())));
        world.insist(async |engine| engine.push(&messages).await).await;
        ids.extend(batch);
        sleep(millis(0..500)).await;
    }
    ids
}

async fn receive(engine: &Engine, redrive: Option<Redrive<'_>>) -> Result<Vec<(String, Receipt)>> {
    // A front looks the queues up first.
    engine.synced_session().await?;
    let wait = one_of(&[Duration::ZERO, millis(0..1000)]);
    let lease_seconds = LEASE.as_secs() as u32;
    let request = Receive { tenant: TENANT, queue: QUEUE, most: fastrand::usize(1..6), lease_seconds, wait, redrive };
    let Some(received) = engine.receive(&request).await? else { return Ok(Vec::new()) };
    let mut taken = Vec::new();
    for message in received.messages() {
        let headers = Headers::of(message.delivered.frame);
        assert!(headers.attributes["n"].value == "v" && headers.moved_from.is_none(), "{headers:?}");
        taken.push((String::from_utf8_lossy(message.delivered.frame.payload).into_owned(), message.receipt));
    }
    Ok(taken)
}

async fn consume(world: &World, lives: &Lives, is_pushing: &Cell<bool>) {
    let id_at = |partition: PartitionId, offset: Offset| Uuid::from_u64_pair(partition.0 as u64, offset.0 as u64);
    let redrive = Redrive { to: DEAD, after_deliveries: MOST_DELIVERIES, id_at };
    while is_pushing.get() || !stored::is_finished(world, Reader::new(QUEUE, QUEUE_MODE)).await {
        let reply = world.ask(async |engine| receive(engine, Some(redrive)).await).await;
        let when = reply.when;
        let mut batch =
            Vec::from_iter(reply.value.into_iter().flatten().map(|(id, receipt)| Taken { id, receipt, when }));
        if batch.is_empty() || world.may_lose(when) {
            sleep(millis(0..50)).await;
            continue;
        }
        for taken in &batch {
            let mut lives = lives.borrow_mut();
            let life = lives.entry(taken.id.clone()).or_default();
            life.deliveries.push(taken.clone());
            life.hidden_until.insert(taken.receipt.attempt, when.start + LEASE);
        }
        fastrand::shuffle(&mut batch);
        join_all(batch.chunks(fastrand::usize(1..4)).map(|some| settle(world, lives, some))).await;
    }
}

async fn settle(world: &World, lives: &Lives, batch: &[Taken]) {
    if chance(0.1) {
        return;
    }
    sleep(if chance(0.1) { millis(0..1500) } else { millis(0..20) }).await;
    let choose = |taken: &Taken| match is_poison(&taken.id) || chance(0.3) {
        true => Settle { receipt: taken.receipt, action: Action::HoldFor(one_of(&[0, 0, 3])) },
        false => Settle { receipt: taken.receipt, action: Action::Complete },
    };
    let settles = Vec::from_iter(batch.iter().map(choose));
    for (taken, settle) in batch.iter().zip(&settles) {
        lives.borrow_mut().get_mut(&taken.id).expect("it was received").note_sent(settle);
    }
    let reply = world.ask(async |engine| {
        let queue = engine.synced_session().await?.catalog().listed_queue(TENANT, QUEUE)?;
        engine.settle(&queue, &settles).await
    });
    let reply = reply.await;
    let results = reply.value.filter(|_| !world.may_lose(reply.when)).unwrap_or_default();
    for ((taken, settle), result) in batch.iter().zip(&settles).zip(results) {
        let was_in_time = reply.when.end + CLOCK_ERROR < taken.when.start + LEASE;
        assert!(result == Settled::Applied || !was_in_time || world.has_had_faults(), "{settle:?} gave {result:?}");
        if result == Settled::Applied {
            lives.borrow_mut().get_mut(&taken.id).expect("it was received").note_applied(settle, reply.when);
        }
    }
}

impl Life {
    fn note_sent(&mut self, settle: &Settle) {
        match settle.action {
            Action::HoldFor(0) => _ = self.hidden_until.remove(&settle.receipt.attempt),
            Action::HoldFor(_) => {}
            Action::Complete | Action::Remove => _ = self.delete_sent_at.get_or_insert(Instant::now()),
        }
    }

    fn note_applied(&mut self, settle: &Settle, when: Period) {
        match settle.action {
            Action::HoldFor(0) => {}
            Action::HoldFor(seconds) => {
                self.hidden_until.insert(settle.receipt.attempt, when.start + Duration::from_secs(seconds.into()));
            }
            Action::Complete | Action::Remove => assert!(self.deleted_at.replace(when.end).is_none(), "deleted twice"),
        }
    }

    fn check(&self, id: &str) {
        for (index, Taken { receipt, when, .. }) in self.deliveries.iter().enumerate() {
            assert!(receipt.attempt <= MOST_DELIVERIES, "{id} was delivered too often");
            assert!(self.deliveries[..index].iter().all(|other| other.receipt.attempt != receipt.attempt), "{id}");
            assert!(self.deleted_at.is_none_or(|deleted_at| when.start < deleted_at), "{id} came after its deletion");
            for (_, hidden_until) in self.hidden_until.range(..receipt.attempt) {
                assert!(when.end + CLOCK_ERROR >= *hidden_until, "{id} came while it was hidden");
            }
        }
    }
}

/// Each earlier message of the partition came in the same receive, or was on its way out by then.
fn check_order(lives: &BTreeMap<String, Life>, was_moved: impl Fn(&str) -> bool) {
    for later in lives.values().flat_map(|life| &life.deliveries) {
        for (id, life) in lives {
            let place = life.deliveries[0].receipt;
            if place.partition != later.receipt.partition || place.offset >= later.receipt.offset {
                continue;
            }
            let came_along = life.deliveries.iter().any(|earlier| earlier.receipt.lease == later.receipt.lease);
            let was_deleted = life.delete_sent_at.is_some_and(|sent_at| sent_at <= later.when.end);
            let came_no_more = life.deliveries.iter().all(|earlier| earlier.when.start <= later.when.end);
            assert!(came_along || was_deleted || (was_moved(id) && came_no_more), "{} overtook {id}", later.id);
        }
    }
}

/// After the storm, so each comes back exactly once, as a new message.
async fn move_back(world: &World, mut expected: Vec<String>) {
    let request = Move { tenant: TENANT, from: DEAD, to: None, most: 2 };
    while world
        .insist(async |engine| engine.synced_session().await.and(engine.move_messages(request).await))
        .await
        .is_some()
    {}
    let mut came = Vec::new();
    while stored::is_behind(world, Reader::new(QUEUE, QUEUE_MODE)).await {
        let taken = world.insist(async |engine| receive(engine, None).await).await;
        assert!(taken.iter().all(|(_, receipt)| receipt.attempt == 1), "{taken:?}");
        let settles =
            Vec::from_iter(taken.iter().map(|(_, receipt)| Settle { receipt: *receipt, action: Action::Complete }));
        let settled = world.insist(async |engine| {
            let queue = engine.session()?.catalog().listed_queue(TENANT, QUEUE)?;
            engine.settle(&queue, &settles).await
        });
        settled.await;
        came.extend(taken.into_iter().map(|(id, _)| id));
    }
    came.sort();
    expected.sort();
    assert_eq!(came, expected);
}
