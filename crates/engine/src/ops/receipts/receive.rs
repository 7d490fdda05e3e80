use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::forward::{Redrive, redrive};
use super::received::{Received, Wanted};
use crate::error::Result;
use crate::retry::GIVE_UP_AFTER;
use crate::session::Session;

/// A pop in queue mode, from a queue that exists, whose messages are settled by their receipts.
#[derive(Clone, Copy, Debug)]
pub struct Receive<'a> {
    pub tenant: Uuid,
    pub queue: &'a str,
    pub most: usize,
    pub lease_seconds: u32,
    pub wait: Duration,
    pub redrive: Option<Redrive<'a>>,
}

/// A message that is to be redriven is leased like any other, and then moved. If that lease is so short that a rival
/// takes it first, the rival moves it.
pub(crate) async fn receive(session: &Arc<Session>, receive: &Receive<'_>) -> Result<Option<Received>> {
    let Receive { tenant, queue, most, lease_seconds, .. } = *receive;
    let wanted = Wanted { tenant, queue, messages: most, lease_seconds, counts_as_worker: true };
    let deadline = Instant::now() + receive.wait;
    // Behind a long run of messages to redrive, the next receive goes on from where this one has got to.
    while Instant::now() < deadline + GIVE_UP_AFTER {
        let Some(mut received) = Received::pop(session, wanted, deadline).await? else { break };
        if let Some(rule) = receive.redrive.filter(|rule| rule.applies_to(&received)) {
            received = Box::pin(redrive(session, received, rule)).await?;
        }
        if received.messages().next().is_some() {
            return Ok(Some(received));
        }
    }
    Ok(None)
}
