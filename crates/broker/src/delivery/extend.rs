use freshq_protocol::Time;
use freshq_store::{Cursor, Guard};
use uuid::Uuid;

use super::moves::Step;
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids::Lease;
use crate::push::TRIES;
use crate::world::World;

impl Broker {
    /// Returns the new deadline of each partition that is still held under the lease.
    pub(crate) async fn extend(&self, tenant: Uuid, lease: Lease, seconds: u32) -> Result<Vec<Time>> {
        let world = self.world()?;
        let until = world.now().plus(seconds.into());
        if self.board.brokers() > 1 || extensions(&world, tenant, lease, until).is_empty() {
            world.sync().await?;
            world.scanned([lease.group]).await?;
        }
        for _ in 0..TRIES {
            let steps = extensions(&world, tenant, lease, until);
            let deadlines = steps.iter().map(|step| step.change.cursor.until).collect();
            if world.take_steps(steps).await?.into_iter().all(|applied| applied) {
                return Ok(deadlines);
            }
        }
        Err(Error::contended())
    }
}

fn extensions(world: &World, tenant: Uuid, lease: Lease, until: Time) -> Vec<Step> {
    let (mut ledger, now, mut steps) = (world.ledger.lock(), world.now(), Vec::new());
    for book in ledger.books().filter(|book| book.queue.tenant == tenant) {
        for partition in book.held_under(lease.id) {
            if let Some(track) = book.track(*partition).filter(|track| track.cursor.is_leased(now)) {
                let cursor = Cursor { until: track.cursor.until.max(until), ..track.cursor.clone() };
                steps.push(Step::new((book.group().id, *partition), Guard::Ahead, cursor));
            }
        }
    }
    steps
}
