mod trace;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use freshq_freshness::simulate::{Outcome, Policy, Scenario, depths, least_capacity, run};
use freshq_protocol::Promise;
use serde::Serialize;

use super::promise::Workers;
use crate::output::{Output, amount, percent, seconds, table};
use crate::{input, plot, units};

/// Ask "what if", without a database
///
/// With --capacity it shows the backlog at that fixed capacity. With --within and --worker-rate it also compares fixed
/// workers, autoscaling and backpressure, using the broker's own code.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  freshq simulate --arrivals 800,1200,1500,900,600,400 --capacity 1000\n  \
    freshq simulate --trace day.csv --within 5s --worker-rate 50 --startup 2s --max-workers 40 --svg day.svg")]
pub(crate) struct Simulate {
    /// Messages a second, with commas between
    #[arg(long, value_delimiter = ',', value_parser = units::amount, allow_hyphen_values = true, required_unless_present = "trace")]
    arrivals: Vec<f64>,
    /// A CSV file of messages a second, perhaps after a column of times
    #[arg(long, conflicts_with = "arrivals", value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    layout: trace::Layout,
    /// Messages a second that fixed workers complete [default: the least that keeps the promise]
    #[arg(long, value_parser = units::positive, allow_hyphen_values = true, required_unless_present = "within")]
    capacity: Option<f64>,
    /// The promise
    #[arg(long, value_parser = units::duration)]
    within: Option<Duration>,
    /// Messages a second that one worker completes
    #[arg(long, value_parser = units::positive, requires = "within")]
    worker_rate: Option<f64>,
    #[command(flatten)]
    workers: Workers,
    /// Also draw it into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// The series are for the fixed capacity, one value a second.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    arrivals: Vec<f64>,
    capacity: f64,
    depth: Vec<f64>,
    lag_seconds: Vec<f64>,
    peak_lag_seconds: f64,
    /// The least fixed capacity that keeps the promise.
    least_capacity: Option<f64>,
    least_workers: Option<f64>,
    policies: Vec<Compared>,
}

#[derive(Serialize)]
struct Compared {
    name: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

impl Simulate {
    pub(crate) fn run(self) -> Result<()> {
        let report = self.report()?;
        if let Some(path) = &self.svg {
            std::fs::write(path, report.svg()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.output.show(&report, Report::text)
    }

    fn report(&self) -> Result<Report> {
        ensure!(self.worker_rate.is_some() || !self.workers.is_given(), "the flags about workers need --worker-rate");
        let step = self.layout.step.map_or(1.0, |step| step.as_secs_f64());
        let arrivals = trace::per_second(&match &self.trace {
            Some(path) => trace::read(&input::text(path)?, &self.layout).with_context(|| path.display().to_string())?,
            None => self.arrivals.iter().map(|rate| (*rate, step)).collect(),
        })?;
        let promise =
            |backpressure| self.within.map(|within| Promise::try_from(self.workers.promise(within, backpressure)));
        let promises =
            [false, true].map(promise).into_iter().flatten().collect::<Result<Vec<_>, _>>().map_err(|e| anyhow!(e))?;
        let least = promises
            .first()
            .map(|promise| (least_capacity(&arrivals, 1.0, promise.max_lag_seconds) - 1e-6).ceil().max(1.0));
        let least_workers = least.zip(self.worker_rate).map(|(least, rate)| (least / rate).ceil());
        let whole_workers = least_workers.zip(self.worker_rate).map(|(workers, rate)| workers * rate);
        let capacity = self.capacity.or(whole_workers).or(least).context("pass --capacity or --within")?;

        let mut policies = Vec::new();
        if let (Some(worker_rate), &[scaled, gated]) = (self.worker_rate, &promises[..]) {
            let rivals = [
                ("fixed", scaled, Policy::Fixed(capacity)),
                ("autoscaling", scaled, Policy::Autoscale),
                ("backpressure", gated, Policy::Autoscale),
            ];
            policies.extend(rivals.map(|(name, promise, policy)| Compared {
                name,
                outcome: run(&Scenario { arrivals: arrivals.clone(), promise, worker_rate }, policy),
            }));
        }
        let depth = depths(&arrivals, capacity, 1.0);
        let lag_seconds: Vec<_> = depth.iter().map(|depth| depth / capacity).collect();
        let peak_lag_seconds = lag_seconds.iter().copied().fold(0.0, f64::max);
        Ok(Report {
            arrivals,
            capacity,
            depth,
            lag_seconds,
            peak_lag_seconds,
            least_capacity: least,
            least_workers,
            policies,
        })
    }
}

impl Report {
    fn text(&self) -> String {
        let span = self.depth.len() as f64;
        let capacity = amount(self.capacity);
        let mut parts = vec![plot::columns("Arrivals a second", &self.arrivals, span)];
        parts.push(plot::columns(&format!("Depth at a fixed {capacity} a second"), &self.depth, span));
        if self.depth.len() <= 20 {
            parts.push(format!(
                "Depths: {}",
                self.depth.iter().map(|depth| amount(*depth)).collect::<Vec<_>>().join(", ")
            ));
        }
        parts.push(format!("Peak lag: {}", seconds(self.peak_lag_seconds)));
        if let Some(least) = self.least_capacity {
            let workers = self.least_workers.map(|workers| format!(", which is {workers} workers")).unwrap_or_default();
            parts.push(format!("The least fixed capacity that keeps the promise is {least} a second{workers}."));
        }
        if let Some(scaled) = self.policies.get(1) {
            parts.push(plot::columns("Workers with autoscaling", &scaled.outcome.workers, span));
            let rows = self.policies.iter().map(|Compared { name, outcome }| {
                [
                    name.to_string(),
                    percent(outcome.late_share),
                    percent(outcome.refused_share),
                    amount(outcome.worker_seconds),
                ]
            });
            parts.push(table(["POLICY", "#LATE", "#REFUSED", "#WORKER-SECONDS"], rows, ""));
        }
        parts.join("\n\n")
    }

    fn svg(&self) -> String {
        let each =
            |series: fn(&Outcome) -> &[f64]| self.policies.iter().map(|one| (one.name, series(&one.outcome))).collect();
        let mut panels = vec![("Arrivals (messages/s)", vec![("offered", &self.arrivals[..])])];
        panels.extend(match self.policies.is_empty() {
            true => [
                ("Depth (messages)", vec![("fixed", &self.depth[..])]),
                ("Lag (s)", vec![("fixed", &self.lag_seconds[..])]),
            ],
            false => [("Lag (s)", each(|outcome| &outcome.lag_seconds)), ("Workers", each(|outcome| &outcome.workers))],
        });
        plot::svg(&panels, self.depth.len() as f64)
    }
}
