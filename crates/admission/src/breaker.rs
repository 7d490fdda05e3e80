//! The circuit breaker. Its whole state is one word, so every change is one compare-and-swap.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::{AtomicU64, Settings};

const WINDOW_SECONDS: u64 = 10;
const OUTCOMES_NEEDED: u64 = 20;
/// What a caller is told while every probe is out.
const PROBE_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    Closed,
    HalfOpen,
    Open,
}

/// Counts the changes of state, so that an outcome from an earlier state can be told apart.
pub(crate) type Era = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Closed,
    Open { until_millis: u64 },
    HalfOpen { out: u16, passed: u16 },
}

/// From the top: 16 bits of era, 2 of phase, 46 of detail.
fn pack(era: Era, phase: Phase) -> u64 {
    u64::from(era) << 48
        | match phase {
            Phase::Closed => 0,
            Phase::Open { until_millis } => 1 << 46 | until_millis.min((1 << 46) - 1),
            Phase::HalfOpen { out, passed } => 2 << 46 | u64::from(out) << 16 | u64::from(passed),
        }
}

fn unpack(word: u64) -> (Era, Phase) {
    let phase = match word >> 46 & 3 {
        0 => Phase::Closed,
        1 => Phase::Open { until_millis: word & ((1 << 46) - 1) },
        _ => Phase::HalfOpen { out: (word >> 16) as u16, passed: word as u16 },
    };
    ((word >> 48) as Era, phase)
}

#[derive(Debug)]
pub(crate) struct Breaker {
    word: AtomicU64,
    /// One word a second. From the top: 16 bits that stamp the second, 24 of outcomes, 24 of failures.
    window: [AtomicU64; WINDOW_SECONDS as usize],
    settings: Settings,
}

const COUNT_MAX: u64 = (1 << 24) - 1;

impl Breaker {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { word: AtomicU64::new(0), window: std::array::from_fn(|_| AtomicU64::new(0)), settings }
    }

    fn update(&self, change: impl Fn(Era, Phase) -> Option<(Era, Phase)>) -> Result<(Era, Phase), (Era, Phase)> {
        let step = |word| {
            let (era, phase) = unpack(word);
            change(era, phase).map(|(era, phase)| pack(era, phase))
        };
        self.word.fetch_update(SeqCst, SeqCst, step).map(unpack).map_err(unpack)
    }

    /// Lets a request through, or says how long to stay away.
    #[inline]
    pub(crate) fn enter(&self, now: Duration) -> Result<Era, Duration> {
        let entered = self.update(|era, phase| match phase {
            Phase::Open { until_millis } if now.as_millis() as u64 >= until_millis => {
                Some((era.wrapping_add(1), Phase::HalfOpen { out: 1, passed: 0 }))
            }
            Phase::HalfOpen { out, passed } if out + passed < self.settings.half_open_probes => {
                Some((era, Phase::HalfOpen { out: out + 1, passed }))
            }
            _ => None,
        });
        match entered {
            Ok((era, Phase::Open { .. })) => Ok(era.wrapping_add(1)),
            Ok((era, _)) | Err((era, Phase::Closed)) => Ok(era),
            Err((_, Phase::Open { until_millis })) => Err(Duration::from_millis(until_millis).saturating_sub(now)),
            Err((_, Phase::HalfOpen { .. })) => Err(PROBE_WAIT),
        }
    }

    /// For a request that ends without an outcome: returns its probe slot, if it had one.
    #[inline]
    pub(crate) fn leave(&self, entered: Era) {
        let _ = self.update(|era, phase| match phase {
            Phase::HalfOpen { out, passed } if era == entered => Some((era, Phase::HalfOpen { out: out - 1, passed })),
            _ => None,
        });
    }

    pub(crate) fn record(&self, entered: Era, failed: bool, now: Duration) {
        let (era, phase) = unpack(self.word.load(SeqCst));
        if era != entered || (phase == Phase::Closed && !self.count(failed, now)) {
            return;
        }
        let _ = self.update(|era, phase| match phase {
            _ if era != entered => None,
            _ if failed => Some(self.opened(era, now)),
            Phase::HalfOpen { passed, .. } if passed + 1 == self.settings.half_open_probes => {
                self.window.iter().for_each(|second| second.store(0, Relaxed));
                Some((era.wrapping_add(1), Phase::Closed))
            }
            Phase::HalfOpen { out, passed } => Some((era, Phase::HalfOpen { out: out - 1, passed: passed + 1 })),
            _ => None,
        });
    }

    pub(crate) fn record_spill(&self, now: Duration) {
        if let (era, Phase::Closed) = unpack(self.word.load(SeqCst)) {
            self.record(era, true, now);
        }
    }

    pub(crate) fn trip(&self, now: Duration) {
        let is_open = |phase| matches!(phase, Phase::Open { until_millis } if until_millis > now.as_millis() as u64);
        let _ = self.update(|era, phase| (!is_open(phase)).then(|| self.opened(era, now)));
    }

    fn opened(&self, era: Era, now: Duration) -> (Era, Phase) {
        (era.wrapping_add(1), Phase::Open { until_millis: (now + self.settings.recovery_timeout).as_millis() as u64 })
    }

    /// Adds an outcome to the window, and says whether failures have now reached the threshold.
    fn count(&self, failed: bool, now: Duration) -> bool {
        let stamp = now.as_secs() as u16;
        let _ = self.window[(now.as_secs() % WINDOW_SECONDS) as usize].fetch_update(Relaxed, Relaxed, |word| {
            let word = if (word >> 48) as u16 == stamp { word } else { u64::from(stamp) << 48 };
            (word >> 24 & COUNT_MAX < COUNT_MAX).then(|| word + (1 << 24) + u64::from(failed))
        });
        if !failed {
            return false;
        }
        let words = self.window.iter().map(|second| second.load(Relaxed));
        let recent = words.filter(|word| u64::from(stamp.wrapping_sub((word >> 48) as u16)) < WINDOW_SECONDS);
        let (all, failures) =
            recent.fold((0, 0), |sum, word| (sum.0 + (word >> 24 & COUNT_MAX), sum.1 + (word & COUNT_MAX)));
        all >= OUTCOMES_NEEDED && failures as f64 >= self.settings.failure_threshold * all as f64
    }

    pub(crate) fn state(&self, now: Duration) -> BreakerState {
        match unpack(self.word.load(SeqCst)).1 {
            Phase::Closed => BreakerState::Closed,
            Phase::Open { until_millis } if until_millis > now.as_millis() as u64 => BreakerState::Open,
            _ => BreakerState::HalfOpen,
        }
    }
}
