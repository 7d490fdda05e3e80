//! The consumer runtime. A claim's messages from one partition are a *range*, which one worker runs in order.

mod acks;
mod budgets;
mod dispatch;
mod heartbeat;
mod lease;
mod range;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::Message;
use futures_util::FutureExt;

pub use budgets::{Budgets, Settings};

use crate::{Client, Result};

/// What a handler makes of its message. `()` and `Ok` complete it, and `Err` fails it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Complete,
    /// Spends a retry. After the queue's `retryLimit` the message is dead-lettered with this error.
    Fail(String),
    /// Comes again after this long, and spends no retry.
    Retry(Duration),
    DeadLetter(String),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Complete
    }
}

impl<T: Into<Self>, E: Display> From<Result<T, E>> for Outcome {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Fail(format!("{error:#}")), Into::into)
    }
}

/// What a consumer did, in messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    pub completed: u64,
    pub failed: u64,
    /// Claimed, and returned without having started.
    pub handed_back: u64,
    /// Ranges that waited too long to start (code 0105).
    pub stale_ranges: u64,
}

/// Reads a queue as a member of a group.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until it is run"]
pub struct Consumer {
    client: Client,
    queue: String,
    group: String,
    settings: Settings,
    from_start: bool,
    autoscale: bool,
}

impl Client {
    pub fn consumer(&self, queue: &str, group: &str) -> Consumer {
        let (queue, group, settings) = (queue.to_owned(), group.to_owned(), Settings::default());
        Consumer { client: self.clone(), queue, group, settings, from_start: false, autoscale: false }
    }
}

impl Consumer {
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// If the group is new, it begins at the oldest message and not at the next one.
    pub fn from_start(self) -> Self {
        Self { from_start: true, ..self }
    }

    /// Runs this process's share of the workers that the group's promise asks for.
    pub fn autoscale(self) -> Self {
        Self { autoscale: true, ..self }
    }

    /// Calls `handler` for each message until `stop` resolves. Only a refusal that cannot pass, such as
    /// a bad token, ends it sooner.
    pub async fn run<F>(
        self,
        handler: impl Fn(Message) -> F + Send + Sync + 'static,
        stop: impl Future,
    ) -> Result<Summary>
    where
        F: Future<Output: Into<Outcome>> + Send + 'static,
    {
        let handler = move |mut one: Vec<Message>| handler(one.swap_remove(0)).map(Into::into).boxed();
        dispatch::run(self, range::Handler { call: Arc::new(handler), takes: 1 }, stop).await
    }

    /// Calls `handler` with up to the batch limit of one partition's messages. Completing counts for
    /// them all; any other outcome is the first one's, and the rest come again.
    pub async fn run_batches<F>(
        self,
        handler: impl Fn(Vec<Message>) -> F + Send + Sync + 'static,
        stop: impl Future,
    ) -> Result<Summary>
    where
        F: Future<Output: Into<Outcome>> + Send + 'static,
    {
        let handler = move |batch| handler(batch).map(Into::into).boxed();
        dispatch::run(self, range::Handler { call: Arc::new(handler), takes: usize::MAX }, stop).await
    }
}
