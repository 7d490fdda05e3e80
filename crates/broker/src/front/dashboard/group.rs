//! One group in full.

use freshq_engine::{GroupName, PartitionBacklog};
use freshq_freshness::words::{duration, with_commas};
use freshq_protocol::{QUEUE_MODE, Time};
use maud::{Markup, html};

use super::card::{card, spans};
use super::controls::{delete_group_form, pause_form, promise_forms};
use super::forms::search;
use super::parts::{Page, link_to, pager, table};
use super::seek;
use super::selection::Selection;
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::groups::{self, Standing};

pub(super) async fn group(call: &Call, selection: &Selection) -> Result<Markup> {
    let Selection { queue, group, .. } = selection;
    let standing = groups::existing(&call.services, GroupName { tenant: call.tenant(), queue, group }).await?;
    Ok(html! {
        div.title {
            h1 {
                @if group == QUEUE_MODE { "Queue mode" } @else { "Group " (group) }
                " on " a href=(link_to("queue", queue, "")) { (queue) }
            }
            (spans("group", selection))
        }
        (card(call, &standing, selection).await?)
        @if call.caller.has(Role::ReadWrite) {
            section #promise { h2 { "Promise" } (promise_forms(queue, group, standing.status.promise)) }
            section #controls {
                h2 { "Controls" }
                (seek::forms(queue, group))
                div.actions {
                    (pause_form(&standing.queue, Some(&standing.record)))
                    @if call.caller.has(Role::Admin) { (delete_group_form(queue, group)) }
                }
            }
        }
        (partitions(&standing, selection, call.services.engine.last_session().now()))
    })
}

fn partitions(standing: &Standing, selection: &Selection, now: Time) -> Markup {
    let Selection { queue, group, search: wanted, .. } = selection;
    let after = parse_key(&selection.after);
    let is_wanted = |partition: &PartitionBacklog| {
        Some([partition.oldest.0, partition.id.0]) > after
            && partition.own_depth > 0
            && partition.name.contains(wanted.as_str())
    };
    let key = |partition: &PartitionBacklog| format!("{}-{}", partition.oldest.0, partition.id.0);
    let page = standing.group.oldest_first(|partitions| Page::first(partitions.filter(is_wanted), key));
    let rows = html! {
        @for partition in &page.rows {
            @let messages = Selection { partition: partition.name.to_string(), ..Selection::of(queue, "") };
            tr data-key=(partition.id.0) {
                td { a href=(messages.link("messages")) { (partition.name) } }
                td { (state_of(partition, now)) }
                td.number { (with_commas(partition.own_depth)) }
                td.number { (duration(now.since(partition.oldest))) }
            }
        }
    };
    html! {
        section #partitions {
            div.title {
                h2 { "Most lagging partitions" }
                (search(&link_to("group", queue, group), "Search", html! { label { "Name contains " input name="search" value=(wanted); } }))
            }
            @if page.rows.is_empty() { p.quiet { "No such partition has a backlog." } }
            @else { (table(&["Partition", "State", "#Depth", "#Age of the first"], rows)) }
            (pager("group", selection, page.next))
        }
    }
}

/// A partition's time and id.
fn parse_key(text: &str) -> Option<[i64; 2]> {
    let (micros, id) = text.split_once('-')?;
    Some([micros.parse().ok()?, id.parse().ok()?])
}

fn state_of(PartitionBacklog { cursor, .. }: &PartitionBacklog, now: Time) -> &'static str {
    if cursor.live_lease(now).is_some() {
        "leased"
    } else if cursor.held_until() > Some(now) {
        "resting before a retry"
    } else {
        "waiting"
    }
}
