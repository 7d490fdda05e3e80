//! What a load needs. The arithmetic is pure, and each figure keeps the sum that gave it.

mod costs;
mod model;
mod scratch_queue;
mod storage;

use std::time::Duration;

use serde::Serialize;

pub(crate) use costs::Costs;
use model::{Limit, Pace};
pub(crate) use storage::Payloads;
use storage::partition_bytes;

use crate::output::{amount, bytes, seconds};
use crate::sample::Shape;
use crate::units;

const POOL_SIZE: f64 = 10.0;
/// A broker with empty caches, and its segment cache.
const BROKER_BASE_BYTES: f64 = 90e6;
/// A fingerprint of 8 bytes, in a table that is on average two thirds full.
const CACHED_ID_BYTES: f64 = 14.0;
/// Once the cache is full, ids are packed into this much before pushes slow down.
const PACKED_ID_BYTES: f64 = 3.5;
const DEDUP_CACHE_BYTES: f64 = 512.0 * 1048576.0;
/// A partition's tail, and its track in each group, for at most the 200,000 that are cached.
const CACHED_PARTITION_BYTES: f64 = 350.0;
const DAY_SECONDS: f64 = 86_400.0;
/// By default, a partition is removed once it has been empty for this long.
const EMPTY_PARTITION_SECONDS: f64 = 30.0 * DAY_SECONDS;
/// Workers are planned to be this busy, so that they can catch up after a burst.
const WORKER_LOAD: f64 = 0.8;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Target")]
pub(crate) struct Target {
    /// Messages a second
    #[arg(long, value_parser = units::positive)]
    pub(crate) rate: Option<f64>,
    /// What a worker spends on one message
    #[arg(long, default_value = "0s", value_parser = units::duration)]
    handler_time: Duration,
    /// How long messages are kept [default: for ever]
    #[arg(long, value_parser = units::duration)]
    retention: Option<Duration>,
    #[arg(long, default_value = "1h", value_parser = units::duration)]
    dedup_window: Duration,
    /// The promise
    #[arg(long, alias = "promise", value_parser = units::duration)]
    within: Option<Duration>,
    #[arg(long, default_value = "1", value_parser = units::count)]
    brokers: u64,
    /// Cores that PostgreSQL, brokers and clients have between them [default: this machine's]
    #[arg(long, value_parser = units::positive)]
    cores: Option<f64>,
    /// Space for messages, such as 512GB [default: enough]
    #[arg(long, value_parser = units::bytes)]
    disk: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Figure {
    pub(crate) key: &'static str,
    pub(crate) label: &'static str,
    pub(crate) value: f64,
    pub(crate) shown: String,
    pub(crate) arithmetic: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub(crate) costs: Costs,
    pub(crate) figures: Vec<Figure>,
    /// The first is hit first.
    pub(crate) limits: Vec<Limit>,
    /// Messages a second that broker and database sustain.
    pub(crate) ceiling: f64,
    /// The first limit over the target.
    pub(crate) headroom: f64,
    pub(crate) headroom_by_batch: Vec<(u64, f64)>,
    pub(crate) cheapest_fix: String,
    /// Why the target cannot be met, if so.
    pub(crate) problems: Vec<String>,
}

pub(crate) struct Planner<'a> {
    pub(crate) payloads: &'a Payloads,
    pub(crate) costs: Costs,
    pub(crate) target: Target,
    pub(crate) rate: f64,
}

