//! Messages and dead letters. These pages stand still, so that a row does not move under the pointer.

use freshq_protocol::{DeadLetter, DeadLetterQuery, Time};
use maud::{Markup, html};
use serde_json::json;

use super::controls::cancel_form;
use super::parts::{count, excerpt, link_to, pager, table};
use super::selection::{PAGE, Selection};
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views;
use crate::views::messages::{MessageQuery, Status};

pub(super) async fn messages(call: &Call, selection: &Selection) -> Result<Markup> {
    let query = MessageQuery {
        queue: Some(selection.queue.clone()),
        partition: Some(selection.search.clone()),
        status: serde_json::from_value(json!(selection.status)).ok(),
        from: Some(Time::EPOCH),
        limit: Some(PAGE as u32),
        offset: Some(u32::from(selection.page) * PAGE as u32),
        ..MessageQuery::default()
    };
    let page = views::messages::list(&call.services, call.tenant(), &query).await?;
    let messages = &page.messages.value;
    let rows = html! {
        @for message in messages {
            tr {
                td.time { (message.created_at) }
                td { (message.queue.name) br; small { (message.partition.name) } }
                td {
                    (json!(message.status).as_str().unwrap_or_default().replace('_', " "))
                    @if message.status == Status::Pending && !message.queue.ordered && call.caller.has(Role::ReadWrite) {
                        (cancel_form(&message.queue.name, &message.partition.name, &message.transaction_id))
                    }
                }
                td.wide { (excerpt(message.payload.get())) small { (message.transaction_id) } }
            }
        }
    };
    Ok(html! {
        div.title {
            h1 { "Messages" }
            form data-go="#/messages?" role="search" {
                label { "Queue " input name="queue" value=(selection.queue); }
                label { "Partition " input name="search" value=(selection.search); }
                label { "Status " select name="status" {
                    option value="" { "any" }
                    @for status in ["pending", "processing", "completed"] { option selected[selection.status == status] { (status) } }
                } }
                button { "Show" }
            }
        }
        section {
            @if messages.is_empty() { p.quiet { "No message matches." } }
            @else { (table(&["Created", "Queue and partition", "Status", "Payload and id"], rows)) }
            (pager("messages", selection, messages.len() == PAGE))
        }
    })
}

pub(super) async fn dead_letters(call: &Call, selection: &Selection) -> Result<Markup> {
    let Selection { queue, group, .. } = selection;
    let offset = u32::from(selection.page) * PAGE as u32;
    let query = DeadLetterQuery {
        queue: Some(queue.clone()),
        consumer_group: Some(group.clone()),
        limit: Some(PAGE as u32),
        offset: Some(offset),
        ..DeadLetterQuery::default()
    };
    let page = views::dead_letters::list(&call.services, call.tenant(), &query).await?;
    let list = &page.value;
    let may_change = call.caller.has(Role::ReadWrite);
    let rows = html! {
        @for DeadLetter { id, queue, partition, consumer_group, data, error_message, failed_at, .. } in &list.messages {
            tr {
                td.time { (failed_at) }
                td { a href=(link_to("dead-letters", queue, "")) { (queue) } br; small { (consumer_group) " · " (partition) } }
                td.wide { (excerpt(error_message)) }
                td.wide { (excerpt(data.get())) }
                td.actions { @if may_change { (actions(&[("queue", queue), ("id", id)], "", "this dead letter")) } }
            }
        }
    };
    Ok(html! {
        div.title {
            h1 { "Dead letters " small { (count(list.total)) } }
            form data-go="#/dead-letters?" role="search" {
                label { "Queue " input name="queue" value=(queue); }
                label { "Group " input name="group" value=(group); }
                button { "Show" }
            }
        }
        section {
            @if list.messages.is_empty() { p.quiet { "There are none." } } @else {
                @if may_change && !queue.is_empty() {
                    @let these = format!("all {} dead letters of {queue}", count(list.total));
                    div.actions { (actions(&[("queue", queue), ("consumerGroup", group)], " all", &these)) }
                } @else if may_change { p.quiet { "Choose a queue to replay or delete all of its dead letters." } }
                (table(&["Failed", "Queue, group and partition", "Error", "Payload", "Actions"], rows))
            }
            (pager("dead-letters", selection, u64::from(offset) + (PAGE as u64) < list.total))
        }
    })
}

fn actions(fields: &[(&str, &String)], suffix: &str, what: &str) -> Markup {
    html! {
        @for (verb, path, done) in [("Replay", "api/v1/dlq/replay", "Replayed."), ("Delete", "api/v1/dlq/delete", "Deleted.")] {
            form data-api=(path) data-confirm={ (verb) " " (what) "?" } data-done=(done) {
                @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
                button.danger[verb == "Delete"] { (verb) (suffix) }
            }
        }
    }
}
