//! Timers and schedules. A page begins after the name in the selection's `search`.

use freshq_store::{Page, ScheduleSearch};
use maud::{Markup, html};

use super::controls::cancel_form;
use super::parts::{api, duration, excerpt, link, link_to, table};
use super::selection::{PAGE, Selection};
use crate::auth::Role;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::later;

pub(super) async fn timers(call: &Call, selection: &Selection) -> Result<Markup> {
    let queue = &selection.queue;
    let timers = later::timers(&call.services, call.tenant(), queue, page(selection)).await?;
    let now = call.services.engine.last_session().now();
    let rows = html! {
        @for timer in &timers.rows {
            tr {
                td.wide { (timer.key) }
                td { (timer.partition) }
                td.time { (timer.deliver_at) br; small { "in " (duration(timer.deliver_at.since(now))) } }
                td.actions { @if call.caller.has(Role::ReadWrite) { (cancel_form(queue, &timer.partition, &timer.key)) } }
            }
        }
    };
    Ok(html! {
        h1 { "Delayed messages of " a href=(link_to("queue", queue, "")) { (queue) } }
        section {
            @if timers.rows.is_empty() { p.quiet { "There are none." } }
            @else { (table(&["Id or key", "Partition", "Due", "Actions"], rows)) }
            (next_link("timers", selection, timers.next))
        }
    })
}

pub(super) async fn schedules(call: &Call, selection: &Selection) -> Result<Markup> {
    let search = ScheduleSearch { tenant: call.tenant(), ..ScheduleSearch::default() };
    let schedules = later::schedules(&call.services, search, page(selection)).await?;
    let may_change = call.caller.has(Role::ReadWrite);
    let rows = html! {
        @for schedule in &schedules.rows {
            tr {
                td { (schedule.name) }
                td { (schedule.cron) br; small { (schedule.timezone) } }
                td { a href=(link_to("queue", &schedule.queue, "")) { (schedule.queue) } br; small { (schedule.partition) } }
                td.time { (schedule.next_at) br; small { @if let Some(last) = schedule.last_at { (last) } @else { "never" } } }
                td.wide { (excerpt(schedule.payload.get())) }
                td.actions { @if may_change { (delete_form(&schedule.name)) } }
            }
        }
    };
    Ok(html! {
        h1 { "Schedules" }
        section {
            @if schedules.rows.is_empty() { p.quiet { "There are none." } }
            @else { (table(&["Name", "When", "Queue and partition", "Next and last tick", "Payload", "Actions"], rows)) }
            (next_link("schedules", selection, schedules.next))
        }
        @if may_change { (schedule_form()) }
    })
}

fn page(selection: &Selection) -> Page<'_> {
    Page { after: &selection.search, limit: PAGE as u32 }
}

fn next_link(view: &str, selection: &Selection, next: Option<String>) -> Markup {
    html! {
        @if let Some(search) = next {
            nav.pager aria-label="Pages" { a href=(link(view, &Selection { search, ..selection.clone() })) { "Next →" } }
        }
    }
}

fn delete_form(name: &str) -> Markup {
    html! {
        form data-api=(api(&["schedules", name])) data-method="DELETE" data-confirm={ "Delete the schedule " (name) "?" }
            data-done="The schedule is deleted." {
            button.danger { "Delete" }
        }
    }
}

fn schedule_form() -> Markup {
    html! {
        section {
            h2 { "Set a schedule" }
            form #schedule data-api="api/v1/schedules" data-method="PUT" data-done="The schedule is set." {
                label { "Name" input name="name" data-in-path required; }
                label { "Cron" input name="cron" placeholder="0 3 * * *" required; }
                label { "Time zone" input name="timezone" value="UTC"; }
                label { "Queue" input name="queue" required; }
                label { "Payload, as JSON" input name="payload" data-json value="{}" required; }
                button.primary { "Set schedule" }
            }
        }
    }
}
