//! The consumer runtime. `dispatch` claims as many messages as `pace` says, under a `lease`. It splits them into a
//! `range` for each `worker`, which calls the `handler`. `acks` sends the results, and `heartbeat` tells the broker how
//! busy the workers are.

mod acks;
mod budgets;
mod dispatch;
mod downloads;
mod handler;
mod heartbeat;
mod lease;
mod member;
mod outcome;
mod pace;
mod range;
mod summary;
mod worker;

use freshq_protocol::Message;
use futures_util::FutureExt;

pub use budgets::{Budgets, Settings};
pub use outcome::Outcome;
pub use summary::Summary;

use self::handler::Handler;
use self::member::Member;
use crate::client::Client;
use crate::error::Result;

/// Reads a queue as a member of a group.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until it is run"]
pub struct Consumer {
    member: Member,
}

impl Client {
    pub fn consumer(&self, queue: &str, group: &str) -> Consumer {
        let member = Member {
            client: self.clone(),
            queues: vec![queue.to_owned()],
            group: group.to_owned(),
            settings: Settings::default(),
            from_start: false,
            autoscale: false,
        };
        Consumer { member }
    }
}

impl Consumer {
    pub fn settings(self, settings: Settings) -> Self {
        Self { member: Member { settings, ..self.member } }
    }

    /// Reads another queue too, with the same workers and group. The queue with the higher `priority` is served first.
    pub fn and_queue(mut self, queue: &str) -> Self {
        if !self.member.queues.iter().any(|name| name == queue) {
            self.member.queues.push(queue.to_owned());
        }
        self
    }

    /// If the group is new, it begins at the oldest message and not at the next one.
    pub fn from_start(self) -> Self {
        Self { member: Member { from_start: true, ..self.member } }
    }

    /// Runs this process's share of the workers that the group's promise asks for.
    pub fn autoscale(self) -> Self {
        Self { member: Member { autoscale: true, ..self.member } }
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
        let function = move |mut one: Vec<Message>| handler(one.swap_remove(0)).map(Into::into).boxed();
        dispatch::run(&self.member, Handler { function: Box::new(function), batch_size: 1 }, stop).await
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
        let function = move |batch| handler(batch).map(Into::into).boxed();
        dispatch::run(&self.member, Handler { function: Box::new(function), batch_size: usize::MAX }, stop).await
    }
}
