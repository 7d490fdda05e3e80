use freshq_protocol::{Promise, State, Verdict};

use crate::alarm::{Alarm, Signs};
use crate::gate::Gate;
use crate::history::Recent;
use crate::lag::{Rates, lag_seconds};
use crate::law::Law;
use crate::observation::Observation;

/// Watches over one group's promise.
#[derive(Clone, Debug, Default)]
pub struct Keeper {
    law: Law,
    alarm: Alarm,
    rates: Rates,
}

/// What a keeper makes of one period.
#[derive(Clone, Debug)]
pub struct Response {
    pub verdict: Verdict,
    /// It is there if the promise asks for backpressure.
    pub gate: Option<Gate>,
    /// Whether more workers have brought no more throughput.
    pub is_on_plateau: bool,
}

impl Keeper {
    /// Takes over from a keeper that had announced `state`.
    pub fn resume(state: State) -> Self {
        Self { alarm: Alarm::new(state), ..Self::default() }
    }

    /// `recent` includes what was `seen`.
    pub fn observe(&mut self, promise: &Promise, seen: &Observation, recent: &Recent) -> Response {
        self.rates.observe(seen);
        let advice = self.law.advise(promise, seen);
        let lag = lag_seconds(seen.depth, self.rates.throughput, seen.oldest_seconds);
        let judged = self.alarm.update(&Signs { promise, seen, recent, lag, needs_more_than_most: advice.short });
        let parts = [judged.reason, advice.reason, Self::caveat(promise).unwrap_or_default()];
        let verdict = Verdict {
            state: judged.state,
            reason: parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "),
            desired_workers: advice.workers,
            on_time_share: recent.on_time_share(promise.max_lag_seconds, seen.depth, seen.oldest_seconds),
        };
        let gate = promise.backpressure.then(|| Gate::new(promise, seen, advice.workers, self.law.worker_rate()));
        Response { verdict, gate, is_on_plateau: advice.is_on_plateau }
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
                "adding a worker takes {react} s, longer than the promise, so keep a warm minimum: set the fewest \
                 workers for the peak load"
            )
        })
    }
}
