use std::sync::Arc;

use freshq_engine::model::{
    Commit, Frame, Frames, Lane, LaneDue, Schedule, Tick, Timer, TimerChange, TimerKind, TimerName, WriterId,
};
use freshq_engine::storage::{DuePage, DueTimer, PageLimits, StorageError, StorageResult};
use freshq_protocol::Time;
use uuid::Uuid;

use super::{Fixture, TENANT, on_both_storages};

on_both_storages!(
    a_plain_timer_replaces_and_a_delayed_push_gives_way,
    timers_fire_in_order_once_and_not_early,
    a_schedule_ticks_once_and_keeps_its_time_unless_that_changes,
);

const ANY: PageLimits = PageLimits { count: 100, bytes: 1 << 20 };

fn name(key: &str) -> TimerName {
    TimerName { tenant: TENANT, queue: "q".to_owned(), key: key.to_owned() }
}

/// It is long overdue.
fn timer(key: &str, transaction_id: &str) -> Timer {
    let id = Uuid::new_v4();
    let frame = Frame {
        transaction_id: transaction_id.as_bytes(),
        payload: b"1",
        trace_id: Some(b"trace"),
        id: Some(id.as_bytes()),
        headers: Some(b"{}"),
        ..Frame::default()
    };
    let frames = Arc::new(Frames::of_one(frame));
    Timer { name: name(key), kind: TimerKind::Plain, partition: "a".to_owned(), deliver_at: Time(1), frames }
}

fn set(timer: Timer) -> TimerChange {
    TimerChange::Set(Arc::new(timer))
}

/// For each change, the transaction id of the timer that it found.
async fn change(it: &Fixture, timer_changes: Vec<TimerChange>) -> StorageResult<Vec<Option<String>>> {
    let written = it.commit(Commit { timer_changes, ..Commit::whole() }).await?;
    Ok(written.timer_changes.into_iter().map(|earlier| Some(earlier?.transaction_id)).collect())
}

async fn due(it: &Fixture, limits: PageLimits) -> DuePage<DueTimer> {
    it.storage().due_timers(LaneDue { lane: Lane::of(TENANT, "q"), at: Time::EPOCH }, limits).await.unwrap()
}

async fn a_plain_timer_replaces_and_a_delayed_push_gives_way(it: &Fixture) {
    let push =
        |partition: &str| Timer { kind: TimerKind::DelayedPush, partition: partition.to_owned(), ..timer("k", "k") };
    let found = |id: &str| vec![Some(id.to_owned())];
    assert_eq!(change(it, vec![set(push("a")), set(push("b"))]).await.unwrap(), [None, None]);
    assert_eq!(change(it, vec![set(push("a"))]).await.unwrap(), found("k"));
    assert!(matches!(change(it, vec![TimerChange::SetNew(push("b").into())]).await, Err(StorageError::Conflict)));
    assert_eq!(it.storage().are_waiting(&[push("b").into(), push("c").into()]).await.unwrap(), [true, false]);
    assert_eq!(due(it, ANY).await.due.len(), 2);

    let waiting = async || Vec::from_iter(due(it, ANY).await.due.into_iter().map(|due| due.timer));
    let moved = timer("k", "k");
    assert_eq!(change(it, vec![set(moved.clone())]).await.unwrap(), found("k"));
    assert_eq!(change(it, vec![set(push("a"))]).await.unwrap(), found("k"));
    assert!(matches!(&waiting().await[..], [other, last] if other.partition == "b" && *last == moved));

    let cancel =
        |partition: Option<&str>| vec![TimerChange::Cancel { name: name("k"), partition: partition.map(Into::into) }];
    assert_eq!(change(it, cancel(Some("c"))).await.unwrap(), [None]);
    assert_eq!(change(it, cancel(Some("a"))).await.unwrap(), found("k"));
    let unrelated = timer("k", "another id");
    assert_eq!(change(it, vec![set(unrelated.clone())]).await.unwrap(), found("k"));
    assert_eq!(waiting().await, [unrelated]);
    assert_eq!(change(it, vec![set(push("a"))]).await.unwrap(), [None]);
    assert!(change(it, cancel(None)).await.unwrap()[0].is_some());
    assert_eq!(it.storage().lanes().await.unwrap(), []);
}

