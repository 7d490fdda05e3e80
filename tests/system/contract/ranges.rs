use std::sync::Arc;

use freshq_engine::model::{
    Cancellation, Commit, Condition, CursorKey, GroupId, IdHash, KeyedRange, LeaseId, MessageState, NewQueue, NewRange,
    Offset, Places, RangeUpdate, Take, Taken, Transition, WriterId,
};
use freshq_engine::storage::{Expiry, SeekTarget, StorageError, StorageResult, SweepPlace};
use freshq_protocol::Time;

use super::{Fixture, TENANT, on_both_storages};

on_both_storages!(
    takes_follow_one_another_and_stop_at_the_end,
    an_update_needs_its_version_and_its_time_and_the_last_deletes_the_range,
    a_cancelled_message_is_never_opened_and_a_taken_one_cannot_be_cancelled,
    retention_waits_for_an_open_range_and_a_seek_drops_it,
    order_changes_only_between_deliveries_and_fences_off_the_old_groups,
);

/// The fixture's queue, made unordered, with messages in the partition `a`.
struct Unordered<'a> {
    it: &'a Fixture,
    key: CursorKey,
}

async fn set_ordered(it: &Fixture, ordered: bool) -> StorageResult<()> {
    it.storage().configure_queue(&NewQueue { ordered, ..NewQueue::listed(TENANT, "q") }, None).await
}

impl<'a> Unordered<'a> {
    async fn with(it: &'a Fixture, messages: usize) -> Self {
        set_ordered(it, false).await.unwrap();
        let ids = Vec::from_iter((0..messages).map(|number| number.to_string()));
        it.push(&it.a, &Vec::from_iter(ids.iter().map(String::as_str))).await;
        Self { it, key: CursorKey { group: it.group_named("g").await.unwrap().id, partition: it.a.id } }
    }

    /// Under a lease of `seconds`. It checks that the ranges are stored as the broker works them out.
    async fn take(&self, count: usize, seconds: f64) -> Option<(Taken, Vec<KeyedRange>)> {
        let now = self.it.now().await;
        let ranges = NewRange::holding(count, MessageState::ready_at(now).leased(LeaseId(7), now.plus(seconds), now));
        let take = Take { key: self.key, partition_name: "a".into(), revision: 0, may_create_cursor: true, ranges };
        let written = self.it.commit(Commit { takes: vec![take.clone()], ..Commit::default() }).await;
        let taken = written.unwrap().takes.remove(0)?;
        assert_eq!(taken.position, self.it.storage().positions(&[self.key]).await.unwrap()[0]);
        let ranges = take.stored_ranges(&taken);
        for range in &ranges {
            assert_eq!(self.it.storage().ranges(&[range.key]).await.unwrap()[0].range, *range.range);
        }
        Some((taken, ranges))
    }

    async fn open(&self) -> Vec<i64> {
        let mut offsets = Vec::new();
        let mut after = None;
        loop {
            let page = self.it.storage().range_page(self.key.group, after).await.unwrap();
            offsets
                .extend(page.ranges.iter().flat_map(|one| one.range.offsets(one.range.open())).map(|offset| offset.0));
            after = page.resume_after;
            if after.is_none() {
                offsets.sort_unstable();
                return offsets;
            }
        }
    }

    async fn try_update(&self, update: &RangeUpdate) -> bool {
        let written = self.it.commit(Commit { range_updates: vec![update.clone()], ..Commit::default() }).await;
        written.unwrap().range_updates[0]
    }

    async fn cancel(&self, offset: i64, excused: &[GroupId]) -> StorageResult<()> {
        let Fixture { queue, a, .. } = self.it;
        let cancellation =
            Cancellation { queue: *queue, partition: a.id, offset: Offset(offset), excused: excused.to_vec() };
        self.it.commit(Commit { cancellations: vec![cancellation], ..Commit::whole() }).await.map(drop)
    }
}

fn finish(range: &KeyedRange, places: Places, condition: Condition) -> RangeUpdate {
    RangeUpdate::new(
        range.clone(),
        vec![Transition { places, from: range.range.cohorts[0].state, condition, to: None }],
    )
}

async fn takes_follow_one_another_and_stop_at_the_end(it: &Fixture) {
    let queue = Unordered::with(it, 300).await;
    let before = it.storage().changes(WriterId(2), None).await.unwrap().snapshot;
    let (first, _) = queue.take(2, 60.0).await.unwrap();
    let (rest, ranges) = queue.take(1000, 60.0).await.unwrap();
    assert_eq!((first.first, rest.first, rest.position.cursor.position), (Offset(0), Offset(2), Offset(300)));
    assert_eq!(queue.open().await, Vec::from_iter(0..300));
    assert_eq!(queue.take(1, 60.0).await, None);

    let told = it.storage().changes(WriterId(2), Some(&before)).await.unwrap();
    assert!(told.cursors.contains(&queue.key) && ranges.iter().all(|range| told.ranges.contains(&range.key)));
}

