//! Messages from `freshq.push` in SQL wait in a table until a broker, any broker, appends them.

use std::sync::Arc;
use std::time::Duration;

use freshq_store::{Frame, Riders, Staged};

use super::{Duplicates, Incoming, Outcome};
use crate::error::Result;
use crate::world::World;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub(crate) async fn drain_staged(world: &Arc<World>) {
    loop {
        let Some((mut first, snapshot)) = world.follower.staged.lock().take() else {
            world.follower.has_staged.notified().await;
            continue;
        };
        loop {
            match drain_page(world, first, &snapshot).await {
                Ok(Some(next)) => first = next,
                Ok(None) => break,
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }
}

/// Returns the id to go on from, unless nothing was left.
async fn drain_page(world: &Arc<World>, first: i64, snapshot: &str) -> Result<Option<i64>> {
    let page = world.store.staged(first, snapshot).await?;
    let Some(last) = page.last() else { return Ok(None) };
    let riders = Riders { unstaged: page.iter().map(|row| row.id).collect(), ..Riders::default() };
    let messages: Vec<_> = page.iter().map(incoming).collect();
    if let Outcome::Placed(_) = world.append(&messages, Duplicates::Skip, Some(riders)).await? {
        return Ok(Some(last.id + 1));
    }
    world.sync().await?;
    Ok(Some(first))
}

fn incoming(row: &Staged) -> Incoming<'_> {
    let frame =
        Frame { transaction_id: row.transaction_id.as_bytes(), payload: row.payload.as_bytes(), ..Frame::default() };
    Incoming { tenant: row.tenant, queue: &row.queue, partition: &row.partition, frame }
}
