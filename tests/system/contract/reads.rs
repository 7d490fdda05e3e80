use freshq_engine::model::{IdHash, Moment, Offset, PartitionId};
use freshq_engine::storage::{Priority, ReadEnd, ReadRequest};

use super::{Fixture, on_both_storages, span};

on_both_storages!(
    a_read_gives_the_segments_of_each_span_as_far_as_its_room_goes,
    ids_and_offsets_are_found_by_place_and_by_time,
    the_backlog_is_where_a_group_is_behind,
);

async fn a_read_gives_the_segments_of_each_span_as_far_as_its_room_goes(it: &Fixture) {
    for ids in [["1", "2"], ["3", "4"], ["5", "6"]] {
        it.push(&it.a, &ids).await;
    }
    it.push(&it.b, &["7"]).await;
    let read = async |max_bytes| {
        let request = ReadRequest { spans: vec![span(&it.a, 1, 4), span(&it.b, 0, 1)], max_bytes };
        it.storage().read_segments(&[request]).await.unwrap().remove(0)
    };
    let all = read(1 << 20).await;
    assert_eq!(Vec::from_iter(all[0].segments.iter().map(|segment| segment.first)), [Offset(0), Offset(2)]);
    assert_eq!((&all[0].end, all[1].segments.len()), (&ReadEnd::Complete, 1));

    let nothing = read(1).await;
    let ReadEnd::NoRoomFor(needed) = nothing[0].end else { panic!("{nothing:?}") };
    assert_eq!(nothing[1].end, ReadEnd::NotReached);
    assert_eq!(read(needed).await[0].segments, all[0].segments[..1]);
}

async fn ids_and_offsets_are_found_by_place_and_by_time(it: &Fixture) {
    let earlier = it.push(&it.a, &["1", "2"]).await;
    let later = it.push(&it.a, &["3", "4"]).await;
    assert!(earlier < later);
    let runs = it.storage().read_ids(it.epoch, &[span(&it.a, 1, 3)], Priority::Request).await.unwrap().remove(0);
    let ids: Vec<_> = runs.iter().flat_map(|run| run.with_offsets()).map(|(offset, id)| (offset, *id)).collect();
    assert_eq!(ids, [(Offset(1), IdHash::of(b"2")), (Offset(2), IdHash::of(b"3"))]);
    assert_eq!(it.head("a", later).await.unwrap().window_start, Offset(2));

    let at = |time| Moment { partition: it.a.id, time };
    let moments = [at(earlier), at(later), at(later.plus(1.0)), Moment { partition: PartitionId(999), time: later }];
    let offsets = it.storage().offsets_at(&moments).await.unwrap();
    assert_eq!(offsets, [Some(Offset(0)), Some(Offset(2)), Some(Offset(4)), None]);
    assert_eq!(it.storage().retained_messages(it.queue).await.unwrap(), 4);
}

async fn the_backlog_is_where_a_group_is_behind(it: &Fixture) {
    it.push(&it.a, &["1"]).await;
    it.push(&it.b, &["2"]).await;
    let oldest = it.push(&it.b, &["3", "4"]).await;
    assert!(it.try_update(it.move_to(&it.a, 1).await).await && it.try_update(it.move_to(&it.b, 1).await).await);

    let mut backlog = Vec::new();
    let mut place = Some(String::new());
    while let Some(after) = place {
        let page = it.storage().backlog_page(it.queue, it.group.id, &after).await.unwrap();
        backlog.extend(page.positions);
        place = page.resume_after;
    }
    let position = it.position(&it.b).await;
    assert_eq!((position.cursor.position, position.end, position.oldest), (Offset(1), Offset(3), Some(oldest)));
    assert_eq!(backlog, [position]);
    assert_eq!(it.storage().positions_on(&[it.b.id]).await.unwrap(), backlog);
    assert_eq!(it.storage().find_partition(it.queue, Some("b")).await.unwrap(), Some(it.b.id));
    assert_eq!(it.storage().partitions(&[it.b.id, PartitionId(999)]).await.unwrap(), std::slice::from_ref(&it.b));
}
