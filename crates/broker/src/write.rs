//! The one lane for writes. The pushes, claims and acks of all requests share a statement and its commit.

use std::sync::Arc;
use std::time::Instant;

use freshq_store::{Append, Riders, Written};

use crate::delivery::Step;
use crate::error::Result;
use crate::lane::{Job, Lane, ROW_WEIGHT};
use crate::push::{self, Outcome, PushJob};
use crate::world::World;

pub(crate) enum Write {
    Push(PushJob),
    /// Each applies or not by itself.
    Steps(Vec<Step>),
}

pub(crate) enum Reply {
    Pushed(Outcome),
    Stepped(Vec<bool>),
}

/// Steps that go along with the next plain commit.
pub(crate) struct Passengers {
    steps: Vec<Step>,
    /// Empty until they have travelled.
    applied: Vec<bool>,
}

impl Job for Write {
    type Reply = Reply;

    fn lane(world: &World) -> &Lane<Self> {
        &world.write_lane
    }

    fn weight(&self) -> usize {
        match self {
            Self::Push(job) => job.weight(),
            Self::Steps(steps) => steps.len() * ROW_WEIGHT,
        }
    }

    fn keys(&self) -> impl Iterator<Item = u64> {
        let push = if let Self::Push(job) = self { Some(job) } else { None };
        push.into_iter().flat_map(PushJob::keys)
    }

    /// A backlog of pushes must not hold up the claims and acks that drain the queues.
    fn is_urgent(&self) -> bool {
        matches!(self, Self::Steps(_))
    }

    async fn run(world: &Arc<World>, jobs: Vec<Self>) -> Result<Vec<Reply>> {
        let (mut pushes, mut step_counts) = (Vec::new(), Vec::new());
        let mut passengers = Passengers { steps: Vec::new(), applied: Vec::new() };
        for job in jobs {
            step_counts.push(if let Self::Steps(steps) = &job { Some(steps.len()) } else { None });
            match job {
                Self::Push(job) => pushes.push(job),
                Self::Steps(steps) => passengers.steps.extend(steps),
            }
        }
        let mut outcomes = push::commit(world, &pushes, &mut passengers).await?.into_iter();
        let mut applied = passengers.applied.into_iter();
        let replies = step_counts.into_iter().filter_map(|count| match count {
            Some(count) => Some(Reply::Stepped(applied.by_ref().take(count).collect())),
            None => outcomes.next().map(Reply::Pushed),
        });
        Ok(replies.collect())
    }
}

impl World {
    pub(crate) async fn write_push(self: &Arc<Self>, job: PushJob) -> Result<Outcome> {
        let Reply::Pushed(outcome) = self.fuse(Write::Push(job)).await? else {
            unreachable!("replies keep the order of jobs")
        };
        Ok(outcome)
    }

    pub(crate) async fn write_steps(self: &Arc<Self>, steps: Vec<Step>) -> Result<Vec<bool>> {
        let Reply::Stepped(applied) = self.fuse(Write::Steps(steps)).await? else {
            unreachable!("replies keep the order of jobs")
        };
        Ok(applied)
    }

    /// Sends one statement for so many `pushes`. With riders it is all or nothing, and none says nothing.
    pub(crate) async fn commit(
        &self,
        pushes: usize,
        appends: &[Append<'_>],
        riders: &[&Riders],
        passengers: &mut Passengers,
    ) -> Result<Option<Written>> {
        use freshq_store::Error::{Interrupted, Restarted};
        let started = Instant::now();
        let steps = if riders.is_empty() && passengers.applied.is_empty() { &passengers.steps[..] } else { &[] };
        let outcome = if !riders.is_empty() {
            self.store.transact(self.session, appends, riders).await
        } else if appends.is_empty() && steps.is_empty() {
            return Ok(Some(Written::default()));
        } else {
            self.store
                .write(self.session, appends, &Vec::from_iter(steps.iter().map(|step| &step.change)))
                .await
                .map(Some)
        };
        let written = outcome.inspect_err(|error| {
            self.stats.complain("a write failed", error);
            if matches!(error, Interrupted(_) | Restarted) {
                self.end();
            }
        })?;
        let Some(written) = written else { return Ok(None) };
        self.committed.notify_one();
        let stored = appends
            .iter()
            .zip(&written.appended)
            .filter(|(_, end)| end.is_some())
            .map(|(append, _)| append.frames.len());
        self.stats.committed(pushes, stored, written.moved.len(), started.elapsed());
        if !steps.is_empty() {
            self.note_steps(steps.iter().zip(&written.moved).filter(|(_, moved)| **moved).map(|(step, _)| step));
            passengers.applied.clone_from(&written.moved);
        }
        Ok(Some(written))
    }
}
