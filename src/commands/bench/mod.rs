mod load;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use freshq_protocol::{DatabaseFacts, FourNumbers, QueueOptions};
use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use self::load::{Faults, Load, MOST_IN_A_BATCH, Measured, Order, Phase, SqsClient};
use super::doctor::four_numbers;
use crate::connection::Common;
use crate::output::{amount, bytes, seconds};
use crate::sample::{self, Shape};
use crate::{signals, units};

const STEP: Duration = Duration::from_secs(1);
/// Latency is measured at this share of the ceiling, since at the ceiling itself it only grows.
const LATENCY_LOAD: f64 = 0.5;

/// Find the ceiling of a running system
///
/// It doubles an open-loop load in a scratch queue until the broker falls behind, measures the rate that is sustained
/// there, and then the latency at half of that. Every message is checked, and the queue is deleted afterwards.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  freshq bench --batch 100 --sample orders.jsonl\n  freshq bench --count 10M --retention 30s\n  \
                  freshq bench --unordered --batch 1\n  freshq bench --sqs",
    mut_arg("batch", |arg| default_through_sqs(arg, "10")),
    mut_arg("pop_batch", |arg| default_through_sqs(arg, "10")),
    mut_arg("consumers", |arg| default_through_sqs(arg, "32")),
)]
pub(crate) struct Bench {
    /// Payloads to send, as JSON Lines [default: made-up events of 250 bytes]
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,
    /// Send at this many messages a second, and do not look for the ceiling
    #[arg(long, value_parser = units::positive)]
    rate: Option<f64>,
    /// Send for this long, at the rate or else as fast as consumers keep up
    #[arg(long, value_parser = units::duration)]
    duration: Option<Duration>,
    /// Send this many messages, likewise
    #[arg(long, value_parser = units::count)]
    count: Option<u64>,
    /// Delete consumed messages at this age [default: keep them until the end]
    #[arg(long, value_parser = units::duration)]
    retention: Option<Duration>,
    #[arg(long, default_value = "1h", value_parser = units::duration)]
    dedup_window: Duration,
    /// Use an unordered queue, whose one partition all consumers share
    #[arg(long, conflicts_with_all = ["partitions", "scatter"])]
    unordered: bool,
    /// Load a standard queue through SQS, after the same load in the native protocol
    ///
    /// It makes 10 the default for --batch and --pop-batch, and 32 for --consumers.
    #[arg(long, group = "through_sqs", conflicts_with_all = ["groups", "unordered", "partitions", "scatter"])]
    sqs: bool,
    /// The same for a FIFO queue, with a message group for each partition
    #[arg(long, group = "through_sqs", conflicts_with_all = ["groups", "unordered"])]
    sqs_fifo: bool,
    /// With --sqs-fifo, an id counts once in its message group, as natively, and not in the whole queue
    #[arg(long, requires = "sqs_fifo", conflicts_with = "sqs")]
    dedup_by_group: bool,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    common: Common,
}

fn default_through_sqs(arg: clap::Arg, value: &'static str) -> clap::Arg {
    arg.default_value_if("sqs", "true", value).default_value_if("sqs_fifo", "true", value)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Messages a second, each acked by every group.
    rate: f64,
    /// With SQS, the rate of the same load in the native protocol.
    #[serde(skip_serializing_if = "Option::is_none")]
    native_rate: Option<f64>,
    is_ceiling: bool,
    /// The rate at which the latencies were measured.
    latency_rate: f64,
    push_millis: Percentiles,
    delivery_millis: Percentiles,
    four_numbers: FourNumbers,
    messages: u64,
    faults: Faults,
    /// Too low if the table had free space to fill. Left out with retention.
    disk_bytes_per_message: Option<f64>,
    shape: Shape,
    order: Order,
    payload_bytes: f64,
    dedup_window_seconds: u64,
    /// Of the machine that ran this command.
    cores: usize,
    processor: String,
    database: DatabaseFacts,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p95: f64,
    p99: f64,
    max: f64,
}

