//! What the engine relies on in a storage. Every test runs on PostgreSQL and on the storage in memory, so that what
//! the simulation shows is true of the real thing.

mod appends;
mod catalog;
mod commits;
mod connections;
mod journal;
mod ranges;
mod reads;
mod receipts;
mod retention;
mod timers;

use std::sync::Arc;

use freshq_engine::Storage;
use freshq_engine::model::{
    Append, Commit, Condition, Cursor, CursorKey, CursorUpdate, Epoch, Frame, Frames, GroupRecord, NewQueue, Offset,
    Partition, Position, Progress, QueueId, Span, Subscription, Version, WriterId, Written,
};
use freshq_engine::storage::{MemoryStorage, OpenHead, ReadRequest, StagedMessage, StorageResult, WantedHead};
use freshq_protocol::Time;
use freshq_store::{Environment, Store, Target};
use uuid::Uuid;

use crate::support::Postgres;

const TENANT: Uuid = Uuid::nil();
const WRITER: WriterId = WriterId(1);

/// Makes two tests of each function.
macro_rules! on_both_storages {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::contract::{Backend, Fixture};

            #[tokio::test]
            async fn in_memory() {
                super::$test(&Fixture::new(Backend::in_memory()).await).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$test(&Fixture::new(Backend::on_postgres().await).await).await;
            }
        }
    )+};
}
use on_both_storages;

enum Backend {
    Memory(MemoryStorage),
    Postgres { server: Postgres, store: Store },
}

impl Backend {
    fn in_memory() -> Self {
        Self::Memory(MemoryStorage::default())
    }

    async fn on_postgres() -> Self {
        let server = Postgres::start("");
        let store = Store::new(Target::new(&server.url(), &Environment::default()).unwrap(), 4);
        store.migrate().await.unwrap();
        Self::Postgres { server, store }
    }

    fn storage(&self) -> &dyn Storage {
        match self {
            Self::Memory(storage) => storage,
            Self::Postgres { store, .. } => store,
        }
    }
}

/// A storage with the queue `q`, its empty partitions `a` and `b`, and the group `g`, which reads all.
struct Fixture {
    backend: Backend,
    epoch: Epoch,
    queue: QueueId,
    group: GroupRecord,
    a: Partition,
    b: Partition,
}

impl Fixture {
    async fn new(backend: Backend) -> Self {
        let storage = backend.storage();
        let epoch = storage.changes(WRITER, None).await.unwrap().epoch;
        storage.ensure_queues(&[NewQueue::listed(TENANT, "q")]).await.unwrap();
        let queue = storage.queues(None).await.unwrap()[0].queue.id;
        storage.ensure_groups(epoch, &[queue], "g", Some(Subscription::All)).await.unwrap();
        let group = storage.queues(None).await.unwrap()[0].groups[0].clone();
        let create = async |name: &str| {
            let wanted = WantedHead { queue, name: name.into(), window_from: Time::EPOCH };
            let head = storage.open_heads(epoch, &[wanted]).await.unwrap()[0].unwrap();
            Partition { id: head.partition, queue, name: name.into() }
        };
        let a = create("a").await;
        let b = create("b").await;
        Self { backend, epoch, queue, group, a, b }
    }

    fn storage(&self) -> &dyn Storage {
        self.backend.storage()
    }

    async fn now(&self) -> Time {
        self.storage().changes(WRITER, None).await.unwrap().now
    }

    async fn head(&self, name: &str, window_from: Time) -> Option<OpenHead> {
        let wanted = WantedHead { queue: self.queue, name: name.into(), window_from };
        self.storage().open_heads(self.epoch, &[wanted]).await.unwrap()[0]
    }

    async fn commit(&self, commit: Commit) -> StorageResult<Written> {
        self.storage().commit(self.epoch, WRITER, &commit).await
    }

    /// Appends one segment, and returns when it was created.
    async fn push(&self, partition: &Partition, ids: &[&str]) -> Time {
        let written = self.commit(Commit { appends: vec![append(partition, ids)], ..Commit::default() }).await;
        written.unwrap().appends[0].unwrap().created_at
    }

    async fn try_update(&self, update: CursorUpdate) -> bool {
        self.commit(Commit { cursor_updates: vec![update], ..Commit::default() }).await.unwrap().cursor_updates[0]
    }

    fn key(&self, partition: &Partition) -> CursorKey {
        CursorKey { group: self.group.id, partition: partition.id }
    }

    async fn position(&self, partition: &Partition) -> Position {
        self.storage().positions(&[self.key(partition)]).await.unwrap().remove(0)
    }

    /// An update of the group's cursor, as it is stored now.
    async fn move_to(&self, partition: &Partition, position: i64) -> CursorUpdate {
        let cursor = Cursor { position: Offset(position), ..self.position(partition).await.cursor };
        CursorUpdate { key: self.key(partition), condition: Condition::None, cursor, progress: Progress::default() }
    }

    /// The ids of the messages that it retains.
    async fn stored(&self, partition: &Partition) -> Vec<String> {
        let request = ReadRequest { spans: vec![span(partition, 0, 1000)], max_bytes: 1 << 20 };
        let read = self.storage().read_segments(&[request]).await.unwrap();
        let mut ids = Vec::new();
        for segment in &read[0][0].segments {
            let frames = (0..segment.frames.len()).map(|index| segment.frames.get(index));
            ids.extend(frames.map(|frame| String::from_utf8_lossy(frame.transaction_id).into_owned()));
        }
        ids
    }

    async fn group_named(&self, name: &str) -> Option<GroupRecord> {
        let groups = self.storage().queues(Some(&[self.queue])).await.unwrap().remove(0).groups;
        groups.into_iter().find(|group| group.name == name)
    }

    /// Adds a message for the partition `a` as an application does.
    async fn stage(&self, id: &str) {
        match &self.backend {
            Backend::Memory(storage) => storage.stage(StagedMessage {
                id: Default::default(),
                tenant: TENANT,
                queue: "q".to_owned(),
                partition: "a".to_owned(),
                transaction_id: id.to_owned(),
                payload: "1".to_owned(),
                deliver_at: None,
                staged_at: None,
            }),
            Backend::Postgres { server, .. } => {
                _ = server.sql(&format!("select freshq.push('q', '1', 'a', '{id}', '{TENANT}')")).await
            }
        }
    }
}

fn frames(ids: &[&str]) -> Arc<Frames> {
    let mut frames = Frames::with_capacity(ids.len(), 0);
    for id in ids {
        frames.push(Frame { transaction_id: id.as_bytes(), payload: b"1", ..Frame::default() });
    }
    Arc::new(frames)
}

/// It checks for no duplicates.
fn append(partition: &Partition, ids: &[&str]) -> Append {
    Append {
        partition: partition.clone(),
        head_version: Version(0),
        checked_up_to: None,
        frames: frames(ids),
        encoded: None,
    }
}

fn span(partition: &Partition, from: i64, to: i64) -> Span {
    Span { partition: partition.id, from: Offset(from), to: Offset(to) }
}
