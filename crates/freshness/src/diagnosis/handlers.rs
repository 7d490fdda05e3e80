//! Causes in what the handlers do with their messages.

use freshq_protocol::{Cause, Promise};

use super::commands;
use super::facts::Facts;
use crate::words::{counted, duration};

/// Below this share, failures cost too little to explain a backlog.
const NOTABLE_FAILURE_RATE: f64 = 0.1;

pub(super) fn mostly_failing(facts: &Facts<'_>) -> Option<Cause> {
    (facts.recent.mostly_fails() || facts.recent.mostly_gives_up()).then(|| failing(facts))
}

pub(super) fn often_failing(facts: &Facts<'_>) -> Option<Cause> {
    let is_notable = facts.recent.failure_rate() >= NOTABLE_FAILURE_RATE;
    (is_notable && mostly_failing(facts).is_none()).then(|| failing(facts))
}

fn failing(facts: &Facts<'_>) -> Cause {
    let recent = facts.recent;
    let mut evidence = match recent.failed + recent.completed {
        ..1.5 => "The last delivery failed".to_owned(),
        all => format!("{:.0} of the last {all:.0} deliveries failed", recent.failed),
    };
    if recent.given_up > 0.0 {
        evidence += &format!(", {:.0} of them for good", recent.given_up);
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

/// In an ordered queue the promise runs until completion, so the handler's own time can use it up.
pub(super) fn too_slow_for_any_number(facts: &Facts<'_>) -> Option<Cause> {
    if facts.recent.is_on_plateau {
        let evidence = "More workers have brought no more throughput, so they wait for something that they share.";
        return Some(Cause::new(
            "slow_handlers",
            evidence,
            "Look at what the handlers call, such as a database or an API.",
        ));
    }
    let seconds = facts.recent.handler_seconds.filter(|seconds| facts.is_ordered && *seconds > 0.8 * facts.within())?;
    Some(taking(seconds, facts))
}

pub(super) fn slow(facts: &Facts<'_>) -> Option<Cause> {
    if too_slow_for_any_number(facts).is_some() {
        return None;
    }
    if let Some(seconds) = facts.recent.handler_seconds.filter(|seconds| *seconds > 0.4 * facts.within()) {
        return Some(taking(seconds, facts));
    }
    let leased = facts.backlog.leased;
    let is_stuck = leased > 0 && facts.is_standing_still() && facts.figures.oldest_seconds > facts.within();
    let evidence = format!("Workers hold {}, and none has been finished lately.", counted(leased, "message"));
    let remedy = "See whether a handler hangs, or its worker has died. The messages come again when their lease ends.";
    is_stuck.then(|| Cause::new("slow_handlers", evidence, remedy))
}

fn taking(seconds: f64, facts: &Facts<'_>) -> Cause {
    let evidence = format!("A handler takes {} for a message.", duration(seconds));
    let Some(promise) = facts.promise else { return Cause::new("slow_handlers", evidence, "Make it faster.") };
    let looser = Promise { max_lag_seconds: (3.0 * seconds).ceil(), ..promise };
    Cause::new("slow_handlers", evidence, "Make it faster, or promise what it can keep.")
        .with_command(commands::set_promise(facts, looser))
}
