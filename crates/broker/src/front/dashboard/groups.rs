//! The first screen, and one group in full.

use freshq_engine::GroupName;
use freshq_protocol::{GroupStatus, Promise, State};
use maud::{Markup, html};

use super::chart::{Line, Timeline};
use super::controls::pause_form;
use super::parts::{api, badge, count, duration, link, link_to, page_of, pager, paused_badge, rate, table, tile};
use super::selection::Selection;
use crate::auth::Role;
use crate::error::{Error, Result};
use crate::front::http::Call;
use crate::promises::SAMPLED_SECONDS;
use crate::views::groups::{self, Standing};

const SPANS: [(u32, &str); 5] =
    [(120, "2 min"), (900, "15 min"), (3600, "1 hour"), (21_600, "6 hours"), (86_400, "1 day")];

pub(super) async fn overview(call: &Call, selection: &Selection) -> Result<Markup> {
    let mut standings = groups::of_tenant(&call.services, call.tenant()).await?;
    standings.retain(|standing| !standing.is_stray);
    let state = |standing: &Standing| standing.status.verdict.as_ref().map(|verdict| verdict.state);
    standings.sort_by_key(|standing| std::cmp::Reverse(state(standing)));
    let promised = standings.iter().filter_map(state).count();
    let unkept = standings.iter().filter_map(state).filter(|state| *state != State::Kept).count();
    let (shown, has_more) = page_of(&standings, selection);
    let (with_promise, without) = shown.split_at(shown.partition_point(|standing| state(standing).is_some()));
    let mut cards = Vec::new();
    for standing in with_promise {
        cards.push(card(call, standing, selection).await?);
    }
    Ok(html! {
        div #overview data-live {
            @if standings.is_empty() { (first_steps()) } @else {
                div.title {
                    h1 { @match (promised, unkept) {
                        (0, _) => "No promise is set yet",
                        (_, 0) => "Every promise is kept",
                        (1, _) => "The promise needs attention",
                        _ => { (unkept) " of " (promised) " promises " (if unkept == 1 { "needs" } else { "need" }) " attention" },
                    } }
                    (spans("promises", selection))
                }
                @for card in cards { (card) }
                @if !without.is_empty() { section { h2 { "Groups without a promise" } (group_table(without)) } }
                (pager("promises", selection, has_more))
            }
        }
    })
}

fn first_steps() -> Markup {
    html! {
        h1 { "Nothing is being read yet" }
        section {
            p { "Push a first message, and read it as a group:" }
            pre { "echo '{\"hello\":\"world\"}' | freshq push orders\nfreshq tail orders --group billing --from-start" }
            p { "Then promise how far behind that group may be:" }
            pre { "freshq promise set orders billing --within 5s" }
        }
    }
}

pub(super) fn group_table(standings: &[&Standing]) -> Markup {
    let rows = html! {
        @for standing in standings {
            @let GroupStatus { queue, group, figures, .. } = &standing.status;
            tr {
                td { a href=(link_to("queue", queue, "")) { (queue) } }
                td { a href=(link_to("group", queue, group)) { (group) } (state_badge(standing)) }
                td.number { (count(figures.depth)) }
                td.number { (duration(figures.oldest_seconds)) }
                td.number { (rate(figures.arrival_rate)) }
                td.number { (rate(figures.throughput)) }
                td.number { (figures.workers) }
            }
        }
    };
    table(&["Queue", "Group", "#Depth", "#Oldest", "#Arrivals", "#Throughput", "#Workers"], rows)
}

fn state_badge(Standing { backlog, status, .. }: &Standing) -> Markup {
    match &status.verdict {
        Some(verdict) if !backlog.is_paused => html! { " " (badge(verdict.state)) },
        _ => paused_badge(backlog.is_paused),
    }
}

fn spans(view: &str, selection: &Selection) -> Markup {
    html! {
        nav.spans aria-label="Period" { @for (span, name) in SPANS {
            a href=(link(view, &Selection { span: Some(span), ..selection.clone() }))
                aria-current=[(selection.span.unwrap_or(SPANS[0].0) == span).then_some("true")] { (name) }
        } }
    }
}

/// Short spans come from memory, second by second, and longer ones from the history.
async fn timeline(call: &Call, Standing { record, .. }: &Standing, selection: &Selection) -> Result<Timeline> {
    let services = &call.services;
    let now = services.engine.last_session().now();
    let seconds = selection.span.unwrap_or(SPANS[0].0).clamp(10, 86_400);
    let span = f64::from(seconds);
    let since = now.plus(-span);
    if seconds <= SAMPLED_SECONDS {
        return Ok(Timeline { samples: services.promises.samples(record.id, since), now, span, step: 1.0 });
    }
    let samples = services.store.listings().history(record.queue, &record.name, since).await?;
    Ok(Timeline { samples, now, span, step: services.config.upkeep.history_every.as_secs_f64() })
}

