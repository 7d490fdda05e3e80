//! What a queue keeps for SQS.

use freshq_engine::model::{
    Condition, Cursor, CursorUpdate, Labels, LeaseId, NewQueue, Offset, OwnLease, Progress, Redeliveries,
};
use freshq_engine::storage::{Expiry, Priority, StorageError, SweepPlace};
use freshq_protocol::Time;

use super::{Fixture, TENANT, on_both_storages, span};

on_both_storages!(
    ids_of_deleted_messages_can_be_forgotten,
    labels_change_with_the_options_or_stay,
    a_cursor_keeps_its_own_leases,
);

async fn ids_of_deleted_messages_can_be_forgotten(it: &Fixture) {
    let storage = it.storage();
    let created_at = it.push(&it.a, &["x"]).await;
    let after = created_at.plus(1.0);
    let expiry = Expiry { any_before: after, consumed_before: Time::EPOCH, dedup_window_seconds: 300 };
    storage.expire(it.epoch, it.queue, expiry, SweepPlace::default()).await.unwrap();
    for (created_before, runs_left) in [(created_at, 1), (after, 0)] {
        storage.forget_ids(it.epoch, it.queue, created_before).await.unwrap();
        let runs = storage.read_ids(it.epoch, &[span(&it.a, 0, 1)], Priority::Request).await.unwrap();
        assert_eq!(runs[0].len(), runs_left);
    }
}

async fn labels_change_with_the_options_or_stay(it: &Fixture) {
    let storage = it.storage();
    let stored = async || storage.queues(None).await.unwrap().remove(0).queue;
    let plain = NewQueue::listed(TENANT, "q");
    let labels = Labels::from([("tag:é".to_owned(), "\"".to_owned())]);
    let labelled = NewQueue { labels: Some(&labels), ..plain.clone() };
    let before = stored().await;
    storage.configure_queue(&labelled, Some(before.revision)).await.unwrap();
    assert_eq!(stored().await.labels, labels);
    let outdated = storage.configure_queue(&labelled, Some(before.revision)).await;
    assert!(matches!(outdated, Err(StorageError::Conflict)), "{outdated:?}");

    storage.configure_queue(&NewQueue { task: "other", ..plain }, None).await.unwrap();
    assert_eq!(stored().await.labels, labels);
}

async fn a_cursor_keeps_its_own_leases(it: &Fixture) {
    it.push(&it.a, &["x", "y", "z"]).await;
    let own =
        OwnLease { offset: Offset(2), lease: LeaseId(4), until: Time(9), deliveries: 3, first_delivered_at: Time(7) };
    let own_leases =
        vec![own, OwnLease { offset: Offset(3), ..own }, OwnLease { offset: Offset(4), until: Time(8), ..own }];
    let redeliveries = Redeliveries { skipped: vec![Offset(1)], own_leases, ..Redeliveries::default() };
    let cursor = Cursor { redeliveries: Some(Box::new(redeliveries)), ..Cursor::default() };
    let update = CursorUpdate {
        key: it.key(&it.a),
        condition: Condition::None,
        cursor: cursor.clone(),
        progress: Progress::default(),
    };
    assert!(it.try_update(update).await);
    assert_eq!(it.position(&it.a).await.cursor.redeliveries, cursor.redeliveries);
}