async fn an_update_needs_its_version_and_its_time_and_the_last_deletes_the_range(it: &Fixture) {
    let queue = Unordered::with(it, 4).await;
    let live = queue.take(2, 60.0).await.unwrap().1.remove(0);
    let expired = queue.take(2, -1.0).await.unwrap().1.remove(0);
    assert!(!queue.try_update(&finish(&live, Places::one(1), Condition::HoldHasEnded)).await);
    assert!(!queue.try_update(&finish(&expired, Places::one(1), Condition::HoldIsLive)).await);

    let update = finish(&live, Places::one(1), Condition::HoldIsLive);
    assert!(queue.try_update(&update).await && !queue.try_update(&update).await);
    assert_eq!(queue.open().await, [0, 2, 3]);

    let all = finish(&expired, Places::first(2), Condition::HoldHasEnded);
    let with_a_stale_part = Commit { range_updates: vec![all.clone(), update.clone()], ..Commit::whole() };
    assert!(matches!(it.commit(with_a_stale_part).await, Err(StorageError::Conflict)));
    let last = finish(&KeyedRange { range: Arc::new(update.result()), ..live }, Places::one(0), Condition::None);
    it.commit(Commit { range_updates: vec![all, last], ..Commit::whole() }).await.unwrap();
    assert_eq!(it.storage().ranges(&[live.key, expired.key]).await.unwrap(), []);
}

async fn a_cancelled_message_is_never_opened_and_a_taken_one_cannot_be_cancelled(it: &Fixture) {
    let queue = Unordered::with(it, 6).await;
    for offset in [0, 2, 2, 5] {
        queue.cancel(offset, &[]).await.unwrap();
    }
    let cursor = it.storage().positions(&[queue.key]).await.unwrap().remove(0).cursor;
    assert_eq!((cursor.position, cursor.cancelled), (Offset(1), 2));
    let found = it.storage().find_message(it.queue, None, IdHash::of(b"2")).await.unwrap().unwrap();
    assert_eq!((found.offset, found.is_cancelled), (Offset(2), true));
    assert_eq!(it.storage().find_message(it.queue, Some("b"), IdHash::of(b"2")).await.unwrap(), None);

    let (taken, _) = queue.take(3, 60.0).await.unwrap();
    assert_eq!((queue.open().await, taken.position.cursor.cancelled), (vec![1, 3], 1));
    assert!(matches!(queue.cancel(3, &[]).await, Err(StorageError::Conflict)));
    queue.cancel(3, &[queue.key.group]).await.unwrap();

    it.storage().seek(it.epoch, queue.key.group, None, SeekTarget::Time(Time::EPOCH)).await.unwrap();
    assert_eq!(it.storage().positions(&[queue.key]).await.unwrap()[0].cursor.cancelled, 4);
    queue.take(10, 60.0).await.unwrap();
    assert_eq!(queue.open().await, [1, 4]);
}

async fn retention_waits_for_an_open_range_and_a_seek_drops_it(it: &Fixture) {
    let queue = Unordered::with(it, 3).await;
    queue.take(1, -1.0).await.unwrap();
    queue.take(2, 60.0).await.unwrap();
    let later = it.now().await.plus(1.0);
    let expire = async |any_before| {
        let expiry = Expiry { any_before, consumed_before: later, dedup_window_seconds: 0 };
        it.storage().expire(it.epoch, it.queue, expiry, SweepPlace::default()).await.unwrap();
        it.stored(&it.a).await.len()
    };
    assert_eq!(expire(Time::EPOCH).await, 3);
    assert_eq!(expire(later).await, 0);
    assert_eq!(queue.open().await, [1, 2], "a range stays while its worker may ack");

    let revision = it.group_named("g").await.unwrap().revision;
    it.storage().seek(it.epoch, queue.key.group, Some(it.a.id), SeekTarget::End).await.unwrap();
    assert!(queue.open().await.is_empty() && it.group_named("g").await.unwrap().revision > revision);
}

async fn order_changes_only_between_deliveries_and_fences_off_the_old_groups(it: &Fixture) {
    let queue = Unordered::with(it, 3).await;
    assert_ne!(queue.key.group, it.group.id);
    let range = queue.take(1, 60.0).await.unwrap().1.remove(0);
    assert!(matches!(set_ordered(it, true).await, Err(StorageError::NotNow(_))));
    assert!(queue.try_update(&finish(&range, Places::one(0), Condition::None)).await);
    queue.cancel(2, &[]).await.unwrap();
    assert!(matches!(set_ordered(it, true).await, Err(StorageError::NotNow(_))));
    queue.cancel(1, &[]).await.unwrap();
    queue.take(1, 60.0).await.unwrap();

    let ordered = NewQueue::listed(TENANT, "q");
    assert!(matches!(it.storage().configure_queue(&ordered, Some(99)).await, Err(StorageError::Conflict)));
    set_ordered(it, true).await.unwrap();
    it.push(&it.a, &["next"]).await;
    assert_eq!(queue.take(1, 60.0).await, None);
    let key = CursorKey { group: it.group_named("g").await.unwrap().id, ..queue.key };
    assert_eq!(it.storage().positions(&[key]).await.unwrap()[0].cursor.position, Offset(3));
}
