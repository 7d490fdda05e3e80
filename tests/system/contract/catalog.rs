use freshq_engine::model::{Commit, CursorKey, NewQueue, Offset, QueueId, Selector, Subscription};
use freshq_engine::storage::{SeekTarget, WantedHead};
use freshq_protocol::Time;

use super::{Fixture, TENANT, append, on_both_storages};

on_both_storages!(
    heads_that_are_opened_together_each_get_their_own_answer,
    the_first_subscription_fixes_a_start_and_new_means_since_the_group_exists,
    a_seek_or_a_reset_fences_off_older_updates,
    a_deleted_queue_takes_nothing_and_its_name_starts_afresh,
);

async fn heads_that_are_opened_together_each_get_their_own_answer(it: &Fixture) {
    let storage = it.storage();
    it.push(&it.a, &["1"]).await;
    storage.ensure_queues(&[NewQueue::listed(TENANT, "other")]).await.unwrap();
    let queues = storage.queues(None).await.unwrap();
    let other = queues.iter().map(|record| record.queue.id).find(|id| *id != it.queue).unwrap();
    let gone = QueueId(1000);
    let names = [(it.queue, "z"), (gone, "z"), (it.queue, "a"), (other, "z"), (it.queue, "y"), (it.queue, "z")];
    let wanted = names.map(|(queue, name)| WantedHead { queue, name: name.into(), window_from: Time::EPOCH });

    let opened = storage.open_heads(it.epoch, &wanted).await.unwrap();
    let ends = Vec::from_iter(opened.iter().map(|head| Some(head.as_ref()?.end.0)));
    assert_eq!(ends, [Some(0), None, Some(1), Some(0), Some(0), Some(0)]);
    assert_eq!(opened, storage.open_heads(it.epoch, &wanted).await.unwrap(), "created heads are as they are stored");
}

async fn the_first_subscription_fixes_a_start_and_new_means_since_the_group_exists(it: &Fixture) {
    let storage = it.storage();
    let start_after = async |subscription| {
        storage.ensure_groups(it.epoch, &[it.queue], "late", subscription).await.unwrap();
        let key = CursorKey { group: it.group_named("late").await.unwrap().id, partition: it.a.id };
        storage.positions(&[key]).await.unwrap()[0].cursor.position
    };
    it.push(&it.a, &["before"]).await;
    assert_eq!(start_after(None).await, Offset(0));
    it.push(&it.a, &["after"]).await;
    assert_eq!(start_after(Some(Subscription::New)).await, Offset(1));
    assert_eq!(start_after(Some(Subscription::All)).await, Offset(1));
    storage.set_start(it.epoch, &[it.group_named("late").await.unwrap().id], Time::EPOCH).await.unwrap();
    assert_eq!(start_after(None).await, Offset(0));

    let selector = Selector { namespace: Some("shop"), task: None };
    let discover = async |subscription| storage.ensure_discovery(TENANT, "d", selector, subscription).await.unwrap();
    let first = discover(Subscription::New).await;
    assert!(matches!(first, Subscription::NewSince(_)));
    assert_eq!(discover(Subscription::All).await, first);
    storage.forget_discoveries(TENANT, "d").await.unwrap();
    assert_eq!(discover(Subscription::All).await, Subscription::All);
}

async fn a_seek_or_a_reset_fences_off_older_updates(it: &Fixture) {
    it.push(&it.a, &["1", "2"]).await;
    let before_seek = it.move_to(&it.a, 1).await;
    assert_eq!(it.storage().seek(it.epoch, it.group.id, None, SeekTarget::End).await.unwrap(), 2);
    assert!(!it.try_update(before_seek.clone()).await);
    assert_eq!(it.position(&it.a).await.cursor.position, Offset(2));
    assert!(it.storage().groups(&[it.group.id]).await.unwrap()[0].revision > it.group.revision);

    assert_eq!(it.storage().reset_groups(it.epoch, &[it.group.id]).await.unwrap(), 2);
    assert!(!it.try_update(before_seek).await);
    let successor = it.group_named("g").await.unwrap();
    assert_ne!(successor.id, it.group.id);
    assert_eq!(it.storage().delete_groups(it.epoch, &[successor.id]).await.unwrap(), 0);
    assert_eq!(it.group_named("g").await, None);
}

async fn a_deleted_queue_takes_nothing_and_its_name_starts_afresh(it: &Fixture) {
    it.push(&it.a, &["1"]).await;
    it.storage().delete_queue(it.epoch, it.queue).await.unwrap();
    assert!(it.storage().queues(None).await.unwrap().is_empty());
    assert_eq!(it.head("a", Time::EPOCH).await, None);
    let written = it.commit(Commit { appends: vec![append(&it.a, &["2"])], ..Commit::default() }).await.unwrap();
    assert_eq!(written.appends, [None]);
    assert!(it.storage().positions(&[it.key(&it.a)]).await.unwrap().is_empty());

    it.storage().ensure_queues(&[NewQueue::unlisted(TENANT, "q")]).await.unwrap();
    let successor = it.storage().queues(None).await.unwrap().remove(0);
    assert!(successor.queue.id != it.queue && !successor.queue.listed && successor.groups.is_empty());
}
