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
    let mut own: Vec<Cause> = own_causes(facts).into_iter().flatten().collect();
    // Whoever is told that a promise is not kept must be told why. Refusals explain only that it is at risk.
    let is_explained_by_refusals = facts.state() == State::AtRisk && !facts.refusals.is_empty();
    if own.is_empty() && facts.state() != State::Kept && !is_explained_by_refusals {
        own.push(past_trouble(facts));
    }
    let refusals = facts.refusals.iter().map(|refused| refused.cause(facts.queue));
    let causes = facts.database.unwritable().into_iter().chain(own).chain(refusals).collect();
    Diagnosis::new(causes, facts.recent.failure_rate(), facts.recent.last_error.clone())
}

/// Each stands before those whose remedy would be wasted while it holds.
fn own_causes(facts: &Facts<'_>) -> Vec<Option<Cause>> {
    if facts.pause.is_some() {
        return vec![surroundings::paused(facts)];
    }
    if !facts.is_measured {
        let cause = Cause::new("not_measured", "It has not been measured yet.", "Ask again in a few seconds.");
        return vec![(facts.is_behind() || facts.state() != State::Kept).then_some(cause)];
    }
    if !facts.is_behind() {
        return vec![handlers::mostly_failing(facts)];
    }
    let mut about_workers = vec![workers::idle(facts), workers::too_few(facts), workers::partitions(facts)];
    let place = if handlers::are_too_slow_for_any_number(facts) { 0 } else { about_workers.len() };
    about_workers.insert(place, handlers::slow(facts));
    let before = [
        workers::none(facts),
        handlers::mostly_failing(facts),
        handlers::blocked_partition(facts),
        surroundings::slow_database(facts),
    ];
    before.into_iter().chain(about_workers).chain([handlers::often_failing(facts)]).collect()
}

/// For a promise that is not kept although nothing is wrong just now.
fn past_trouble(facts: &Facts<'_>) -> Cause {
    let recent = facts.recent;
    if recent.longest_unseen_wait > facts.within() {
        let waited = duration(recent.longest_unseen_wait);
        let evidence = format!("Messages had waited up to {waited} when they were first measured.");
        let remedy = "That is to be expected after a seek, or of a new group that reads the past. Otherwise the brokers or \
            the database had an outage: look for it in the brokers' logs.";
        return Cause::new("old_backlog", evidence, remedy);
    }
    let evidence =
        format!("Nothing is wrong now. In the last minute, the longest wait was {}.", duration(recent.longest_wait));
    Cause::new("recovering", evidence, "The state improves by itself. If this keeps happening, watch it as it does.")
        .with_command(commands::watch(facts))
}
