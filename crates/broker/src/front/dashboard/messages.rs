//! The list of messages, and each message's own page.

use freshq_freshness::words::group_name;
use freshq_protocol::{GroupHandling, Time};
use maud::{Markup, html};
use serde_json::json;

use super::controls::cancel_form;
use super::forms::search;
use super::parts::{as_of, excerpt, link_to, link_to_message, pager, table};
use super::selection::{PAGE, Selection};
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::messages::{self, MessagePage, MessageQuery, Status, StoredMessage};

const STATUSES: [&str; 4] = ["pending", "processing", "completed", "dead_letter"];

pub(super) async fn messages(call: &Call, selection: &Selection) -> Result<Markup> {
    let MessagePage { session, messages, next, .. } = look_up(call, selection).await?;
    let rows = html! {
        @for message in &messages.value {
            @let StoredMessage { queue, partition, transaction_id, .. } = message;
            tr {
                td.time { (message.created_at) }
                td { (queue.name) br; small { (partition.name) } }
                td { (status_of(message)) (cancel_if_possible(call, message)) }
                td.wide {
                    (excerpt(message.payload.get()))
                    a href=(link_to_message(&queue.name, &partition.name, transaction_id)) { small { (transaction_id) } }
                }
            }
        }
    };
    let filters = html! {
        label { "Id " input name="id" value=(selection.id); }
        label { "Queue " input name="queue" value=(selection.queue); }
        label { "Partition " input name="partition" value=(selection.partition); }
        label { "Status " select name="status" {
            option value="" { "any" }
            @for status in STATUSES { option value=(status) selected[selection.status == status] { (status.replace('_', " ")) } }
        } }
    };
    Ok(html! {
        div.title { h1 { "Messages" } (search("#/messages?", "Show", filters)) }
        (as_of(session.now()))
        section {
            @if !messages.value.is_empty() { (table(&["Created", "Queue and partition", "Status", "Payload and id"], rows)) }
            @else if next.is_some() { p.quiet { "No message matches so far." } }
            @else { p.quiet { "No message matches." } }
            (pager("messages", selection, next))
        }
    })
}

/// There are several if an id has been used again.
pub(super) async fn message(call: &Call, selection: &Selection) -> Result<Markup> {
    let MessagePage { session, messages, .. } = look_up(call, selection).await?;
    Ok(html! {
        h1 { "Message " (selection.id) }
        (as_of(session.now()))
        @if messages.value.is_empty() { section { p { "There is no such message. Retention may have deleted it." } } }
        @for message in &messages.value { (in_full(call, message)) }
    })
}

async fn look_up(call: &Call, selection: &Selection) -> Result<MessagePage> {
    let query = MessageQuery {
        queue: Some(selection.queue.clone()),
        partition: Some(selection.partition.clone()),
        transaction_id: Some(selection.id.clone()),
        status: serde_json::from_value(json!(selection.status)).ok(),
        from: Some(Time::EPOCH),
        // Those with one id have no second page.
        limit: selection.id.is_empty().then_some(PAGE as u32),
        after: Some(selection.after.clone()),
        ..MessageQuery::default()
    };
    messages::list(&call.services, call.tenant(), &query).await
}

fn in_full(call: &Call, message: &StoredMessage) -> Markup {
    let queue = &message.queue.name;
    html! {
        section {
            div.title {
                h2 { a href=(link_to("queue", queue, "")) { (queue) } ", partition " (message.partition.name) }
                div.actions { (cancel_if_possible(call, message)) }
            }
            p.quiet {
                "Created at " (message.created_at) "."
                @if let Some(producer) = &message.producer { " Pushed by " (producer) "." }
                @if let Some(trace) = &message.trace_id { " Its trace is " (trace) "." }
            }
            @if message.groups.is_empty() { p { "No group reads this queue yet." } } @else {
                (table(&["Group", "State", "#Attempts", "Last error"], html! { @for one in &message.groups { (handling(queue, one)) } }))
            }
            h2 { "Payload" }
            pre.command { (message.payload.get()) }
            @if let Some(headers) = &message.headers { h2 { "Headers" } pre.command { (headers.get()) } }
        }
    }
}

fn handling(queue: &str, handling: &GroupHandling) -> Markup {
    html! {
        tr {
            td { a href=(link_to("group", queue, &handling.group)) { (group_name(&handling.group)) } }
            td { (handling.state) @if let Some(until) = handling.until { br; small { "until " (until) } } }
            td.number { (handling.attempts) }
            td.wide {
                @if let Some(error) = &handling.last_error { pre { (error) } }
                @if let Some(time) = handling.failed_at { small { (time) } }
            }
        }
    }
}

fn status_of(message: &StoredMessage) -> String {
    json!(message.status()).as_str().unwrap_or_default().replace('_', " ")
}

fn cancel_if_possible(call: &Call, message: &StoredMessage) -> Markup {
    let is_possible = message.status() == Status::Pending && !message.queue.ordered && call.caller.has(Role::ReadWrite);
    html! { @if is_possible { (cancel_form(&message.queue.name, &message.partition.name, &message.transaction_id)) } }
}