impl Bench {
    pub(crate) async fn run(mut self) -> Result<()> {
        let payloads = self.sample.as_deref().map_or_else(|| Ok(sample::events()), sample::read)?;
        let is_through_sqs = self.sqs || self.sqs_fifo;
        let fits_sqs = self.shape.batch.max(self.shape.pop_batch) <= MOST_IN_A_BATCH;
        ensure!(fits_sqs || !is_through_sqs, "SQS allows at most {MOST_IN_A_BATCH} for --batch and --pop-batch");
        self.unordered |= self.sqs;
        if self.unordered {
            self.shape.partitions = 1;
        }
        let stop = signals::stop_token()?;
        let mut report = self.run_load(None, &payloads, &stop).await?;
        if is_through_sqs && report.faults == Faults::default() {
            let sqs = SqsClient::new(&self.common.connection)?;
            report = Report { native_rate: Some(report.rate), ..self.run_load(Some(sqs), &payloads, &stop).await? };
        }
        self.common.output.show(&report, Report::text)?;
        ensure!(report.faults == Faults::default(), "the check of the messages failed");
        Ok(())
    }

    async fn run_load(
        &self,
        sqs: Option<SqsClient>,
        payloads: &[Box<RawValue>],
        stop: &CancellationToken,
    ) -> Result<Report> {
        let payload_bytes = sample::mean_bytes(payloads);
        let order = if self.unordered { Order::Unordered } else { Order::ByPartition };
        let load = Load::new(self.common.connection.client()?, sqs, self.shape, order, payloads.to_vec());
        // Also shows early whether the token may delete the queue afterwards.
        let before = load.client.capacity().await?.database;
        self.create_queue(&load).await?;
        let progress = ProgressBar::new_spinner();
        let outcome = tokio::select! {
            report = self.measure(&load, &progress, &before, payload_bytes) => report,
            Err(error) = load.consume() => Err(error),
            () = show_progress(&load, &progress) => unreachable!(),
            () = stop.cancelled() => Err(anyhow::anyhow!("interrupted")),
        };
        progress.finish_and_clear();
        // A request that was on its way may create the queue again.
        while load.client.delete_queue(&load.queue).await? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        outcome
    }

    async fn create_queue(&self, load: &Load) -> Result<()> {
        let options = QueueOptions {
            dedup_window_seconds: self.dedup_window.as_secs() as u32,
            retention_enabled: self.retention.is_some(),
            completed_retention_seconds: self.retention.map_or(0, |kept| kept.as_secs().max(1) as u32),
            ..QueueOptions::default()
        };
        // Its options are then replaced too, so that both protocols meet the same queue.
        if let Some(sqs) = &load.sqs {
            let scope = if self.dedup_by_group { "messageGroup" } else { "queue" };
            let attributes =
                if self.sqs_fifo { json!({"FifoQueue": "true", "DeduplicationScope": scope}) } else { json!({}) };
            sqs.create_queue(&load.queue, attributes).await?;
        }
        match load.order {
            // `configure` also works against a broker of release 1, but its options cannot say `ordered`.
            Order::ByPartition => load.client.configure(&load.queue, &options).await?,
            Order::Unordered => {
                let mut options = json!(options);
                options["ordered"] = json!(false);
                load.client.set_options(&load.queue, &options).await?;
            }
        }
        Ok(())
    }

    async fn measure(
        &self,
        load: &Arc<Load>,
        progress: &ProgressBar,
        before: &DatabaseFacts,
        payload_bytes: f64,
    ) -> Result<Report> {
        let searches = self.rate.is_none() && self.duration.is_none() && self.count.is_none();
        let phase = |rate, duration| Phase { rate, duration, count: self.count.unwrap_or(u64::MAX) };
        if searches {
            self.ramp(load, progress).await?;
        }
        let duration = self.duration.unwrap_or(if self.count.is_some() { Duration::MAX } else { 5 * STEP });
        progress.set_prefix("measuring");
        let work = load.client.capacity().await?.work;
        let main = load.run(phase(self.rate, duration)).await?;
        let after = load.client.capacity().await?;
        let disk = after.database.segment_bytes.saturating_sub(before.segment_bytes) as f64
            / load.pushed.load(Relaxed).max(1) as f64;
        let rate = main.rate;
        let Measured { rate: latency_rate, push_micros, delivery_micros } =
            if searches { load.run(phase(Some(LATENCY_LOAD * rate), 3 * STEP)).await? } else { main };
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let processor =
            info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).map(|(_, name)| name);
        Ok(Report {
            rate,
            native_rate: None,
            is_ceiling: self.rate.is_none(),
            latency_rate,
            push_millis: Percentiles::of(&push_micros),
            delivery_millis: Percentiles::of(&delivery_micros),
            four_numbers: after.work.since(&work).four_numbers(),
            messages: load.pushed.load(Relaxed),
            faults: load.faults(),
            disk_bytes_per_message: self.retention.is_none().then_some(disk),
            shape: self.shape,
            order: load.order,
            payload_bytes,
            dedup_window_seconds: self.dedup_window.as_secs(),
            cores: std::thread::available_parallelism()?.get(),
            processor: processor.unwrap_or(std::env::consts::ARCH).to_owned(),
            database: after.database,
        })
    }

    /// Returns once a rate is too much: lag grows, or statements wait for the pool.
    async fn ramp(&self, load: &Arc<Load>, progress: &ProgressBar) -> Result<()> {
        for doublings in 0..30 {
            let rate = (20 * self.shape.batch).max(1000) as f64 * 2f64.powi(doublings);
            progress.set_prefix(format!("offering {} a second", amount(rate)));
            let midway = async {
                tokio::time::sleep(STEP / 2).await;
                Ok(load.client.capacity().await?.pool_waiting)
            };
            let (measured, waiting) =
                tokio::try_join!(load.run(Phase { rate: Some(rate), duration: STEP, count: u64::MAX }), midway)?;
            if measured.rate < 0.85 * rate || waiting > 0 {
                return Ok(());
            }
        }
        bail!("no rate was too much")
    }
}