async fn card(call: &Call, standing: &Standing, selection: &Selection) -> Result<Markup> {
    let GroupStatus { queue, group, figures, promise, verdict } = &standing.status;
    let time = timeline(call, standing, selection).await?;
    let within = promise.map(|promise| promise.max_lag_seconds);
    Ok(html! {
        section class={ "card " (verdict.as_ref().map(|verdict| verdict.state.to_string()).unwrap_or_default()) } {
            div.title {
                h2 { a href=(link_to("group", queue, group)) { (queue) " / " (group) } }
                (state_badge(standing))
            }
            @if let Some(verdict) = verdict { p.reason { (verdict.reason) } }
            dl.tiles {
                (tile("Oldest waiting", duration(figures.oldest_seconds)))
                @if let Some(within) = within { (tile("Promise", duration(within))) }
                (tile("Depth", count(figures.depth)))
                (tile("Throughput", rate(figures.throughput)))
                @if let Some(verdict) = verdict {
                    (tile("Workers / desired", format!("{} / {}", figures.workers, verdict.desired_workers)))
                    (tile("On time", format!("{:.1}%", 100.0 * verdict.on_time_share)))
                } @else { (tile("Workers", figures.workers)) }
            }
            div.charts {
                (time.chart("Lag", "seconds", &[
                    Line { name: "oldest", class: "first", value: &|sample| Some(sample.figures.oldest_seconds) },
                    Line { name: "promise", class: "limit", value: &|_| within },
                ]))
                (time.chart("Depth", "messages", &[
                    Line { name: "waiting", class: "first", value: &|sample| Some(sample.figures.depth as f64) },
                ]))
                (time.chart("Rate", "messages/s", &[
                    Line { name: "arriving", class: "second", value: &|sample| Some(sample.figures.arrival_rate) },
                    Line { name: "done", class: "first", value: &|sample| Some(sample.figures.throughput) },
                ]))
                (time.chart("Workers", "count", &[
                    Line { name: "desired", class: "second", value: &|sample| sample.desired_workers.map(f64::from) },
                    Line { name: "running", class: "first", value: &|sample| Some(sample.figures.workers.into()) },
                ]))
            }
        }
    })
}

pub(super) async fn group(call: &Call, selection: &Selection) -> Result<Markup> {
    let Selection { queue, group, search, .. } = selection;
    let standing = groups::one(&call.services, GroupName { tenant: call.tenant(), queue, group }).await?;
    let standing = standing.ok_or_else(|| Error::NotFound(format!("{queue:?} has no group {group:?}")))?;
    let now = call.services.engine.last_session().now();
    let (partitions, has_more) = standing.group.oldest_first(|partitions| {
        page_of(partitions.filter(|partition| partition.name.contains(search.as_str())), selection)
    });
    let rows = html! {
        @for partition in &partitions {
            tr {
                td { a href=(link("messages", &Selection { queue: queue.clone(), search: partition.name.to_string(), ..Selection::default() })) { (partition.name) } }
                td { @if partition.cursor.live_lease(now).is_some() { "leased" } @else if partition.cursor.held_until() > Some(now) { "resting before a retry" } @else { "waiting" } }
                td.number { (count(partition.depth)) }
                td.number { (duration(now.since(partition.oldest))) }
            }
        }
    };
    Ok(html! {
        div.title { h1 { "Group " (group) " on " a href=(link_to("queue", queue, "")) { (queue) } } (spans("group", selection)) }
        div #card data-live { (card(call, &standing, selection).await?) }
        section {
            div.title {
                h2 { "Most lagging partitions" }
                form data-go=(link_to("group", queue, group)) role="search" {
                    label { "Name contains " input name="search" value=(search); } button { "Search" }
                }
            }
            div #partitions data-live {
                @if partitions.is_empty() { p.quiet { "No such partition has a backlog." } }
                @else { (table(&["Partition", "State", "#Depth", "#Oldest"], rows)) }
                (pager("group", selection, has_more))
            }
        }
        @if call.caller.has(Role::ReadWrite) {
            (promise_forms(queue, group, standing.status.promise))
            (seek_forms(queue, group))
            (pause_form(&standing.queue, Some(&standing.record)))
        }
    })
}

fn promise_forms(queue: &str, group: &str, promise: Option<Promise>) -> Markup {
    let path = api(&["promises", queue, group]);
    let number = |label: &str, name: &str, step: &str, value: f64| {
        html! { label { (label) input type="number" name=(name) min="0" step=(step) required value=(value); } }
    };
    html! {
        section {
            h2 { "Promise" }
            form #promise data-api=(path) data-method="PUT" data-done="The promise is set." {
                (number("Within, in seconds", "maxLagSeconds", "any", promise.map_or(5.0, |p| p.max_lag_seconds)))
                (number("Fewest workers", "minWorkers", "1", promise.map_or(1, |p| p.min_workers).into()))
                (number("Most workers", "maxWorkers", "1", promise.map_or(64, |p| p.max_workers).into()))
                (number("Start-up, in seconds", "startupSeconds", "any", promise.map_or(0.0, |p| p.startup_seconds)))
                label { input type="checkbox" name="backpressure" checked[promise.is_some_and(|p| p.backpressure)]; "Slow producers" }
                button.primary { "Set promise" }
            }
            @if promise.is_some() {
                form data-api=(path) data-method="DELETE" data-confirm="Withdraw this promise?" data-done="The promise is withdrawn." {
                    button.danger { "Withdraw" }
                }
            }
        }
    }
}

fn seek_forms(queue: &str, group: &str) -> Markup {
    let path = api(&["consumer-groups", group, "queues", queue, "seek"]);
    html! {
        section {
            h2 { "Seek" }
            form data-api=(path) data-confirm={ "Move " (group) " to that time? Messages will be skipped or repeated." }
                data-done="The group has moved." {
                label { "To a time " input type="datetime-local" name="timestamp" step="1" required; } button.danger { "Seek" }
            }
            form #skip data-api=(path) data-confirm={ "Skip everything that waits for " (group) "?" } data-done="The group has moved." {
                input type="checkbox" name="toEnd" checked hidden; button.danger { "Skip to the end" }
            }
        }
    }
}
