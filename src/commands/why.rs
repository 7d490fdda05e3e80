use anyhow::{Result, ensure};
use freshq_freshness::words::{counted, group_name, share};
use freshq_protocol::{Cause, GroupReport, GroupStatus};

use crate::connection::Common;
use crate::output::{amount, indented, plain, seconds};

/// Say why a group is late, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq why orders billing")]
pub(crate) struct Why {
    queue: String,
    /// Without it, every group of the queue
    group: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Why {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { queue, group, common } = self;
        let mut reports = common.connection.client()?.group_reports(Some(&queue)).await?;
        ensure!(!reports.is_empty(), "no group reads a queue named {queue:?}; `freshq queues` lists the queues");
        if let Some(group) = group {
            let names = Vec::from_iter(reports.iter().map(|report| group_name(&report.status.group).to_owned()));
            reports.retain(|report| report.status.group == group || group_name(&report.status.group) == group);
            ensure!(!reports.is_empty(), "queue {queue:?} has no group named {group:?}, only {names:?}");
        }
        common.output.show(&reports, |reports| reports.iter().map(render).collect::<Vec<_>>().join("\n\n"))
    }
}

fn render(report: &GroupReport) -> String {
    let causes = &report.diagnosis.causes;
    let mut paragraphs = vec![format!("{}\n{}", plain(&headline(report)), indented(&figures(report)))];
    for (number, cause) in (1..).zip(causes) {
        paragraphs.push(format!("{number}. {}", explain(cause)));
    }
    if causes.is_empty() {
        paragraphs.push("Nothing holds it back.".to_owned());
    }
    paragraphs.join("\n\n")
}

fn headline(GroupReport { status, paused, .. }: &GroupReport) -> String {
    let standing = match status.promise.zip(status.verdict.as_ref()) {
        _ if *paused => "paused".to_owned(),
        Some((promise, verdict)) => format!(
            "{}, with a promise of {} and {} on time",
            verdict.state,
            seconds(promise.max_lag_seconds),
            share(verdict.on_time_share)
        ),
        None => "no promise".to_owned(),
    };
    format!("{} / {}: {standing}", status.queue, group_name(&status.group))
}

fn figures(GroupReport { status: GroupStatus { figures, .. }, diagnosis, .. }: &GroupReport) -> String {
    let mut text = format!(
        "{} waiting, for up to {}. {}; {} in and {} out a second; {} failing.",
        counted(figures.depth, "message"),
        seconds(figures.oldest_seconds),
        counted(figures.workers.into(), "worker"),
        amount(figures.arrival_rate),
        amount(figures.throughput),
        share(diagnosis.failure_rate),
    );
    if let Some(error) = &diagnosis.last_error {
        text += &format!("\nThe last error: {error}");
    }
    text
}

pub(super) fn explain(cause: &Cause) -> String {
    format!("{}. {}\n{}", cause.title(), plain(&cause.evidence), indented(&cause.remedy_with_command()))
}
