//! Wake-ups are few, both between engines and for parked pops. Peers must still find each commit well before their next
//! poll. The clock is simulated, and the storage answers at once.

mod support;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::model::{Frame, NewQueue, Subscription};
use freshq_engine::storage::MemoryStorage;
use freshq_engine::{Delayed, Engine, Message, Pop, PopLimits, Source, Terms};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::support::SETTINGS;

const MILLISECOND: Duration = Duration::from_millis(1);
/// Parked pops make an engine poll each 50 ms.
const BEFORE_THE_NEXT_POLL: Duration = Duration::from_millis(30);

async fn start(storage: &MemoryStorage) -> Engine {
    let engine = Engine::start(Arc::new(storage.clone()), SETTINGS).await.unwrap();
    engine.set_peers(1);
    engine
}

fn message<'a>(queue: &'a str, id: &'a str) -> Message<'a> {
    let frame = Frame { transaction_id: id.as_bytes(), ..Frame::default() };
    Message { tenant: Uuid::nil(), queue, partition: "p", frame }
}

fn waiting_pop(queue: &str) -> Pop<'_> {
    Pop {
        tenant: Uuid::nil(),
        source: Source::Queue(queue),
        group: "g",
        subscription: Subscription::All,
        wanted: PopLimits::new(1, 1),
        terms: Terms::AutoAck,
        wait: BEFORE_THE_NEXT_POLL,
        most_unordered: None,
        counts_as_worker: false,
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_look_between_two_commits_does_not_hide_the_second() {
    let storage = MemoryStorage::default();
    let producer = start(&storage).await;
    producer.push(&[message("wanted", "first"), message("other", "first")]).await.unwrap();
    let consumer = start(&storage).await;
    let pop = waiting_pop("wanted");
    consumer.pop(&pop).await.unwrap().unwrap();

    let commit_twice = async {
        sleep(MILLISECOND).await;
        producer.push(&[message("other", "second")]).await.unwrap();
        consumer.synced_session().await.unwrap();
        sleep(MILLISECOND).await;
        consumer.synced_session().await.unwrap();
        sleep(MILLISECOND).await;
        producer.push(&[message("wanted", "second")]).await.unwrap();
    };
    let started = Instant::now();
    let (delivery, ()) = tokio::join!(consumer.pop(&pop), commit_twice);
    assert!(delivery.unwrap().is_some());
    assert!(started.elapsed() < BEFORE_THE_NEXT_POLL);
}

#[tokio::test(start_paused = true)]
async fn a_push_after_a_stream_of_timers_wants_its_own_wakeup() {
    let engine = start(&MemoryStorage::default()).await;
    let deliver_at = engine.session().unwrap().now().plus(3600.0);
    for number in 0..20 {
        let id = number.to_string();
        engine.push_with_delays(&[], &[Delayed { message: message("q", &id), deliver_at }]).await.unwrap();
    }
    engine.wakeup_wanted().await;

    engine.push(&[message("q", "now")]).await.unwrap();
    assert!(engine.wakeup_wanted().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn taking_the_last_message_of_an_unordered_queue_wakes_no_other_pop() {
    let engine = Arc::new(start(&MemoryStorage::default()).await);
    engine.configure(&NewQueue { ordered: false, ..NewQueue::listed(Uuid::nil(), "q") }).await.unwrap();
    let start_worker = |polls: Arc<AtomicUsize>| {
        let engine = engine.clone();
        tokio::spawn(async move {
            let request = waiting_pop("q");
            let mut pop = pin!(engine.pop(&request));
            let counted = poll_fn(|context| {
                polls.fetch_add(1, Relaxed);
                pop.as_mut().poll(context)
            });
            counted.await.unwrap().is_some()
        })
    };
    let first = start_worker(Arc::default());
    sleep(MILLISECOND).await;
    let polls_of_second = Arc::<AtomicUsize>::default();
    let _second = start_worker(polls_of_second.clone());
    sleep(MILLISECOND).await;

    let before = polls_of_second.load(Relaxed);
    engine.push(&[message("q", "only")]).await.unwrap();
    assert!(first.await.unwrap());
    sleep(MILLISECOND).await;
    assert_eq!(polls_of_second.load(Relaxed), before);
}
