//! A claim on unordered queues: it leases what was selected, reads it, and gets rid of what it cannot deliver.

use std::sync::Arc;

use freshq_protocol::Time;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::pick::{Found, Pick, Tenure};
use super::task::{Claimed, PAUSE_WHILE_BLOCKED_SECONDS, PAUSE_WHILE_LOCKED};
use crate::commit::Outcome;
use crate::error::Result;
use crate::group::Terms;
use crate::group::unordered::{Aim, Classified, Classifier, Held, Selection, spans_of};
use crate::model::{Commit, Lease, LeaseId, Progress, RangeId, Span};
use crate::ops::delivery::{Delivery, Run};
use crate::ops::ranges::update_ranges;
use crate::read::Read;
use crate::session::Session;
use crate::storage::{ReadEnd, SpanRead, StorageError};

pub(in crate::ops) struct UnorderedClaim {
    picks: Vec<Pick>,
    terms: Terms,
    aim: Aim,
    lease: Lease,
    /// Whether its lease counts as a worker.
    is_worker: bool,
    otherwise: Otherwise,
}

/// The messages that a claim holds in one range, and what becomes of them.
struct ClassifiedRange<'a> {
    selection: &'a Selection,
    held: &'a Held,
    classified: &'a Classified,
}

/// What a claim comes to if it delivers nothing: the first error, or else the last thing that stood in its way.
struct Otherwise(Result<Claimed>);

impl Otherwise {
    fn note(&mut self, outcome: Result<Claimed>) {
        if self.0.is_ok() {
            self.0 = outcome;
        }
    }
}

impl UnorderedClaim {
    /// There must be a pick.
    pub(in crate::ops) fn new(picks: Vec<Pick>, terms: Terms, aim: Aim, is_worker: bool) -> Self {
        let count: usize = picks.iter().map(|pick| pick.selection.count()).sum();
        let lease = Lease { id: LeaseId::random(count == 1), group: picks[0].group.id() };
        Self { picks, terms, aim, lease, is_worker, otherwise: Otherwise(Ok(Claimed::Nothing)) }
    }

    pub(in crate::ops) async fn run(mut self, session: Arc<Session>, abandoned: CancellationToken) -> Result<Claimed> {
        self.lease(&session).await?;
        self.picks.retain(|pick| !pick.held.is_empty());
        if self.picks.is_empty() {
            return self.otherwise.0;
        }
        let spans: Vec<Vec<Span>> = self.picks.iter().map(|pick| spans_of(pick.held.iter())).collect();
        let read = match read_at_least_the_first(&session, &spans.concat()).await {
            Ok(read) => read,
            Err(error) => {
                Box::pin(self.put_all_back(&session)).await;
                return Err(error);
            }
        };
        if abandoned.is_cancelled() {
            self.aim = Aim::Deliver(0);
        }
        self.classify(&session, &spans, read.spans);

        if self.all_classified().any(|range| !range.classified.dead.is_empty()) {
            Box::pin(self.write_dead_letters(&session)).await;
        }
        self.write_the_rest(&session).await;
        let runs = self.runs(&session);
        if runs.is_empty() {
            return self.otherwise.0;
        }
        let lease = self.terms.is_lease().then_some(self.lease);
        Ok(Claimed::Delivery(Delivery { lease, runs, room: read.room }))
    }

    /// Commits the lease, and releases the reservations whatever comes of that.
    async fn lease(&mut self, session: &Session) -> Result<()> {
        let began_at = session.now();
        let mut commit = Commit::default();
        for pick in &self.picks {
            pick.add_lease_to(&mut commit, self.tenure(pick, began_at));
        }
        let result = session.committer.commit(commit).await;

        let outcomes = result.as_ref().cloned().unwrap_or_default();
        if outcomes.takes.contains(&Outcome::Locked) {
            self.otherwise.note(Ok(Claimed::Locked));
        }
        let mut takes = outcomes.takes.into_iter();
        let mut updates = outcomes.range_updates.into_iter();
        let now = session.now();
        for index in 0..self.picks.len() {
            let tenure = self.tenure(&self.picks[index], began_at);
            if self.picks[index].take_in(&mut takes, &mut updates, tenure, now) == Found::OnlyCancelled {
                self.otherwise.note(Ok(Claimed::PassedOver));
            }
        }
        result.map(drop)
    }

    fn tenure(&self, pick: &Pick, began_at: Time) -> Tenure {
        let seconds = match self.terms {
            Terms::Lease { seconds: Some(seconds) } | Terms::OwnLeases { seconds } => seconds,
            Terms::Lease { seconds: None } | Terms::AutoAck => pick.selection.queue.options.lease_time,
        };
        Tenure { lease: self.lease.id, began_at, until: began_at.plus(seconds.into()) }
    }

