#![cfg(not(freshq_loom))]

use std::sync::Arc;
use std::time::Duration;

use freshq_admission::{
    Admission, BreakerState, Bucket, Controller, Decision, Permit, Refusal, Settings, Stats, Vegas,
};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn accounted(stats: Stats) -> u64 {
    stats.admitted + stats.rejected + stats.spilled + stats.expired + stats.cancelled + stats.waiting
}

fn permit(controller: &Controller, now: Duration) -> Permit<'_> {
    match controller.try_admit(1, now) {
        Decision::Admitted(permit) => permit,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_request_is_accounted_for_and_none_overtakes_or_overspends() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = Settings {
            max_tokens: random.u64(5..40),
            refill_per_second: random.u64(10..500) as f64,
            ring_capacity: random.usize(..12),
            max_wait: millis(random.u64(..400)),
            recovery_timeout: millis(50),
            ..Settings::default()
        };
        let controller = Controller::new(settings).unwrap();
        let mut now = Duration::ZERO;
        let mut tickets = Vec::new();
        let mut admitted = Vec::new();
        for number in 1..=400 {
            now += millis(random.u64(..8));
            let cost = random.u64(1..7);
            let mut decisions = vec![(number, cost, controller.try_admit(cost, now))];
            for (number, cost, ticket) in std::mem::take(&mut tickets) {
                if random.u8(..40) > 0 {
                    decisions.push((number, cost, freshq_admission::Ticket::poll(ticket, now)));
                }
            }
            decisions.sort_by_key(|(number, ..)| *number);
            for (number, cost, decision) in decisions {
                match decision {
                    Decision::Admitted(permit) => {
                        admitted.push((number, cost, now));
                        permit.success(now);
                    }
                    Decision::Waiting(ticket) => tickets.push((number, cost, ticket)),
                    Decision::Refused(_) => {}
                }
            }
            assert_eq!(accounted(controller.stats(now)), number, "seed {seed}");
        }
        assert_eq!(controller.stats(now).admitted, admitted.len() as u64);
        assert!(admitted.is_sorted_by_key(|(number, ..)| *number), "seed {seed}");
        for (start, (_, _, from)) in admitted.iter().enumerate() {
            let mut spent = 0;
            for (_, cost, at) in &admitted[start..] {
                spent += cost;
                let allowed = settings.max_tokens as f64 + settings.refill_per_second * (*at - *from).as_secs_f64();
                assert!(spent as f64 <= allowed + 1e-6, "seed {seed}");
            }
        }
    }
}

#[test]
fn threads_spend_the_burst_exactly_once() {
    let settings = Settings { max_tokens: 10_000, ring_capacity: 2, failure_threshold: 1.0, ..Settings::default() };
    let controller = Controller::new(settings).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..20_000 {
                    match controller.try_admit(1, Duration::ZERO) {
                        Decision::Waiting(ticket) => drop(ticket.poll(Duration::ZERO)),
                        Decision::Admitted(permit) => permit.success(Duration::ZERO),
                        Decision::Refused(_) => {}
                    }
                }
            });
        }
    });
    let stats = controller.stats(Duration::ZERO);
    assert_eq!((stats.admitted, stats.waiting, accounted(stats)), (10_000, 0, 80_000));
}

#[test]
fn a_full_ring_evicts_its_oldest_ticket() {
    let controller = Controller::new(Settings { max_tokens: 1, ring_capacity: 2, ..Settings::default() }).unwrap();
    drop(permit(&controller, Duration::ZERO));
    let tickets = [(); 3].map(|()| controller.try_admit(1, Duration::ZERO));
    let outcomes = tickets.map(|decision| match decision {
        Decision::Waiting(ticket) => ticket.poll(millis(20)),
        other => panic!("{other:?}"),
    });
    use Decision::{Admitted, Refused, Waiting};
    assert!(matches!(outcomes, [Refused(Refusal::Evicted { .. }), Admitted(_), Waiting(_)]));
    assert!(matches!(controller.try_admit(2, millis(20)), Refused(Refusal::TooLarge { max_tokens: 1 })));
}

