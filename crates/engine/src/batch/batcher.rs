use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::line::{Job, Limits, Line};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::StorageError;

/// One kind of statement that jobs can share.
pub(crate) trait Work: Send + Sync + 'static {
    type Job: Job;
    type Reply: Send + 'static;

    /// Gives one reply for each job. If it fails with `Rejected`, `Conflict` or `Locked`, it must have applied
    /// nothing, since the jobs are then run again in smaller batches to find the one at fault.
    fn run(&self, jobs: &[Self::Job]) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

type ReplyTo<W> = oneshot::Sender<Result<<W as Work>::Reply>>;

pub(crate) struct Batcher<W: Work>(Arc<Inner<W>>);

struct Inner<W: Work> {
    context: Arc<Context>,
    work: W,
    line: Mutex<Line<W::Job, ReplyTo<W>>>,
}

impl<W: Work> Batcher<W> {
    pub(crate) fn new(context: &Arc<Context>, limits: Limits, work: W) -> Self {
        Self(Arc::new(Inner { context: context.clone(), work, line: Mutex::new(Line::new(limits)) }))
    }

    /// The job is in line when this returns, and runs to its end whether or not anyone waits for the reply.
    pub(crate) fn submit(&self, job: W::Job) -> impl Future<Output = Result<W::Reply>> + Send + use<W> {
        let (reply_to, reply) = oneshot::channel();
        let needs_sender = self.0.line.lock().add(job, reply_to, Instant::now());
        if needs_sender {
            self.0.context.spawn(self.0.clone().send_batches());
        }
        reply.map(|reply| reply.unwrap_or(Err(Error::Unavailable)))
    }

    pub(crate) fn statement_limit(&self) -> usize {
        self.0.line.lock().statement_limit()
    }

    pub(crate) fn delay(&self) -> Duration {
        self.0.line.lock().delay(Instant::now())
    }
}

impl<W: Work> Inner<W> {
    async fn send_batches(self: Arc<Self>) {
        loop {
            let Some(batch) = self.line.lock().next_batch() else { return };
            let started = Instant::now();
            let replies = self.run_apart_on_failure(&batch.jobs).await;
            self.line.lock().finish(&batch, started.elapsed());
            for (reply_to, reply) in batch.reply_to.into_iter().zip(replies) {
                let _ = reply_to.send(reply);
            }
        }
    }

    /// Runs the jobs together. If that fails in a way that one job can cause, it runs each half, and so on.
    async fn run_apart_on_failure(&self, jobs: &[W::Job]) -> Vec<Result<W::Reply>> {
        let mut replies = Vec::with_capacity(jobs.len());
        let mut to_run: Vec<Range<usize>> = Vec::new();
        to_run.push(0..jobs.len());
        while let Some(range) = to_run.pop() {
            match self.run(&jobs[range.clone()]).await {
                Ok(done) => replies.extend(done.into_iter().map(Ok)),
                Err(error) if range.len() > 1 && may_be_one_jobs_fault(&error) => {
                    let middle = range.start + range.len() / 2;
                    to_run.push(middle..range.end);
                    to_run.push(range.start..middle);
                }
                Err(error) => replies.extend(range.map(|_| Err(error.clone()))),
            }
        }
        replies
    }

    /// A panic is caught here, so that the jobs still in line get their replies.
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
    error.is_contention() || matches!(error, Error::Storage(StorageError::Rejected(_)))
}
