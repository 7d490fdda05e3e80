use freshq_freshness::simulate::{self, Policy, Scenario};
use freshq_freshness::{Keeper, Observation, Recent, share};
use freshq_protocol::{Promise, State};

const PROMISE: Promise =
    Promise { max_lag_seconds: 5.0, min_workers: 1, max_workers: 64, startup_seconds: 2.0, backpressure: false };

/// `load` gives the workers' worth of traffic at each share of the way.
fn scenario(promise: Promise, load: fn(f64) -> f64) -> Scenario {
    let mut random = fastrand::Rng::with_seed(7);
    let mut noisy = |mean: f64| mean + mean.sqrt() * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0);
    let arrivals = (0..600).map(|second| noisy(20.0 * load(f64::from(second) / 600.0))).collect();
    Scenario { arrivals, promise, worker_rate: 20.0 }
}

fn busy(workers: u32, completed: f64, depth: f64) -> Observation {
    let busy_seconds = f64::from(workers);
    let arrived = completed;
    let steady = Observation { seconds: 1.0, runnable_partitions: 1000, ..Observation::default() };
    Observation { workers, completed, depth, arrived, busy_seconds, ..steady }
}

#[test]
fn depth_follows_arrivals_and_capacity() {
    let arrivals = [800.0, 1200.0, 1500.0, 900.0, 600.0, 400.0];
    assert_eq!(simulate::depths(&arrivals, 1000.0, 1.0), [0.0, 200.0, 700.0, 600.0, 200.0, 0.0]);
    assert!((simulate::least_capacity(&arrivals, 1.0, 0.7) - 1000.0).abs() < 0.01);
}

#[test]
fn the_law_keeps_the_promise_at_little_more_than_the_work() {
    let loads: [fn(f64) -> f64; 4] = [
        |x| if (0.25..0.65).contains(&x) { 32.0 } else { 8.0 },
        |x| 4.0 + 44.0 * ((x - 0.2) * 10.0).min((0.7 - x) * 10.0).clamp(0.0, 1.0),
        |x| if (x * 3.0).fract() > 0.95 { 32.0 } else { 8.0 },
        |x| 24.0 - 20.0 * (x * std::f64::consts::TAU).cos(),
    ];
    for load in loads {
        let scenario = scenario(PROMISE, load);
        let outcome = simulate::run(&scenario, Policy::Autoscale);
        let cost = outcome.worker_seconds / (scenario.arrivals.iter().sum::<f64>() / 20.0);
        assert!(outcome.late_share < 0.01 && cost < 1.15, "late {}, cost {cost}", outcome.late_share);
    }
}

#[test]
fn backpressure_keeps_what_it_admits_fresh_and_lets_a_short_burst_pass() {
    let overload = |x| if (0.25..0.45).contains(&x) { 96.0 } else { 16.0 };
    let gated = Promise { backpressure: true, ..PROMISE };
    assert!(simulate::run(&scenario(PROMISE, overload), Policy::Autoscale).late_share > 0.3);
    let outcome = simulate::run(&scenario(gated, overload), Policy::Autoscale);
    assert!(outcome.late_share < 0.01 && (0.15..0.25).contains(&outcome.refused_share), "{}", outcome.late_share);
    let burst = scenario(gated, |x| if (0.5..0.501).contains(&x) { 80.0 } else { 16.0 });
    assert_eq!(simulate::run(&burst, Policy::Autoscale).refused_share, 0.0);
}

#[test]
fn a_gradual_overload_is_at_risk_before_it_is_broken_and_does_not_flap() {
    let mut keeper = Keeper::default();
    let rising = (0..40).map(|second| f64::from(second) * 0.15);
    let hovering = (0..20).map(|second| if second % 2 == 0 { 4.9 } else { 5.1 });
    let mut state = |oldest_seconds| {
        keeper
            .observe(
                &PROMISE,
                &Observation { oldest_seconds, ..busy(4, 80.0, 80.0 * oldest_seconds) },
                &Recent::default(),
            )
            .verdict
            .state
    };
    let mut states: Vec<_> = rising.chain(hovering).chain([0.0; 5]).map(&mut state).collect();
    states.dedup();
    assert_eq!(states, [State::Kept, State::AtRisk, State::Broken, State::Kept]);
}

#[test]
fn growth_stops_when_throughput_does_not_follow() {
    let mut keeper = Keeper::default();
    let mut workers = 4;
    let promise = Promise { max_workers: 1000, ..PROMISE };
    for second in 1..30 {
        let seen = Observation { arrived: 100.0, ..busy(workers, 80.0, 20.0 * f64::from(second)) };
        workers = keeper.observe(&promise, &seen, &Recent::default()).verdict.desired_workers;
    }
    assert!(workers < 40, "{workers}");
}

#[test]
fn a_group_scales_to_zero_only_when_idle_and_wakes_for_one_message() {
    let mut keeper = Keeper::default();
    let promise = Promise { min_workers: 0, ..PROMISE };
    let mut desired = |seen: Observation| keeper.observe(&promise, &seen, &Recent::default()).verdict.desired_workers;
    assert!(desired(busy(2, 40.0, 1.0)) > 0);
    assert_eq!((0..30).map(|_| desired(busy(0, 0.0, 0.0))).last(), Some(0));
    assert_eq!(desired(busy(0, 0.0, 1.0)), 1);
}

#[test]
fn shares_add_up() {
    assert_eq!([0, 1, 2].map(|rank| share(7, 3, rank)), [3, 2, 2]);
}
