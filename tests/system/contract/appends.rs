//! PostgreSQL has one function for an append that is alone in its commit and one for all others. They must agree.

use freshq_engine::model::{
    Append, Appended, Commit, Condition, Epoch, Hold, JournalDetail, LeaseId, Offset, Version, WriterId,
};
use freshq_engine::storage::{LockedRows, NewCursor, NewSegment, StorageError, StorageResult};
use freshq_protocol::Time;

use super::{Backend, Fixture, WRITER, append, frames, on_both_storages};

/// What the commit holds besides the append under test.
#[derive(Clone, Copy)]
enum CommitShape {
    Alone,
    /// It also appends the same ids to the partition `b`.
    BesideAnother,
}

/// Makes four tests of each function.
macro_rules! in_both_shapes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::{CommitShape, Fixture, on_both_storages};

            on_both_storages!(alone, beside_another);

            async fn alone(it: &Fixture) {
                super::$test(it, CommitShape::Alone).await;
            }

            async fn beside_another(it: &Fixture) {
                super::$test(it, CommitShape::BesideAnother).await;
            }
        }
    )+};
}

in_both_shapes!(
    it_applies_unless_one_of_its_ids_is_in_the_unchecked_part,
    it_finds_its_head_by_any_earlier_version_and_is_counted,
    other_writers_are_told_of_it,
    other_writers_are_told_what_it_did_if_it_asks_for_that,
    it_is_handed_over_only_if_it_lands_at_the_cursor,
    it_does_not_apply_to_a_deleted_queue,
    it_fails_in_another_epoch,
    it_fails_on_a_locked_head,
);

impl CommitShape {
    fn commit_of(self, it: &Fixture, first: Append) -> Commit {
        let second = Append { frames: first.frames.clone(), ..append(&it.b, &[]) };
        let appends = match self {
            Self::Alone => vec![first],
            Self::BesideAnother => vec![first, second],
        };
        Commit { appends, ..Commit::default() }
    }

    async fn try_append(self, it: &Fixture, first: Append) -> StorageResult<Option<Appended>> {
        Ok(it.commit(self.commit_of(it, first)).await?.appends[0])
    }
}

async fn it_applies_unless_one_of_its_ids_is_in_the_unchecked_part(it: &Fixture, shape: CommitShape) {
    it.push(&it.a, &["1"]).await;
    it.push(&it.a, &["2"]).await;
    let try_append = async |id, checked_up_to| {
        let checked = Append { checked_up_to: Some(Offset(checked_up_to)), ..append(&it.a, &[id]) };
        let written = it.commit(shape.commit_of(it, checked)).await.unwrap();
        assert!(written.appends[1..].iter().all(Option::is_some), "another append applies by itself");
        written.appends[0].map(|head| head.end)
    };
    assert_eq!(try_append("2", 1).await, None);
    assert_eq!(try_append("1", 1).await, Some(Offset(3)));
    assert_eq!(try_append("3", 0).await, Some(Offset(4)));
    assert_eq!(try_append("4", 9).await, None, "a check past the end is from another history");
    assert_eq!(it.stored(&it.a).await, ["1", "2", "1", "3"]);
    assert_eq!(it.head("a", Time::EPOCH).await.unwrap().end, Offset(4));
}

async fn it_finds_its_head_by_any_earlier_version_and_is_counted(it: &Fixture, shape: CommitShape) {
    let mut latest = it.now().await;
    // These are enough for the head to change its key twice.
    for count in 1..=70 {
        let stale = Append { head_version: Version(count / 2), ..append(&it.a, &["1", "2"]) };
        let head = shape.try_append(it, stale).await.unwrap().unwrap();
        assert_eq!(head.end, Offset(2 * count));
        assert_eq!(head.version, it.head("a", Time::EPOCH).await.unwrap().version);
        assert!(head.created_at >= latest);
        latest = head.created_at;
    }
    let in_both = it.stored(&it.a).await.len() + it.stored(&it.b).await.len();
    assert_eq!(it.storage().retained_messages(it.queue).await.unwrap(), in_both as u64);
}

async fn other_writers_are_told_of_it(it: &Fixture, shape: CommitShape) {
    let reader = WriterId(2);
    let before = it.storage().changes(reader, None).await.unwrap().snapshot;
    shape.try_append(it, append(&it.a, &["1"])).await.unwrap();
    assert!(it.storage().changes(reader, Some(&before)).await.unwrap().partitions.contains(&it.a.id));
    assert!(it.storage().changes(WRITER, Some(&before)).await.unwrap().partitions.is_empty());
}

