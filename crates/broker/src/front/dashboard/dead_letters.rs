use freshq_freshness::telling_line;
use freshq_freshness::words::{counted, group_name, the_group, with_commas};
use freshq_protocol::{DeadLetter, DeadLetterQuery};
use maud::{Markup, html};

use super::forms::{Action, api, hidden, search};
use super::parts::{as_of, excerpt, link_to, link_to_message, pager, table};
use super::selection::{PAGE, Selection};
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::dead_letters::{self, DeadLetterPage};

/// Dead letters that a pair of buttons is about.
struct Chosen<'a> {
    /// As the API selects them.
    fields: &'a [(&'a str, &'a str)],
    /// As a question names them.
    words: &'a str,
    /// It follows each button's verb.
    suffix: &'a str,
    /// What else a replay would bring about.
    warning: &'a str,
}

pub(super) async fn dead_letters(call: &Call, selection: &Selection) -> Result<Markup> {
    let Selection { queue, group, .. } = selection;
    let query = DeadLetterQuery {
        queue: Some(queue.clone()),
        consumer_group: Some(group.clone()),
        limit: Some(PAGE as u32),
        ..DeadLetterQuery::default()
    };
    let page = dead_letters::list(&call.services, call.tenant(), &query, &Some(selection.after.clone())).await?;
    let DeadLetterPage { list, next, .. } = &page.value;
    let may_change = call.caller.has(Role::ReadWrite);
    let rows = html! { @for letter in &list.messages { (row(letter, may_change)) } };
    let filters = html! {
        label { "Queue " input name="queue" value=(queue); }
        label { "Group " input name="group" value=(group); }
    };
    Ok(html! {
        div.title { h1 { "Dead letters " small { (with_commas(list.total)) } } (search("#/dead-letters?", "Show", filters)) }
        (as_of(call.services.engine.last_session().now()))
        section {
            @if list.messages.is_empty() { p.quiet { "There are none." } } @else {
                @if may_change && !queue.is_empty() { div.actions { (for_all(call, selection, &page.value)) } }
                @else if may_change { p.quiet { "Choose a queue to replay or delete all of its dead letters." } }
                (table(&["Failed", "Queue, group and partition", "Error", "Payload and id", "Actions"], rows))
            }
            (pager("dead-letters", selection, next.clone()))
        }
    })
}

fn row(letter: &DeadLetter, may_change: bool) -> Markup {
    let DeadLetter { id, queue, partition, transaction_id, error_message, .. } = letter;
    let in_full = link_to_message(queue, partition, transaction_id);
    let cause = telling_line(error_message);
    let chosen = Chosen { fields: &[("queue", queue), ("id", id)], words: "this dead letter", suffix: "", warning: "" };
    html! {
        tr data-key=(id) {
            td.time { (letter.failed_at) }
            td {
                a href=(link_to("dead-letters", queue, "")) { (queue) } br;
                small { (group_name(&letter.consumer_group)) " · " (partition) }
            }
            td.wide { pre { (cause) } @if cause != error_message { a href=(in_full) { small { "The whole error" } } } }
            td.wide { (excerpt(letter.data.get())) a href=(in_full) { small { (transaction_id) } } }
            td.actions { @if may_change { (buttons(&chosen)) } }
        }
    }
}

/// They act on those that the page has counted, and not on any that come later.
fn for_all(call: &Call, Selection { queue, group, .. }: &Selection, page: &DeadLetterPage) -> Markup {
    let of_group = if group.is_empty() { String::new() } else { format!(" in {}", the_group(group)) };
    let session = call.services.engine.last_session();
    let catalog = session.catalog();
    let groups = catalog.queue_named(call.tenant(), queue).map(|queue| catalog.groups_of(queue.id)).unwrap_or_default();
    let mut records = groups.iter().map(|one| one.record()).filter(|record| group.is_empty() || record.name == *group);
    let slows_producers = records.any(|record| record.promise.is_some_and(|promise| promise.backpressure));
    buttons(&Chosen {
        fields: &[("queue", queue), ("consumerGroup", group), ("upTo", page.newest_id.as_deref().unwrap_or_default())],
        words: &format!("the {} of {queue}{of_group}", counted(page.list.total, "dead letter")),
        suffix: " all",
        warning: if slows_producers {
            " Its promise slows producers, so pushes may be refused until these are worked off."
        } else {
            ""
        },
    })
}

fn buttons(Chosen { fields, words, suffix, warning }: &Chosen<'_>) -> Markup {
    let replay = Action {
        name: "replay",
        path: &api("dlq/replay", &[]),
        question: Some(&format!("Replay {words}?{warning}")),
        done: "Replayed {count}.",
        nothing_done: Some("Nothing was replayed: someone else had replayed or deleted that."),
        ..Action::default()
    };
    let delete = Action {
        name: "delete",
        path: &api("dlq/delete", &[]),
        question: Some(&format!("Delete {words}?")),
        done: "Deleted {count}.",
        nothing_done: Some("Nothing was deleted: someone else had replayed or deleted that."),
        ..Action::default()
    };
    html! {
        (replay.form(html! { (hidden(fields)) button { "Replay" (suffix) } }))
        (delete.danger_button(&format!("Delete{suffix}"), fields))
    }
}
