//! The state of a promise. It worsens at once and improves only after a while, so that alerts do not flap.

use freshq_protocol::{Promise, State};

use crate::history::Recent;
use crate::observation::Observation;
use crate::words::duration;

/// Shares of a promise: a wait that leaves little of it, and one that is a notable part of it.
pub(crate) const NEARLY_LATE: f64 = 0.8;
pub(crate) const NOTABLE_WAIT: f64 = 0.4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Alarm {
    state: State,
    silent_seconds: f64,
    short_seconds: f64,
    /// For how long things have looked better than `state`.
    better_seconds: f64,
    /// The worst that they looked meanwhile.
    worst_while_better: State,
}

/// What a state is judged by.
pub(crate) struct Signs<'a> {
    pub(crate) promise: &'a Promise,
    pub(crate) seen: &'a Observation,
    pub(crate) recent: &'a Recent,
    /// The wait that a new message faces.
    pub(crate) lag: f64,
    pub(crate) needs_more_than_most: bool,
}

pub(crate) struct Judged {
    pub(crate) state: State,
    /// Empty while the promise is kept.
    pub(crate) reason: String,
}

impl Alarm {
    pub(crate) fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub(crate) fn update(&mut self, signs: &Signs<'_>) -> Judged {
        let Signs { promise, seen, .. } = signs;
        let is_silent = seen.completed == 0.0 && seen.depth > 0.0;
        self.silent_seconds = if is_silent { self.silent_seconds + seen.seconds } else { 0.0 };
        self.short_seconds = if signs.needs_more_than_most { self.short_seconds + seen.seconds } else { 0.0 };
        let judged = self.judge(signs);
        if judged.state >= self.state {
            self.change_to(judged.state);
            return judged;
        }
        self.better_seconds += seen.seconds;
        self.worst_while_better = self.worst_while_better.max(judged.state);
        if self.better_seconds >= (0.5 * promise.max_lag_seconds).clamp(2.5, 30.0) {
            self.change_to(self.worst_while_better);
        }
        if self.state == judged.state { judged } else { Judged { state: self.state, reason: "recovering".to_owned() } }
    }

    fn change_to(&mut self, state: State) {
        self.state = state;
        self.better_seconds = 0.0;
        self.worst_while_better = State::Kept;
    }

    fn judge(&self, &Signs { promise, seen, recent, lag, .. }: &Signs<'_>) -> Judged {
        let within = promise.max_lag_seconds;
        let oldest = seen.oldest_seconds;
        let of_promise = |seconds| format!("{} of {}", duration(seconds), duration(within));
        let waited = || format!("a message in partition {:?} has waited {}", seen.oldest_partition, of_promise(oldest));
        let (state, reason) = if oldest > within && self.silent_seconds >= within {
            let consumers = if seen.workers == 0 { "no consumer is connected" } else { "nothing completes" };
            (State::Stalled, format!("{consumers}, and {}", waited()))
        } else if oldest > within {
            (State::Broken, waited())
        } else if seen.longest_wait > within {
            (State::Broken, format!("a message has just waited {}", of_promise(seen.longest_wait)))
        } else if recent.mostly_gives_up() {
            (State::Broken, "most messages fail for good".to_owned())
        } else if recent.mostly_fails() {
            (State::AtRisk, "most deliveries fail".to_owned())
        } else if seen.refused > 0.0 {
            (State::AtRisk, "producers are being slowed".to_owned())
        } else if self.short_seconds >= promise.startup_seconds + 1.5 * seen.seconds {
            (State::AtRisk, "the load is more than the most workers allowed can take".to_owned())
        } else if oldest > NEARLY_LATE * within {
            (State::AtRisk, waited())
        } else if lag > NEARLY_LATE * within && oldest > NOTABLE_WAIT * within {
            (State::AtRisk, format!("a new message would wait {}", of_promise(lag)))
        } else {
            (State::Kept, String::new())
        };
        Judged { state, reason }
    }
}
