//! Admission control without a lock.
//!
//! A [`Controller`] has three stages: a token [`Bucket`] limits the rate, a ring of tickets absorbs
//! bursts, and a circuit breaker protects what is behind. It is handed `now`, the time since any
//! fixed origin, and does no IO. [`Admission`] is its async front, and the `tower` feature makes
//! that a layer. [`Vegas`] finds a limit for work in flight.
//!
//! ```
//! use std::time::Duration;
//! use freshq_admission::{Controller, Decision, Settings};
//!
//! let controller = Controller::new(Settings::default())?;
//! let now = Duration::ZERO;
//! let Decision::Admitted(permit) = controller.try_admit(100, now) else { panic!("the bucket starts full") };
//! permit.success(now);
//! assert!(matches!(controller.try_admit(1, now), Decision::Waiting(_)));
//! # Ok::<(), freshq_admission::InvalidSetting>(())
//! ```

mod breaker;
mod bucket;
mod controller;
mod front;
#[cfg(feature = "tower")]
mod layer;
mod ring;
mod settings;
mod vegas;

#[cfg(freshq_loom)]
use loom::sync::atomic::AtomicU64;
#[cfg(not(freshq_loom))]
use std::sync::atomic::AtomicU64;

pub use breaker::BreakerState;
pub use bucket::Bucket;
pub use controller::{Controller, Decision, Permit, Refusal, Stats, Ticket};
pub use front::Admission;
#[cfg(feature = "tower")]
pub use layer::{AdmissionLayer, AdmissionService, LayerError};
pub use settings::{InvalidSetting, Settings};
pub use vegas::Vegas;

fn nanos(time: std::time::Duration) -> u64 {
    time.as_secs().saturating_mul(1_000_000_000).saturating_add(u64::from(time.subsec_nanos()))
}
