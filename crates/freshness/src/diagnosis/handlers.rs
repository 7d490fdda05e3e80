//! Causes in what the handlers do with their messages.

use freshq_protocol::{Cause, Promise};

use super::commands;
use super::facts::Facts;
use crate::words::{counted, duration};

/// Below this share, failures cost too little to explain a backlog.
const NOTABLE_FAILURE_RATE: f64 = 0.1;
/// Holds are measured in whole periods of a second, so a shorter one may stand for many quick ones.
const SHORTEST_TELLING_HOLD_SECONDS: f64 = 2.5;

pub(super) fn mostly_failing(facts: &Facts<'_>) -> Option<Cause> {
    are_mostly_failing(facts).then(|| failing(facts))
}

/// Failures that are too few for an alert are still told of while their messages are open.
fn are_mostly_failing(facts: &Facts<'_>) -> bool {
    let recent = facts.recent;
    let are_few_and_open = recent.has_more_failed_than_completed() && facts.backlog.retrying > 0;
    recent.mostly_fails() || recent.mostly_gives_up() || are_few_and_open
}

pub(super) fn often_failing(facts: &Facts<'_>) -> Option<Cause> {
    let is_notable = facts.recent.failure_rate() >= NOTABLE_FAILURE_RATE;
    (is_notable && !are_mostly_failing(facts)).then(|| failing(facts))
}

fn failing(facts: &Facts<'_>) -> Cause {
    let recent = facts.recent;
    let mut evidence = match recent.failed + recent.completed {
        1.0 => "The last delivery failed".to_owned(),
        all => format!("{} of the last {all} deliveries failed", recent.failed),
    };
    if recent.given_up > 0.0 {
        evidence += &format!(". Out of retries or rejected: {}", counted(recent.given_up as u64, "message"));
    }
    if facts.backlog.retrying > 0 {
        evidence += &format!(". To be retried: {}", counted(facts.backlog.retrying, "message"));
    }
    evidence += &match &recent.commonest_error {
        Some(error) => format!(". The commonest error is: {error}"),
        None => ".".to_owned(),
    };
    let cause = |remedy| Cause::new("failing_handlers", evidence, remedy);
    if recent.given_up > 0.0 {
        return cause("Mend the handler, or what it calls. Then replay the dead letters.")
            .with_command(commands::replay(facts));
    }
    cause("Mend the handler, or what it calls. Meanwhile, a pause keeps messages from using up their retries.")
        .with_command(commands::pause(facts))
}

pub(super) fn blocked_partition(facts: &Facts<'_>) -> Option<Cause> {
    let backlog = facts.backlog;
    let trouble = match backlog.blocker_failures? {
        0 => "was put off by its consumer".to_owned(),
        failures => format!("has failed {}", counted(failures.into(), "time")),
    };
    let evidence = format!(
        "The first message of partition {:?} {trouble}, and holds up {} behind it.",
        backlog.oldest_partition,
        counted(backlog.oldest_partition_depth.saturating_sub(1), "message"),
    );
    let remedy = "Mend what that message fails on, or lower the queue's retries or their delay. If order does not \
        matter, let the others pass it.";
    Some(Cause::new("blocked_partition", evidence, remedy).with_command(commands::unordered(facts)))
}

/// In an ordered queue the promise runs until completion, so the time for which a message is held can use it up.
pub(super) fn are_too_slow_for_any_number(facts: &Facts<'_>) -> bool {
    let recent = facts.recent;
    let longest = recent.handler_seconds.unwrap_or(0.0).max(longest_hold(facts)).max(recent.current_hold);
    recent.is_on_plateau || (facts.is_ordered && longest > facts.nearly_late())
}

pub(super) fn slow(facts: &Facts<'_>) -> Option<Cause> {
    let recent = facts.recent;
    let leased = facts.backlog.leased;
    let cause = |evidence: String, remedy: &str| Some(Cause::new("slow_handlers", evidence, remedy));
    let is_long = |seconds: f64| seconds > facts.notable_wait();
    let usual_hold = recent.longest_hold.max(recent.handler_seconds.unwrap_or(0.0));

    if recent.is_on_plateau {
        let evidence = "More workers have brought no more throughput, so they wait for something that they share.";
        return cause(evidence.to_owned(), "Look at what the handlers call, such as a database or an API.");
    }
    if leased > 0 && recent.current_hold > facts.nearly_late().max(2.0 * usual_hold) {
        let evidence = format!(
            "Workers hold {}, and have finished none in {}.",
            counted(leased, "message"),
            duration(recent.current_hold)
        );
        return cause(
            evidence,
            "See whether a handler hangs, or its worker has died. The messages come again when their lease ends.",
        );
    }
    if let Some(seconds) = recent.handler_seconds.filter(|seconds| is_long(*seconds)) {
        return Some(taking(seconds, facts));
    }
    if is_long(longest_hold(facts)) {
        let evidence = format!("Workers hold a batch for about {} before they ack it.", duration(recent.longest_hold));
        return cause(evidence, "Pop smaller batches, or ack each message as soon as it is done.");
    }
    None
}

fn longest_hold(facts: &Facts<'_>) -> f64 {
    let seconds = facts.recent.longest_hold;
    if seconds > SHORTEST_TELLING_HOLD_SECONDS { seconds } else { 0.0 }
}

fn taking(seconds: f64, facts: &Facts<'_>) -> Cause {
    let evidence = format!("A handler takes {} for a message.", duration(seconds));
    let Some(promise) = facts.promise else { return Cause::new("slow_handlers", evidence, "Make it faster.") };
    let looser = Promise { max_lag_seconds: (3.0 * seconds).ceil(), ..promise };
    Cause::new("slow_handlers", evidence, "Make it faster, or promise what it can keep.")
        .with_command(commands::set_promise(facts, looser))
}
