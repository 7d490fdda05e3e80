//! Why a group is late, and what to do about it. Whatever shows that to people shows the result of [`diagnose`].

mod commands;
mod facts;
mod handlers;
mod surroundings;
mod workers;

use freshq_protocol::{Cause, Diagnosis, State};

pub use facts::{Backlog, Database, Facts, Pause, Refused, Refuser};
pub use surroundings::is_shared;

use crate::words::duration;

pub fn diagnose(facts: &Facts<'_>) -> Diagnosis {
    let mut causes: Vec<Cause> = ranked(facts).into_iter().flatten().collect();
    causes.extend(facts.refusals.iter().map(|refused| refused.cause(facts.queue)));
    let was_late = facts.state() >= State::Broken && causes.iter().all(is_shared);
    if was_late || (causes.is_empty() && facts.state() != State::Kept) {
        causes.push(past_trouble(facts));
    }
    Diagnosis::new(causes, facts.recent.failure_rate(), facts.recent.last_error.clone())
}

/// Each cause stands before those whose remedy would be wasted while it holds.
fn ranked(facts: &Facts<'_>) -> Vec<Option<Cause>> {
    let mut causes = vec![facts.database.unwritable(), surroundings::paused(facts)];
    if facts.pause.is_some() {
        return causes;
    }
    if !facts.is_behind() {
        causes.push(handlers::mostly_failing(facts));
        return causes;
    }
    causes.extend([
        workers::none(facts),
        handlers::mostly_failing(facts),
        handlers::blocked_partition(facts),
        surroundings::slow_database(facts),
        handlers::too_slow_for_any_number(facts),
        workers::idle(facts),
        workers::too_few(facts),
        workers::partitions(facts),
        handlers::slow(facts),
        handlers::often_failing(facts),
    ]);
    causes
}

/// For a promise that is not kept although nothing is wrong just now.
fn past_trouble(facts: &Facts<'_>) -> Cause {
    let recent = facts.recent;
    if recent.longest_unseen_wait > facts.within() {
        let evidence = format!(
            "Messages waited up to {} before any broker measured them, as after an outage of the brokers or the \
             database, or a seek.",
            duration(recent.longest_unseen_wait)
        );
        return Cause::new(
            "outage",
            evidence,
            "The backlog is being cleared. Look for the outage in the brokers' logs.",
        );
    }
    let evidence = format!("In the last minute, messages waited up to {}.", duration(recent.longest_wait));
    Cause::new("recovering", evidence, "The state improves by itself. If this keeps happening, watch it as it does.")
        .with_command(commands::watch(facts))
}
