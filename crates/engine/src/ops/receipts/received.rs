//! A delivery whose messages each have a lease of their own.

use std::sync::Arc;

use freshq_protocol::QUEUE_MODE;
use tokio::time::Instant;
use uuid::Uuid;

use crate::error::Result;
use crate::group::{PopLimits, Receipt, Terms};
use crate::memory::Room;
use crate::model::{Queue, Subscription};
use crate::ops::pop::{Pop, pop};
use crate::ops::{Delivered, Delivery, Source};
use crate::session::Session;

pub struct Received {
    delivery: Delivery,
    /// Messages with more deliveries than this are not for the consumer.
    pub(super) most_attempts: u32,
}

pub struct ReceivedMessage<'a> {
    pub receipt: Receipt,
    pub partition_name: &'a str,
    pub delivered: Delivered<'a>,
}

/// What to lease from a queue that exists.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) tenant: Uuid,
    pub(super) queue: &'a str,
    pub(super) messages: usize,
    pub(super) lease_seconds: u32,
    pub(super) counts_as_worker: bool,
}

impl Received {
    pub(super) async fn pop(session: &Arc<Session>, wanted: Wanted<'_>, deadline: Instant) -> Result<Option<Self>> {
        let request = Pop {
            tenant: wanted.tenant,
            source: Source::Existing(wanted.queue),
            group: QUEUE_MODE,
            subscription: Subscription::All,
            wanted: PopLimits::new(wanted.messages, wanted.messages),
            most_unordered: None,
            terms: Terms::OwnLeases { seconds: wanted.lease_seconds },
            wait: deadline.saturating_duration_since(Instant::now()),
            counts_as_worker: wanted.counts_as_worker,
        };
        Ok(pop(session, &request, deadline).await?.map(|delivery| Self { delivery, most_attempts: u32::MAX }))
    }

    pub fn queue(&self) -> &Queue {
        &self.delivery.runs[0].queue
    }

    /// Those of one partition follow one another, in order.
    pub fn messages(&self) -> impl Iterator<Item = ReceivedMessage<'_>> {
        self.all_leased().filter(|message| message.receipt.attempt <= self.most_attempts)
    }

    /// The bytes of its messages, as they are stored.
    pub fn bytes(&self) -> usize {
        self.delivery.runs.iter().map(|run| run.bytes()).sum()
    }

    /// The memory of its messages. A front keeps this until it has sent its reply.
    pub fn into_room(self) -> Room {
        self.delivery.room
    }

    pub(super) fn all_leased(&self) -> impl Iterator<Item = ReceivedMessage<'_>> {
        let lease = self.delivery.lease.expect("its terms ask for leases").id;
        self.delivery.runs.iter().flat_map(move |run| {
            run.messages().map(move |delivered| {
                let Delivered { offset, attempt, created_at, .. } = delivered;
                let receipt = Receipt { partition: run.partition(), offset, lease, attempt, created_at };
                ReceivedMessage { receipt, partition_name: &run.partition_name, delivered }
            })
        })
    }

    pub(super) fn into_delivery(self) -> Delivery {
        self.delivery
    }
}
