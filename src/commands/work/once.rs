//! Runs the command for one message.

use std::process::Command;
use std::sync::Arc;

use freshq_client::Outcome;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::runner::{Failure, Runner, Started};
use super::traced::Traced;

pub(super) async fn handle(runner: Arc<Runner>, traced: Traced) -> Outcome {
    let Started { mut stdin, mut running, .. } = match runner.start(&mut command_for(&runner, &traced)) {
        Ok(started) => started,
        Err(error) => return runner.cannot_start(error),
    };
    let payload = format!("{}\n", traced.message.data.get());
    let _feeding = AbortOnDropHandle::new(tokio::spawn(async move { stdin.write_all(payload.as_bytes()).await }));
    let failure = match timeout(runner.timeout, &mut running.status).await {
        Ok(Ok(status)) if status.success() => {
            running.group.is_spared = true;
            running.stderr.end().await;
            return Outcome::Complete;
        }
        Ok(Ok(status)) => Failure::Exited(status),
        Ok(Err(lost)) => Failure::Other(lost.to_string()),
        Err(_) => Failure::TimedOut,
    };
    runner.fail(running, failure).await
}

fn command_for(runner: &Runner, Traced { message, traceparent }: &Traced) -> Command {
    let mut command = runner.command();
    command.envs([
        ("FRESHQ_QUEUE", &message.queue),
        ("FRESHQ_GROUP", &message.consumer_group),
        ("FRESHQ_PARTITION", &message.partition),
        ("FRESHQ_MESSAGE_ID", &message.id),
        ("FRESHQ_TRANSACTION_ID", &message.transaction_id),
        ("FRESHQ_ATTEMPT", &message.attempt.to_string()),
        ("FRESHQ_CREATED_AT", &message.created_at.to_string()),
        ("FRESHQ_TRACE_ID", &message.trace_id.clone().unwrap_or_default()),
    ]);
    // The worker's own variables belong to another trace.
    command.env_remove("TRACEPARENT").env_remove("TRACESTATE");
    if let Some(traceparent) = traceparent {
        command.env("TRACEPARENT", traceparent.to_string());
    }
    command
}
