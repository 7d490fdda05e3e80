//! What goes wrong only when tasks run on several threads at once, which the simulation's never do.

use std::sync::Arc;
use std::time::Duration;

use freshq_engine::model::{Frame, Subscription};
use freshq_engine::storage::MemoryStorage;
use freshq_engine::{Engine, Message, Pop, PopLimits, Settings, Source, Terms};
use tokio::task::JoinSet;
use uuid::Uuid;

const TENANT: Uuid = Uuid::nil();

async fn start_with_one_message() -> Engine {
    let settings = Settings {
        dedup_cache_bytes: 1 << 20,
        lease_cache_bytes: 1 << 20,
        segment_cache_bytes: 1 << 20,
        buffer_bytes: 64 << 20,
        max_parked_pops: 10,
    };
    let engine = Engine::start(Arc::new(MemoryStorage::default()), settings).await.unwrap();
    let frame = Frame { transaction_id: b"only", ..Frame::default() };
    engine.push(&[Message { tenant: TENANT, queue: "q", partition: "p", frame }]).await.unwrap();
    engine
}

async fn gets_a_message(engine: &Engine, group: &str) -> bool {
    let pop = Pop {
        tenant: TENANT,
        source: Source::Queue("q"),
        group,
        subscription: Subscription::All,
        wanted: PopLimits::new(1, 1),
        terms: Terms::Lease { seconds: None },
        wait: Duration::ZERO,
        most_unordered: None,
        counts_as_worker: false,
    };
    engine.pop(&pop).await.unwrap().is_some()
}

/// Another thread reads a new group's backlog, and may finish at any step of the pop.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_first_pop_of_a_group_is_never_empty_if_it_has_a_backlog() {
    let mut brokers = JoinSet::new();
    for _ in 0..8 {
        brokers.spawn(async {
            for _ in 0..100 {
                let engine = start_with_one_message().await;
                for group in 0..20 {
                    assert!(gets_a_message(&engine, &group.to_string()).await);
                }
            }
        });
    }
    brokers.join_all().await;
}