    fn classify(&mut self, session: &Session, spans: &[Vec<Span>], reads: Vec<SpanRead>) {
        let now = session.now();
        let mut reads = reads.into_iter();
        for (pick, spans) in self.picks.iter_mut().zip(spans) {
            let reads: Vec<SpanRead> = reads.by_ref().take(spans.len()).collect();
            let Selection { queue, group, .. } = &pick.selection;
            let classifier = Classifier { queue, group, spans, reads: &reads, now };
            pick.classified = pick.held.iter().map(|held| classifier.classify(held, &mut self.aim)).collect();
            if pick.classified.iter().any(|classified| !classified.passed_over.is_empty()) {
                self.otherwise.note(Ok(Claimed::PassedOver));
            }
            for read in reads {
                pick.segments.extend(read.segments);
                if let ReadEnd::Damaged(damage) = read.end {
                    session.context.stats().complain("messages cannot be delivered", &damage);
                    self.otherwise.note(Err(StorageError::from(damage).into()));
                }
            }
        }
    }

    async fn put_all_back(&self, session: &Session) {
        let all = self.picks.iter().flat_map(|pick| &pick.held);
        update_ranges(session, all.map(|held| held.update(held.places, Some(held.before))).collect()).await;
    }

    /// Messages whose dead letters cannot be written are put back to rest.
    async fn write_dead_letters(&mut self, session: &Session) {
        let dead: Vec<_> = self.all_classified().filter(|range| !range.classified.dead.is_empty()).collect();
        let commits =
            dead.iter().map(|range| session.committer.commit(range.classified.dead_letter_commit(range.held)));
        let outcomes = join_all(Vec::from_iter(commits)).await;
        let mut to_put_back = Vec::new();
        let mut failure = None;
        for (ClassifiedRange { held, classified, .. }, outcome) in dead.into_iter().zip(outcomes) {
            let Err(error) = outcome else { continue };
            let rest =
                if error.is_contention() { PAUSE_WHILE_LOCKED.as_secs_f64() } else { PAUSE_WHILE_BLOCKED_SECONDS };
            to_put_back.push(held.update(classified.dead, Some(held.resting_until(session.now().plus(rest)))));
            failure = Some(error);
        }
        update_ranges(session, to_put_back).await;
        self.otherwise.note(match failure {
            None => Ok(Claimed::PassedOver),
            Some(error) if error.is_contention() => Ok(Claimed::Nothing),
            Some(error) => Err(error),
        });
    }

    /// Puts back or finishes what is not delivered. If that fails, their lease runs out instead. With `autoAck` it
    /// also completes the others, and leaves out of the delivery any that it could not complete.
    async fn write_the_rest(&mut self, session: &Session) {
        let is_auto_ack = matches!(self.terms, Terms::AutoAck);
        let now = session.now();
        let completion = |ClassifiedRange { selection, held, classified }: ClassifiedRange<'_>| {
            classified.completion(held, &selection.queue, &selection.group, now)
        };
        let to_complete = self.all_classified().filter(|range| is_auto_ack && !range.classified.messages.is_empty());
        let mut updates: Vec<_> = to_complete.map(completion).collect();
        updates.extend(self.all_classified().filter_map(|range| range.classified.rest(range.held)));
        if updates.is_empty() {
            return;
        }
        let updated = Box::pin(update_ranges(session, updates)).await;
        if is_auto_ack {
            let all = self.picks.iter_mut().flat_map(|pick| &mut pick.classified);
            for (classified, is_completed) in
                all.filter(|classified| !classified.messages.is_empty()).zip(updated.are_applied)
            {
                classified.messages.retain(|_| is_completed);
            }
        }
        if let Some(error) = updated.failure {
            self.otherwise.note(Err(error));
        }
    }

    fn runs(&mut self, session: &Session) -> Vec<Run> {
        let mut runs = Vec::with_capacity(self.picks.len());
        for Pick { group, selection, held, classified, segments } in std::mem::take(&mut self.picks) {
            let longest_wait = classified.iter().map(|one| one.longest_wait).fold(0.0, f64::max);
            let Some(run) = Run::unordered(&selection, &held, classified, segments, self.terms) else { continue };
            if self.terms.is_lease() {
                let remembered = session.lease_cache.remember(self.lease.id, &run.messages);
                let ranges: Vec<RangeId> = held.iter().map(|held| held.range.key.id).collect();
                group.change(session.now(), |state| {
                    state.count_progress(Progress { longest_wait, ..Progress::default() });
                    if let Some(messages) = remembered {
                        state.ranges_mut().remember_leased(run.partition(), messages, &ranges);
                    }
                    if self.is_worker {
                        state.ranges_mut().count_as_worker(self.lease.id);
                    }
                });
            }
            runs.push(run);
        }
        runs
    }

    fn all_classified(&self) -> impl Iterator<Item = ClassifiedRange<'_>> {
        self.picks.iter().flat_map(|pick| {
            let ranges = pick.held.iter().zip(&pick.classified);
            ranges.map(|(held, classified)| ClassifiedRange { selection: &pick.selection, held, classified })
        })
    }
}

/// A huge message does not fit beside others that were in the cache. If it is the first, it gets the reply to itself.
async fn read_at_least_the_first(session: &Session, spans: &[Span]) -> Result<Read> {
    let read = session.reader.read(spans).await?;
    let first = &read.spans[0];
    if !first.segments.is_empty() || matches!(first.end, ReadEnd::Complete | ReadEnd::Damaged(_)) {
        return Ok(read);
    }
    drop(read);
    let mut read = Box::pin(session.reader.read(&spans[..1])).await?;
    read.spans.resize(spans.len(), SpanRead { segments: Vec::new(), end: ReadEnd::NotReached });
    Ok(read)
}