async fn timers_fire_in_order_once_and_not_early(it: &Fixture) {
    let before = it.storage().changes(WriterId(2), None).await.unwrap();
    let ahead = Timer { deliver_at: before.now.plus(60.0), ..timer("ahead", "ahead") };
    let second = Timer { deliver_at: Time(2), ..timer("a", "a") };
    change(it, vec![set(ahead.clone()), set(second), set(timer("z", "z"))]).await.unwrap();
    let first_due = LaneDue { at: Time(1), ..ahead.due() };
    assert_eq!(it.storage().lanes().await.unwrap(), [first_due]);
    assert!(it.storage().changes(WriterId(2), Some(&before.snapshot)).await.unwrap().dues.contains(&first_due));
    for limits in [PageLimits { count: 0, ..ANY }, PageLimits { bytes: 1, ..ANY }] {
        let page = due(it, limits).await;
        assert!(page.due.is_empty() && page.next.is_some_and(|next| next.at == Time(1) && next.bytes > 1));
    }

    let page = due(it, ANY).await;
    assert_eq!(Vec::from_iter(page.due.iter().map(|due| &due.timer.name.key)), ["z", "a"]);
    assert_eq!(page.next.unwrap().at, ahead.deliver_at);
    let fire = || it.commit(Commit { fired: page.due.iter().map(|due| due.key).collect(), ..Commit::whole() });
    fire().await.unwrap();
    assert!(matches!(fire().await, Err(StorageError::Conflict)));

    assert_eq!(it.storage().purge_timers(TENANT, "q", before.now, 10).await.unwrap(), 0);
    it.stage("cancelled").await;
    assert!(!it.storage().unstage(&name("cancelled"), Some("b")).await.unwrap());
    assert!(it.storage().unstage(&name("cancelled"), None).await.unwrap());
    it.stage("from SQL").await;
    assert_eq!(it.storage().purge_timers(TENANT, "q", it.now().await, 10).await.unwrap(), 2);
}

async fn a_schedule_ticks_once_and_keeps_its_time_unless_that_changes(it: &Fixture) {
    let storage = it.storage();
    let overdue = Schedule {
        tenant: TENANT,
        name: "s".to_owned(),
        cron: "@daily".to_owned(),
        timezone: "UTC".to_owned(),
        queue: "q".to_owned(),
        partition: "a".to_owned(),
        payload: "1".to_owned(),
        producer: None,
        next_at: Time(1),
    };
    let ahead = it.now().await.plus(60.0);
    let tick = async |schedule, due_at| {
        it.commit(Commit { ticks: vec![Tick { schedule, due_at, next_at: ahead }], ..Commit::whole() }).await.is_ok()
    };
    storage.put_schedule(&overdue).await.unwrap();
    let old = storage.due_schedules(ANY).await.unwrap().due.remove(0);
    assert_eq!(old.schedule, overdue);
    storage.put_schedule(&Schedule { payload: "2".to_owned(), next_at: ahead, ..overdue.clone() }).await.unwrap();
    let new = storage.due_schedules(ANY).await.unwrap().due.remove(0);

    assert!(!tick(old.id, Time(1)).await);
    assert!(tick(new.id, Time(1)).await);
    assert!(!tick(new.id, Time(1)).await && !tick(new.id, ahead).await);
    assert_eq!(storage.lanes().await.unwrap(), [LaneDue { lane: Lane::SCHEDULES, at: ahead }]);

    storage.put_schedule(&Schedule { cron: "@hourly".to_owned(), ..overdue }).await.unwrap();
    assert_eq!(storage.due_schedules(ANY).await.unwrap().due.len(), 1);
    assert!(
        storage.delete_schedule(TENANT, "s").await.unwrap() && !storage.delete_schedule(TENANT, "s").await.unwrap()
    );
}