/// Also leases `a` up to `end`, on condition that the append ends there.
async fn handing_over(it: &Fixture, commit: Commit, end: i64) -> Commit {
    let mut update = it.move_to(&it.a, end - 1).await;
    update.condition = Condition::JustAppended;
    update.cursor.hold = Hold::Leased { lease: LeaseId(2), end: Offset(end), until: it.now().await.plus(1000.0) };
    Commit { cursor_updates: vec![update], ..commit }
}

async fn other_writers_are_told_what_it_did_if_it_asks_for_that(it: &Fixture, shape: CommitShape) {
    let reader = WriterId(2);
    // The first creates the cursor, and the others replace it.
    for (end, journal_detail) in (1..).zip([JournalDetail::Messages, JournalDetail::Results, JournalDetail::Messages]) {
        let before = it.storage().changes(reader, None).await.unwrap().snapshot;
        let commit = Commit { journal_detail, ..shape.commit_of(it, append(&it.a, &["1"])) };
        let written = it.commit(handing_over(it, commit, end).await).await.unwrap();

        let told = it.storage().changes(reader, Some(&before)).await.unwrap();
        let segment = NewSegment {
            partition: it.a.clone(),
            offsets: Offset(end - 1)..Offset(end),
            created_at: written.appends[0].unwrap().created_at,
            frames: (journal_detail == JournalDetail::Messages).then(|| frames(&["1"])),
        };
        assert!(told.new_segments.contains(&segment) && told.new_segments.len() == written.appends.len());
        assert_eq!(told.new_cursors, [NewCursor { key: it.key(&it.a), cursor: it.position(&it.a).await.cursor }]);
        assert!(told.partitions.is_empty() && told.cursors.is_empty());
        assert!(it.storage().changes(WRITER, Some(&before)).await.unwrap().new_segments.is_empty());
    }
}

async fn it_is_handed_over_only_if_it_lands_at_the_cursor(it: &Fixture, shape: CommitShape) {
    let try_handover = async |first: Append, end| {
        let written = it.commit(handing_over(it, shape.commit_of(it, first), end).await).await.unwrap();
        (written.appends[0].is_some(), written.cursor_updates[0])
    };
    assert_eq!(try_handover(append(&it.a, &["1"]), 1).await, (true, true));
    it.push(&it.a, &["2"]).await;
    let duplicate = Append { checked_up_to: Some(Offset(1)), ..append(&it.a, &["2"]) };
    assert_eq!(try_handover(duplicate, 2).await, (false, false));
    assert_eq!(try_handover(append(&it.a, &["3"]), 2).await, (true, false));
    assert_eq!(it.position(&it.a).await.cursor.lease_end(), Offset(1));

    let before = it.storage().changes(WriterId(2), None).await.unwrap().snapshot;
    assert_eq!(try_handover(append(&it.a, &["4"]), 4).await, (true, true));
    assert_eq!(it.position(&it.a).await.cursor.lease_end(), Offset(4));
    assert!(it.storage().changes(WriterId(2), Some(&before)).await.unwrap().cursors.contains(&it.key(&it.a)));
}

async fn it_does_not_apply_to_a_deleted_queue(it: &Fixture, shape: CommitShape) {
    it.storage().delete_queue(it.epoch, it.queue).await.unwrap();
    assert_eq!(shape.try_append(it, append(&it.a, &["1"])).await.unwrap(), None);
}

async fn it_fails_in_another_epoch(it: &Fixture, shape: CommitShape) {
    let commit = shape.commit_of(it, append(&it.a, &["1"]));
    let outcome = it.storage().commit(Epoch(it.epoch.0.plus(1.0)), WRITER, &commit).await;
    assert!(matches!(outcome, Err(StorageError::Restarted)));
    assert!(it.stored(&it.a).await.is_empty());
}

async fn it_fails_on_a_locked_head(it: &Fixture, shape: CommitShape) {
    let _holder = match &it.backend {
        Backend::Memory(storage) => {
            storage.set_locked(LockedRows { heads: [it.a.id].into_iter().collect(), ..LockedRows::default() });
            None
        }
        Backend::Postgres { server, .. } => {
            Some(server.hold(&format!("select from freshq.heads where partition = {} for update", it.a.id)).await)
        }
    };
    assert!(matches!(shape.try_append(it, append(&it.a, &["1"])).await, Err(StorageError::Locked)));
    assert!(it.stored(&it.b).await.is_empty());
    let locked = it.storage().find_locked(&[it.a.id, it.b.id], &[it.key(&it.a)]).await.unwrap();
    assert_eq!(Vec::from_iter(locked.heads), [it.a.id]);
    assert!(locked.cursors.is_empty());
}