#[test]
fn the_breaker_opens_probes_and_closes() {
    let controller = Controller::new(Settings { half_open_probes: 2, ..Settings::default() }).unwrap();
    let state = |now| controller.stats(now).breaker;
    let start = Duration::ZERO;
    let later = millis(30_000);
    let last = millis(60_000);
    let from_before = permit(&controller, start);
    for round in 0..10 {
        assert_eq!(state(start), BreakerState::Closed, "round {round}");
        permit(&controller, start).success(start);
        permit(&controller, start).failure(start);
    }
    let refusal = Refusal::BreakerOpen { retry_after: millis(29_000) };
    assert!(matches!(controller.try_admit(1, millis(1000)), Decision::Refused(r) if r == refusal));

    let first = permit(&controller, later);
    let second = permit(&controller, later);
    assert!(matches!(controller.try_admit(1, later), Decision::Refused(_)));
    from_before.failure(later);
    assert_eq!(state(later), BreakerState::HalfOpen);
    drop(first);
    permit(&controller, later).success(later);
    second.failure(later);
    assert_eq!(state(later), BreakerState::Open);

    permit(&controller, last).success(last);
    permit(&controller, last).success(last);
    assert_eq!(state(last), BreakerState::Closed);
}

#[test]
fn the_rate_can_change_while_it_runs() {
    let bucket = Bucket::new(10, 1.0);
    bucket.reset(100, 1000.0, -50.0, Duration::ZERO);
    assert_eq!(bucket.try_take(10, Duration::ZERO), Err(Refusal::RateLimited { retry_after: millis(60) }));
    assert_eq!(bucket.try_take(10, millis(60)), Ok(()));
}

#[test]
fn an_admission_allocates_nothing() {
    let controller = Controller::new(Settings::default()).unwrap();
    let used = allocation_counter::measure(|| {
        for _ in 0..1000 {
            if let Decision::Admitted(permit) = controller.try_admit(1, Duration::ZERO) {
                permit.success(Duration::ZERO);
            }
        }
    });
    assert_eq!(used.count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn tickets_move_when_tokens_are_due_with_no_other_request() {
    let admission = Arc::new(Admission::new(Settings { max_tokens: 1, ..Settings::default() }).unwrap());
    let wait = |admission: Arc<Admission>| async move { admission.admit(1).await.map(|_| admission.now()) };
    let waiters: Vec<_> = (0..5).map(|_| tokio::spawn(wait(admission.clone()))).collect();
    for (turn, waiter) in (0..).zip(waiters) {
        assert_eq!(waiter.await.unwrap(), Ok(millis(20 * turn)));
    }
}

#[cfg(feature = "tower")]
#[tokio::test(start_paused = true)]
async fn the_layer_sheds_requests_to_a_failing_service() {
    use std::task::{Context, Poll};

    use freshq_admission::{AdmissionLayer, LayerError};
    use tower_layer::Layer;
    use tower_service::Service;

    #[derive(Clone)]
    struct Failing;

    impl Service<()> for Failing {
        type Response = ();
        type Error = &'static str;
        type Future = std::future::Ready<Result<(), &'static str>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, (): ()) -> Self::Future {
            std::future::ready(Err("down"))
        }
    }

    let mut service = AdmissionLayer::new(Arc::new(Admission::new(Settings::default()).unwrap())).layer(Failing);
    for _ in 0..20 {
        assert_eq!(service.call(()).await, Err(LayerError::Inner("down")));
    }
    assert!(matches!(service.call(()).await, Err(LayerError::Refused(Refusal::BreakerOpen { .. }))));
}

#[test]
fn vegas_settles_near_what_the_server_can_run_at_once() {
    for parallel in [1, 4, 8] {
        let mut vegas = Vegas::new(64);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let size = random.u32(1..50);
            let slowdown = (vegas.limit() as f64 / parallel as f64).max(1.0);
            vegas.observe((millis(1) * size).mul_f64(slowdown), f64::from(size), vegas.limit() + 1);
        }
        assert!((parallel..=parallel + 1).contains(&vegas.limit()), "{parallel}: {vegas:?}");
    }
}
