use std::sync::Arc;

use freshq_engine::model::{
    Append, Commit, Condition, Cursor, CursorUpdate, DeadLetterFilter, Epoch, Frame, Hold, LeaseId, NewDeadLetter,
    Offset,
};
use freshq_engine::storage::{Expiry, SeekTarget, StorageError, SweepPlace};

use super::{Fixture, TENANT, WRITER, append, frames, on_both_storages};

on_both_storages!(
    a_cursor_update_needs_its_version_and_its_condition,
    a_whole_commit_applies_whole_or_not_at_all,
    a_dead_letter_can_be_replayed_only_once,
    a_position_names_what_was_replayed_for_other_groups,
    nothing_applies_in_another_epoch,
);

async fn a_cursor_update_needs_its_version_and_its_condition(it: &Fixture) {
    it.push(&it.a, &["1", "2"]).await;
    let lease_for = async |seconds: f64, condition| {
        let update = it.move_to(&it.a, 0).await;
        let hold = Hold::Leased { lease: LeaseId(7), end: Offset(2), until: it.now().await.plus(seconds) };
        CursorUpdate { condition, cursor: Cursor { hold, consumed: 5, ..update.cursor }, ..update }
    };
    let first = lease_for(1000.0, Condition::None).await;
    assert!(it.try_update(first.clone()).await);
    assert!(!it.try_update(first.clone()).await);
    assert_eq!(it.position(&it.a).await.cursor, Cursor { version: first.cursor.version.next(), ..first.cursor });

    assert!(!it.try_update(lease_for(1000.0, Condition::HoldHasEnded).await).await);
    assert!(it.try_update(lease_for(-1.0, Condition::HoldIsLive).await).await);
    assert!(!it.try_update(lease_for(1000.0, Condition::HoldIsLive).await).await);
    assert!(it.try_update(lease_for(1000.0, Condition::HoldHasEnded).await).await);
}

async fn a_whole_commit_applies_whole_or_not_at_all(it: &Fixture) {
    it.push(&it.a, &["1"]).await;
    let stale = it.move_to(&it.a, 1).await;
    assert!(it.try_update(it.move_to(&it.a, 0).await).await);
    let with =
        |update| Commit { appends: vec![append(&it.b, &["2"])], cursor_updates: vec![update], ..Commit::whole() };
    assert!(matches!(it.commit(with(stale)).await, Err(StorageError::Conflict)));
    assert!(it.stored(&it.b).await.is_empty());

    it.commit(with(it.move_to(&it.a, 1).await)).await.unwrap();
    assert_eq!(it.stored(&it.b).await, ["2"]);
    assert_eq!(it.position(&it.a).await.cursor.position, Offset(1));
}

async fn a_dead_letter_can_be_replayed_only_once(it: &Fixture) {
    let created_at = it.push(&it.a, &["1"]).await;
    let error = "no\0good".to_owned();
    let letter =
        NewDeadLetter { key: it.key(&it.a), offset: Offset(0), created_at, retries: 3, error, frames: frames(&["1"]) };
    let cursor_updates = vec![it.move_to(&it.a, 1).await];
    it.commit(Commit { cursor_updates, dead_letters: vec![letter.clone()], ..Commit::whole() }).await.unwrap();

    let of_group = |group| DeadLetterFilter { tenant: TENANT, group: Some(group), ..DeadLetterFilter::default() };
    assert!(it.storage().find_dead_letters(&of_group("other"), 10).await.unwrap().is_empty());
    let id = it.storage().find_dead_letters(&of_group("g"), 10).await.unwrap()[0].id;
    let stored = it.storage().dead_letters(&[id]).await.unwrap().remove(0);
    assert_eq!((&stored.partition, stored.created_at, stored.retries), (&it.a, created_at, 3));
    assert_eq!((stored.error, stored.frames), (letter.error, letter.frames));

    let replay = |replayed| it.commit(Commit { appends: vec![append(&it.a, &["1"])], replayed, ..Commit::whole() });
    assert!(matches!(replay(vec![id, id]).await, Err(StorageError::Conflict)));
    replay(vec![id]).await.unwrap();
    assert!(matches!(replay(vec![id]).await, Err(StorageError::Conflict)));
    assert_eq!(it.stored(&it.a).await, ["1", "1"]);
}

async fn a_position_names_what_was_replayed_for_other_groups(it: &Fixture) {
    let created_at = it.push(&it.b, &["1"]).await;
    let letter = NewDeadLetter {
        key: it.key(&it.b),
        offset: Offset(0),
        created_at,
        retries: 0,
        error: String::new(),
        frames: frames(&["1"]),
    };
    it.commit(Commit { dead_letters: vec![letter], ..Commit::whole() }).await.unwrap();
    let all = DeadLetterFilter { tenant: TENANT, ..DeadLetterFilter::default() };
    let replayed = vec![it.storage().find_dead_letters(&all, 10).await.unwrap()[0].id];

    let frame = |group: Option<&'static str>| Frame { only_group: group.map(str::as_bytes), ..Frame::default() };
    let mixed = [Some("other"), Some("other"), Some("g"), None, Some("third")].map(frame).into_iter().collect();
    let replay = Append { frames: Arc::new(mixed), checked_up_to: None, ..append(&it.b, &[]) };
    it.commit(Commit { appends: vec![replay, append(&it.a, &["2"])], replayed, ..Commit::whole() }).await.unwrap();
    assert_eq!(it.position(&it.a).await.for_others, []);
    assert_eq!(it.position(&it.b).await.for_others, [Offset(1)..Offset(3), Offset(5)..Offset(6)]);
    assert!(it.position(&it.b).await.next_created_at > Some(created_at));
    assert!(it.try_update(it.move_to(&it.b, 4).await).await);
    assert_eq!(it.position(&it.b).await.next_created_at, None);
    assert_eq!(it.position(&it.b).await.for_others, Vec::from([Offset(5)..Offset(6)]));
}

async fn nothing_applies_in_another_epoch(it: &Fixture) {
    it.push(&it.a, &["1"]).await;
    let storage = it.storage();
    let other = Epoch(it.epoch.0.plus(1.0));
    let now = it.now().await;
    let commit = Commit { appends: vec![append(&it.a, &["2"])], ..Commit::default() };
    let expiry = Expiry { any_before: now, consumed_before: now, dedup_window_seconds: 0 };
    let errors = [
        storage.commit(other, WRITER, &commit).await.err(),
        storage.ensure_groups(other, &[it.queue], "stray", None).await.err(),
        storage.set_start(other, &[it.group.id], now).await.err(),
        storage.set_promise(other, it.group.id, None).await.err(),
        storage.seek(other, it.group.id, None, SeekTarget::End).await.err(),
        storage.reset_groups(other, &[it.group.id]).await.err(),
        storage.delete_groups(other, &[it.group.id]).await.err(),
        storage.expire(other, it.queue, expiry, SweepPlace::default()).await.err(),
        storage.delete_queue(other, it.queue).await.err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(StorageError::Restarted))), "{errors:?}");
    assert_eq!(it.stored(&it.a).await, ["1"]);
    assert_eq!(storage.queues(None).await.unwrap()[0].groups, std::slice::from_ref(&it.group));
}
