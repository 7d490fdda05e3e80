//! The consumer's main loop: claim while there is room, and give each range to a free worker.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshq_protocol::{Message, PopQuery};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::acks::{Origin, record_all};
use super::heartbeat::Pulse;
use super::lease::{self, Lease};
use super::range::{Crew, Handler, Range};
use super::{Budgets, Consumer, Summary};
use crate::Result;

pub(super) async fn run(consumer: Consumer, handler: Handler, stop: impl Future) -> Result<Summary> {
    let budgets = consumer.settings.resolve()?;
    tracing::info!(queue = consumer.queue, group = consumer.group, "consuming with {budgets}");
    let (records, line) = mpsc::unbounded_channel();
    let recorder = AbortOnDropHandle::new(tokio::spawn(record_all(consumer.client.clone(), line)));
    let (stopping, queued, has_room, summary, warned) = Default::default();
    let crew = Arc::new(Crew { handler, budgets, records, stopping, queued, has_room, summary, warned });
    let pulse = Pulse::new(budgets.concurrency);
    let outcome = tokio::select! {
        outcome = dispatch(&consumer, &crew, &pulse, stop) => outcome,
        () = pulse.keep_beating(&consumer) => Ok(()),
    };
    let summary = *crew.summary.lock();
    drop(crew);
    let _ = timeout(budgets.record_margin, async { tokio::join!(recorder, pulse.beat(&consumer, true)) }).await;
    outcome.map(|()| summary)
}

async fn dispatch(consumer: &Consumer, crew: &Arc<Crew>, pulse: &Pulse, stop: impl Future) -> Result<()> {
    let (mut waiting, mut running) = (VecDeque::<Range>::new(), JoinSet::new());
    let (mut stop, mut claiming, mut allowed) = (pin!(stop), pin!(Fuse::terminated()), pulse.workers.subscribe());
    let outcome = loop {
        let workers = *allowed.borrow_and_update() as usize;
        while let Some(range) =
            waiting.pop_front_if(|range| running.len() < workers || range.start_by <= Instant::now())
        {
            match running.len() < workers {
                true => _ = running.spawn(work(crew.clone(), range)),
                false => crew.hand_back(range),
            }
        }
        pulse.set_running(running.len() as u32);
        if workers == 0 {
            claiming.set(Fuse::terminated());
            waiting.drain(..).for_each(|range| crew.hand_back(range));
        } else if claiming.is_terminated() && (running.len() < workers || crew.has_room()) {
            claiming.set(claim(consumer, &crew.budgets).fuse());
        }
        let stale_at = waiting.front().map(|range| range.start_by);
        tokio::select! {
            biased;
            _ = &mut stop => break Ok(()),
            claimed = &mut claiming => match claimed {
                Ok(messages) => waiting.extend(ranges(consumer, crew, messages)),
                Err(error) => break Err(error),
            },
            Some(_) = running.join_next() => {}
            () = crew.has_room.notified() => {}
            _ = allowed.changed() => {}
            () = sleep_until(stale_at.unwrap_or_else(Instant::now)), if stale_at.is_some() => {}
        }
    };
    crew.stopping.cancel();
    claiming.set(Fuse::terminated());
    waiting.into_iter().for_each(|range| crew.hand_back(range));
    running.join_all().await;
    outcome
}

async fn work(crew: Arc<Crew>, range: Range) {
    crew.work(range).await;
}

/// Waits for messages, through whatever trouble may pass.
async fn claim(consumer: &Consumer, budgets: &Budgets) -> Result<Vec<Message>> {
    let query = PopQuery {
        batch: Some(budgets.batch_limit as i64),
        partitions: Some(0),
        wait: Some(true),
        lease_seconds: Some(lease::seconds(budgets).into()),
        consumer_group: Some(consumer.group.clone()),
        subscription_mode: consumer.from_start.then(|| "all".to_owned()),
        heartbeats: Some(true),
        ..PopQuery::default()
    };
    let mut has_warned = false;
    loop {
        match consumer.client.pop(&consumer.queue, &query).await {
            Ok(messages) if messages.is_empty() => has_warned = false,
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot claim messages, and will keep trying");
                }
                sleep(error.pause(budgets.poll)).await;
            }
            outcome => return outcome,
        }
    }
}

/// A claim's messages, which are not none, by partition.
fn ranges(consumer: &Consumer, crew: &Crew, messages: Vec<Message>) -> Vec<Range> {
    crew.queued.fetch_add(messages.len(), Relaxed);
    let lease = Lease::hold(&consumer.client, messages[0].lease_id.clone(), &crew.budgets);
    let (mut ranges, start_by) = (Vec::<Range>::new(), Instant::now() + crew.budgets.waiting_room());
    for message in messages {
        match ranges.last_mut().filter(|range| range.origin.partition_id == message.partition_id) {
            Some(range) => range.messages.push_back(message),
            None => {
                let (partition_id, lost) = (message.partition_id.clone(), lease.lost.child_token());
                let origin = Arc::new(Origin { lease: lease.clone(), partition_id, lost });
                ranges.push(Range { origin, messages: [message].into(), start_by });
            }
        }
    }
    ranges
}
