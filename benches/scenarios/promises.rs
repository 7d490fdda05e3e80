//! A 5 s promise on the live broker, with workers that take 2 s to start and handlers that sleep.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshq_client::{Client, Message, Outgoing};
use freshq_protocol::{GroupStatus, PromiseRequest, State};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{interval, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::start;

const PROMISE: f64 = 5.0;
const STARTUP: Duration = Duration::from_secs(2);
const HANDLER: Duration = Duration::from_millis(500);
const MAX_WORKERS: u32 = 64;
const SECONDS: f64 = 150.0;
const TICK: f64 = 0.25;

/// The workers' worth of load, from the share of the run that has passed.
type Trace = fn(f64) -> f64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Promise,
    Backpressure,
    FixedPeak,
    /// A worker for each five waiting messages, and no shrinking for 30 s.
    DepthThreshold,
}

#[derive(Default)]
struct Tally {
    offered: f64,
    refused: f64,
    completed: f64,
    late: f64,
    worker_seconds: f64,
    states: Vec<State>,
}

pub(crate) async fn run() {
    let (_postgres, broker) = start().await;
    let traces: [(&str, Trace); 4] = [
        ("step", |x| if (0.25..0.65).contains(&x) { 32.0 } else { 8.0 }),
        ("ramp", |x| 4.0 + 44.0 * ((x - 0.1) * 4.0).min((0.9 - x) * 4.0).clamp(0.0, 1.0)),
        ("spike", |x| if (0.5..0.567).contains(&x) { 48.0 } else { 8.0 }),
        ("wave", |x| 24.0 - 20.0 * (TAU * x).cos()),
    ];
    let policies = [Policy::Promise, Policy::FixedPeak, Policy::DepthThreshold];
    let mut runs: Vec<_> =
        traces.iter().flat_map(|(name, trace)| policies.map(|policy| (*name, *trace, policy))).collect();
    runs.push(("1.5× overload", |_| 1.5 * f64::from(MAX_WORKERS), Policy::Backpressure));
    runs.push(("gradual overload", |x| 40.0 + 40.0 * x, Policy::Promise));
    let tallies = join_all(
        runs.iter().map(|(name, trace, policy)| play(broker.client(), format!("{name} {policy:?}"), *trace, *policy)),
    );
    for (tally, (name, _, policy)) in tallies.await.into_iter().zip(&runs) {
        let Tally { offered, refused, completed, late, worker_seconds, states } = tally;
        let cost = worker_seconds / (completed * HANDLER.as_secs_f64());
        let late = 100.0 * late / completed;
        let refused = 100.0 * refused / offered;
        let busy = 100.0 / cost;
        let policy = format!("{policy:?}");
        println!(
            "{name:<17}{policy:<15}{late:>6.2}% late {refused:>5.1}% refused {cost:>5.2}× the work {busy:>3.0}% busy {states:?}"
        );
    }
}

async fn play(client: Client, queue: String, trace: Trace, policy: Policy) -> Tally {
    let promise = PromiseRequest {
        max_lag_seconds: PROMISE,
        min_workers: Some(1),
        max_workers: Some(MAX_WORKERS),
        startup_seconds: Some(STARTUP.as_secs_f64()),
        backpressure: Some(policy == Policy::Backpressure),
    };
    client.set_promise(&queue, "g", promise).await.unwrap();
    let tally = Arc::<Mutex<Tally>>::default();
    let origin = Instant::now();
    let mut random = fastrand::Rng::with_seed(1);
    let hire = |startup| worker(&client, &queue, startup, origin, tally.clone());
    let first = (trace(0.0) as u32).min(MAX_WORKERS);
    let peak = (0..1000).map(|x| trace(f64::from(x) / 1e3)).fold(0.0, f64::max);
    let mut workers: Vec<_> = (0..first).map(|_| hire(Duration::ZERO)).collect();
    let mut ticks = interval(Duration::from_secs_f64(TICK));
    let mut recent_depths = Vec::new();
    for tick in 0.. {
        ticks.tick().await;
        let progress = f64::from(tick) * TICK / SECONDS;
        // Poisson arrivals, each with a key of its own.
        let mut room = if progress < 1.0 { trace(progress) * TICK / HANDLER.as_secs_f64() } else { 0.0 };
        let mut arrivals = Vec::new();
        while (room += (1.0 - random.f64()).ln(), room > 0.0).1 {
            arrivals.push(
                Outgoing::json(&origin.elapsed().as_secs_f64()).unwrap().partition(random.u16(..5000).to_string()),
            );
        }
        let refusals =
            join_all(arrivals.chunks(4).map(async |some| client.push(&queue, some).await.map_or(some.len(), |_| 0)))
                .await;
        let GroupStatus { figures, verdict, .. } = client.promise(&queue, "g").await.unwrap();
        let verdict = verdict.unwrap();
        recent_depths.push(figures.depth);
        let wanted = match policy {
            Policy::FixedPeak => peak.ceil() as u32,
            // Until it has been measured, the promise asks for its minimum.
            _ if progress * SECONDS < 3.0 => first,
            Policy::DepthThreshold => {
                recent_depths.iter().rev().take((30.0 / TICK) as usize).max().unwrap().div_ceil(5) as u32
            }
            _ => verdict.desired_workers,
        };
        workers.resize_with(wanted.clamp(1, MAX_WORKERS) as usize, || hire(STARTUP));
        let mut tally = tally.lock();
        tally.offered += arrivals.len() as f64;
        tally.refused += refusals.iter().sum::<usize>() as f64;
        if tally.states.last() != Some(&verdict.state) {
            tally.states.push(verdict.state);
        }
        if progress >= 1.0 && figures.depth == 0 {
            break;
        }
    }
    drop(workers);
    crate::support::eventually("the workers have left", async || Arc::strong_count(&tally) == 1).await;
    std::mem::take(&mut tally.lock())
}

/// A process with one worker. It is paid for from now until it has drained.
fn worker(client: &Client, queue: &str, startup: Duration, origin: Instant, tally: Arc<Mutex<Tally>>) -> DropGuard {
    let stop = CancellationToken::new();
    let hired = Instant::now();
    let shared = tally.clone();
    let handler = move |message: Message| {
        let tally = shared.clone();
        async move {
            sleep(HANDLER).await;
            let mut tally = tally.lock();
            tally.completed += 1.0;
            tally.late +=
                f64::from(u8::from(origin.elapsed().as_secs_f64() - message.json::<f64>().unwrap() > PROMISE));
        }
    };
    let consumer = client.consumer(queue, "g").from_start();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        if stop.run_until_cancelled(sleep(startup)).await.is_some() {
            consumer.run(handler, stop.cancelled()).await.unwrap();
        }
        tally.lock().worker_seconds += hired.elapsed().as_secs_f64();
    });
    guard
}
