//! Causes outside the group's workers: an operator, the producers and the database.

use freshq_protocol::Cause;

use super::commands::{queue_and_group, quoted};
use super::facts::{Database, Facts, Pause, Refused, Refuser};
use crate::words::{counted, duration, the_group};

/// A quicker commit is not worth blaming, however quick the handlers are.
const SLOW_COMMIT_SECONDS: f64 = 0.05;

const UNWRITABLE_DATABASE: &str = "unwritable_database";
const REFUSED_PRODUCERS: &str = "refused_producers";

/// Whether a cause is not a group's own, but holds for its whole queue or for all.
pub fn is_shared(cause: &Cause) -> bool {
    [UNWRITABLE_DATABASE, REFUSED_PRODUCERS].contains(&cause.code.as_str())
}

pub(super) fn paused(facts: &Facts<'_>) -> Option<Cause> {
    let queue = quoted(facts.queue);
    let (paused, command) = match facts.pause? {
        Pause::Queue => ("The queue", format!("freshq queue resume {queue}")),
        Pause::Group => ("The group", format!("freshq queue resume {}", queue_and_group(facts))),
    };
    let evidence = format!("{paused} is paused, with {} waiting.", counted(facts.figures.depth, "message"));
    Some(Cause::new("paused", evidence, "Resume it when you are ready.").with_command(command))
}

/// A message takes a commit to claim and one to complete. They count as the handler's time, since it holds the lease.
pub(super) fn slow_database(facts: &Facts<'_>) -> Option<Cause> {
    let seconds = facts.database.commit_seconds;
    let handler_seconds = facts.recent.handler_seconds.unwrap_or(facts.within());
    let seconds_in_commits = 2.0 * seconds;
    let is_to_blame = seconds > SLOW_COMMIT_SECONDS && seconds_in_commits > handler_seconds / 2.0;
    let evidence = format!("A commit takes {}, and each claim and each ack waits for one.", duration(seconds));
    let remedy = "Look at the database's disk, load and locks. Meanwhile, larger batches need fewer commits.";
    is_to_blame.then(|| Cause::new("slow_database", evidence, remedy).with_command("freshq doctor"))
}

impl Database {
    /// The cause that holds for every queue while it takes no writes.
    pub fn unwritable(&self) -> Option<Cause> {
        let evidence = format!("Nothing can be pushed, claimed or completed, since {}", self.write_error.as_ref()?);
        let remedy = "If the database is a standby, point the brokers at the primary. If it was made read-only, as \
            providers do when its disk is full, undo that.";
        let command = "psql -c 'select pg_is_in_recovery()' -c 'show default_transaction_read_only'";
        Some(Cause::new(UNWRITABLE_DATABASE, evidence, remedy).with_command(command))
    }
}

impl Refused {
    /// The cause that holds for each group of the queue.
    pub fn cause(&self, queue: &str) -> Cause {
        let cause = |refuser: &str, remedy: &str| {
            let messages = counted(self.messages, "message");
            let evidence = format!("{refuser} has refused {messages} in the last {}.", duration(Self::SECONDS));
            Cause::new(REFUSED_PRODUCERS, evidence, remedy)
        };
        let queue = quoted(queue);
        match &self.by {
            Refuser::RateLimit => cause(
                "A rate limit",
                "Push less, or raise refill_per_second and max_tokens under [[limits]] in the brokers' config file.",
            ),
            Refuser::MaxSize(size) => {
                cause(&format!("The queue's maxSize of {size}"), "Work the backlog off, or let it grow.")
                    .with_command(format!("freshq queue set {queue} --max-size {}", size.saturating_mul(2)))
            }
            Refuser::Backpressure(group) => cause(
                &format!("Backpressure for the promise of {}", the_group(group)),
                "It ends when that group has caught up. Mend what holds it back, or set its promise without backpressure.",
            )
            .with_command(format!("freshq why {queue}")),
        }
    }
}
