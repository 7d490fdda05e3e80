//! The faults that are not the network's.

use std::rc::Rc;

use freshq_engine::model::{CursorKey, GroupId, PartitionId};
use freshq_engine::storage::LockedRows;
use tokio::time::{Instant, sleep};

use crate::network::{millis, one_of};
use crate::world::{BROKERS, Period, World};

/// Causes one fault after another, until the storm is over.
pub(crate) async fn cause(world: Rc<World>) {
    let longest_pause = one_of(&[600, 2000, 8000]);
    loop {
        sleep(millis(0..longest_pause)).await;
        if !world.is_stormy() {
            return;
        }
        world.note_fault();
        match fastrand::u8(0..6) {
            0 | 1 => world.crash_and_restart(fastrand::usize(..BROKERS)).await,
            2 | 3 => lock_rows(&world).await,
            4 => world.storage.fail_over_to(world.storage.back_up()),
            _ => fail_over_to_lagging_replica(&world).await,
        }
    }
}

async fn lock_rows(world: &World) {
    let any_partition = || PartitionId(fastrand::i64(1..30));
    let any_cursor = || CursorKey { group: GroupId(fastrand::i32(1..20)), partition: any_partition() };
    let heads = std::iter::repeat_with(any_partition).take(5).collect();
    let cursors = std::iter::repeat_with(any_cursor).take(100).collect();
    world.storage.set_locked(LockedRows { heads, cursors });
    sleep(millis(10..1000)).await;
    world.storage.set_locked(LockedRows::default());
}

async fn fail_over_to_lagging_replica(world: &World) {
    let replica = world.storage.back_up();
    let lag = millis(1..300);
    world.note_loss(Period { start: Instant::now(), end: Instant::now() + lag });
    sleep(lag).await;
    world.storage.fail_over_to(replica);
}
