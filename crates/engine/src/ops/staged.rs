//! Messages that an application wrote straight to the storage wait there until a broker, any broker, appends them
//! or sets their timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use freshq_protocol::Time;
use tokio::time::sleep;
use uuid::Uuid;

use super::drafts::WholeDraft;
use super::timers::{Delayed, DelayedDraft};
use crate::append::{Duplicates, Message, sort_by_partition};
use crate::error::{Error, Result};
use crate::follow::NewlyStaged;
use crate::model::{Commit, Frame, IfMissing, Progress, StagedId, TimerChange};
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::{StagedMessage, StorageError};

/// Before another pass, after one that met a lock or an error.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) async fn drain_staged(session: &Session) {
    let mut retries = Retries::default();
    loop {
        let mut pass = Pass::new(session.follower.next_staged().await);
        if let Err(error) = pass.run(session, &retries).await {
            if !error.is_contention() {
                session.context.stats().complain("cannot append staged messages", &error);
            }
            pass.leave_from(pass.staged.first);
        }
        session.follower.end_staged_pass(pass.first_left, pass.staged.unseen_at);
        if pass.first_left.is_none() {
            retries = Retries::default();
            continue;
        }
        // Staged messages are never given up on.
        if retries.next().await.is_err() {
            sleep(PAUSE).await;
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct QueueName {
    tenant: Uuid,
    name: String,
}

impl QueueName {
    fn of(staged: &StagedMessage) -> Self {
        Self { tenant: staged.tenant, name: staged.queue.clone() }
    }
}

/// One walk over the staged messages, with a commit for each page. A queue that makes its commit fail is passed over
/// for the rest of the walk, which keeps its order and holds up no other.
struct Pass {
    staged: NewlyStaged,
    passed_over: BTreeSet<QueueName>,
    /// Where the next pass must start, if this one leaves messages behind.
    first_left: Option<StagedId>,
}

impl Pass {
    fn new(staged: NewlyStaged) -> Self {
        Self { staged, passed_over: BTreeSet::new(), first_left: None }
    }

    async fn run(&mut self, session: &Session, retries: &Retries) -> Result<()> {
        loop {
            let page = session.context.storage().staged(self.staged.first, &self.staged.snapshot).await?;
            let Some(last) = page.last() else { return Ok(()) };
            let mut by_queue = BTreeMap::<QueueName, Vec<&StagedMessage>>::new();
            for staged in &page {
                by_queue.entry(QueueName::of(staged)).or_default().push(staged);
            }
            by_queue.retain(|queue, _| !self.passed_over.contains(queue));
            self.append_page(session, &Vec::from_iter(by_queue.into_values()), retries).await?;
            self.staged.first = StagedId(last.id.0 + 1);
        }
    }

    /// If the commit fails in a way that one queue can cause, each half of the queues is tried, and so on.
    async fn append_page(
        &mut self,
        session: &Session,
        by_queue: &[Vec<&StagedMessage>],
        retries: &Retries,
    ) -> Result<()> {
        let mut to_try = vec![by_queue];
        while let Some(queues) = to_try.pop() {
            let Err(error) = append_and_remove(session, &queues.concat(), retries).await else {
                queues.iter().for_each(|of_queue| count_waits(session, of_queue, self.staged.unseen_at));
                continue;
            };
            // After a conflict the page must be read again, since another broker has probably taken it.
            if matches!(error, Error::Storage(StorageError::Conflict)) || error.is_outage() {
                return Err(error);
            }
            if let [only] = queues {
                session.context.stats().complain("cannot append staged messages", &error);
                self.pass_over(only[0]);
            } else {
                let (first_half, second_half) = queues.split_at(queues.len() / 2);
                to_try.extend([second_half, first_half]);
            }
        }
        Ok(())
    }

    fn pass_over(&mut self, first_of_queue: &StagedMessage) {
        self.leave_from(first_of_queue.id);
        self.passed_over.insert(QueueName::of(first_of_queue));
    }

    fn leave_from(&mut self, id: StagedId) {
        self.first_left = Some(self.first_left.map_or(id, |first| first.min(id)));
    }
}

async fn append_and_remove(session: &Session, staged: &[&StagedMessage], retries: &Retries) -> Result<()> {
    let now = session.now();
    let mut messages = Vec::with_capacity(staged.len());
    let mut delayed = Vec::new();
    for one in staged {
        match one.deliver_at.filter(|time| *time > now) {
            Some(deliver_at) => delayed.push(Delayed { message: message_of(one), deliver_at }),
            None => messages.push(message_of(one)),
        }
    }
    let timers = DelayedDraft::new(session, &delayed, IfMissing::Create, retries).await?.timers;
    let parts = sort_by_partition(&messages, IfMissing::Create)?;
    let removal = Commit {
        unstaged: staged.iter().map(|staged| staged.id).collect(),
        timer_changes: timers.into_iter().map(TimerChange::Set).collect(),
        ..Commit::whole()
    };
    WholeDraft::new(session, &parts, Duplicates::Drop, retries).await?.commit(session, removal).await.map(drop)
}

/// A message's age counts from its append. So the time for which it was staged while no broker was there to append it is
/// told to its groups here. `of_queue` are all for one queue.
fn count_waits(session: &Session, of_queue: &[&StagedMessage], unseen_at: Time) {
    let Some(queue) = session.catalog.queue_named(of_queue[0].tenant, &of_queue[0].queue) else { return };
    let now = session.now();
    let wait_of = |staged: &&StagedMessage| Some(now.since(staged.deliver_at.or(staged.staged_at)?.max(unseen_at)));
    let waits: Vec<f64> = of_queue.iter().filter_map(wait_of).collect();
    let longest_wait = waits.iter().copied().fold(0.0, f64::max);
    for group in session.catalog.groups_of(queue.id) {
        let Some(promise) = group.record().promise else { continue };
        let late = waits.iter().filter(|wait| **wait > promise.max_lag_seconds).count();
        group.change(now, |state| state.count_progress(Progress { late, longest_wait, ..Progress::default() }));
    }
}

fn message_of(staged: &StagedMessage) -> Message<'_> {
    let transaction_id = staged.transaction_id.as_bytes();
    let frame = Frame { transaction_id, payload: staged.payload.as_bytes(), ..Frame::default() };
    Message { tenant: staged.tenant, queue: &staged.queue, partition: &staged.partition, frame }
}
