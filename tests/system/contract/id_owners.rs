//! Ids that count once in a whole queue, and what else a queue keeps for SQS.

use freshq_engine::model::{
    Commit, Condition, Cursor, CursorUpdate, IdClaim, IdHash, IdOwner, Labels, LeaseId, NewQueue, Offset, OwnLease,
    Partition, Progress, Redeliveries,
};
use freshq_engine::storage::{Expiry, Priority, StorageError, SweepPlace};
use freshq_protocol::Time;

use super::{Fixture, TENANT, append, on_both_storages, span};

on_both_storages!(
    an_id_has_one_owner_until_that_is_replaced_by_name,
    a_claim_and_its_append_apply_together_or_not_at_all,
    ids_of_deleted_messages_can_be_forgotten,
    labels_change_with_the_options_or_stay,
    a_cursor_keeps_its_own_leases,
);

fn claim(partition: &Partition, id: &str) -> IdClaim {
    let id = IdHash::of(id.as_bytes());
    IdClaim { queue: partition.queue, id, partition_name: partition.name.clone(), window_seconds: 300, replaces: None }
}

async fn applies(it: &Fixture, commit: Commit) -> bool {
    match it.commit(commit).await {
        Ok(_) => true,
        Err(StorageError::Conflict) => false,
        Err(error) => panic!("{error}"),
    }
}

async fn may_claim(it: &Fixture, id_claims: Vec<IdClaim>) -> bool {
    applies(it, Commit { id_claims, ..Commit::whole() }).await
}

async fn owner(it: &Fixture, id: &str) -> Option<IdOwner> {
    let ids = [IdHash::of(b"nobody's"), IdHash::of(id.as_bytes())];
    let mut owners = it.storage().id_owners(it.queue, &ids).await.unwrap();
    assert_eq!(owners[0], None);
    owners.remove(1)
}

async fn an_id_has_one_owner_until_that_is_replaced_by_name(it: &Fixture) {
    assert!(!may_claim(it, vec![claim(&it.a, "x"), claim(&it.b, "x")]).await);
    assert!(may_claim(it, vec![claim(&it.a, "x"), claim(&it.b, "y")]).await);
    let first = owner(it, "x").await.unwrap();
    assert_eq!(&*first.partition_name, "a");

    assert!(!may_claim(it, vec![claim(&it.b, "x")]).await);
    let replacing = IdClaim { replaces: Some(first.expires_at), window_seconds: 600, ..claim(&it.b, "x") };
    assert!(may_claim(it, vec![replacing.clone()]).await);
    assert!(!may_claim(it, vec![replacing]).await);
    assert_eq!(&*owner(it, "x").await.unwrap().partition_name, "b");
}

async fn a_claim_and_its_append_apply_together_or_not_at_all(it: &Fixture) {
    let both = |partition, id| Commit {
        appends: vec![append(partition, &[id])],
        id_claims: vec![claim(partition, id)],
        ..Commit::whole()
    };
    assert!(applies(it, both(&it.a, "x")).await);
    assert!(!applies(it, both(&it.b, "x")).await);
    assert_eq!(it.position(&it.b).await.end, Offset(0));

    it.push(&it.a, &["y"]).await;
    let mut repeat = both(&it.a, "y");
    repeat.appends[0].checked_up_to = Some(Offset(0));
    assert!(!applies(it, repeat).await);
    assert_eq!(owner(it, "y").await, None);
}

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
