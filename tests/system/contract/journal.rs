use freshq_engine::model::{Commit, NewQueue, WriterId};
use freshq_engine::storage::{SeekTarget, StorageError};

use super::{Fixture, TENANT, WRITER, on_both_storages};

on_both_storages!(each_change_is_told_once_and_not_to_its_writer, a_staged_message_is_told_of_until_it_is_removed);

const READER: WriterId = WriterId(2);

async fn each_change_is_told_once_and_not_to_its_writer(it: &Fixture) {
    let storage = it.storage();
    let before = storage.changes(READER, None).await.unwrap().snapshot;
    it.push(&it.a, &["1"]).await;
    assert!(it.try_update(it.move_to(&it.b, 0).await).await);
    let own = storage.changes(WRITER, Some(&before)).await.unwrap();
    assert!(own.partitions.is_empty() && own.cursors.is_empty());
    let writes = storage.changes(READER, Some(&before)).await.unwrap();
    assert_eq!(Vec::from_iter(writes.partitions), [it.a.id]);
    assert_eq!(Vec::from_iter(writes.cursors), [it.key(&it.b)]);

    storage.configure_queue(&NewQueue { task: "other", ..NewQueue::listed(TENANT, "q") }, None).await.unwrap();
    storage.seek(it.epoch, it.group.id, Some(it.a.id), SeekTarget::End).await.unwrap();
    let administration = storage.changes(WRITER, Some(&writes.snapshot)).await.unwrap();
    assert_eq!(Vec::from_iter(administration.queues), [it.queue]);
    assert_eq!(Vec::from_iter(administration.cursors), [it.key(&it.a)]);

    let nothing = storage.changes(READER, Some(&administration.snapshot)).await.unwrap();
    assert!(nothing.queues.is_empty() && nothing.partitions.is_empty() && nothing.cursors.is_empty());
}

async fn a_staged_message_is_told_of_until_it_is_removed(it: &Fixture) {
    it.stage("seen").await;
    let changes = it.storage().changes(READER, None).await.unwrap();
    it.stage("too late").await;
    let staged = it.storage().staged(changes.first_staged.unwrap(), &changes.snapshot).await.unwrap();
    assert_eq!(Vec::from_iter(staged.iter().map(|message| &message.transaction_id)), ["seen"]);

    let remove = || it.commit(Commit { unstaged: vec![staged[0].id], ..Commit::whole() });
    remove().await.unwrap();
    assert!(matches!(remove().await, Err(StorageError::Conflict)));
    for since in [None, Some(&changes.snapshot)] {
        assert!(it.storage().changes(READER, since).await.unwrap().first_staged > Some(staged[0].id));
    }
}
