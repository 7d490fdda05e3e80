//! What goes wrong only when tasks run on several threads at once, which the simulation's never do.

mod support;

use std::sync::Arc;
use std::time::Duration;

use freshq_engine::model::{Frame, NewQueue, Subscription};
use freshq_engine::storage::MemoryStorage;
use freshq_engine::{Engine, Message, Pop, PopLimits, Source, Terms};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::support::SETTINGS;

const TENANT: Uuid = Uuid::nil();

async fn start() -> Engine {
    Engine::start(Arc::new(MemoryStorage::default()), SETTINGS).await.unwrap()
}

async fn push(engine: &Engine, id: &str) {
    let frame = Frame { transaction_id: id.as_bytes(), ..Frame::default() };
    engine.push(&[Message { tenant: TENANT, queue: "q", partition: "p", frame }]).await.unwrap();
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
                let engine = start().await;
                push(&engine, "only").await;
                for group in 0..20 {
                    assert!(gets_a_message(&engine, &group.to_string()).await);
                }
            }
        });
    }
    brokers.join_all().await;
}

/// A claim's messages must not count as both taken and reserved, or they would hide as many of the last ones.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn as_many_pops_as_an_unordered_queue_has_messages_all_get_one() {
    const WORKERS: usize = 8;
    const POPS_EACH: usize = 2;
    for _ in 0..300 {
        let engine = Arc::new(start().await);
        engine.configure(&NewQueue { ordered: false, ..NewQueue::listed(TENANT, "q") }).await.unwrap();
        for id in 0..WORKERS * POPS_EACH {
            push(&engine, &id.to_string()).await;
        }
        let mut workers = JoinSet::new();
        for _ in 0..WORKERS {
            let engine = engine.clone();
            workers.spawn(async move {
                for _ in 0..POPS_EACH {
                    assert!(gets_a_message(&engine, "g").await);
                }
            });
        }
        workers.join_all().await;
    }
}
