//! Records results. One request is in flight, and what comes meanwhile shares the next.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::{Ack, AckStatus, limits};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use crate::Client;

/// An ack that does not end its range waits this long for the one that does.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// What the acks of one range have in common.
pub(super) struct Origin {
    pub(super) lease: Arc<Lease>,
    pub(super) partition_id: String,
    /// Cancelled with the lease, and when an ack of this range is refused.
    pub(super) lost: CancellationToken,
}

pub(super) struct Record {
    pub(super) origin: Arc<Origin>,
    pub(super) transaction_id: String,
    pub(super) status: AckStatus,
    pub(super) error: Option<String>,
    pub(super) delay: Option<Duration>,
    /// Nobody can claim the partition until this is recorded.
    pub(super) ends_range: bool,
}

impl Record {
    fn ack(&self) -> Ack<'_> {
        Ack {
            transaction_id: self.transaction_id.as_str().into(),
            partition_id: self.origin.partition_id.as_str().into(),
            status: Some(self.status),
            lease_id: Some(self.origin.lease.id.as_str().into()),
            consumer_group: None,
            error: self.error.as_deref().map(|error| error[..error.floor_char_boundary(limits::ERROR_BYTES)].into()),
            delay_ms: self.delay.map(|delay| delay.as_millis().try_into().unwrap_or(u32::MAX)),
        }
    }
}

/// Returns once the channel is closed and empty.
pub(super) async fn record_all(client: Client, mut line: UnboundedReceiver<Record>) {
    let mut records = Vec::new();
    while line.recv_many(&mut records, limits::BATCH).await > 0 {
        let gather = async {
            while !records.iter().any(|record| record.ends_range)
                && line.recv_many(&mut records, limits::BATCH).await > 0
            {}
        };
        let _ = timeout(LINGER, gather).await;
        while !records.is_empty() {
            match client.ack(records.iter().map(Record::ack).collect()).await {
                Ok(results) => {
                    let refused = records.drain(..).zip(results).filter(|(_, result)| !result.success);
                    refused.for_each(|(record, _)| record.origin.lost.cancel());
                }
                Err(error) if error.is_transient() => {
                    records.retain(|record| !record.origin.lost.is_cancelled());
                    sleep(error.pause(RETRY_EVERY)).await;
                }
                Err(error) => {
                    tracing::warn!(%error, "results were not recorded, so their messages will come again");
                    records.drain(..).for_each(|record| record.origin.lost.cancel());
                }
            }
        }
    }
}
