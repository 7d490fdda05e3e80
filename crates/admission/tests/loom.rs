//! Every interleaving of the atomics. Run with `RUSTFLAGS="--cfg freshq_loom"`.
#![cfg(freshq_loom)]

use std::time::Duration;

use freshq_admission::{Bucket, Controller, Decision, Settings};
use loom::sync::Arc;

const START: Duration = Duration::ZERO;

/// Runs `step` on two threads at once, and returns how many of them said true.
fn race<T: Send + Sync + 'static>(shared: &Arc<T>, step: fn(&T) -> bool) -> u64 {
    let theirs = shared.clone();
    let other = loom::thread::spawn(move || step(&theirs));
    u64::from(step(shared)) + u64::from(other.join().unwrap())
}

#[test]
fn the_last_token_is_taken_once() {
    loom::model(|| assert_eq!(race(&Arc::new(Bucket::new(1, 1.0)), |bucket| bucket.try_take(1, START).is_ok()), 1));
}

#[test]
fn each_ticket_resolves_once() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let settings = Settings { max_tokens: 1, ring_capacity: 1, ..Settings::default() };
        let controller = Arc::new(Controller::new(settings).unwrap());
        drop(controller.try_admit(1, START));
        let admitted = race(&controller, |controller| match controller.try_admit(1, START) {
            Decision::Waiting(ticket) => matches!(ticket.poll(Duration::from_secs(1)), Decision::Admitted(_)),
            decision => matches!(decision, Decision::Admitted(_)),
        });
        let stats = controller.stats(START);
        assert!(admitted <= 1);
        assert_eq!((stats.admitted, stats.waiting), (1 + admitted, 0));
        assert_eq!(stats.admitted + stats.spilled + stats.cancelled, 3);
    });
}

#[test]
fn a_single_probe_slot_is_given_once() {
    loom::model(|| {
        let controller = Arc::new(Controller::new(Settings { half_open_probes: 1, ..Settings::default() }).unwrap());
        controller.trip(START);
        let probe = |controller: &Controller| {
            let decision = std::mem::ManuallyDrop::new(controller.try_admit(1, Duration::from_secs(30)));
            matches!(*decision, Decision::Admitted(_))
        };
        assert_eq!(race(&controller, probe), 1);
    });
}
