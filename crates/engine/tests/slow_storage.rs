//! What goes wrong only when the storage is slow or the work is long. The clock is simulated, so nothing really waits.

mod support;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::model::{CursorKey, DeadLetterFilter, Frame, IdHash, IdSet, NewQueue, Subscription};
use freshq_engine::storage::{Link, LockedRows, MemoryStorage, SeekTarget, StagedMessage, Trip};
use freshq_engine::{
    Ack, Acked, Cancel, Cancelled, Delayed, Delivery, Engine, GroupDeletion, GroupName, Message, Pop, PopLimits,
    Refusal, Retention, Run, Settings, Source, Storage, Terms, TooLate, Transacted, Transaction,
};
use freshq_protocol::{AckStatus, QueueOptions};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::support::SETTINGS;

const TENANT: Uuid = Uuid::nil();
const ROUND_TRIP: Duration = Duration::from_millis(20);
const STALL: Duration = Duration::from_secs(5);
/// A much larger step would look like a gap in the journal, and end the session.
const CLOCK_STEP: Duration = Duration::from_secs(20);
const LEASED: Terms = Terms::Lease { seconds: Some(600) };

#[derive(Default)]
struct SlowLink {
    calls: AtomicUsize,
    stalls_next_call: AtomicBool,
}

impl Link for SlowLink {
    fn next_trip(&self) -> Trip {
        self.calls.fetch_add(1, Relaxed);
        let there = if self.stalls_next_call.swap(false, Relaxed) { STALL } else { ROUND_TRIP };
        Trip { there, ..Trip::default() }
    }
}

struct Broker {
    engine: Engine,
    link: Arc<SlowLink>,
}

impl Broker {
    async fn start(storage: &MemoryStorage) -> Self {
        Self::with_segment_cache(storage, 0).await
    }

    async fn with_segment_cache(storage: &MemoryStorage, segment_cache_bytes: usize) -> Self {
        let link = Arc::<SlowLink>::default();
        let settings = Settings { segment_cache_bytes, ..SETTINGS };
        Self { engine: Engine::start(Arc::new(storage.through(link.clone())), settings).await.unwrap(), link }
    }

    async fn calls_for(&self, work: impl Future) -> usize {
        let before = self.link.calls.load(Relaxed);
        work.await;
        self.link.calls.load(Relaxed) - before
    }

    async fn configure(&self, options: QueueOptions) {
        self.engine.configure(&NewQueue { options, ..NewQueue::listed(TENANT, "q") }).await.unwrap();
    }

    /// One push, with so many messages for each of so many partitions.
    async fn push(&self, partitions: usize, messages_each: usize) {
        self.push_to(0..partitions, messages_each).await;
    }

    async fn push_to(&self, partitions: Range<usize>, messages_each: usize) {
        let names: Vec<String> = partitions.map(|number| number.to_string()).collect();
        let ids: Vec<String> = (0..messages_each).map(|_| fastrand::u64(..).to_string()).collect();
        let mut messages = Vec::new();
        for partition in &names {
            let frames = ids.iter().map(|id| Frame { transaction_id: id.as_bytes(), ..Frame::default() });
            messages.extend(frames.map(|frame| Message { tenant: TENANT, queue: "q", partition, frame }));
        }
        self.engine.push(&messages).await.unwrap();
    }

    async fn push_with_delay(&self, delay: Duration) {
        let frame = Frame { transaction_id: b"late", ..Frame::default() };
        let message = Message { tenant: TENANT, queue: "q", partition: "p", frame };
        let deliver_at = self.engine.session().unwrap().now().plus(delay.as_secs_f64());
        self.engine.push_with_delays(&[], &[Delayed { message, deliver_at }]).await.unwrap();
    }

    async fn pop(&self, group: &str, messages: usize, terms: Terms) -> Option<Delivery> {
        self.engine.pop(&pop_of(group, messages, terms)).await.unwrap()
    }

    async fn run_retention(&self) {
        Retention::default().round(&self.engine.session().unwrap()).await.unwrap();
    }

