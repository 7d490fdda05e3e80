//! The first screen.

use freshq_protocol::State;
use maud::{Markup, html};

use super::card::{card, group_table, spans};
use super::parts::{Page, pager};
use super::selection::Selection;
use crate::error::Result;
use crate::front::http::Call;
use crate::views::groups::{self, Standing};

pub(super) async fn overview(call: &Call, selection: &Selection) -> Result<Markup> {
    let mut standings = groups::of_tenant(&call.services, call.tenant()).await?;
    standings.retain(|standing| !standing.is_stray);
    let has_promises = standings.iter().any(|standing| standing.state().is_some());
    let headline = headline(&standings);
    let Page { rows, next } = Page::sorted(standings, selection, worst_first);
    let (promised, others) = rows.split_at(rows.partition_point(|standing| standing.state().is_some()));
    let mut cards = Vec::new();
    for standing in promised {
        cards.push(card(call, standing, selection).await?);
    }
    Ok(html! {
        div.title { h1 { (headline) } @if has_promises { (spans("promises", selection)) } }
        @if !has_promises { (first_steps(call.services.verifier.is_some())) }
        @for card in cards { (card) }
        @if !others.is_empty() { section #unpromised { h2 { "Groups without a promise" } (group_table(others)) } }
        (pager("promises", selection, next))
    })
}

fn worst_first(standing: &Standing) -> String {
    let states_above = standing.state().map_or(State::ALL.len(), |state| State::Stalled as usize - state as usize);
    // No name has a tab.
    format!("{states_above}\t{}\t{}", standing.status.queue, standing.status.group)
}

/// A kept promise needs attention too if something is wrong beside it, such as a pause or refused producers.
fn headline(standings: &[Standing]) -> String {
    let promised = Vec::from_iter(standings.iter().filter(|standing| standing.state().is_some()));
    let troubled = promised.iter().filter(|standing| standing.diagnosis.cause.is_some()).count();
    match (promised.len(), troubled) {
        (0, _) => "No promise is set yet".to_owned(),
        (_, 0) => "Every promise is kept".to_owned(),
        (1, _) => "The promise needs attention".to_owned(),
        (all, 1) => format!("1 of {all} promises needs attention"),
        (all, troubled) => format!("{troubled} of {all} promises need attention"),
    }
}

/// Only the browser knows the address at which the broker is reached, so the page fills that in.
fn first_steps(needs_token: bool) -> Markup {
    let url = html! { span data-broker-url {} };
    let flags = html! { " --url " (url) @if needs_token { " --token \"$TOKEN\"" } };
    let curl = html! { "curl " @if needs_token { "-H \"Authorization: Bearer $TOKEN\" " } };
    html! {
        section #first-steps {
            h2 { "First steps" }
            p { "Push a message, read it as a group, and promise how far behind that group may be:" }
            pre.command {
                r#"echo '{"hello": "world"}' | freshq push orders"# (flags) "\n"
                "freshq tail orders --group billing --from-start" (flags) "\n"
                "freshq promise set orders billing --within 5s" (flags)
            }
            p { "The same with curl:" }
            pre.command {
                (curl) (url) r#"/api/v1/push -d '{"items": [{"queue": "orders", "payload": {"hello": "world"}}]}'"# "\n"
                (curl) "'" (url) "/api/v1/pop/queue/orders?consumerGroup=billing&subscriptionMode=all&autoAck=true'\n"
                (curl) "-X PUT " (url) r#"/api/v1/promises/orders/billing -d '{"maxLagSeconds": 5}'"#
            }
        }
    }
}
