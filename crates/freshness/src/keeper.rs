use freshq_protocol::{Promise, State, Verdict};

use crate::alarm::Alarm;
use crate::law::Law;
use crate::{Gate, Observation, Rates, lag_seconds};

/// Watches over one group's promise.
#[derive(Clone, Debug, Default)]
pub struct Keeper {
    law: Law,
    alarm: Alarm,
    rates: Rates,
    /// Completions and the late ones among them, fading over a minute.
    completed: f64,
    late: f64,
}

impl Keeper {
    /// Takes over from a keeper that had announced `state`.
    pub fn resume(state: State) -> Self {
        Self { alarm: Alarm::new(state), ..Self::default() }
    }

    /// The gate is there if the promise asks for backpressure.
    pub fn observe(&mut self, promise: &Promise, seen: &Observation) -> (Verdict, Option<Gate>) {
        self.rates.observe(seen);
        let fade = (-seen.seconds / 60.0).exp();
        self.completed = self.completed * fade + seen.completed;
        self.late = self.late * fade + seen.late;

        let advice = self.law.advise(promise, seen);
        let lag = lag_seconds(seen.depth, self.rates.throughput, seen.oldest_seconds);
        let (state, cause) = self.alarm.update(promise, seen, lag, advice.short);
        let parts = [cause, advice.reason, Self::caveat(promise).unwrap_or_default()];
        let verdict = Verdict {
            state,
            reason: parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "),
            desired_workers: advice.workers,
            on_time_share: if self.completed < 0.5 { 1.0 } else { (1.0 - self.late / self.completed).max(0.0) },
        };
        (verdict, promise.backpressure.then(|| Gate::new(promise, seen, advice.workers, self.law.worker_rate())))
    }

    /// Nobody is to be called, and no worker started, for a group that was stopped on purpose.
    pub fn while_paused(promise: &Promise) -> Verdict {
        let reason = "it is paused, so its promise is not watched".to_owned();
        Verdict { state: State::Kept, reason, desired_workers: promise.min_workers, on_time_share: 1.0 }
    }

    /// Why scaling alone cannot keep this promise, if so. Workers are counted once a second.
    pub fn caveat(promise: &Promise) -> Option<String> {
        let react = promise.startup_seconds + 1.0;
        (react > promise.max_lag_seconds).then(|| {
            format!(
                "adding a worker takes {react} s, longer than the promise, so keep a warm minimum: set minWorkers for \
                 the peak load"
            )
        })
    }
}
