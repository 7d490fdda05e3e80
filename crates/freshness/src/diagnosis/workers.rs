//! Causes in how many workers there are, and how many the partitions let work.

use freshq_protocol::{Cause, Figures, Promise};

use super::commands;
use super::facts::Facts;
use crate::words::{amount, counted, duration};

/// No promise may ask for more.
const MOST_WORKERS: u32 = 100_000;

pub(super) fn none(facts: &Facts<'_>) -> Option<Cause> {
    if facts.figures.workers > 0 || facts.backlog.leased > 0 {
        return None;
    }
    let evidence = format!("No worker is running, and {}.", waiting(facts.figures));
    if facts.recent.is_elastic {
        let remedy =
            "A scaler is running, so look in its log for why its workers do not get as far as asking for messages.";
        return Some(Cause::new("no_workers", evidence, remedy));
    }
    let remedy = match facts.has_begun {
        true => "Start a worker. If nothing is to read this group any more, delete it.",
        false => {
            "Start a worker. The group's first one must ask to begin at the oldest message, or it may pass these over."
        }
    };
    Some(Cause::new("no_workers", evidence, remedy).with_command(commands::work(facts, needed_now(facts))))
}

pub(super) fn idle(facts: &Facts<'_>) -> Option<Cause> {
    let workers = counted(facts.figures.workers.into(), "worker");
    let evidence = format!("With {workers} asking for messages, none is taken, and {}.", waiting(facts.figures));
    let remedy = "See whether they ask only for other partitions, or whether the queue's windowBuffer holds messages.";
    are_idle(facts).then(|| Cause::new("idle_workers", evidence, remedy))
}

fn are_idle(facts: &Facts<'_>) -> bool {
    let takes_nothing =
        facts.backlog.leased == 0 && facts.figures.throughput == 0.0 && facts.recent.failure_rate() <= 0.5;
    facts.figures.workers > 0 && takes_nothing && facts.backlog.blocker_failures.is_none()
}

/// Another worker would find something to do.
pub(super) fn too_few(facts: &Facts<'_>) -> Option<Cause> {
    let workers = facts.figures.workers;
    // A handler that fails is not helped by more of its kind.
    let would_help = !facts.recent.is_on_plateau && !facts.recent.mostly_fails() && !are_idle(facts);
    if workers == 0 || workers >= facts.runnable() || !would_help {
        return None;
    }
    let usable = |needed: u32| needed.clamp(workers + 1, facts.runnable());
    if let Some(promise) = facts.promise.filter(|promise| workers >= promise.max_workers) {
        // A limit must do for the whole of a burst, and not only for what is left of it.
        let needed = usable(needed_for(facts.recent.greatest_depth.max(facts.figures.depth as f64), facts));
        let evidence = format!("The promise allows no more than {}. {}", promise.max_workers, load(facts));
        let raised = Promise { max_workers: needed.min(MOST_WORKERS), ..promise };
        let remedy = format!("Allow more workers: about {needed} are needed.");
        return Some(Cause::new("at_max_workers", evidence, remedy).with_command(commands::set_promise(facts, raised)));
    }
    let needed = usable(needed_now(facts));
    let how = match facts.recent.is_elastic {
        true => " If they are not starting already, raise the autoscaler's own limit, such as --concurrency.",
        false => "",
    };
    let remedy = format!("To catch up, add workers: about {needed} are needed in all.{how}");
    Some(Cause::new("too_few_workers", load(facts), remedy).with_command(commands::work(facts, needed - workers)))
}

/// Each partition of an ordered queue takes one worker at a time.
pub(super) fn partitions(facts: &Facts<'_>) -> Option<Cause> {
    let backlog = facts.backlog;
    let runnable = facts.runnable();
    let has_messages_behind = facts.figures.depth > backlog.leased;
    if !facts.is_ordered || runnable == 0 || !has_messages_behind || backlog.blocker_failures.is_some() {
        return None;
    }
    let has_one_for_each = facts.figures.workers >= runnable;
    let are_most_busy = backlog.known_partitions < 2 * runnable as usize;
    let known = backlog.known_partitions as u64;
    if has_one_for_each && (are_most_busy || known <= facts.figures.workers.into()) {
        let evidence =
            format!("The messages go to only {}, and each takes one worker at a time.", counted(known, "partition"));
        let remedy = "Push to a partition for each user, order or other key or, if order does not matter, give it up.";
        return Some(Cause::new("few_partitions", evidence, remedy).with_command(commands::unordered(facts)));
    }
    let holds_most = 2 * backlog.oldest_partition_depth > facts.figures.depth;
    let evidence = format!(
        "Partition {:?} holds {} of the {}, and takes one worker at a time.",
        backlog.oldest_partition,
        backlog.oldest_partition_depth,
        counted(facts.figures.depth, "waiting message"),
    );
    let remedy =
        "Split that key over several partitions, or make its handler faster. If order does not matter, give it up.";
    let cause = Cause::new("hot_partition", evidence, remedy).with_command(commands::unordered(facts));
    (has_one_for_each || (holds_most && facts.figures.workers > 0 && runnable > 1)).then_some(cause)
}

/// The workers that would keep up, and clear a backlog of `depth` within the promise.
fn needed_for(depth: f64, facts: &Facts<'_>) -> u32 {
    let Some(seconds) = facts.recent.handler_seconds else { return (2 * facts.figures.workers).max(1) };
    let messages_a_second = facts.recent.offered_rate + depth / facts.within();
    ((messages_a_second * seconds).ceil() as u32).max(1)
}

/// What the promise asks for, if that is more than there are, so that the two numbers agree.
fn needed_now(facts: &Facts<'_>) -> u32 {
    let desired =
        facts.verdict.map(|verdict| verdict.desired_workers).filter(|desired| *desired > facts.figures.workers);
    desired.unwrap_or_else(|| needed_for(facts.figures.depth as f64, facts))
}

fn load(facts: &Facts<'_>) -> String {
    let Figures { workers, throughput, .. } = facts.figures;
    let each = facts.recent.handler_seconds.map(|seconds| format!(" at {} each", duration(seconds)));
    format!(
        "With {}, {} messages a second are completed{}, while {} arrive, and {}.",
        counted(workers.into(), "worker"),
        amount(throughput),
        each.unwrap_or_default(),
        amount(facts.recent.offered_rate),
        waiting(facts.figures),
    )
}

fn waiting(Figures { depth, oldest_seconds, .. }: Figures) -> String {
    match depth {
        1 => format!("a message has waited {}", duration(oldest_seconds)),
        _ => format!("{} have waited up to {}", counted(depth, "message"), duration(oldest_seconds)),
    }
}
