use std::collections::{HashMap, VecDeque};
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use freshq_protocol::{GroupReport, GroupStatus};

use super::why::explain;
use crate::connection::Connection;
use crate::output::{Output, amount, plain, print, seconds, table};
use crate::plot::sparkline;

const TREND_SECONDS: usize = 20;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show how far behind each group is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq lag --watch")]
pub(crate) struct Lag {
    /// Only this queue's groups
    queue: Option<String>,
    /// Show it again each second, with the trend of the oldest message's age
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Lag {
    pub(crate) async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        if !self.watch {
            return self
                .output
                .show(&client.group_reports(self.queue.as_deref()).await?, |groups| render(groups, None));
        }
        let mut trends = HashMap::<_, VecDeque<f64>>::new();
        let clear = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        loop {
            match client.group_reports(self.queue.as_deref()).await {
                Ok(groups) => {
                    let lines = groups.iter().map(|GroupReport { status, .. }| {
                        let trend = trends.entry((status.queue.clone(), status.group.clone())).or_default();
                        trend.push_back(status.figures.oldest_seconds);
                        trend.drain(..trend.len().saturating_sub(TREND_SECONDS));
                        sparkline(
                            trend.make_contiguous(),
                            status.promise.map_or(0.0, |promise| promise.max_lag_seconds),
                        )
                    });
                    let lines: Vec<_> = lines.collect();
                    self.output.show(&groups, |groups| format!("{clear}{}", render(groups, Some(&lines))))?;
                }
                Err(error) if error.is_transient() && !self.output.json => print(format!("{clear}{error}"))?,
                Err(error) if error.is_transient() => eprintln!("{error}"),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// A table. Below it stands what to mend first in each group or, if there is nothing, its promise's reason.
pub(super) fn render(groups: &[GroupReport], trends: Option<&[String]>) -> String {
    let rows = groups.iter().enumerate().map(|(index, report)| {
        let GroupStatus { queue, group, figures, promise, verdict } = &report.status;
        let state = verdict.as_ref().map_or("-".to_owned(), |verdict| verdict.state.to_string());
        let desired = verdict.as_ref().map(|verdict| format!(" of {}", verdict.desired_workers)).unwrap_or_default();
        [
            queue.clone(),
            group.clone(),
            figures.depth.to_string(),
            seconds(figures.oldest_seconds),
            seconds(figures.lag_seconds),
            amount(figures.arrival_rate),
            amount(figures.throughput),
            format!("{}{desired}", figures.workers),
            promise.map_or("-".to_owned(), |promise| seconds(promise.max_lag_seconds)),
            if report.paused { "paused".to_owned() } else { state },
            trends.map(|trends| trends[index].clone()).unwrap_or_default(),
        ]
    });
    let trend = if trends.is_some() { "TREND" } else { "" };
    let headings =
        ["QUEUE", "GROUP", "#DEPTH", "#OLDEST", "#LAG", "#IN/S", "#OUT/S", "#WORKERS", "#PROMISE", "STATE", trend];
    table(headings, rows, "There is no such group yet.") + &groups.iter().filter_map(footnote).collect::<String>()
}

fn footnote(GroupReport { status, diagnosis, .. }: &GroupReport) -> Option<String> {
    let text = match diagnosis.causes.first() {
        Some(cause) => explain(cause),
        None => plain(&status.verdict.as_ref()?.reason),
    };
    Some(format!("\n{}: {text}", plain(&format!("{} / {}", status.queue, status.group))))
}
