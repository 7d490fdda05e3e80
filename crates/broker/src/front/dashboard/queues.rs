use freshq_freshness::words::{counted, duration, the_group, with_commas};
use freshq_protocol::{QUEUE_MODE, QueueSummary};
use maud::{Markup, html};
use serde_json::json;

use super::card::group_table;
use super::controls::{destroy_forms, options_form, pause_form};
use super::forms::search;
use super::parts::{Page, bytes, link_to, pager, paused_badge, table, tile};
use super::selection::Selection;
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::queues::{QueueDepth, QueueView};
use crate::views::{groups, queues};

const BY_NAME: &str = "name";

pub(super) async fn list(call: &Call, selection: &Selection) -> Result<Markup> {
    let session = call.services.engine.synced_session().await?;
    let wanted = loosely(&selection.search);
    let mut matching = queues::listed(&session, call.tenant());
    matching.retain(|queue| loosely(&queue.name).contains(&wanted));
    let depths = queues::depths(&call.services, &session, matching).await?;
    let total = format!(
        "{}, with {} waiting",
        counted(depths.len() as u64, "queue"),
        counted(depths.iter().map(|one| one.depth).sum(), "message")
    );
    let page = Page::sorted(depths, selection, |one| match selection.sort.as_str() {
        BY_NAME => one.queue.name.clone(),
        // Keys are compared as text, so this puts the deepest first.
        _ => format!("{:020} {}", u64::MAX - one.depth, one.queue.name),
    });
    let shown = Vec::from_iter(page.rows.iter().map(|one| one.queue.clone()));
    let summaries = queues::summaries(&call.services, &session, &shown).await?;
    let rows = html! { @for (depth, summary) in page.rows.iter().zip(&summaries) { (row(depth, summary)) } };
    let headings =
        ["Queue", "#Waiting", "#Dead letters", "#Partitions", "#Retained", "#Size", "#Growth a day", "Retention"];
    let same_order = Selection { sort: selection.sort.clone(), ..Selection::default() };
    let name_field = html! { label { "Name contains " input name="search" value=(selection.search); } };
    Ok(html! {
        div.title { h1 { "Queues" } (search(&same_order.link("queues"), "Search", name_field)) }
        section {
            div.title { p { (total) } (orders(selection)) }
            @if !shown.is_empty() { (table(&headings, rows)) }
            @else if selection.after.is_empty() { p.quiet { "There is no such queue. The first push creates one." } }
            @else { p.quiet { "The queues that were here have moved to earlier pages. By name, they keep their places." } }
            (pager("queues", selection, page.next))
        }
    })
}

/// Without case and spaces.
fn loosely(name: &str) -> String {
    name.to_lowercase().split_whitespace().collect()
}

fn orders(selection: &Selection) -> Markup {
    html! {
        nav aria-label="Order" { @for (sort, label) in [("", "Deepest first"), (BY_NAME, "By name")] {
            a href=(Selection { sort: sort.to_owned(), after: String::new(), ..selection.clone() }.link("queues"))
                aria-current=[(selection.sort == sort).then_some("true")] { (label) }
        } }
    }
}

fn row(QueueDepth { queue, depth, in_queue_mode }: &QueueDepth, summary: &QueueSummary) -> Markup {
    html! {
        tr data-key=(queue.id.0) {
            td {
                a href=(link_to("queue", &queue.name, "")) { (queue.name) }
                @if !queue.ordered { " " small { "unordered" } }
                (paused_badge(queue.paused))
            }
            td.number {
                (with_commas(*depth))
                @if let Some(waiting) = in_queue_mode.filter(|waiting| *waiting > 0) {
                    br; small { a href=(link_to("group", &queue.name, QUEUE_MODE)) { (with_commas(waiting)) " in queue mode" } }
                }
            }
            td.number { a href=(link_to("dead-letters", &queue.name, "")) { (with_commas(summary.messages.dead_letter)) } }
            td.number { (with_commas(summary.partitions)) }
            td.number { (with_commas(summary.messages.total)) }
            td.number { (bytes(summary.retained_bytes)) }
            td.number { (growth(summary)) }
            td { (retention(summary)) }
        }
    }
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
            nav {
                a href=(link_to("messages", name, "")) { "Messages" }
                a href=(link_to("timers", name, "")) { "Delayed" }
                a href=(link_to("dead-letters", name, "")) { "Dead letters" }
            }
        }
        section {
            dl.tiles {
                (tile("Partitions", with_commas(summary.partitions)))
                (tile("Retained", with_commas(summary.messages.total)))
                (tile("Dead letters", with_commas(summary.messages.dead_letter)))
                (tile("Size", bytes(summary.retained_bytes)))
                (tile("Growth a day", growth(&summary)))
                (tile("Kept", retention(&summary)))
            }
            @if let Some(held) = &summary.held_back_by {
                p.reason {
                    "The oldest unfinished message is " (duration(held.oldest_seconds)) " old, for " (the_group(&held.group))
                    " in partition " b { (held.partition) } "."
                }
            }
        }
        section {
            h2 { "Groups" }
            @if standings.is_empty() { p.quiet { "No group has read it yet." } } @else { (group_table(&standings)) }
        }
        section {
            h2 { "Options" }
            dl.options { @for (name, value) in options.as_object().into_iter().flatten() { div { dt { (name) } dd { (value) } } } }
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