    /// Acks the messages of each partition one at a time, and all partitions at once.
    async fn ack_one_by_one(&self, delivery: &Delivery) {
        let ack_run = async |run: &Run| {
            for message in run.messages() {
                let ack = completion(delivery, run, message.frame.transaction_id);
                self.engine.ack(TENANT, &[ack]).await.unwrap();
                sleep(Duration::from_millis(fastrand::u64(0..100))).await;
            }
        };
        join_all(delivery.runs.iter().map(ack_run)).await;
    }
}

fn pop_of(group: &str, messages: usize, terms: Terms) -> Pop<'_> {
    Pop {
        tenant: TENANT,
        source: Source::Queue("q"),
        group,
        subscription: Subscription::All,
        wanted: PopLimits::new(messages, messages),
        terms,
        wait: Duration::ZERO,
        most_unordered: None,
        counts_as_worker: false,
    }
}

fn completion(delivery: &Delivery, run: &Run, transaction_id: &[u8]) -> Ack<'static> {
    Ack {
        partition: run.partition(),
        lease: delivery.lease,
        group: None,
        id: IdHash::of(transaction_id),
        status: AckStatus::Completed,
        delay_ms: None,
        error: None,
    }
}

fn first_completion(delivery: &Delivery) -> Ack<'static> {
    first_completion_in(delivery, &delivery.runs[0])
}

fn first_completion_in(delivery: &Delivery, run: &Run) -> Ack<'static> {
    completion(delivery, run, run.messages().next().unwrap().frame.transaction_id)
}

async fn start() -> (MemoryStorage, Broker) {
    fastrand::seed(1);
    let storage = MemoryStorage::default();
    let broker = Broker::start(&storage).await;
    (storage, broker)
}

async fn retained(storage: &MemoryStorage) -> u64 {
    let mut count = 0;
    for record in storage.queues(None).await.unwrap() {
        count += storage.retained_messages(record.queue.id).await.unwrap();
    }
    count
}

#[tokio::test(start_paused = true)]
async fn turning_retention_off_stops_a_sweep_that_is_under_way() {
    let (storage, broker) = start().await;
    let other = Broker::start(&storage).await;
    broker.configure(QueueOptions { retention_enabled: true, retention_seconds: 1, ..QueueOptions::default() }).await;
    broker.push(200, 1).await;
    sleep(Duration::from_secs(2)).await;
    tokio::join!(broker.run_retention(), async {
        while retained(&storage).await == 200 {
            sleep(ROUND_TRIP).await;
        }
        other.configure(QueueOptions::default()).await;
    });
    assert!(retained(&storage).await > 150);
}

#[tokio::test(start_paused = true)]
async fn a_round_of_retention_ends_although_messages_keep_becoming_overdue() {
    let (_storage, broker) = start().await;
    broker.configure(QueueOptions { max_wait_time_seconds: 1, ..QueueOptions::default() }).await;
    broker.pop("g", 1, LEASED).await;
    let keep_pushing = async {
        for _ in 0..500 {
            broker.push(1, 1).await;
        }
    };
    tokio::select! {
        () = keep_pushing => panic!("the round lasted for as long as the pushes did"),
        () = async {
            sleep(Duration::from_secs(2)).await;
            broker.run_retention().await;
        } => {}
    }
}

