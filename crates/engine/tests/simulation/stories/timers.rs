//! Timers are set, moved and cancelled, delayed pushes are sent again, and a schedule ticks, while every broker tries
//! to fire them. Nothing fires early or twice, what was withdrawn never does, and all the rest does.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshq_engine::model::{Frame, Frames, Schedule, Timer, TimerChange, TimerKind, TimerName, WriterId};
use freshq_engine::{Delayed, Storage};
use freshq_protocol::{QueueOptions, Time};
use futures_util::future::{join_all, join3};
use tokio::time::sleep;
use uuid::Uuid;

use crate::client::{TENANT, any_partition, configure, message, new_id};
use crate::network::{chance, millis};
use crate::stored::{self, Stored};
use crate::world::World;

const QUEUE: &str = "timers";
const SCHEDULE: &str = "each-second";

struct Expected {
    id: String,
    not_before: Time,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Fires,
    Withdrawn,
    /// A reply was lost, so it fires once or never.
    Unknown,
}

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions::default()).await;
    let setters = join_all((0..2).map(|_| keep_setting(world)));
    let (timers, pushes, ()) = join3(setters, keep_delaying(world), run_schedule(world)).await;
    world.settled().await;
    while !world.storage.lanes().await.unwrap().is_empty() {
        sleep(millis(100..200)).await;
    }

    let stored = stored::messages(world, QUEUE).await;
    assert_eq!(BTreeSet::from_iter(stored.iter().map(|message| &message.id)).len(), stored.len(), "{stored:?}");
    for Expected { id, not_before, fate } in timers.iter().flatten().chain(&pushes) {
        let fired = stored.iter().find(|message| message.id == *id);
        assert!(fired.is_none_or(|message| message.created_at >= *not_before), "{fired:?} came before {not_before}");
        assert!(*fate == Fate::Unknown || fired.is_some() == (*fate == Fate::Fires), "{id} is {fate:?}: {fired:?}");
    }
    for (tick, message) in ticks(&stored) {
        assert!(message.created_at >= tick, "{message:?} came early");
    }
}

/// Each is sent once, and under a key of its own unless it moves the last.
async fn keep_setting(world: &World) -> Vec<Expected> {
    let mut all: Vec<Expected> = Vec::new();
    while world.is_stormy() {
        let name = TimerName { tenant: TENANT, queue: QUEUE.to_owned(), key: new_id() };
        let first = new_timer(world, &name).await;
        let fate = change(world, TimerChange::Set(first.clone())).await.map_or(Fate::Unknown, |_| Fate::Fires);
        all.push(expect(&first, fate));
        sleep(millis(0..500)).await;
        if fate == Fate::Unknown || chance(0.4) {
            continue;
        }

        let second = if chance(0.5) { Some(new_timer(world, &name).await) } else { None };
        let was_waiting =
            change(world, second.clone().map_or(TimerChange::Cancel { name, partition: None }, TimerChange::Set)).await;
        all.last_mut().unwrap().fate = match was_waiting {
            Some(true) => Fate::Withdrawn,
            Some(false) => Fate::Fires,
            None => Fate::Unknown,
        };
        all.extend(second.map(|timer| expect(&timer, was_waiting.map_or(Fate::Unknown, |_| Fate::Fires))));
    }
    all
}

/// Whether it found a timer waiting, unless the outcome is unknown.
async fn change(world: &World, change: TimerChange) -> Option<bool> {
    let reply = world.ask(async |engine| engine.change_timers(&[change]).await).await;
    reply.value.filter(|_| !world.may_lose(reply.when)).map(|earlier| earlier[0].is_some())
}

async fn new_timer(world: &World, name: &TimerName) -> Arc<Timer> {
    let id = new_id();
    let message_id = Uuid::from_u128(fastrand::u128(..));
    let frame = Frame { id: Some(message_id.as_bytes()), ..message(QUEUE, "", &id).frame };
    Arc::new(Timer {
        name: name.clone(),
        kind: TimerKind::Plain,
        partition: any_partition().to_owned(),
        deliver_at: any_time(world).await,
        frames: Arc::new(Frames::of_one(frame)),
    })
}

fn expect(timer: &Timer, fate: Fate) -> Expected {
    Expected {
        id: String::from_utf8_lossy(timer.frame().transaction_id).into_owned(),
        not_before: timer.deliver_at,
        fate,
    }
}

/// Each is sent until it is confirmed, and once more, which may be before it fires or after.
async fn keep_delaying(world: &World) -> Vec<Expected> {
    let mut all = Vec::new();
    while world.is_stormy() {
        let id = new_id();
        let delayed = [Delayed { message: message(QUEUE, any_partition(), &id), deliver_at: any_time(world).await }];
        for _ in 0..2 {
            world.insist(async |engine| engine.push_with_delays(&[], &delayed).await).await;
            sleep(millis(0..400)).await;
        }
        all.push(Expected { not_before: delayed[0].deliver_at, fate: Fate::Fires, id });
    }
    all
}

/// It goes on until a tick has come after the storm.
async fn run_schedule(world: &World) {
    let schedule = Schedule {
        tenant: TENANT,
        name: SCHEDULE.to_owned(),
        cron: "* * * * * *".to_owned(),
        timezone: "UTC".to_owned(),
        queue: QUEUE.to_owned(),
        partition: "a".to_owned(),
        payload: "0".to_owned(),
        producer: None,
        next_at: Time::EPOCH,
    };
    while world.is_stormy() {
        world.insist(async |engine| engine.put_schedule(schedule.clone()).await).await;
        sleep(millis(0..3000)).await;
    }
    let calm_from = now(world).await;
    while !ticks(&stored::messages(world, QUEUE).await).any(|(tick, _)| tick > calm_from) {
        sleep(millis(100..200)).await;
    }
    world.insist(async |engine| engine.delete_schedule(TENANT, SCHEDULE).await).await;
}

/// The schedule's messages, each with the time that its id gives.
fn ticks(stored: &[Stored]) -> impl Iterator<Item = (Time, &Stored)> {
    stored.iter().filter_map(|message| Some((message.id.split_once('@')?.1.parse().unwrap(), message)))
}

async fn any_time(world: &World) -> Time {
    now(world).await.plus(fastrand::f64() - 0.1)
}

async fn now(world: &World) -> Time {
    world.storage.changes(WriterId(0), None).await.unwrap().now
}
