//! How one group is shown: as a card with its diagnosis and its charts, or as a row.

use freshq_freshness::words::{duration, group_name, share, with_commas};
use freshq_protocol::{Cause, GroupStatus};
use maud::{Markup, html};

use super::chart::{Line, Timeline};
use super::parts::{badge, link_to, paused_badge, rate, table, tile};
use super::selection::Selection;
use crate::error::Result;
use crate::front::http::Call;
use crate::promises::SAMPLED_SECONDS;
use crate::views::groups::Standing;

const SPANS: [(u32, &str); 5] =
    [(120, "2 min"), (900, "15 min"), (3600, "1 hour"), (21_600, "6 hours"), (86_400, "1 day")];

pub(super) async fn card(call: &Call, standing: &Standing, selection: &Selection) -> Result<Markup> {
    let GroupStatus { queue, group, verdict, .. } = &standing.status;
    let timeline = timeline(call, standing, selection).await?;
    let state = standing.state().map(|state| state.to_string()).unwrap_or_default();
    let causes = &standing.diagnosis.causes;
    Ok(html! {
        section class={ "card " (state) } data-key={ "card " (standing.record.id.0) } {
            div.title {
                h2 { a href=(link_to("group", queue, group)) { (queue) " / " (group_name(group)) } }
                (state_badge(standing))
            }
            div.diagnosis {
                @for cause in causes { (explain(cause)) }
                @if let Some(verdict) = verdict.as_ref().filter(|_| causes.is_empty()) { p.reason { (verdict.reason) } }
            }
            (tiles(standing))
            (charts(&timeline, standing))
        }
    })
}

fn explain(cause: &Cause) -> Markup {
    html! {
        div.finding data-key=(cause.code) {
            p { b { (cause.title()) ". " } span { (cause.evidence) } }
            p { (cause.remedy) }
            @if let Some(command) = &cause.command { pre.command { (command) } }
        }
    }
}

fn tiles(Standing { status, diagnosis, .. }: &Standing) -> Markup {
    let GroupStatus { figures, promise, verdict, .. } = status;
    html! {
        dl.tiles {
            (tile("Oldest waiting", duration(figures.oldest_seconds)))
            @if let Some(promise) = promise { (tile("Promise", duration(promise.max_lag_seconds))) }
            (tile("Depth", with_commas(figures.depth)))
            (tile("Throughput", rate(figures.throughput)))
            @if let Some(verdict) = verdict {
                (tile("Workers / desired", format!("{} / {}", figures.workers, verdict.desired_workers)))
                (tile("On time", share(verdict.on_time_share)))
            } @else { (tile("Workers", figures.workers)) }
            (tile("Failing", share(diagnosis.failure_rate)))
        }
    }
}

fn charts(timeline: &Timeline, standing: &Standing) -> Markup {
    let within = standing.status.promise.map(|promise| promise.max_lag_seconds);
    html! {
        div.charts {
            (timeline.chart("Lag", "seconds", &[
                Line { name: "longest wait", class: "first", value: &|sample| Some(sample.figures.oldest_seconds) },
                Line { name: "promise", class: "limit", value: &|_| within },
            ]))
            (timeline.chart("Depth", "messages", &[
                Line { name: "waiting", class: "first", value: &|sample| Some(sample.figures.depth as f64) },
            ]))
            (timeline.chart("Rate", "messages/s", &[
                Line { name: "arriving", class: "second", value: &|sample| Some(sample.figures.arrival_rate) },
                Line { name: "done", class: "first", value: &|sample| Some(sample.figures.throughput) },
            ]))
            (timeline.chart("Workers", "count", &[
                Line { name: "desired", class: "second", value: &|sample| sample.desired_workers.map(f64::from) },
                Line { name: "running", class: "first", value: &|sample| Some(sample.figures.workers.into()) },
            ]))
        }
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

/// The links that choose how far back the charts go.
pub(super) fn spans(view: &str, selection: &Selection) -> Markup {
    html! {
        nav aria-label="Period" { @for (span, name) in SPANS {
            a href=(Selection { span: Some(span), ..selection.clone() }.link(view))
                aria-current=[(selection.span.unwrap_or(SPANS[0].0) == span).then_some("true")] { (name) }
        } }
    }
}

pub(super) fn group_table(standings: &[Standing]) -> Markup {
    let rows = html! {
        @for standing in standings {
            @let GroupStatus { queue, group, figures, .. } = &standing.status;
            tr data-key=(standing.record.id.0) {
                td { a href=(link_to("queue", queue, "")) { (queue) } }
                td { a href=(link_to("group", queue, group)) { (group_name(group)) } (state_badge(standing)) }
                td.number { (with_commas(figures.depth)) }
                td.number { (duration(figures.oldest_seconds)) }
                td.number { (rate(figures.arrival_rate)) }
                td.number { (rate(figures.throughput)) }
                td.number { (figures.workers) }
                td { @if let Some(cause) = standing.diagnosis.causes.first() { (cause.title()) } }
            }
        }
    };
    table(&["Queue", "Group", "#Depth", "#Oldest", "#Arrivals", "#Throughput", "#Workers", "Trouble"], rows)
}

fn state_badge(standing: &Standing) -> Markup {
    match standing.state() {
        Some(state) if !standing.backlog.is_paused => html! { " " (badge(state)) },
        _ => paused_badge(standing.backlog.is_paused),
    }
}
