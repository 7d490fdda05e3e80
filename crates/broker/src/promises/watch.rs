//! From what was seen of one group to a decision. The rules themselves are in the crate `freshness`.

use freshq_engine::model::GroupRecord;
use freshq_freshness::{History, Keeper, Observation, Rates, lag_seconds};
use freshq_protocol::{Figures, State, Time};

use super::backlog::DueBacklog;
use super::report::{Consumer, GroupDecision, Seen};

/// What the leader remembers of a group from one second to the next.
#[derive(Default)]
pub(super) struct Watch {
    rates: Rates,
    history: History,
    keeper: Option<Keeper>,
}

impl Watch {
    pub(super) fn decide(
        &mut self,
        group: &GroupRecord,
        seen: &Seen,
        backlog: &DueBacklog,
        seconds: f64,
        now: Time,
    ) -> GroupDecision {
        let observation = observe(seen, backlog, seconds);
        self.rates.observe(&observation);
        let autoscalers = || seen.consumers.iter().filter(|(_, consumer)| consumer.autoscale);
        let scaled_workers = sum_workers(autoscalers().map(|(_, consumer)| consumer));
        let mut decision = GroupDecision {
            figures: self.figures(&observation),
            offered_rate: (observation.arrived + observation.refused) / seconds,
            autoscalers: autoscalers().map(|(id, _)| *id).collect(),
            fixed_workers: observation.workers.saturating_sub(scaled_workers),
            scalers: seen.scalers.iter().copied().collect(),
            recent: self.history.observe(&observation, now),
            ..GroupDecision::default()
        };

        let Some(promise) = group.promise else {
            self.keeper = None;
            return decision;
        };
        if backlog.is_paused {
            // What was learnt of its workers would be misleading by the time that it is resumed.
            self.keeper = None;
            decision.verdict = Some(Keeper::while_paused(&promise));
            return decision;
        }
        let keeper = self.keeper.get_or_insert_with(|| Keeper::resume(group.promise_state));
        let response = keeper.observe(&promise, &observation, &decision.recent);
        decision.verdict = Some(response.verdict);
        decision.gate = response.gate;
        decision.recent.is_on_plateau = response.is_on_plateau;
        decision
    }

    /// Its wait is the longest of the period, so that a chart shows a backlog that came and went between two rounds.
    fn figures(&self, observation: &Observation) -> Figures {
        Figures {
            depth: observation.depth as u64,
            oldest_seconds: observation.oldest_seconds.max(observation.longest_wait),
            lag_seconds: lag_seconds(observation.depth, self.rates.throughput, observation.oldest_seconds),
            arrival_rate: self.rates.arrival,
            throughput: self.rates.throughput,
            workers: observation.workers,
        }
    }
}

impl GroupDecision {
    /// What holds for a group in which nothing happens. Any broker can work it out, so nobody measures such a group.
    pub(super) fn at_rest(group: &GroupRecord) -> Self {
        Watch::default().decide(group, &Seen::default(), &DueBacklog::default(), 1.0, Time::EPOCH)
    }

    /// Whether it says nothing that [`at_rest`](Self::at_rest) does not.
    pub(super) fn is_at_rest(&self, group: &GroupRecord) -> bool {
        let is_promise_at_rest = self.verdict.as_ref().zip(group.promise).is_none_or(|(verdict, promise)| {
            let is_kept = verdict.state == State::Kept && group.promise_state == State::Kept;
            is_kept && verdict.desired_workers == promise.min_workers
        });
        let is_quiet = self.figures == Figures::default() && self.offered_rate == 0.0 && self.scalers.is_empty();
        is_promise_at_rest && is_quiet && self.recent.is_unremarkable()
    }
}

fn observe(Seen { reading, consumers, scalers, errors }: &Seen, backlog: &DueBacklog, seconds: f64) -> Observation {
    // Consumers without heartbeats are counted by their time under a lease or parked. If any popped, there is one.
    let occupied = ((reading.leased_seconds + reading.parked_seconds) / seconds).round() as u32;
    let silent_workers = occupied.max(u32::from(reading.pops > 0.0));
    let busy_workers: f64 = consumers.values().map(|consumer| consumer.busy).sum();
    Observation {
        seconds,
        depth: backlog.depth as f64,
        oldest_seconds: backlog.oldest_seconds,
        retrying: backlog.shape.retrying as f64,
        arrived: reading.arrived,
        refused: reading.refused,
        completed: reading.completed,
        late: reading.late,
        failed: reading.failed,
        expired: reading.expired,
        given_up: reading.given_up,
        put_off: reading.put_off,
        errors: errors.clone(),
        longest_wait: reading.longest_wait,
        busy_seconds: reading.leased_seconds + seconds * busy_workers,
        workers: silent_workers.saturating_add(sum_workers(consumers.values())),
        elastic: !scalers.is_empty() || consumers.values().any(|consumer| consumer.autoscale),
        runnable_partitions: reading.runnable.max(backlog.shape.runnable),
        oldest_partition: backlog.shape.oldest_partition.clone(),
    }
}

fn sum_workers<'a>(consumers: impl Iterator<Item = &'a Consumer>) -> u32 {
    consumers.fold(0, |sum, consumer| sum.saturating_add(consumer.workers))
}
