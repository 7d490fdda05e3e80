//! The load behind `freshq bench`: open-loop producers, consumers that ack, and a check of every message.

mod check;
mod sqs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use freshq_client::{Client, Outgoing};
use freshq_protocol::{AckStatus, PopQuery};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use check::{Check, Stamp};
pub(crate) use check::{Faults, Order};
use sqs::Planned;
pub(crate) use sqs::{MOST_IN_A_BATCH, SqsClient};

use crate::sample::Shape;

/// With no delivery for this long, what is missing counts as lost.
const DRAIN_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Load {
    pub(crate) client: Client,
    /// If it is set, the messages go through this and not through `client`.
    pub(crate) sqs: Option<SqsClient>,
    pub(crate) queue: String,
    shape: Shape,
    pub(crate) order: Order,
    payloads: Vec<Box<RawValue>>,
    origin: Instant,
    /// Each producer's streams, and how far it has come.
    producers: Vec<tokio::sync::Mutex<Producer>>,
    pub(crate) pushed: AtomicU64,
    /// Over all groups.
    acked: AtomicU64,
    progress: Notify,
    check: Mutex<Check>,
    push_micros: Mutex<Histogram<u64>>,
}

/// A stream is one producer's messages to one partition, so their order is known.
struct Producer {
    streams: Vec<(u32, u64)>,
    turn: usize,
    payload: usize,
}

/// A stretch of load.
#[derive(Clone, Copy)]
pub(crate) struct Phase {
    /// Messages a second. Without it, producers send as fast as consumers keep up.
    pub(crate) rate: Option<f64>,
    pub(crate) duration: Duration,
    pub(crate) count: u64,
}

pub(crate) struct Measured {
    /// Messages a second that were pushed, and acked by every group.
    pub(crate) rate: f64,
    pub(crate) push_micros: Histogram<u64>,
    pub(crate) delivery_micros: Histogram<u64>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000, 3).expect("an hour at three digits is in range")
}

impl Load {
    pub(crate) fn new(
        client: Client,
        sqs: Option<SqsClient>,
        shape: Shape,
        order: Order,
        payloads: Vec<Box<RawValue>>,
    ) -> Arc<Self> {
        let streams = shape.partitions.max(shape.producers) as u32;
        let producer = |first| {
            let streams = (first..streams).step_by(shape.producers as usize).map(|stream| (stream, 0)).collect();
            Producer { streams, turn: 0, payload: fastrand::usize(..payloads.len()) }.into()
        };
        let suffix = if sqs.is_some() && order == Order::ByPartition { ".fifo" } else { "" };
        Arc::new(Self {
            client,
            sqs,
            queue: format!("freshq-bench-{:08x}{suffix}", fastrand::u32(..)),
            origin: Instant::now(),
            producers: (0..shape.producers as u32).map(producer).collect(),
            pushed: AtomicU64::new(0),
            acked: AtomicU64::new(0),
            progress: Notify::new(),
            check: Mutex::new(Check::new(order, shape.groups as usize, streams as usize)),
            push_micros: Mutex::new(histogram()),
            shape,
            order,
            payloads,
        })
    }

    /// Runs until it is dropped, or fails.
    pub(crate) async fn consume(self: &Arc<Self>) -> Result<()> {
        let mut consumers = tokio::task::JoinSet::new();
        for group in (0..self.shape.consumers).flat_map(|_| 0..self.shape.groups as usize) {
            consumers.spawn(self.clone().consume_for(group));
        }
        consumers.join_next().await.expect("there is a consumer")?
    }

    async fn consume_for(self: Arc<Self>, group: usize) -> Result<()> {
        let query = PopQuery {
            batch: Some(self.shape.pop_batch as i64),
            partitions: Some(0),
            wait: Some(true),
            consumer_group: Some(format!("group-{group}")),
            subscription_mode: Some("all".to_owned()),
            ..PopQuery::default()
        };
        loop {
            let acked = match &self.sqs {
                Some(sqs) => self.receive_and_delete(sqs, group).await?,
                None => self.pop_and_ack(&query, group).await?,
            };
            self.acked.fetch_add(acked as u64, Relaxed);
            self.progress.notify_waiters();
        }
    }

    async fn pop_and_ack(&self, query: &PopQuery, group: usize) -> Result<usize> {
        let messages = self.client.pop(&self.queue, query).await?;
        self.see(group, messages.iter().map(|message| Stamp::read(&message.transaction_id)));
        let results =
            self.client.ack(messages.iter().map(|message| message.ack(AckStatus::Completed)).collect()).await?;
        Ok(results.iter().filter(|result| result.success).count())
    }

