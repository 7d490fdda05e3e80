//! The command lines of remedies. Names are quoted for a shell.

use std::borrow::Cow;

use freshq_protocol::{Promise, QUEUE_MODE};

use super::facts::Facts;

pub(super) fn quoted(name: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no name has one.
    shlex::try_quote(name).unwrap_or_default()
}

pub(super) fn queue_and_group(Facts { queue, group, .. }: &Facts<'_>) -> String {
    match *group {
        QUEUE_MODE => format!("{} --queue-mode", quoted(queue)),
        named => format!("{} --group {}", quoted(queue), quoted(named)),
    }
}

pub(super) fn work(facts: &Facts<'_>, workers: u32) -> String {
    if facts.speaks_sqs {
        return match facts.promise {
            Some(_) => format!("freshq scale {} -- ./your-sqs-consumer", queue_and_group(facts)),
            None => watch(facts),
        };
    }
    let size = if facts.promise.is_some() { "--autoscale".to_owned() } else { format!("--concurrency {workers}") };
    let start = if facts.has_begun { "" } else { " --from-start" };
    format!("freshq work {} {size}{start} -- ./your-handler", queue_and_group(facts))
}

/// It names every part of the promise, since the command replaces them all.
pub(super) fn set_promise(Facts { queue, group, .. }: &Facts<'_>, promise: Promise) -> String {
    let mut words = vec!["freshq promise set".to_owned(), quoted(queue).into_owned()];
    words.extend((*group != QUEUE_MODE).then(|| quoted(group).into_owned()));
    words.push(format!("--within {}s --max-workers {}", promise.max_lag_seconds, promise.max_workers));
    words.extend((promise.min_workers != 1).then(|| format!("--min-workers {}", promise.min_workers)));
    words.extend((promise.startup_seconds > 0.0).then(|| format!("--startup {}s", promise.startup_seconds)));
    words.extend(promise.backpressure.then(|| "--backpressure".to_owned()));
    words.join(" ")
}

/// The order cannot change while a worker holds messages, so it gives them time to finish a few.
pub(super) fn unordered(facts: &Facts<'_>) -> String {
    let queue = quoted(facts.queue);
    let seconds = (2.0 + 5.0 * facts.recent.handler_seconds.unwrap_or(0.0)).ceil();
    format!(
        "freshq queue pause {queue}; sleep {seconds}; freshq queue set {queue} --unordered; freshq queue resume {queue}"
    )
}

pub(super) fn pause(facts: &Facts<'_>) -> String {
    format!("freshq queue pause {}", queue_and_group(facts))
}

pub(super) fn replay(facts: &Facts<'_>) -> String {
    format!("freshq dlq replay {}", queue_and_group(facts))
}

pub(super) fn watch(facts: &Facts<'_>) -> String {
    format!("freshq lag {} --watch", quoted(facts.queue))
}
