//! Timers and schedules.

use freshq_freshness::words::duration;
use freshq_store::{Page, ScheduleSearch};
use maud::{Markup, html};

use super::controls::cancel_form;
use super::forms::{Action, api, field};
use super::parts::{as_of, excerpt, link_to, pager, table};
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
        (as_of(now))
        section {
            @if timers.rows.is_empty() { p.quiet { "There are none." } }
            @else { (table(&["Id or key", "Partition", "Due", "Actions"], rows)) }
            (pager("timers", selection, timers.next))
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
        (as_of(call.services.engine.last_session().now()))
        section {
            @if schedules.rows.is_empty() { p.quiet { "There are none." } }
            @else { (table(&["Name", "When", "Queue and partition", "Next and last tick", "Payload", "Actions"], rows)) }
            (pager("schedules", selection, schedules.next))
        }
        @if may_change { (schedule_form()) }
    })
}

fn page(selection: &Selection) -> Page<'_> {
    Page { after: &selection.after, limit: PAGE as u32 }
}

fn delete_form(name: &str) -> Markup {
    let delete = Action {
        name: "delete",
        method: Some("DELETE"),
        path: &api("schedules/{}", &[name]),
        question: Some(&format!("Delete the schedule {name}?")),
        done: "The schedule is deleted.",
        nothing_done: Some("The schedule had been deleted already."),
        ..Action::default()
    };
    delete.danger_button("Delete", &[])
}

fn schedule_form() -> Markup {
    let path = api("schedules", &[]);
    let set = Action {
        name: "schedule",
        method: Some("PUT"),
        path: &path,
        done: "The schedule is set.",
        ..Action::default()
    };
    html! {
        section {
            h2 { "Set a schedule" }
            (set.form(html! {
                (field("Name", html! { input name="name" data-in-path required; }))
                (field("Cron", html! { input name="cron" placeholder="0 3 * * *" required; }))
                (field("Time zone", html! { input name="timezone" value="UTC"; }))
                (field("Queue", html! { input name="queue" required; }))
                (field("Payload, as JSON", html! { input name="payload" data-json value="{}" required; }))
                button.primary { "Set schedule" }
            }))
        }
    }
}