impl Planner<'_> {
    pub(crate) fn plan(&self, shape: Shape) -> Plan {
        let limits = self.limits(shape);
        let pace = Pace::at_rate(self.rate, shape, self.payloads, &self.costs);
        let mut problems = Vec::new();
        if limits[0].rate < self.rate {
            let (wanted, Limit { name, rate, .. }) = (amount(self.rate), &limits[0]);
            problems
                .push(format!("{wanted} messages a second is past the limit of {name}, {} a second", amount(*rate)));
        }
        let quickest = 3.0 * self.costs.commit_seconds + self.target.handler_time.as_secs_f64();
        if self.target.within.is_some_and(|within| within.as_secs_f64() < quickest) {
            problems.push(format!("the promise is shorter than three commits and one handler, {}", seconds(quickest)));
        }
        if self.connections() > self.costs.max_connections {
            problems.push(format!("{} connections are past the limit of max_connections", self.connections()));
        }
        let headroom = |batch| (batch, self.limits(Shape { batch, ..shape })[0].rate / self.rate);
        let batches = std::collections::BTreeSet::from([1, 3, 10, 30, 100, 300, 1000, shape.batch]);
        Plan {
            costs: self.costs,
            figures: self.figures(shape, &pace),
            ceiling: self.throughput(shape).rate,
            headroom: limits[0].rate / self.rate,
            headroom_by_batch: batches.into_iter().map(headroom).collect(),
            cheapest_fix: self.cheapest_fix(shape, &limits[0]),
            limits,
            problems,
        }
    }

    fn connections(&self) -> f64 {
        self.target.brokers as f64 * (POOL_SIZE + 1.0)
    }

    fn throughput(&self, shape: Shape) -> Limit {
        let own_cores = || std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
        model::ceiling(shape, self.payloads, &self.costs, self.target.cores.unwrap_or_else(own_cores))
    }

    fn limits(&self, shape: Shape) -> Vec<Limit> {
        let (Target { handler_time, retention, disk, .. }, mut limits) = (self.target, vec![self.throughput(shape)]);
        if !handler_time.is_zero() {
            let partitions = shape.partitions as f64;
            let handler = handler_time.as_secs_f64();
            let arithmetic = format!("{} partitions, one worker on each ÷ {}", amount(partitions), seconds(handler));
            limits.push(Limit { name: "partitions", rate: partitions / handler, arithmetic });
        }
        if let Some((disk, kept)) = disk.zip(retention) {
            let pace = Pace::at_rate(self.rate, shape, self.payloads, &self.costs);
            let partitions = self.bytes_of_partitions(shape, &pace, kept.as_secs_f64() + EMPTY_PARTITION_SECONDS);
            let each =
                self.payloads.disk_bytes(pace.per_segment) + partitions / self.rate / kept.as_secs_f64().max(1.0);
            let arithmetic =
                format!("{} ÷ {} a message ÷ {}", bytes(disk as f64), bytes(each), seconds(kept.as_secs_f64()));
            limits.push(Limit { name: "disk", rate: disk as f64 / each / kept.as_secs_f64().max(1.0), arithmetic });
        }
        limits.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        limits
    }

    fn cheapest_fix(&self, shape: Shape, first: &Limit) -> String {
        let wanted = (1.5 * self.rate).max(1.3 * first.rate);
        let reaches = |shape: &Shape| self.throughput(*shape).rate >= wanted;
        let larger = |from: u64| [3, 10, 30, 100, 300, 1000].into_iter().filter(move |size| *size > from);
        let gain = |shape| format!("which gives {} a second", amount(self.throughput(shape).rate));
        if first.name == "partitions" {
            format!("use at least {} partitions, an unordered queue, or a faster handler", self.workers())
        } else if first.name == "disk" {
            "keep messages for less long, use fewer partitions, or push larger batches, which compress better"
                .to_owned()
        } else if let Some(better) = larger(shape.batch).map(|batch| Shape { batch, ..shape }).find(reaches) {
            format!("push {} messages at a time, {}", better.batch, gain(better))
        } else if let Some(better) = larger(shape.producers).map(|producers| Shape { producers, ..shape }).find(reaches)
        {
            format!("keep {} pushes in flight, {}", better.producers, gain(better))
        } else if let Some(better) = larger(shape.consumers).map(|consumers| Shape { consumers, ..shape }).find(reaches)
        {
            format!("keep {} pops in flight, {}", better.consumers, gain(better))
        } else if let Some(better) =
            Some(Shape { scatter: false, batch: shape.batch.max(100), ..shape }).filter(reaches)
        {
            format!("gather each push's messages in one partition, {}", gain(better))
        } else if first.name == "commits" {
            "use a disk that flushes faster, or spread the queues over several databases".to_owned()
        } else {
            "add cores, or spread the queues over several databases".to_owned()
        }
    }

    /// What the partitions take that are opened within a time. Each segment can open one, until there are all.
    fn bytes_of_partitions(&self, shape: Shape, pace: &Pace, seconds: f64) -> f64 {
        (self.rate * seconds / pace.per_segment).min(shape.partitions as f64) * partition_bytes(shape.groups)
    }

    fn workers(&self) -> f64 {
        (self.rate * self.target.handler_time.as_secs_f64() / WORKER_LOAD).ceil().max(1.0)
    }

    fn figures(&self, shape: Shape, pace: &Pace) -> Vec<Figure> {
        let (rate, Target { retention, dedup_window, handler_time, within, disk, brokers, .. }) =
            (self.rate, self.target);
        let stored = self.payloads.stored_bytes(pace.per_segment);
        let in_segments = self.payloads.disk_bytes(pace.per_segment);
        let in_partitions = self.bytes_of_partitions(shape, pace, DAY_SECONDS) / rate / DAY_SECONDS;
        let on_disk = in_segments + in_partitions;
        let wal = pace.wal_bytes(self.payloads);
        let window = dedup_window.as_secs_f64();
        let per_second = amount(rate) + "/s";
        let cached_partitions = (shape.partitions * (1 + shape.groups)).min(400_000) as f64;
        let ids = (rate * window * CACHED_ID_BYTES).min(DEDUP_CACHE_BYTES).max(rate * window * PACKED_ID_BYTES);
        let overflow =
            if ids > DEDUP_CACHE_BYTES { "; raise --dedup-cache-mb to that, or shorten the window" } else { "" };
        let whole: fn(f64) -> String = |value| value.to_string();
        let mut figures = Vec::new();
        let mut add = |key, label, value: f64, show: fn(f64) -> String, arithmetic: String| {
            figures.push(Figure { key, label, value, shown: show(value), arithmetic });
        };
        let sizes =
            format!("{} and an id, in segments of {}", bytes(self.payloads.mean_bytes), amount(pace.per_segment));
        add("compressedBytes", "Compressed message", stored, bytes, sizes);
        let rows = format!(
            "{} + 16 B of hash + {} of rows and indexes + {} of new partitions",
            bytes(stored),
            bytes(in_segments - stored - 16.0),
            bytes(in_partitions)
        );
        add("diskBytesPerMessage", "On disk", on_disk, bytes, rows);
        add(
            "diskBytesPerDay",
            "Disk growth a day",
            on_disk * rate * DAY_SECONDS,
            bytes,
            format!("{} × {per_second} × 86,400 s", bytes(on_disk)),
        );
        if let Some(kept) = retention.map(|kept| kept.as_secs_f64()) {
            let partitions = self.bytes_of_partitions(shape, pace, kept + EMPTY_PARTITION_SECONDS);
            let steady = rate * (in_segments * kept + 16.0 * (window - kept).max(0.0)) + partitions;
            let sum = format!(
                "{} × {per_second} × {}, hashes for the rest of their window, and {} of partitions",
                bytes(in_segments),
                seconds(kept),
                bytes(partitions)
            );
            add("steadyDiskBytes", "Steady-state disk", steady, bytes, sum);
        } else if let Some(disk) = disk {
            add(
                "secondsToFull",
                "Disk full after",
                disk as f64 / on_disk / rate,
                seconds,
                "without retention it never levels off".into(),
            );
        }
        let commits =
            format!("{per_second} in commits of {} messages, with their claims and acks", amount(pace.per_commit));
        add("commitsPerSecond", "Commits a second", pace.commits * rate, amount, commits);
        add(
            "walBytesPerSecond",
            "WAL a second",
            wal * rate,
            bytes,
            format!("{} × {per_second}, without full-page images", bytes(wal)),
        );
        let memory = format!("{} + {} of ids over {}{overflow}", bytes(BROKER_BASE_BYTES), bytes(ids), seconds(window));
        add(
            "brokerBytes",
            "Memory of a broker",
            BROKER_BASE_BYTES + ids + cached_partitions * CACHED_PARTITION_BYTES,
            bytes,
            memory,
        );
        let connections = format!("{brokers} × (a pool of {POOL_SIZE} + 1), of {} allowed", self.costs.max_connections);
        add("connections", "Connections", self.connections(), whole, connections);
        let workers = format!("{per_second} × {} ÷ {WORKER_LOAD} busy", seconds(handler_time.as_secs_f64()));
        add("workers", "Workers in each group", self.workers(), whole, workers);
        add(
            "partitionsNeeded",
            "Partitions for them",
            4.0 * self.workers(),
            whole,
            "4 for each, so that uneven keys leave none idle".into(),
        );
        if let Some(within) = within.map(|within| within.as_secs_f64()) {
            let burst = format!("what those workers complete in {}", seconds(within));
            add("backlogAllowed", "Backlog within the promise", rate / WORKER_LOAD * within, amount, burst);
        }
        figures
    }
}