#[tokio::test(start_paused = true)]
async fn pushes_whose_clients_have_left_do_not_stay_queued() {
    let (storage, broker) = start().await;
    broker.push(1, 1).await;
    join_all((0..50).map(async |number| {
        sleep(Duration::from_millis(number / 10)).await;
        timeout(ROUND_TRIP / 2, broker.push(1, 1)).await.unwrap_err();
    }))
    .await;
    broker.push(1, 1).await;
    // Those that came in the first millisecond were sent at once.
    assert!(retained(&storage).await <= 12);
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_extended_while_its_partitions_are_being_acked() {
    let (_storage, broker) = start().await;
    broker.push(20, 200).await;
    let delivery = broker.pop("g", 4000, LEASED).await.unwrap();
    tokio::select! {
        biased;
        () = broker.ack_one_by_one(&delivery) => panic!("the acks ended first"),
        deadlines = broker.engine.extend(TENANT, delivery.lease.unwrap(), 900) => {
            assert_eq!(deadlines.unwrap().len(), 20);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn acks_at_another_broker_read_their_lease_once() {
    let (storage, broker) = start().await;
    broker.push(1, 50).await;
    let delivery = broker.pop("g", 50, LEASED).await.unwrap();
    let other = Broker::start(&storage).await;
    other.ack_one_by_one(&delivery).await;
    assert_eq!(other.engine.stats().spans_from_storage.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_ack_at_another_broker_does_not_wait_for_a_slow_look_at_the_journal() {
    let (storage, broker) = start().await;
    broker.push(1, 2).await;
    broker.pop("g", 1, Terms::AutoAck).await.unwrap();
    let other = Broker::start(&storage).await;
    other.engine.set_peers(1);
    let ack = first_completion(&broker.pop("g", 1, LEASED).await.unwrap());

    other.link.stalls_next_call.store(true, Relaxed);
    tokio::select! {
        biased;
        _ = other.engine.synced_session() => panic!("the look ended first"),
        acked = async { other.engine.ack(TENANT, &[ack]).await } => {
            assert_eq!(acked.unwrap(), [Acked::Applied { lease_released: true }]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_brokers_push_and_lease_are_learnt_from_one_look_at_the_journal() {
    let (storage, broker) = start().await;
    broker.engine.set_peers(1);
    broker.push(50, 1).await;
    while broker.pop("g", 50, Terms::AutoAck).await.is_some() {}
    let other = Broker::with_segment_cache(&storage, 1 << 20).await;
    other.engine.set_peers(1);
    other.push(50, 1).await;
    while other.pop("g", 50, Terms::AutoAck).await.is_some() {}
    broker.engine.synced_session().await.unwrap();

    broker.push(50, 1).await;
    let delivery = broker.pop("g", 50, LEASED).await.unwrap();
    let acks = Vec::from_iter(delivery.runs.iter().map(|run| first_completion_in(&delivery, run)));
    let before = other.engine.stats().ids_read.get();
    let ack = async {
        assert_eq!(other.engine.ack(TENANT, &acks).await.unwrap(), [Acked::Applied { lease_released: true }; 50]);
    };
    // The look, the commit, and the look that follows any which has found something.
    assert!(other.calls_for(ack).await <= 3);
    other.push(50, 1).await;
    assert_eq!(other.engine.stats().ids_read.get(), before);
}

#[tokio::test(start_paused = true)]
async fn a_pop_that_does_not_wait_gets_a_staged_message_that_nobody_had_looked_for() {
    let (storage, broker, _) = start_caught_up(LEASED).await;
    storage.stage(StagedMessage {
        id: Default::default(),
        tenant: TENANT,
        queue: "q".to_owned(),
        partition: "0".to_owned(),
        transaction_id: "staged".to_owned(),
        payload: "1".to_owned(),
        deliver_at: None,
        staged_at: None,
    });
    sleep(Duration::from_secs(1)).await;
    assert_eq!(retained(&storage).await, 1);
    assert_eq!(offsets_of(&broker.pop("g", 1, LEASED).await.unwrap()), [1]);
}

/// A broker whose group `g` has finished the one message of partition 0, and a pop that would wait for more.
async fn start_caught_up(terms: Terms) -> (MemoryStorage, Broker, Pop<'static>) {
    let (storage, broker) = start().await;
    broker.push(1, 1).await;
    broker.pop("g", 1, Terms::AutoAck).await.unwrap();
    (storage, broker, Pop { wait: 100 * STALL, ..pop_of("g", 3, terms) })
}

fn offsets_of(delivery: &Delivery) -> Vec<i64> {
    delivery.runs.iter().flat_map(Run::messages).map(|message| message.offset.0).collect()
}

#[tokio::test(start_paused = true)]
async fn a_parked_pop_gets_a_push_that_fits_it_in_the_same_commit() {
    for (terms, pushed, commits) in [(LEASED, 3, 1), (Terms::AutoAck, 2, 1), (LEASED, 4, 2)] {
        let (_storage, broker, parked) = start_caught_up(terms).await;
        let before = broker.engine.stats().work().commits;
        let (delivery, ()) = tokio::join!(broker.engine.pop(&parked), async {
            sleep(STALL).await;
            broker.push(1, pushed).await;
        });
        assert_eq!(broker.engine.stats().work().commits - before, commits);
        let delivery = delivery.unwrap().unwrap();
        assert_eq!(offsets_of(&delivery), [1, 2, 3][..pushed.min(3)]);
        assert!(broker.pop("g", 1, LEASED).await.is_none());
        if delivery.lease.is_some() {
            let acked = broker.engine.ack(TENANT, &[first_completion(&delivery)]).await.unwrap();
            assert_eq!(acked, [Acked::Applied { lease_released: false }]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_push_leases_nothing_if_another_brokers_has_come_before_it() {
    let (storage, broker, parked) = start_caught_up(LEASED).await;
    let other = Broker::start(&storage).await;
    let (delivery, ()) = tokio::join!(broker.engine.pop(&parked), async {
        sleep(STALL).await;
        tokio::join!(biased; async {
            broker.link.stalls_next_call.store(true, Relaxed);
            broker.push(1, 1).await;
        }, other.push(1, 1));
    });
    assert_eq!(offsets_of(&delivery.unwrap().unwrap()), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn what_was_leased_to_a_pop_that_has_left_is_handed_back_even_if_the_push_has_left_too() {
    let (_storage, broker, parked) = start_caught_up(LEASED).await;
    let push = async {
        sleep(STALL).await;
        broker.push(1, 1).await;
    };
    let both = async { tokio::join!(broker.engine.pop(&parked), push) };
    assert!(timeout(STALL + ROUND_TRIP / 2, both).await.is_err());
    let delivery = broker.engine.pop(&Pop { wait: STALL, ..parked }).await.unwrap().unwrap();
    assert_eq!(offsets_of(&delivery), [1]);
    assert_eq!(delivery.runs[0].messages().next().unwrap().attempt, 1);
}

#[tokio::test(start_paused = true)]
async fn an_ack_for_a_group_that_was_made_anew_waits_for_the_journal() {
    let (storage, broker) = start().await;
    broker.push(1, 2).await;
    broker.pop("g", 1, Terms::AutoAck).await.unwrap();
    let other = Broker::start(&storage).await;
    other.engine.set_peers(1);
    broker.engine.delete_group(TENANT, "g", None, GroupDeletion::Everything).await.unwrap();
    let ack = Ack { group: Some("g"), ..first_completion(&broker.pop("g", 1, LEASED).await.unwrap()) };

    other.link.stalls_next_call.store(true, Relaxed);
    let ack_during_the_look = async {
        sleep(ROUND_TRIP).await;
        other.engine.ack(TENANT, &[ack]).await
    };
    let (_, acked) = tokio::join!(other.engine.synced_session(), ack_during_the_look);
    assert_eq!(acked.unwrap(), [Acked::Applied { lease_released: true }]);
}

#[tokio::test(start_paused = true)]
async fn a_pop_outwaits_a_short_lock_but_not_a_long_one() {
    let (storage, broker) = start().await;
    broker.push(1, 2).await;
    let first = broker.pop("g", 1, LEASED).await.unwrap();
    broker.ack_one_by_one(&first).await;
    let cursor = CursorKey { group: first.lease.unwrap().group, partition: first.runs[0].partition() };
    storage.set_locked(LockedRows { cursors: IdSet::from_iter([cursor]), ..LockedRows::default() });
    assert!(timeout(Duration::from_secs(2), broker.pop("g", 1, LEASED)).await.unwrap().is_none());

    sleep(Duration::from_secs(1)).await;
    let (delivery, ()) = tokio::join!(broker.pop("g", 1, LEASED), async {
        sleep(Duration::from_millis(500)).await;
        storage.set_locked(LockedRows::default());
    });
    assert!(delivery.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_small_pop_passes_another_groups_replay_in_few_commits() {
    let (_storage, broker) = start().await;
    broker.push(1, 400).await;
    broker.pop("healthy", 400, Terms::AutoAck).await.unwrap();
    broker.pop("stopped", 1, Terms::AutoAck).await.unwrap();
    broker.configure(QueueOptions { max_wait_time_seconds: 1, ..QueueOptions::default() }).await;
    sleep(Duration::from_secs(2)).await;
    broker.run_retention().await;
    let replayed = broker.engine.replay(DeadLetterFilter { tenant: TENANT, ..DeadLetterFilter::default() }).await;
    assert_eq!(replayed.unwrap().count, 399);

    broker.push(1, 1).await;
    let pop = async { assert!(broker.pop("healthy", 1, LEASED).await.is_some()) };
    assert!(broker.calls_for(pop).await < 10);
}

#[tokio::test(start_paused = true)]
async fn only_an_ack_that_is_far_from_its_cursor_costs_the_long_look_back() {
    let (_storage, broker) = start().await;
    broker.push(1, 1000).await;
    let old = first_completion(&broker.pop("g", 1, LEASED).await.unwrap());
    broker.engine.ack(TENANT, &[old]).await.unwrap();
    broker.pop("g", 900, Terms::AutoAck).await.unwrap();
    let recent = first_completion(&broker.pop("g", 1, LEASED).await.unwrap());
    broker.engine.ack(TENANT, &[recent]).await.unwrap();
    let late = first_completion(&broker.pop("g", 1, Terms::Lease { seconds: Some(1) }).await.unwrap());
    sleep(Duration::from_secs(2)).await;

    let calls_for_ack = async |ack, expected| {
        broker.engine.session().unwrap().sync().await.unwrap();
        broker.calls_for(async { assert_eq!(broker.engine.ack(TENANT, &[ack]).await.unwrap(), [expected]) }).await
    };
    let calls_for_old = calls_for_ack(old, Acked::AlreadyCompleted).await;
    assert!(calls_for_ack(recent, Acked::AlreadyCompleted).await < calls_for_old);
    assert!(calls_for_ack(late, Acked::Refused(Refusal::LeaseLost)).await < calls_for_old);
}

#[tokio::test(start_paused = true)]
async fn a_first_push_searches_its_partitions_side_by_side() {
    const PARTITIONS: usize = 16;
    let (storage, broker) = start().await;
    broker.push(PARTITIONS, 2100).await;
    let newcomer = Broker::start(&storage).await;
    let started = Instant::now();
    newcomer.push(PARTITIONS, 1).await;
    assert_eq!(newcomer.engine.stats().ids_read.get(), 2100 * PARTITIONS as u64);
    assert!(started.elapsed() < ROUND_TRIP * PARTITIONS as u32);
}

#[tokio::test(start_paused = true)]
async fn the_searches_of_many_pushes_read_few_pages_at_a_time() {
    const PARTITIONS: usize = 40;
    let (storage, broker) = start().await;
    broker.push(PARTITIONS, 2100).await;
    let newcomer = Broker::start(&storage).await;
    let pushes = join_all((0..PARTITIONS).map(|partition| newcomer.push_to(partition..partition + 1, 1)));
    let first_pages = async {
        let ids_read = &newcomer.engine.stats().ids_read;
        while ids_read.get() == 0 {
            sleep(ROUND_TRIP / 4).await;
        }
        ids_read.get() / 2100
    };
    let (_, first_pages) = tokio::join!(pushes, first_pages);
    assert!(first_pages <= 4, "{first_pages}");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_keeps_hanging_up_starts_one_search() {
    let (storage, broker) = start().await;
    broker.push(1, 2100).await;
    let newcomer = Broker::start(&storage).await;
    while timeout(ROUND_TRIP * 3 / 2, newcomer.push(1, 1)).await.is_err() {}
    sleep(Duration::from_secs(1)).await;
    assert_eq!(newcomer.engine.stats().ids_read.get(), 2100);
}

#[tokio::test(start_paused = true)]
async fn a_push_that_waits_for_anothers_search_still_finds_its_duplicate() {
    let (storage, broker) = start().await;
    let frame = Frame { transaction_id: b"twice", ..Frame::default() };
    let twice = [Message { tenant: TENANT, queue: "q", partition: "0", frame }];
    broker.push(1, 1500).await;
    broker.engine.push(&twice).await.unwrap();
    broker.push(1, 1500).await;
    let newcomer = Broker::start(&storage).await;
    tokio::join!(newcomer.push(1, 1), async {
        sleep(ROUND_TRIP * 3 / 2).await;
        newcomer.engine.push(&twice).await.unwrap();
    });
    assert_eq!(retained(&storage).await, 3002);
    assert!(newcomer.engine.stats().ids_read.get() < 2 * 3001);
}

#[tokio::test(start_paused = true)]
async fn of_two_messages_with_one_id_an_ack_means_the_open_one_once_it_is_delivered() {
    for distance in [0, 300] {
        let (_storage, broker) = start().await;
        broker.configure(QueueOptions { dedup_window_seconds: 0, ..QueueOptions::default() }).await;
        let frame = Frame { transaction_id: b"twice", ..Frame::default() };
        let twice = [Message { tenant: TENANT, queue: "q", partition: "0", frame }];
        let ack = async |ack| broker.engine.ack(TENANT, &[ack]).await.unwrap();

        broker.engine.push(&twice).await.unwrap();
        let first = first_completion(&broker.pop("g", 1, LEASED).await.unwrap());
        ack(first).await;
        broker.push(1, distance).await;
        broker.pop("g", 1000, Terms::AutoAck).await;
        broker.push(1, distance).await;
        broker.engine.push(&twice).await.unwrap();
        assert_eq!(ack(first).await, [Acked::AlreadyCompleted]);

        let delivery = broker.pop("g", 1000, Terms::Lease { seconds: Some(1) }).await.unwrap();
        let late = Ack { lease: delivery.lease, ..first };
        sleep(Duration::from_secs(2)).await;
        assert_eq!(ack(late).await, [Acked::Refused(Refusal::LeaseLost)]);
        // The next lease may end before the second copy.
        broker.pop("g", 1, LEASED).await.unwrap();
        assert_eq!(ack(late).await, [Acked::Refused(Refusal::LeaseLost)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_ack_without_a_lease_does_not_complete_the_messages_before_a_replay() {
    let (_storage, broker) = start().await;
    let ack = async |ack| broker.engine.ack(TENANT, &[ack]).await.unwrap();
    broker.push(1, 3).await;
    let first = first_completion(&broker.pop("g", 1, LEASED).await.unwrap());
    ack(Ack { status: AckStatus::Dlq, ..first }).await;
    broker.engine.replay(DeadLetterFilter { tenant: TENANT, ..DeadLetterFilter::default() }).await.unwrap();

    let unnamed = Ack { lease: None, group: Some("g"), ..first };
    broker.pop("g", 3, Terms::Lease { seconds: Some(1) }).await.unwrap();
    assert_eq!(ack(unnamed).await, [Acked::Refused(Refusal::LeaseNotNamed)]);

    // A consumer that never names its lease gets on at the next try.
    sleep(Duration::from_secs(2)).await;
    assert_eq!(broker.pop("g", 3, LEASED).await.unwrap().runs[0].messages().count(), 3);
    assert_eq!(ack(unnamed).await, [Acked::Applied { lease_released: true }]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_catches_up_on_all_its_required_leases_at_once() {
    let (storage, broker) = start().await;
    broker.push(20, 1).await;
    let other = Broker::start(&storage).await;
    let mut leases = Vec::new();
    for number in 0..20 {
        leases.push(broker.pop(&number.to_string(), 1, LEASED).await.unwrap().lease.unwrap());
    }
    let transaction =
        Transaction { tenant: TENANT, messages: &[], acks: &[], required_leases: &leases, ..Transaction::default() };
    let transact = async {
        assert!(matches!(other.engine.transact(transaction).await.unwrap(), Transacted::Committed { .. }));
    };
    let calls = other.calls_for(transact).await;
    assert!(calls < 30, "{calls}");
}

/// A seek of one partition makes the broker read the whole group again, while the leases on the others live on.
#[tokio::test(start_paused = true)]
async fn seeks_of_one_partition_hide_no_lease_on_another() {
    let (_storage, broker) = start().await;
    let engine = &broker.engine;
    engine.configure(&NewQueue { ordered: false, ..NewQueue::listed(TENANT, "q") }).await.unwrap();
    broker.push_to(0..1, 101).await;
    let held = broker.pop("g", 1, LEASED).await.unwrap();
    let to_ack = broker.pop("g", 100, LEASED).await.unwrap();
    broker.push_to(1..2, 1).await;

    let pause = || sleep(Duration::from_millis(fastrand::u64(0..600)));
    let seek = async || {
        loop {
            engine
                .seek(
                    GroupName { tenant: TENANT, queue: "q", group: "g" },
                    Some("1"),
                    SeekTarget::End,
                    freshq_engine::IfMissing::Create,
                )
                .await
                .unwrap();
            pause().await;
        }
    };
    let use_leases = async {
        let lease = held.lease.unwrap();
        let held_id = str::from_utf8(held.runs[0].messages().next().unwrap().frame.transaction_id).unwrap();
        let cancel = Cancel { tenant: TENANT, queue: "q", transaction_id: held_id, partition: None };
        let guarded = Transaction { tenant: TENANT, required_leases: &[lease], ..Transaction::default() };
        for message in to_ack.runs[0].messages() {
            let ack = [completion(&to_ack, &to_ack.runs[0], message.frame.transaction_id)];
            let (acked, extended, transacted, cancelled) = tokio::join!(
                engine.ack(TENANT, &ack),
                engine.extend(TENANT, lease, 600),
                engine.transact(guarded),
                engine.cancel(cancel),
            );
            assert!(matches!(acked.unwrap()[..], [Acked::Applied { .. }]));
            assert_eq!(extended.unwrap().len(), 1);
            assert!(matches!(transacted.unwrap(), Transacted::Committed { .. }));
            assert_eq!(cancelled.unwrap(), Cancelled::TooLate(TooLate::Leased("g".to_owned())));
            pause().await;
        }
    };
    tokio::select! {
        biased;
        () = use_leases => {}
        _ = join_all([seek(), seek()]) => unreachable!("the seeks never end"),
    }
}

#[tokio::test(start_paused = true)]
async fn acks_of_an_unordered_queue_that_are_nearly_ready_share_one_statement() {
    let unordered = NewQueue { ordered: false, ..NewQueue::listed(TENANT, "q") };
    assert_eq!(simulated_time_for_staggered_acks(unordered).await, ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn an_ack_of_an_ordered_queue_waits_for_no_others() {
    assert_eq!(simulated_time_for_staggered_acks(NewQueue::listed(TENANT, "q")).await, 2 * ROUND_TRIP);
}

/// Each of four acks begins one yield after the last.
async fn simulated_time_for_staggered_acks(queue: NewQueue<'_>) -> Duration {
    let (_storage, broker) = start().await;
    broker.engine.configure(&queue).await.unwrap();
    broker.push(4, 1).await;
    let delivery = broker.pop("g", 4, LEASED).await.unwrap();

    let ack_after_yields = async |yields: usize, run: &Run| {
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        broker.engine.ack(TENANT, &[first_completion_in(&delivery, run)]).await.unwrap();
    };
    let started = Instant::now();
    join_all(delivery.runs.iter().enumerate().map(|(index, run)| ack_after_yields(index, run))).await;
    assert_eq!(delivery.runs.len(), 4);
    started.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_lies_ahead_causes_no_call_to_the_storage() {
    let (_storage, broker) = start().await;
    let rest = Duration::from_secs(600);
    let without = broker.calls_for(sleep(rest)).await;
    broker.push_with_delay(10 * rest).await;
    let with = broker.calls_for(sleep(rest)).await;
    assert!(with.abs_diff(without) <= 1, "{with} calls against {without}");
}

#[tokio::test(start_paused = true)]
async fn a_timer_fires_when_the_storages_clock_is_put_past_its_time() {
    let (storage, broker) = start().await;
    broker.push_with_delay(CLOCK_STEP).await;
    sleep(CLOCK_STEP / 4).await;
    assert_eq!(retained(&storage).await, 0);

    storage.put_clock_forward(CLOCK_STEP);
    sleep(CLOCK_STEP / 2).await;
    assert_eq!(retained(&storage).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_lease_ends_and_wakes_a_parked_pop_when_the_storages_clock_is_put_past_its_end() {
    let (storage, broker) = start().await;
    broker.push(1, 1).await;
    broker.pop("g", 1, Terms::Lease { seconds: Some(CLOCK_STEP.as_secs() as _) }).await.unwrap();
    let put_forward = async {
        sleep(CLOCK_STEP / 4).await;
        storage.put_clock_forward(CLOCK_STEP);
    };
    let parked = Pop { wait: CLOCK_STEP, ..pop_of("g", 1, LEASED) };
    let began = Instant::now();
    let (delivery, ()) = tokio::join!(broker.engine.pop(&parked), put_forward);
    assert!(delivery.unwrap().is_some());
    assert!(began.elapsed() < CLOCK_STEP / 2, "{:?}", began.elapsed());
}
