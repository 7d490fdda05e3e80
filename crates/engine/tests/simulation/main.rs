//! Three engines share the storage in memory, on one thread and under a clock that only moves when all are waiting.
//! For a few seconds their statements are slow, refused, lost or late; engines crash, rows are locked, and the storage
//! fails over and loses commits. Meanwhile clients act out stories, and each story checks what its clients were told.
//!
//! Everything follows from a seed. `SEEDS=7..8` replays one, and `SEEDS=0..100000` with `--release` runs many.

mod client;
mod faults;
mod network;
mod stored;
mod stories;
mod world;

use std::cell::Cell;
use std::ops::Range;
use std::panic;
use std::time::Duration;

use tokio::task::LocalSet;
use tokio::time::{Instant, timeout};

use world::World;

const USUAL_SEEDS: Range<u64> = 0..300;
/// In simulated time. A story that takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(300);

/// Two runs that differed at any step would hardly agree on these.
#[derive(Debug, PartialEq)]
struct Fingerprint {
    took: Duration,
    next_random_number: u64,
}

fn simulate(seed: u64) -> Fingerprint {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let began = Instant::now();
        let world = World::start().await;
        tokio::task::spawn_local(faults::cause(world.clone()));
        timeout(PATIENCE, stories::tell_some(&world)).await.expect("the stories never came to an end");
        Fingerprint { took: began.elapsed(), next_random_number: fastrand::u64(..) }
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let (first, end) = text.split_once("..").expect("SEEDS is a range, such as 7..8");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_guarantee_holds_through_faults() {
    // An engine survives a panic in one of its tasks, so no client would show it.
    thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
    let fails = |seed: &u64| {
        drop(panic::catch_unwind(|| simulate(*seed)));
        HAS_PANICKED.take()
    };
    let failed: Vec<u64> = seeds().filter(fails).take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn a_seed_replays() {
    for seed in 0..20 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
    assert_ne!(simulate(0), simulate(1));
}
