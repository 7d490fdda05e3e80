//! Sends acks. One request is in flight, and the acks that come meanwhile share the next.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::{Ack, AckStatus, Text, limits};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::outcome::Outcome;
use super::range::LeasedPartition;
use crate::client::Client;

/// An ack that does not end its range waits this long for the one that does.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_millis(100);

pub(super) struct PendingAck {
    pub(super) partition: Arc<LeasedPartition>,
    pub(super) transaction_id: String,
    pub(super) answer: Answer,
    /// Nobody can claim the partition until this has been sent.
    pub(super) ends_range: bool,
}

pub(super) enum Answer {
    Handled(Outcome),
    /// The message has not started. It comes again, and spends no retry.
    HandedBack,
}

impl PendingAck {
    fn to_request(&self) -> Ack<'_> {
        let completed = Ack {
            transaction_id: self.transaction_id.as_str().into(),
            partition_id: self.partition.id.as_str().into(),
            status: Some(AckStatus::Completed),
            lease_id: Some(self.partition.lease.id.as_str().into()),
            consumer_group: None,
            error: None,
            delay_ms: None,
        };
        match &self.answer {
            Answer::Handled(Outcome::Complete) => completed,
            Answer::Handled(Outcome::Fail(error)) => {
                Ack { status: Some(AckStatus::Failed), error: Some(Text(limits::shorten_error(error))), ..completed }
            }
            Answer::Handled(Outcome::DeadLetter(error)) => {
                Ack { status: Some(AckStatus::Dlq), error: Some(Text(limits::shorten_error(error))), ..completed }
            }
            Answer::Handled(Outcome::Retry(delay)) => {
                let delay_ms = delay.as_millis().try_into().unwrap_or(u32::MAX);
                Ack { status: Some(AckStatus::Retry), delay_ms: Some(delay_ms), ..completed }
            }
            Answer::HandedBack => Ack { status: Some(AckStatus::Retry), ..completed },
        }
    }
}

/// Returns once the channel is closed and empty.
pub(super) async fn send_all(client: Client, mut channel: UnboundedReceiver<PendingAck>) {
    loop {
        let mut acks = Vec::new();
        if channel.recv_many(&mut acks, limits::BATCH).await == 0 {
            return;
        }
        let _ = timeout(LINGER, receive_until_a_range_ends(&mut channel, &mut acks)).await;
        send(&client, acks).await;
    }
}

async fn receive_until_a_range_ends(channel: &mut UnboundedReceiver<PendingAck>, acks: &mut Vec<PendingAck>) {
    while !acks.iter().any(|ack| ack.ends_range) {
        if channel.recv_many(acks, limits::BATCH).await == 0 {
            return;
        }
    }
}

/// Tries for as long as their leases last. A range whose ack is refused stops, since another consumer may have it.
async fn send(client: &Client, mut acks: Vec<PendingAck>) {
    while !acks.is_empty() {
        match client.ack(acks.iter().map(PendingAck::to_request).collect()).await {
            Ok(results) => {
                for (ack, result) in acks.drain(..).zip(results) {
                    if !result.success {
                        ack.partition.lost.cancel();
                    }
                }
            }
            Err(error) if error.is_transient() => {
                acks.retain(|ack| !ack.partition.lost.is_cancelled());
                sleep(error.pause(RETRY_EVERY)).await;
            }
            Err(error) => {
                tracing::warn!(%error, "results were not recorded, so their messages will come again");
                for ack in acks.drain(..) {
                    ack.partition.lost.cancel();
                }
            }
        }
    }
}
