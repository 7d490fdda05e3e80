//! What all claims have in common.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::ops::delivery::Delivery;
use crate::ops::ranges::update_ranges;
use crate::session::Session;

/// A statement failed, or the storage's clock did not agree that a lease or a delay had ended.
pub(super) const PAUSE_AFTER_REFUSAL_SECONDS: f64 = 0.005;
pub(in crate::ops) const PAUSE_WHILE_LOCKED: Duration = Duration::from_millis(100);
/// A segment is damaged, or the storage will not take a dead letter. Trying again soon would only fail other pops.
pub(super) const PAUSE_WHILE_BLOCKED_SECONDS: f64 = 5.0;

pub(in crate::ops) enum Claimed {
    Delivery(Delivery),
    /// It has only lost races, or found that its messages must wait.
    Nothing,
    /// It has only finished messages that its group is not to be given.
    PassedOver,
    /// It has nothing, and another transaction holds a cursor that it needed.
    Locked,
}

/// Runs a claim as a task of its own, so it ends properly even if this future is dropped, and then hands back what it
/// took. The claim's token is cancelled when nobody waits for it any more.
pub(in crate::ops) async fn run_to_its_end<F>(
    session: &Arc<Session>,
    claim: impl FnOnce(Arc<Session>, CancellationToken) -> F + Send + 'static,
) -> Result<Claimed>
where
    F: Future<Output = Result<Claimed>> + Send + 'static,
{
    let (reply_to, reply) = oneshot::channel();
    let abandoned = CancellationToken::new();
    let _waiting = abandoned.clone().drop_guard();
    let task_session = session.clone();
    session.context.spawn(async move {
        // The claim's future is large. If it were made outside, the task would hold it twice.
        let claimed = claim(task_session.clone(), abandoned).await;
        if let Err(Ok(Claimed::Delivery(unwanted))) = reply_to.send(claimed) {
            Box::pin(hand_back(&task_session, unwanted)).await;
        }
    });
    reply.await.unwrap_or(Err(Error::Unavailable))
}

/// If this fails, the lease runs out instead. With `autoAck` the messages are then not delivered at all.
pub(in crate::ops) async fn hand_back(session: &Session, unwanted: Delivery) {
    let undo = unwanted.undo();
    let _ = session.committer.update_cursors(undo.cursor_updates).await;
    update_ranges(session, undo.range_updates).await;
}
