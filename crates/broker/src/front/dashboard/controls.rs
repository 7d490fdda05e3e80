//! The forms that change a queue while it runs.

use freshq_engine::model::{GroupRecord, Queue};
use maud::{Markup, html};

use super::parts::api;

/// For a queue, or only for one of its groups.
pub(super) fn pause_form(queue: &Queue, group: Option<&GroupRecord>) -> Markup {
    let is_paused = group.map_or(queue.paused, |group| group.paused);
    let (verb, route, done) = if is_paused { ("Resume", "resume", "Resumed.") } else { ("Pause", "pause", "Paused.") };
    html! {
        form #pause data-api=(api(&["resources", "queues", &queue.name, route])) data-done=(done) {
            @if let Some(group) = group { input type="hidden" name="consumerGroup" value=(group.name); }
            button { (verb) @if group.is_some() { " this group" } @else { " this queue" } }
        }
    }
}

pub(super) fn options_form(queue: &Queue) -> Markup {
    let options = &queue.options;
    let number = |label: &str, name: &str, value: u32| {
        html! { label { (label) input type="number" name=(name) min="0" required value=(value); } }
    };
    html! {
        form #options data-api=(api(&["resources", "queues", &queue.name, "options"])) data-method="PATCH"
            data-done="The options are set." {
            (number("Lease, in seconds", "leaseTime", options.lease_time))
            (number("Retries", "retryLimit", options.retry_limit))
            (number("First retry after, in ms", "retryDelay", options.retry_delay))
            label { input type="checkbox" name="ordered" checked[queue.ordered]; "Keep order in each partition" }
            button.primary { "Set options" }
        }
    }
}

pub(super) fn destroy_forms(queue: &str) -> Markup {
    html! {
        form #purge data-api=(api(&["resources", "queues", queue, "purge"]))
            data-confirm={ "Drop all messages and timers of " (queue) "?" } data-done="The queue is purged." {
            button.danger { "Purge" }
        }
        form #delete data-api=(api(&["resources", "queues", queue])) data-method="DELETE" data-then="#/queues"
            data-confirm={ "Delete " (queue) " with all its messages, groups and dead letters?" }
            data-done="The queue is deleted." {
            button.danger { "Delete this queue" }
        }
    }
}

/// For a timer, `id` is its key.
pub(super) fn cancel_form(queue: &str, partition: &str, id: &str) -> Markup {
    html! {
        form data-api="api/v1/messages/cancel" data-confirm="Cancel this message?" data-done="Cancelled." {
            @for (name, value) in [("queue", queue), ("partition", partition), ("transactionId", id)] {
                input type="hidden" name=(name) value=(value);
            }
            button.danger { "Cancel" }
        }
    }
}
