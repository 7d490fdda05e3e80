//! The bucket and the whole controller, beside `governor` and a mutex, all on the standard clock.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use freshq_admission::{Bucket, Controller, Decision, Settings};
use governor::clock::MonotonicClock;
use governor::{Quota, RateLimiter};

/// High enough that every call is admitted, and so writes.
const RATE: u32 = 1_000_000_000;

fn measure(criterion: &mut Criterion, name: &str, admit: impl Fn() -> bool + Sync) {
    for threads in [1, 2] {
        let run = |calls| {
            let start = Instant::now();
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| (0..calls).for_each(|_| assert!(black_box(admit()))));
                }
            });
            start.elapsed()
        };
        criterion.bench_function(&format!("{name}, {threads} threads"), |b| b.iter_custom(run));
    }
}

fn limiters(criterion: &mut Criterion) {
    let origin = Instant::now();
    let bucket = Bucket::new(RATE.into(), RATE.into());
    measure(criterion, "bucket", || bucket.try_take(1, origin.elapsed()).is_ok());

    let governor = RateLimiter::direct_with_clock(Quota::per_second(NonZeroU32::new(RATE).unwrap()), MonotonicClock);
    measure(criterion, "governor", || governor.check().is_ok());

    let locked = Mutex::new((f64::from(RATE), Duration::ZERO));
    measure(criterion, "mutex", || {
        let now = origin.elapsed();
        let mut state = locked.lock().unwrap();
        let refill = now.saturating_sub(state.1).as_secs_f64() * f64::from(RATE);
        *state = ((state.0 + refill).min(RATE.into()) - 1.0, now);
        state.0 >= 0.0
    });

    let settings = Settings { max_tokens: RATE.into(), refill_per_second: RATE.into(), ..Settings::default() };
    let controller = Controller::new(settings).unwrap();
    measure(criterion, "controller", || matches!(controller.try_admit(1, origin.elapsed()), Decision::Admitted(_)));
}

criterion_group!(benches, limiters);
criterion_main!(benches);
