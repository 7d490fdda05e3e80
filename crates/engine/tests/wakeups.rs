//! Wake-ups are few, both between engines and for parked pops. Peers must still find each commit well before their next
//! poll. The clock is simulated, and the storage answers at once.

mod support;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::model::{Frame, NewQueue, Subscription};
use freshq_engine::storage::{Link, MemoryStorage, SeekTarget, Trip};
use freshq_engine::{Delayed, Engine, GroupName, Message, Pop, PopLimits, Source, Terms};
use futures_util::FutureExt;
use tokio::task::JoinHandle;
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

/// Makes the reply to one call slow.
#[derive(Default)]
struct SlowReply {
    is_next: AtomicBool,
}

impl Link for SlowReply {
    fn next_trip(&self) -> Trip {
        let back = if self.is_next.swap(false, Relaxed) { 10 * MILLISECOND } else { Duration::ZERO };
        Trip { back, ..Trip::default() }
    }
}

/// One pop of the queue "q", in a task of its own.
struct Worker {
    got_message: JoinHandle<bool>,
    polls: Arc<AtomicUsize>,
}

impl Worker {
    /// Returns once the pop has gone as far as it can.
    async fn start(engine: &Arc<Engine>) -> Self {
        let engine = engine.clone();
        let polls = Arc::<AtomicUsize>::default();
        let counter = polls.clone();
        let got_message = tokio::spawn(async move {
            let request = waiting_pop("q");
            let mut pop = pin!(engine.pop(&request));
            let counted = poll_fn(|context| {
                counter.fetch_add(1, Relaxed);
                pop.as_mut().poll(context)
            });
            counted.await.unwrap().is_some()
        });
        sleep(MILLISECOND).await;
        Self { got_message, polls }
    }

    async fn is_woken_by(&self, work: impl Future) -> bool {
        let before = self.polls.load(Relaxed);
        work.await;
        sleep(MILLISECOND).await;
        self.polls.load(Relaxed) > before
    }
}

async fn start_with_unordered_queue(storage: &MemoryStorage) -> Arc<Engine> {
    let engine = start(storage).await;
    engine.configure(&NewQueue { ordered: false, ..NewQueue::listed(Uuid::nil(), "q") }).await.unwrap();
    Arc::new(engine)
}

#[tokio::test(start_paused = true)]
async fn taking_the_last_message_of_an_unordered_queue_wakes_no_other_pop() {
    let engine = start_with_unordered_queue(&MemoryStorage::default()).await;
    let first = Worker::start(&engine).await;
    let second = Worker::start(&engine).await;

    let push_and_take = async {
        engine.push(&[message("q", "only")]).await.unwrap();
        assert!(first.got_message.await.unwrap());
    };
    assert!(!second.is_woken_by(push_and_take).await);
}

#[tokio::test(start_paused = true)]
async fn a_take_from_before_a_seek_does_not_release_what_was_reserved_after_it() {
    let link = Arc::<SlowReply>::default();
    let engine = start_with_unordered_queue(&MemoryStorage::default().through(link.clone())).await;
    engine.pop(&Pop { wait: Duration::ZERO, ..waiting_pop("q") }).await.unwrap();
    let beginning = engine.session().unwrap().now();
    engine.push(&[message("q", "only")]).await.unwrap();

    link.is_next.store(true, Relaxed);
    let before_seek = Worker::start(&engine).await;
    let group = GroupName { tenant: Uuid::nil(), queue: "q", group: "g" };
    engine.seek(group, None, SeekTarget::Time(beginning), freshq_engine::IfMissing::Create).await.unwrap();
    let after_seek = Worker::start(&engine).await;
    let parked = Worker::start(&engine).await;
    assert!(!before_seek.got_message.is_finished());

    let slow_reply_and_next_take = async { assert!(after_seek.got_message.await.unwrap()) };
    assert!(!parked.is_woken_by(slow_reply_and_next_take).await);
}