    async fn receive_and_delete(&self, sqs: &SqsClient, group: usize) -> Result<usize> {
        let messages = sqs.receive(&self.queue, self.shape.pop_batch).await?;
        self.see(group, messages.iter().map(|message| message.stamp()));
        sqs.delete(&self.queue, &messages).await
    }

    fn see(&self, group: usize, stamps: impl Iterator<Item = Stamp>) {
        self.check.lock().see(group, stamps, self.origin.elapsed().as_micros() as u64);
    }

    /// Produces, and then waits for the consumers.
    pub(crate) async fn run(self: &Arc<Self>, phase: Phase) -> Result<Measured> {
        let started = Instant::now();
        let before = self.pushed.load(Relaxed);
        let producers = (0..self.producers.len()).map(|index| {
            let task =
                tokio_util::task::AbortOnDropHandle::new(tokio::spawn(self.clone().produce(index, phase, started)));
            async { task.await? }
        });
        try_join_all(producers).await?;
        let mut busy = started.elapsed();
        while self.backlog() > 0 {
            let progress = self.progress.notified();
            if self.backlog() > 0 && timeout(DRAIN_PATIENCE, progress).await.is_err() {
                break;
            }
            busy = started.elapsed();
        }
        let pushed = (self.pushed.load(Relaxed) - before) as f64;
        let achieved = pushed / busy.as_secs_f64();
        Ok(Measured {
            // The last push leaves at the start of its interval, so a few pushes seem faster than they were offered.
            rate: phase.rate.map_or(achieved, |offered| achieved.min(offered)),
            push_micros: std::mem::replace(&mut self.push_micros.lock(), histogram()),
            delivery_micros: std::mem::replace(&mut self.check.lock().micros, histogram()),
        })
    }

    pub(crate) fn faults(&self) -> Faults {
        self.check.lock().faults(self.pushed.load(Relaxed))
    }

    fn backlog(&self) -> u64 {
        self.pushed.load(Relaxed).saturating_sub(self.acked.load(Relaxed) / self.shape.groups)
    }

    async fn produce(self: Arc<Self>, index: usize, phase: Phase, started: Instant) -> Result<()> {
        let (mut producer, Shape { batch, producers, pop_batch, .. }) =
            (self.producers[index].lock().await, self.shape);
        for push in (index as u64..).step_by(producers as usize) {
            // Latency counts from here, however late the push really leaves.
            let intended = match phase.rate {
                Some(rate) => started + Duration::from_secs_f64(((push * batch) as f64 / rate).min(1e9)),
                None => loop {
                    let progress = self.progress.notified();
                    if self.backlog() <= producers * batch + self.shape.consumers * pop_batch {
                        break Instant::now();
                    }
                    ensure!(
                        timeout(DRAIN_PATIENCE, progress).await.is_ok(),
                        "no message was delivered for {} s, although {} wait",
                        DRAIN_PATIENCE.as_secs(),
                        self.backlog()
                    );
                },
            };
            let count = batch.min(phase.count.saturating_sub(push * batch));
            if intended.max(Instant::now()) - started >= phase.duration || count == 0 {
                break;
            }
            if intended > Instant::now() {
                sleep_until(intended).await;
            }
            let messages = producer.next(&self, count, (intended - self.origin).as_micros() as u64);
            match &self.sqs {
                Some(sqs) => sqs.send(&self.queue, self.order, &messages).await?,
                None => self.push(messages).await?,
            }
            self.pushed.fetch_add(count, Relaxed);
            self.push_micros.lock().saturating_record(intended.elapsed().as_micros() as u64);
        }
        Ok(())
    }

    async fn push(&self, planned: Vec<Planned<'_>>) -> Result<()> {
        let outgoing =
            |one: Planned<'_>| Outgoing::from(one.payload.to_owned()).partition(one.partition).id(one.stamp.write());
        let messages = Vec::from_iter(planned.into_iter().map(outgoing));
        while let Err(error) = self.client.push(&self.queue, &messages).await {
            let freshq_client::Error::Refused { retry_after: Some(pause), .. } = error else {
                return Err(error.into());
            };
            sleep(pause).await;
        }
        Ok(())
    }
}

impl Producer {
    fn next<'a>(&mut self, load: &'a Load, count: u64, micros: u64) -> Vec<Planned<'a>> {
        let messages = (0..count).map(|index| {
            if load.shape.scatter || index == 0 {
                self.turn = (self.turn + 1) % self.streams.len();
            }
            self.payload = (self.payload + 1) % load.payloads.len();
            let (stream, sequence) = &mut self.streams[self.turn];
            let stamp = Stamp { stream: *stream, sequence: std::mem::replace(sequence, *sequence + 1), micros };
            let partition = (u64::from(*stream) % load.shape.partitions).to_string();
            Planned { stamp, partition, payload: &load.payloads[self.payload] }
        });
        messages.collect()
    }
}
