//! Runs the tasks that move messages between queues. The broker that was asked begins at once, and any other takes over
//! a task whose runner has fallen silent.

use std::sync::Arc;
use std::time::Duration;

use freshq_engine::{Error as EngineError, Move};
use freshq_store::MoveTask;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::Result;
use crate::services::Services;
use crate::views::queues::queue_mode_counts;

/// By then the messages that a dead runner had leased are ready again.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LOOK_WHILE_ANY_RUNS: Duration = Duration::from_secs(2);
const LOOK_AT_REST: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);
const PAUSE_WHILE_HELD_UP: Duration = Duration::from_millis(500);
const MOST_IN_A_STEP: u32 = 100;
const STEPS_PER_SECOND_AT_A_RATE: u32 = 10;

pub(crate) async fn keep_running(services: Arc<Services>) {
    let mut runners = JoinSet::new();
    loop {
        while runners.try_join_next().is_some() {}
        let pause = match take_over_silent(&services, &mut runners).await {
            Ok(0) => LOOK_AT_REST,
            Ok(_) => LOOK_WHILE_ANY_RUNS,
            Err(error) => {
                services.engine.stats().complain("cannot read the tasks that move messages", &error);
                LOOK_WHILE_ANY_RUNS
            }
        };
        let _ = timeout(pause, services.moves_wanted.notified()).await;
    }
}

/// Returns how many tasks are unfinished, whoever runs them.
async fn take_over_silent(services: &Arc<Services>, runners: &mut JoinSet<()>) -> Result<usize> {
    let unfinished = services.store.moves().unfinished().await?;
    for task in &unfinished {
        // Each run has a number of its own, so one that was only slow stops when it hears of its successor.
        let number = fastrand::i64(..);
        if services.store.moves().take_over(task.id, number, LONGEST_SILENCE).await? {
            runners.spawn(Runner { services: services.clone(), task: task.clone(), number }.run());
        }
    }
    Ok(unfinished.len())
}

struct Runner {
    services: Arc<Services>,
    task: MoveTask,
    number: i64,
}

enum Step {
    More,
    Done,
    Failed(String),
}

impl Runner {
    async fn run(mut self) {
        while let Err(error) = self.run_to_the_end().await {
            self.services.engine.stats().complain("cannot move messages just now", &error);
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    async fn run_to_the_end(&mut self) -> Result<()> {
        let failure = loop {
            match self.step().await? {
                Step::More => {}
                Step::Done => break None,
                Step::Failed(reason) => break Some(reason),
            }
        };
        Ok(self.services.store.moves().finish(self.task.id, self.number, failure.as_deref()).await?)
    }

    async fn step(&mut self) -> Result<Step> {
        let Services { store, engine, .. } = &*self.services;
        let task = &mut self.task;
        let is_wanted = store.moves().report(task.id, self.number, task.moved).await?;
        // Messages that fail again come back to the source, so the task ends at the count that it began with.
        if !is_wanted || task.moved >= task.to_move {
            return Ok(Step::Done);
        }
        let step = task.per_second.map_or(MOST_IN_A_STEP, |rate| rate.div_ceil(STEPS_PER_SECOND_AT_A_RATE));
        let most = (task.to_move - task.moved).min(step.into());
        if let Some(rate) = task.per_second {
            sleep(Duration::from_secs_f64(most as f64 / f64::from(rate))).await;
        }
        let session = engine.synced_session().await?;
        let Some(source) = session.catalog().queue(task.source) else { return Ok(Step::Done) };
        let request =
            Move { tenant: source.tenant, from: &source.name, to: task.destination.as_deref(), most: most as usize };
        match engine.move_messages(request).await {
            Ok(Some(count)) => task.moved += count as u64,
            Ok(None) if queue_mode_counts(&self.services, &session, source.id).await?.ready == 0 => {
                return Ok(Step::Done);
            }
            // They wait behind one that is in flight, or the queue is paused.
            Ok(None) => sleep(PAUSE_WHILE_HELD_UP).await,
            Err(EngineError::Invalid(reason) | EngineError::NotFound(reason) | EngineError::TooLarge(reason)) => {
                return Ok(Step::Failed(reason));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Step::More)
    }
}
