//! The forms that change a queue or a group while it runs.

use freshq_engine::model::{GroupRecord, Queue};
use freshq_freshness::words::the_group;
use freshq_protocol::Promise;
use maud::{Markup, html};

use super::forms::{Action, api, checkbox, hidden, seconds, whole_number};
use super::parts::link_to;

/// For a queue, or only for one of its groups.
pub(super) fn pause_form(queue: &Queue, group: Option<&GroupRecord>) -> Markup {
    let is_paused = group.map_or(queue.paused, |group| group.paused);
    let (verb, route, done) = if is_paused { ("Resume", "resume", "Resumed.") } else { ("Pause", "pause", "Paused.") };
    let path = api("resources/queues/{}/{}", &[&queue.name, route]);
    Action { name: "pause", path: &path, done, ..Action::default() }.form(html! {
        @if let Some(group) = group { (hidden(&[("consumerGroup", &group.name)])) }
        button { (verb) @if group.is_some() { " this group" } @else { " this queue" } }
    })
}

pub(super) fn options_form(queue: &Queue) -> Markup {
    let options = &queue.options;
    let path = api("resources/queues/{}/options", &[&queue.name]);
    let action = Action {
        name: "options",
        method: Some("PATCH"),
        path: &path,
        done: "The options are set.",
        ..Action::default()
    };
    action.form(html! {
        (whole_number("Lease, in seconds", "leaseTime", options.lease_time))
        (whole_number("Retries", "retryLimit", options.retry_limit))
        (whole_number("First retry after, in ms", "retryDelay", options.retry_delay))
        (checkbox("Keep order in each partition", "ordered", queue.ordered))
        button.primary { "Set options" }
    })
}

pub(super) fn destroy_forms(queue: &str) -> Markup {
    let purge = Action {
        name: "purge",
        path: &api("resources/queues/{}/purge", &[queue]),
        question: Some(&format!("Drop all messages and timers of {queue}, with any that come until you go ahead?")),
        done: "The queue is purged.",
        ..Action::default()
    };
    let delete = Action {
        name: "delete",
        method: Some("DELETE"),
        path: &api("resources/queues/{}", &[queue]),
        question: Some(&format!("Delete {queue} with all its messages, groups and dead letters?")),
        done: "The queue is deleted.",
        nothing_done: Some("The queue had been deleted already."),
        then: Some("#/queues"),
    };
    html! { (purge.danger_button("Purge", &[])) (delete.danger_button("Delete this queue", &[])) }
}

pub(super) fn promise_forms(queue: &str, group: &str, promise: Option<Promise>) -> Markup {
    let path = api("promises/{}/{}", &[queue, group]);
    let method = Some(if promise.is_some() { "PATCH" } else { "PUT" });
    let set = Action { name: "promise", method, path: &path, done: "The promise is set.", ..Action::default() };
    let withdraw = Action {
        name: "withdraw",
        method: Some("DELETE"),
        question: Some("Withdraw this promise?"),
        done: "The promise is withdrawn.",
        nothing_done: Some("The promise had been withdrawn already."),
        ..set
    };
    html! {
        (set.form(html! {
            (seconds("Within, in seconds", "maxLagSeconds", promise.map_or(5.0, |promise| promise.max_lag_seconds)))
            (whole_number("Fewest workers", "minWorkers", promise.map_or(1, |promise| promise.min_workers)))
            (whole_number("Most workers", "maxWorkers", promise.map_or(64, |promise| promise.max_workers)))
            (seconds("Start-up, in seconds", "startupSeconds", promise.map_or(0.0, |promise| promise.startup_seconds)))
            (checkbox("Slow producers", "backpressure", promise.is_some_and(|promise| promise.backpressure)))
            button.primary { "Set promise" }
        }))
        @if promise.is_some() { (withdraw.danger_button("Withdraw", &[])) }
    }
}

pub(super) fn delete_group_form(queue: &str, group: &str) -> Markup {
    let question = format!(
        "Delete {} from {queue}, with its promise and its place? A worker that still runs will make it anew.",
        the_group(group)
    );
    let delete = Action {
        name: "delete",
        method: Some("DELETE"),
        path: &api("consumer-groups/{}/queues/{}", &[group, queue]),
        question: Some(&question),
        done: "The group is gone.",
        then: Some(&link_to("queue", queue, "")),
        ..Action::default()
    };
    delete.danger_button("Delete this group", &[])
}

/// For a timer, `id` is its key.
pub(super) fn cancel_form(queue: &str, partition: &str, id: &str) -> Markup {
    let cancel = Action {
        name: "cancel",
        path: &api("messages/cancel", &[]),
        question: Some("Cancel this message?"),
        done: "Cancelled.",
        ..Action::default()
    };
    cancel.danger_button("Cancel", &[("queue", queue), ("partition", partition), ("transactionId", id)])
}