async fn show_progress(load: &Load, progress: &ProgressBar) {
    loop {
        progress.set_message(format!(
            "{}, {} messages so far",
            progress.prefix(),
            amount(load.pushed.load(Relaxed) as f64)
        ));
        progress.tick();
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

impl Percentiles {
    fn of(micros: &Histogram<u64>) -> Self {
        let [p50, p95, p99, max] =
            [0.5, 0.95, 0.99, 1.0].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1e3);
        Self { p50, p95, p99, max }
    }

    fn text(&self) -> String {
        let [p50, p95, p99, max] = [self.p50, self.p95, self.p99, self.max].map(|millis| seconds(millis / 1e3));
        format!("p50 {p50}, p95 {p95}, p99 {p99}, max {max}")
    }
}

impl Report {
    fn text(&self) -> String {
        let Shape { batch, scatter, partitions, groups, producers, consumers, pop_batch } = self.shape;
        let (Faults { lost, repeated, misordered }, database) = (self.faults, &self.database);
        let spread = match self.order {
            Order::Unordered => "to an unordered queue".to_owned(),
            Order::ByPartition if scatter => format!("scattered over {partitions} partitions"),
            Order::ByPartition => format!("each to one of {partitions} partitions"),
        };
        let order_check = match self.order {
            Order::Unordered if misordered == 0 => String::new(),
            _ => format!(", {misordered} out of order"),
        };
        let fsync = if database.fsync { "on" } else { "OFF" };
        let lines = [
            (if self.is_ceiling { "Ceiling" } else { "Rate" }, format!("{} messages a second", amount(self.rate))),
            ("Native", self.native_rate.map(|native| self.compared_with(native)).unwrap_or_default()),
            ("Latency", format!("from intended send times, at {} a second", amount(self.latency_rate))),
            ("  to commit", self.push_millis.text()),
            ("  to delivery", self.delivery_millis.text()),
            ("Commits", four_numbers(&self.four_numbers)),
            (
                "Disk",
                self.disk_bytes_per_message.map_or("retention is on".to_owned(), |each| {
                    format!("{} a message, or more if it filled free space", bytes(each))
                }),
            ),
            ("Checked", format!("{} messages: {lost} lost, {repeated} repeated{order_check}", self.messages)),
            ("Load", format!("{producers} producers, pushes of {batch} {spread}")),
            ("", format!("{groups} × {consumers} consumers, pops of {pop_batch}, explicit acks")),
            (
                "",
                format!(
                    "payloads of {}, deduplication over {} s",
                    bytes(self.payload_bytes),
                    self.dedup_window_seconds
                ),
            ),
            (
                "Database",
                format!(
                    "PostgreSQL {}, fsync {fsync}, synchronous_commit {}",
                    database.version, database.synchronous_commit
                ),
            ),
            ("This machine", format!("{} cores, {}", self.cores, self.processor)),
        ];
        let given = lines.into_iter().filter(|(_, text)| !text.is_empty());
        Vec::from_iter(given.map(|(label, text)| format!("{label:<15}{text}"))).join("\n")
    }

    fn compared_with(&self, native_rate: f64) -> String {
        format!(
            "{} messages a second, of which SQS reaches {:.0}%",
            amount(native_rate),
            100.0 * self.rate / native_rate
        )
    }
}
