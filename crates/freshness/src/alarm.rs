//! The state of a promise. It worsens at once and improves only after a while, so that alerts do not flap.

use freshq_protocol::{Promise, State};

use crate::Observation;

#[derive(Clone, Debug, Default)]
pub(crate) struct Alarm {
    state: State,
    silent_seconds: f64,
    short_seconds: f64,
    /// For how long things have looked better than `state`, and the worst that they looked meanwhile.
    better: (f64, State),
}

impl Alarm {
    pub(crate) fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    /// `short` says that the law wants more than the maximum. The cause is empty while the promise is kept.
    pub(crate) fn update(&mut self, promise: &Promise, seen: &Observation, lag: f64, short: bool) -> (State, String) {
        let silent = seen.completed == 0.0 && seen.depth > 0.0;
        self.silent_seconds = if silent { self.silent_seconds + seen.seconds } else { 0.0 };
        self.short_seconds = if short { self.short_seconds + seen.seconds } else { 0.0 };
        let (state, cause) = self.judge(promise, seen, lag);
        if state < self.state {
            self.better = (self.better.0 + seen.seconds, self.better.1.max(state));
            if self.better.0 < (0.5 * promise.max_lag_seconds).clamp(2.5, 30.0) {
                return (self.state, "recovering".to_owned());
            }
        }
        self.state = if state < self.state { self.better.1 } else { state };
        self.better = Default::default();
        (self.state, if self.state == state { cause } else { "recovering".to_owned() })
    }

    fn judge(&self, promise: &Promise, seen: &Observation, lag: f64) -> (State, String) {
        let within = promise.max_lag_seconds;
        let oldest = seen.oldest_seconds;
        let waited =
            || format!("a message in partition {:?} has waited {oldest:.1} s of {within} s", seen.oldest_partition);
        if oldest > within && self.silent_seconds >= within {
            let consumers = if seen.workers == 0 { "no consumer is connected" } else { "nothing completes" };
            (State::Stalled, format!("{consumers}, and {}", waited()))
        } else if oldest > within {
            (State::Broken, waited())
        } else if seen.refused > 0.0 {
            (State::AtRisk, "producers are being slowed".to_owned())
        } else if self.short_seconds >= promise.startup_seconds + 1.5 * seen.seconds {
            (State::AtRisk, "the load is more than the most workers allowed can take".to_owned())
        } else if oldest > 0.8 * within {
            (State::AtRisk, waited())
        } else if lag > 0.8 * within && oldest > 0.4 * within {
            (State::AtRisk, format!("a new message would wait {lag:.1} s of {within} s"))
        } else {
            (State::Kept, String::new())
        }
    }
}
