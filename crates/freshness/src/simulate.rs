//! "What if", without a database: messages flow as a fluid, first in, first out.

use std::collections::VecDeque;

use freshq_protocol::Promise;
use serde::Serialize;

use crate::{Gate, Keeper, Observation, Recent, next_depth};

/// Steps of the simulation in each second, which is the period of the keeper.
const TICKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    /// Messages a second, all the time.
    Fixed(f64),
    /// The keeper chooses the workers and, if the promise says so, slows producers.
    Autoscale,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Messages offered in each second.
    pub arrivals: Vec<f64>,
    pub promise: Promise,
    /// Messages that one worker completes in a second; above 0.
    pub worker_rate: f64,
}

/// The series have one value for each second of the scenario.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub depth: Vec<f64>,
    pub lag_seconds: Vec<f64>,
    pub workers: Vec<f64>,
    /// Of the messages admitted, those that waited longer than the promise.
    pub late_share: f64,
    pub refused_share: f64,
    /// Paid for, start-up included.
    pub worker_seconds: f64,
}

/// The depth after each step of `seconds`, at a constant capacity. Rates are per second.
pub fn depths(arrival_rates: &[f64], capacity: f64, seconds: f64) -> Vec<f64> {
    let step = |depth: &mut f64, rate: &f64| {
        *depth = next_depth(*depth, rate * seconds, capacity * seconds);
        Some(*depth)
    };
    arrival_rates.iter().scan(0.0, step).collect()
}

/// The smallest constant capacity at which no message waits longer than `within` seconds.
pub fn least_capacity(arrival_rates: &[f64], seconds: f64, within: f64) -> f64 {
    let keeps = |capacity| depths(arrival_rates, capacity, seconds).iter().all(|depth| *depth <= within * capacity);
    let mut low = 0.0;
    let mut high = arrival_rates.iter().copied().fold(0.0, f64::max);
    for _ in 0..50 {
        let middle = f64::midpoint(low, high);
        *(if keeps(middle) { &mut high } else { &mut low }) = middle;
    }
    high
}

pub fn run(scenario: &Scenario, policy: Policy) -> Outcome {
    let Scenario { arrivals, promise, worker_rate } = scenario;
    let mut fleet = Fleet::new(scenario, policy);
    let mut keeper = Keeper::default();
    let mut line = Line::default();
    let mut outcome = Outcome::default();
    let mut gate = None::<Gate>;
    let mut late = 0.0;
    let mut refused = 0.0;
    for (second, offered) in arrivals.iter().enumerate() {
        let mut seen =
            Observation { seconds: 1.0, elastic: true, runnable_partitions: u32::MAX, ..Observation::default() };
        for tick in second * TICKS..(second + 1) * TICKS {
            let now = tick as f64 / TICKS as f64;
            let span = 1.0 / TICKS as f64;
            let admitted = gate.as_mut().map_or(offered * span, |gate| admit(gate, offered * span, span));
            line.add(now, admitted);
            let (served, served_late) =
                line.serve(fleet.ready(now) * worker_rate * span, now - promise.max_lag_seconds);
            seen.arrived += admitted;
            seen.refused += offered * span - admitted;
            seen.completed += served;
            seen.late += served_late;
            outcome.worker_seconds += fleet.size() * span;
        }
        let now = (second + 1) as f64;
        seen.depth = line.depth;
        seen.oldest_seconds = line.waiting.front().map_or(0.0, |(since, _)| now - since);
        seen.busy_seconds = seen.completed / worker_rate;
        seen.workers = fleet.ready as u32;
        late += seen.late;
        refused += seen.refused;
        outcome.depth.push(line.depth);
        outcome.lag_seconds.push(crate::lag_seconds(line.depth, seen.completed, seen.oldest_seconds));
        outcome.workers.push(fleet.size());
        if policy == Policy::Autoscale {
            // Nothing fails here.
            let response = keeper.observe(promise, &seen, &Recent::default());
            fleet.resize(response.verdict.desired_workers.into(), now + promise.startup_seconds);
            gate = response.gate;
        }
    }
    let overdue = arrivals.len() as f64 - promise.max_lag_seconds;
    late += line.waiting.iter().filter(|(since, _)| *since < overdue).map(|(_, amount)| amount).sum::<f64>();
    let offered: f64 = arrivals.iter().sum();
    outcome.late_share = late / (offered - refused).max(f64::MIN_POSITIVE);
    outcome.refused_share = refused / offered.max(f64::MIN_POSITIVE);
    outcome
}

fn admit(gate: &mut Gate, offered: f64, seconds: f64) -> f64 {
    let admitted = offered.min((gate.credit + gate.rate * seconds).max(0.0));
    gate.credit = (gate.credit + gate.rate * seconds - admitted).min(gate.burst);
    admitted
}

/// The messages that wait, as amounts with their times of arrival.
#[derive(Default)]
struct Line {
    waiting: VecDeque<(f64, f64)>,
    depth: f64,
}

impl Line {
    fn add(&mut self, now: f64, amount: f64) {
        if amount > 0.0 {
            self.waiting.push_back((now, amount));
            self.depth += amount;
        }
    }

    /// Returns how much was served, and how much of that had arrived before `overdue`.
    fn serve(&mut self, capacity: f64, overdue: f64) -> (f64, f64) {
        let mut served = 0.0;
        let mut late = 0.0;
        while let Some((since, amount)) = self.waiting.front_mut() {
            let taken = amount.min(capacity - served);
            (served, *amount) = (served + taken, *amount - taken);
            late += if *since < overdue { taken } else { 0.0 };
            if *amount > 1e-9 {
                break;
            }
            self.waiting.pop_front();
        }
        self.depth = if self.waiting.is_empty() { 0.0 } else { self.depth - served };
        (served, late)
    }
}

struct Fleet {
    ready: f64,
    /// When each starting worker will be ready.
    starting: VecDeque<f64>,
}

impl Fleet {
    /// An autoscaled fleet begins with the workers that the first second needs.
    fn new(Scenario { arrivals, promise, worker_rate }: &Scenario, policy: Policy) -> Self {
        let first = arrivals.first().map_or(0.0, |rate| (rate / worker_rate).ceil());
        let ready = match policy {
            Policy::Fixed(capacity) => capacity / worker_rate,
            Policy::Autoscale => first.clamp(promise.min_workers.into(), promise.max_workers.into()),
        };
        Self { ready, starting: VecDeque::new() }
    }

    fn ready(&mut self, now: f64) -> f64 {
        while self.starting.pop_front_if(|at| *at <= now).is_some() {
            self.ready += 1.0;
        }
        self.ready
    }

    fn size(&self) -> f64 {
        self.ready + self.starting.len() as f64
    }

    /// Workers that are still starting are cancelled first.
    fn resize(&mut self, size: f64, ready_at: f64) {
        self.ready = self.ready.min(size);
        self.starting.resize((size - self.ready) as usize, ready_at);
    }
}
