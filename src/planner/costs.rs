//! What a database takes for each kind of work: assumed, or measured with the broker's own statements.

use std::time::Instant;

use anyhow::{Context, Result};
use freshq_store::{Append, Cursor, CursorMove, Frames, Guard, QueueId, QueueSpec, Session, Store};
use serde::Serialize;
use uuid::Uuid;

use super::Payloads;

const PARTITIONS: usize = 200;
const ROUNDS: usize = 40;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Costs {
    pub(crate) is_measured: bool,
    /// The round trip of the smallest commit.
    pub(crate) commit_seconds: f64,
    pub(crate) segment_seconds: f64,
    pub(crate) cursor_seconds: f64,
    /// For each stored byte.
    pub(crate) byte_seconds: f64,
    pub(crate) max_connections: f64,
}

impl Costs {
    /// A small cloud machine with a local SSD.
    pub(crate) const ASSUMED: Self = Self {
        is_measured: false,
        commit_seconds: 1e-3,
        segment_seconds: 12e-6,
        cursor_seconds: 7e-6,
        byte_seconds: 23e-9,
        max_connections: 97.0,
    };

    /// Sets the schema up if need be, and works in a scratch queue that it deletes again.
    pub(crate) async fn measure(url: &str, payloads: &Payloads) -> Result<Self> {
        let store = Store::new(url, 1)?;
        store.migrate().await?;
        let name = format!("freshq-plan-{:08x}", fastrand::u32(..));
        let queue = store.ensure_queue(&QueueSpec::by_use(Uuid::nil(), &name, false)).await?;
        let costs = measure_in(&store, queue, payloads).await;
        store.delete_queue(queue).await?;
        while store.empty_trash().await? {}
        costs
    }
}

async fn measure_in(store: &Store, queue: QueueId, payloads: &Payloads) -> Result<Costs> {
    let start = store.changes(0, None).await?;
    let session = Session { writer: 0, epoch: start.epoch };
    store.ensure_group(queue, "plan", None).await?;
    let group =
        store.queues(Some(vec![queue])).await?.pop().and_then(|queue| queue.groups.first().map(|group| group.id));
    let group = group.context("the scratch queue has gone")?;
    let names: Vec<_> = (0..PARTITIONS).map(|name| name.to_string()).collect();
    let opened =
        store.open_partitions(&Vec::from_iter(names.iter().map(|name| (queue, name.as_str(), start.now)))).await?;
    let mut heads: Vec<_> = opened.into_iter().flatten().map(|open| (open.id, open.version)).collect();
    let partitions: Vec<_> = heads.iter().map(|head| head.0).collect();

    let tiny = Payloads::new(vec![serde_json::value::to_raw_value(&0)?]).segments(1, 1).next().unwrap_or_default();
    let large = payloads.segments((30_000.0 / payloads.mean_bytes).ceil() as usize, 1).next().unwrap_or_default();
    let mut append = async |frames: &Frames, count: usize| {
        let appends =
            heads[..count].iter().map(|&(partition, version)| Append { partition, version, vouched: None, frames });
        let (appends, started) = (Vec::from_iter(appends), Instant::now());
        store.write(session, &appends, &[]).await?;
        heads[..count].iter_mut().for_each(|head| head.1 += 1);
        anyhow::Ok(started.elapsed().as_secs_f64())
    };
    let mut times = [const { Vec::new() }; 4];
    for version in 0..ROUNDS as i64 {
        times[0].push(append(&tiny, 1).await?);
        times[1].push(append(&tiny, PARTITIONS).await?);
        times[2].push(append(&large, 16).await?);
        let step = |&partition| CursorMove {
            group,
            partition,
            guard: Guard::Any,
            cursor: Cursor { version, ..Cursor::default() },
        };
        let (moves, started) = (Vec::from_iter(partitions.iter().map(step)), Instant::now());
        store.write(session, &[], &Vec::from_iter(&moves)).await?;
        times[3].push(started.elapsed().as_secs_f64());
    }
    let [commit_seconds, segments, bytes, cursors] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    let each = |seconds: f64, count: usize| (seconds - commit_seconds).max(0.0) / count as f64;
    Ok(Costs {
        is_measured: true,
        commit_seconds,
        segment_seconds: each(segments, PARTITIONS),
        cursor_seconds: each(cursors, PARTITIONS),
        byte_seconds: each(bytes, 16 * (large.encode().len() + 16 * large.len())),
        max_connections: store.facts().await?.max_connections.into(),
    })
}
