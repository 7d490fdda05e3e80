//! Reading request bodies within a budget of memory and time.

use std::time::Duration;

use bytes::Bytes;
use freshq_protocol::limits::BODY_BYTES;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::broker::Broker;
use crate::error::{Error, Result};

/// Once pushes wait this long for their turn, taking more would only make them all late.
const LONGEST_PUSH_DELAY: Duration = Duration::from_secs(1);
/// The bodies of pushes that are being worked on, which takes several times their size.
const WORKING_BYTES: usize = 16 << 20;
/// What a push costs besides its body.
const PUSH_BYTES: usize = 2 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// Room for bodies, in bytes. Pushes have their own, so they cannot crowd out the acks that drain them.
pub(super) struct Buffers {
    pushes: Semaphore,
    others: Semaphore,
    working: Semaphore,
}

impl Buffers {
    pub(super) fn new(megabytes: usize) -> Self {
        let [pushes, others, working] = [megabytes << 20, megabytes << 20, WORKING_BYTES].map(Semaphore::new);
        Self { pushes, others, working }
    }

    /// Waits until a push of this size may be worked on.
    pub(super) async fn turn(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let turn = self.working.acquire_many((bytes + PUSH_BYTES).min(WORKING_BYTES / 4) as u32);
        timeout(LONGEST_PUSH_DELAY, turn)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Error::overloaded("too many pushes are waiting"))
    }

    /// A body holds its room until the permit is dropped. Without room, a push is refused and any other waits.
    pub(super) async fn read(
        &self,
        broker: &Broker,
        is_shed: bool,
        incoming: &mut Incoming,
        wait: Duration,
    ) -> Result<(Bytes, Option<SemaphorePermit<'_>>)> {
        if incoming.is_end_stream() {
            return Ok((Bytes::new(), None));
        }
        let too_large = || Error::TooLarge(format!("the body is larger than the limit of {} MiB", BODY_BYTES >> 20));
        if incoming.size_hint().lower() > BODY_BYTES as u64 {
            return Err(too_large());
        }
        if is_shed && broker.last_world().write_lane.delay() > LONGEST_PUSH_DELAY {
            return Err(Error::overloaded("the database is not keeping up with pushes"));
        }
        let read = async {
            let (mut chunks, mut length, mut room) = (Vec::new(), 0, None::<SemaphorePermit<'_>>);
            while let Some(frame) = incoming.frame().await {
                let Ok(chunk) = frame.map_err(|error| Error::invalid("the body", error))?.into_data() else { continue };
                length += chunk.len();
                if length > BODY_BYTES {
                    return Err(too_large());
                }
                let more = match is_shed {
                    true => self.pushes.try_acquire_many(chunk.len() as u32).ok(),
                    false => self.others.acquire_many(chunk.len() as u32).await.ok(),
                };
                let mut more = more.ok_or_else(|| Error::overloaded("its buffers for pushes are full"))?;
                room.take().into_iter().for_each(|held| more.merge(held));
                room = Some(more);
                chunks.push(chunk);
                if incoming.is_end_stream() {
                    break;
                }
            }
            Ok((if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() }, room))
        };
        timeout(wait, read).await.map_err(|_| Error::invalid("the body", "did not arrive in time"))?
    }
}

/// A client that is still sending would see a reset connection instead of its refusal.
pub(super) async fn discard(mut incoming: Incoming) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = incoming.frame().await {} }).await;
}
