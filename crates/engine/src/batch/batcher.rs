use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::job_queue::{Batch, Job, JobQueue, Limits, Lock};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::StorageError;

/// The most times that a sender yields before one statement. Found on two cores, where fewer cost throughput and more
/// added none.
const YIELDS_TO_GATHER: usize = 8;

/// One kind of statement that jobs can share.
pub(crate) trait Work: Send + Sync + 'static {
    type Job: Job;
    type Reply: Send + 'static;

    /// Gives one reply for each job. If it fails with `Rejected`, `NotNow`, `Conflict` or `Locked`, it must have applied
    /// nothing, since the jobs are then run again in smaller batches to find the one at fault.
    fn run(&self, jobs: &[Self::Job]) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;

    /// Whether the next batch waits a moment for more jobs. That saves the storage statements, and costs the jobs time.
    fn gathers(&self) -> bool {
        false
    }
}

type ReplyTo<W> = oneshot::Sender<Result<<W as Work>::Reply>>;

pub(crate) struct Batcher<W: Work>(Arc<Inner<W>>);

/// Finds a batcher again for as long as anyone holds it or it has work.
pub(crate) struct WeakBatcher<W: Work>(Weak<Inner<W>>);

struct Inner<W: Work> {
    context: Arc<Context>,
    work: W,
    queue: Mutex<JobQueue<W::Job, ReplyTo<W>>>,
}

impl<W: Work> Batcher<W> {
    pub(crate) fn new(context: &Arc<Context>, limits: Limits, work: W) -> Self {
        let queue = Mutex::new(JobQueue::new(limits));
        Self(Arc::new(Inner { context: context.clone(), work, queue }))
    }

    /// The job is queued when this returns. It runs whether or not anyone waits for the reply, unless it
    /// [ends with its request](Job::ends_with_its_request) and has not been sent yet.
    pub(crate) fn submit(&self, job: W::Job) -> impl Future<Output = Result<W::Reply>> + Send + use<W> {
        let (reply_to, receiver) = oneshot::channel();
        let withdraw_from = job.ends_with_its_request().then(|| self.0.clone());
        let needs_sender = self.0.queue.lock().add(job, reply_to, Instant::now());
        if needs_sender {
            self.0.context.spawn(self.0.clone().send_batches());
        }
        AwaitedReply { receiver, withdraw_from }.receive()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.queue.lock().is_idle()
    }

    pub(crate) fn is_in_flight(&self, lock: Lock) -> bool {
        self.0.queue.lock().is_in_flight(lock)
    }

    pub(crate) fn statement_limit(&self) -> usize {
        self.0.queue.lock().statement_limit()
    }

    pub(crate) fn delay(&self) -> Duration {
        self.0.queue.lock().delay(Instant::now())
    }

    pub(crate) fn downgrade(&self) -> WeakBatcher<W> {
        WeakBatcher(Arc::downgrade(&self.0))
    }
}

impl<W: Work> WeakBatcher<W> {
    pub(crate) fn upgrade(&self) -> Option<Batcher<W>> {
        self.0.upgrade().map(Batcher)
    }
}

struct AwaitedReply<W: Work> {
    receiver: oneshot::Receiver<Result<W::Reply>>,
    /// The batcher that the job is taken out of, if this is dropped before its reply.
    withdraw_from: Option<Arc<Inner<W>>>,
}

impl<W: Work> AwaitedReply<W> {
    async fn receive(mut self) -> Result<W::Reply> {
        let reply = (&mut self.receiver).await;
        self.withdraw_from = None;
        reply.unwrap_or(Err(Error::Unavailable))
    }
}

impl<W: Work> Drop for AwaitedReply<W> {
    fn drop(&mut self) {
        if let Some(batcher) = &self.withdraw_from {
            self.receiver.close();
            batcher.queue.lock().remove_abandoned(oneshot::Sender::is_closed);
        }
    }
}

impl<W: Work> Inner<W> {
    async fn send_batches(self: Arc<Self>) {
        loop {
            if self.work.gathers() {
                self.gather().await;
            }
            let Some(batch) = self.queue.lock().next_batch(Instant::now()) else { return };
            self.send(batch).await;
        }
    }

    /// Gives other requests the time to add their jobs. Each yield reads the sockets and runs the tasks that are ready,
    /// so unlike a timer it takes next to no time in an idle broker, and longer the more there is to gather.
    async fn gather(&self) {
        for _ in 0..YIELDS_TO_GATHER {
            if !self.queue.lock().is_worth_gathering(Instant::now()) {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Runs the jobs together. If that fails in a way that one job can cause, it runs each half, and so on.
    async fn send(&self, mut batch: Batch<W::Job, ReplyTo<W>>) {
        let started = Instant::now();
        let mut unanswered = std::mem::take(&mut batch.reply_to).into_iter();
        // The last of these runs next, so jobs are answered in their order.
        let mut to_run: Vec<Range<usize>> = Vec::new();
        to_run.push(0..batch.jobs.len());
        while let Some(range) = to_run.pop() {
            let replies: Vec<_> = match self.run(&batch.jobs[range.clone()]).await {
                Ok(done) => done.into_iter().map(Ok).collect(),
                Err(error) if range.len() > 1 && may_be_one_jobs_fault(&error) => {
                    let middle = range.start + range.len() / 2;
                    to_run.push(middle..range.end);
                    to_run.push(range.start..middle);
                    continue;
                }
                Err(error) => range.map(|_| Err(error.clone())).collect(),
            };
            if to_run.is_empty() {
                self.queue.lock().finish(&batch, started.elapsed());
            }
            for (reply, reply_to) in replies.into_iter().zip(&mut unanswered) {
                let _ = reply_to.send(reply);
            }
        }
    }

    /// A panic is caught here, so that the jobs still queued get their replies.
    async fn run(&self, jobs: &[W::Job]) -> Result<Vec<W::Reply>> {
        self.context.check_not_ended()?;
        let outcome = std::panic::AssertUnwindSafe(self.work.run(jobs)).catch_unwind().await;
        if matches!(outcome, Err(_) | Ok(Err(Error::Storage(StorageError::Restarted)))) {
            self.context.ended.cancel();
        }
        outcome.unwrap_or(Err(Error::Unavailable))
    }
}

fn may_be_one_jobs_fault(error: &Error) -> bool {
    error.is_contention() || matches!(error, Error::Storage(StorageError::Rejected(_) | StorageError::NotNow(_)))
}
