use freshq_engine::model::{Append, Commit, Offset};
use freshq_engine::storage::{Expiry, SweepPlace};
use freshq_protocol::Time;

use super::{Fixture, append, on_both_storages};

on_both_storages!(retention_deletes_what_is_old_or_consumed_and_keeps_its_ids);

async fn sweep(it: &Fixture, any_before: Time, consumed_before: Time) {
    let expiry = Expiry { any_before, consumed_before, dedup_window_seconds: 3600 };
    let mut place = Some(SweepPlace::default());
    while let Some(after) = place {
        place = it.storage().expire(it.epoch, it.queue, expiry, after).await.unwrap();
    }
}

async fn retention_deletes_what_is_old_or_consumed_and_keeps_its_ids(it: &Fixture) {
    it.push(&it.a, &["1"]).await;
    let second = it.push(&it.a, &["2"]).await;
    let third = it.push(&it.a, &["3"]).await;
    assert!(it.try_update(it.move_to(&it.a, 1).await).await);

    sweep(it, Time::EPOCH, it.now().await).await;
    assert_eq!(it.stored(&it.a).await, ["2", "3"]);
    assert_eq!(it.storage().oldest_messages(&[it.queue]).await.unwrap()[0].created_at, second);
    sweep(it, third, Time::EPOCH).await;
    assert_eq!(it.stored(&it.a).await, ["3"]);
    assert_eq!(it.position(&it.a).await.cursor.position, Offset(2));

    assert_eq!(it.head("a", Time::EPOCH).await.unwrap().window_start, Offset(0));
    let appends = vec![Append { checked_up_to: Some(Offset(0)), ..append(&it.a, &["1"]) }];
    assert_eq!(it.commit(Commit { appends, ..Commit::default() }).await.unwrap().appends, [None]);
}
