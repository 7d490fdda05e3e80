use anyhow::Result;
use freshq_protocol::{Capacity, FourNumbers};

use crate::connection::Common;
use crate::output::{amount, bytes, indented, plain};

/// Say what limits a running system, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq doctor --url http://broker:6632")]
pub(crate) struct Doctor {
    #[command(flatten)]
    common: Common,
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<()> {
        self.common.output.show(&self.common.connection.client()?.capacity().await?, render)
    }
}

fn render(Capacity { database, brokers, recent, findings, .. }: &Capacity) -> String {
    let findings =
        findings.iter().map(|one| format!("{}: {}\n{}", one.code, plain(&one.problem), indented(&one.remedy)));
    let findings = findings
        .reduce(|all, next| format!("{all}\n{next}"))
        .unwrap_or("Nothing limits this system just now.".to_owned());
    let version = &database.version;
    let size = bytes(database.schema_bytes as f64);
    format!(
        "PostgreSQL {version}, {size} on disk. Brokers: {brokers}.\nLast ten seconds: {}.\n\n{findings}",
        four_numbers(recent)
    )
}

pub(super) fn four_numbers(four: &FourNumbers) -> String {
    let numbers =
        [four.messages_per_push_commit, four.commit_millis, four.segments_per_commit, four.cursors_per_ack_commit];
    let [messages, millis, segments, cursors] = numbers.map(amount);
    format!(
        "{messages} messages per push commit, {millis} ms a commit, {segments} segments per commit, {cursors} cursors per ack commit"
    )
}
