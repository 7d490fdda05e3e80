use freshq_protocol::QueueSummary;
use maud::{Markup, html};
use serde_json::json;

use super::controls::{destroy_forms, options_form, pause_form};
use super::groups::group_table;
use super::parts::{bytes, count, duration, link_to, page_of, pager, paused_badge, table, tile};
use super::selection::Selection;
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::queues::QueueView;
use crate::views::{groups, queues};

pub(super) async fn list(call: &Call, selection: &Selection) -> Result<Markup> {
    let session = call.services.engine.synced_session().await?;
    let mut matching = queues::listed(&session, call.tenant());
    matching.retain(|queue| queue.name.contains(&selection.search));
    let (shown, has_more) = page_of(matching, selection);
    let queues = queues::summaries(&call.services, &session, &shown).await?;
    let rows = html! {
        @for (queue, stored) in queues.iter().zip(&shown) {
            tr {
                td { a href=(link_to("queue", &queue.name, "")) { (queue.name) } @if !stored.ordered { " " small { "unordered" } } (paused_badge(stored.paused)) }
                td.number { (count(queue.partitions)) }
                td.number { (count(queue.messages.total)) }
                td.number { (count(queue.messages.pending + queue.messages.processing)) }
                td.number { a href=(link_to("dead-letters", &queue.name, "")) { (count(queue.messages.dead_letter)) } }
                td.number { (bytes(queue.retained_bytes)) }
                td.number { (growth(queue)) }
                td { (retention(queue)) }
            }
        }
    };
    let headings =
        ["Queue", "#Partitions", "#Retained", "#Pending", "#Dead letters", "#Size", "#Growth a day", "Retention"];
    Ok(html! {
        div.title {
            h1 { "Queues" }
            form data-go="#/queues?" role="search" {
                label { "Name contains " input name="search" value=(selection.search); } button { "Search" }
            }
        }
        section #queues data-live {
            @if queues.is_empty() { p.quiet { "There is no such queue. The first push creates one." } } @else { (table(&headings, rows)) }
            (pager("queues", selection, has_more))
        }
    })
}

fn growth(queue: &QueueSummary) -> String {
    format!(
        "{}{}",
        if queue.growth_bytes_per_day < 0 { "−" } else { "+" },
        bytes(queue.growth_bytes_per_day.unsigned_abs())
    )
}

fn retention(queue: &QueueSummary) -> String {
    match (queue.options.expiry(), queue.options.consumed_expiry()) {
        (Some(seconds), _) => duration(seconds.into()),
        (None, Some(seconds)) => format!("{}, once consumed", duration(seconds.into())),
        (None, None) => "for ever".to_owned(),
    }
}

pub(super) async fn queue(call: &Call, Selection { queue: name, .. }: &Selection) -> Result<Markup> {
    let QueueView { session, queue, summary, .. } = queues::one(&call.services, call.tenant(), name).await?;
    let standings = groups::of_queues(&call.services, &session, std::slice::from_ref(&queue)).await?;
    let options = json!(queue.settings());
    Ok(html! {
        div.title {
            h1 { "Queue " (name) (paused_badge(queue.paused)) }
            nav.spans {
                a href=(link_to("messages", name, "")) { "Messages" }
                a href=(link_to("timers", name, "")) { "Delayed" }
                a href=(link_to("dead-letters", name, "")) { "Dead letters" }
            }
        }
        div #queue data-live {
            section {
                dl.tiles {
                    (tile("Partitions", count(summary.partitions))) (tile("Retained", count(summary.messages.total)))
                    (tile("Dead letters", count(summary.messages.dead_letter))) (tile("Size", bytes(summary.retained_bytes)))
                    (tile("Growth a day", growth(&summary))) (tile("Kept", retention(&summary)))
                }
                @if let Some(held) = &summary.held_back_by {
                    p.reason {
                        "The oldest unfinished message is " (duration(held.oldest_seconds)) " old, for group " b { (held.group) }
                        " in partition " b { (held.partition) } "."
                    }
                }
            }
            section {
                h2 { "Groups" }
                @if standings.is_empty() { p.quiet { "No group has read it yet." } } @else { (group_table(&Vec::from_iter(&standings))) }
            }
            section {
                h2 { "Options" }
                dl.options { @for (name, value) in options.as_object().into_iter().flatten() { div { dt { (name) } dd { (value) } } } }
            }
        }
        @if call.caller.has(Role::ReadWrite) {
            section {
                h2 { "Controls" }
                (options_form(&queue))
                div.actions { (pause_form(&queue, None)) @if call.caller.has(Role::Admin) { (destroy_forms(name)) } }
            }
        }
    })
}
