mod planner;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;

use self::planner::{Costs, Payloads, Planner, Target};
use crate::output::{Output, amount, seconds, table};
use crate::sample::{self, Shape};
use crate::{input, plot};

/// Say what a load needs, before it runs
#[derive(clap::Parser)]
#[command(
    args_override_self = true,
    after_help = "Examples:\n  \
    freshq plan orders.jsonl --rate 50k --batch 100 --handler-time 5ms --partitions 1000 --retention 7d\n  \
    freshq plan --file plan.toml --database-url postgres://app@db/app"
)]
pub(crate) struct Plan {
    /// Real payloads, as JSON Lines
    #[arg(conflicts_with = "sample")]
    payloads: Option<PathBuf>,
    /// The same, as a flag
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,
    /// A TOML file whose keys are these flags, such as rate = "50k". A flag wins over it
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Measure this database first. That sets up freshq's schema, and uses a scratch queue for some seconds
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    shape: Shape,
}

impl Plan {
    pub(crate) async fn run(mut self) -> Result<()> {
        if let Some(path) = self.file.clone() {
            self = self.under_flags(&path).with_context(|| path.display().to_string())?;
        }
        let path =
            self.payloads.or(self.sample).context("name a file of sample payloads, one JSON value on each line")?;
        let payloads = Payloads::new(sample::read(&path)?);
        let rate = self.target.rate.context("pass --rate, such as --rate 50k")?;
        let costs = match &self.database_url {
            Some(url) => Costs::measure(url, &payloads).await?,
            None => Costs::ASSUMED,
        };
        let plan = Planner { payloads: &payloads, costs, target: self.target, rate }.plan(self.shape);
        self.output.show(&plan, |plan| text(plan, &payloads))?;
        if plan.problems.is_empty() {
            Ok(())
        } else {
            bail!("the target is out of reach: {}", plan.problems.join("; "))
        }
    }

    /// Reads the file's keys as flags that stand before those of the command line.
    fn under_flags(&self, path: &Path) -> Result<Self> {
        let mut flags = vec![OsString::from("plan")];
        for (key, value) in input::toml::<toml::Table>(path)? {
            let key = key.to_lowercase().replace('_', "-");
            flags.push(match value {
                toml::Value::String(_) if key == "sample" && self.payloads.is_some() => continue,
                toml::Value::String(sample) if key == "sample" => {
                    format!("--sample={}", path.with_file_name("").join(sample).display()).into()
                }
                toml::Value::Boolean(false) => continue,
                toml::Value::Boolean(true) => format!("--{key}").into(),
                toml::Value::String(text) => format!("--{key}={text}").into(),
                other => format!("--{key}={other}").into(),
            });
        }
        let first_line = |error: clap::Error| {
            anyhow!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        };
        Self::try_parse_from(flags.into_iter().chain(std::env::args_os().skip(2))).map_err(first_line)
    }
}

fn text(plan: &planner::Plan, payloads: &Payloads) -> String {
    let Costs { commit_seconds, segment_seconds, cursor_seconds, byte_seconds, .. } = plan.costs;
    let [segment, cursor, kilobyte] =
        [segment_seconds, cursor_seconds, 1e3 * byte_seconds].map(|cost| amount(cost * 1e6));
    let source = if plan.costs.is_measured { "Measured" } else { "Assumed, since no --database-url was given" };
    let figures =
        plan.figures.iter().map(|figure| [figure.label.to_owned(), figure.shown.clone(), figure.arithmetic.clone()]);
    let limits = plan.limits.iter().map(|limit| [limit.name.to_owned(), amount(limit.rate), limit.arithmetic.clone()]);
    let bars: Vec<_> = plan.headroom_by_batch.iter().map(|(batch, headroom)| (batch.to_string(), *headroom)).collect();
    [
        format!(
            "Sample: {} payloads.\n{source}: {} a commit, {segment} µs a segment, {cursor} µs a cursor, {kilobyte} µs a stored kB.",
            payloads.len(),
            seconds(commit_seconds)
        ),
        table(["", "#NEEDS", "FROM"], figures, ""),
        table(["LIMIT", "#MESSAGES/S", "FROM"], limits, ""),
        format!("Headroom by batch size (┃ is the target)\n{}", plot::bars(&bars, 1.0, "×")),
        format!(
            "The first limit is {}, at {}× the target.\nThe cheapest way to raise it: {}.",
            plan.limits[0].name,
            amount(plan.headroom),
            plan.cheapest_fix
        ),
    ]
    .join("\n\n")
}
