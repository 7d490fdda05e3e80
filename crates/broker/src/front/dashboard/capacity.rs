use freshq_admission::BreakerState;
use freshq_freshness::words::{duration, with_commas};
use freshq_protocol::{Finding, FourNumbers};
use maud::{Markup, html};

use super::parts::{bytes, table, tile};
use crate::admission::ControllerStats;
use crate::auth::{DEFAULT_TENANT, Role};
use crate::error::{Error, Result};
use crate::front::http::Call;
use crate::views;

pub(super) async fn capacity(call: &Call) -> Result<Markup> {
    if !call.caller.has(Role::Admin) {
        return Err(Error::Forbidden("this page needs the role admin".to_owned()));
    }
    let capacity = views::capacity::capacity(&call.services, &call.caller).await?;
    let mut controllers = call.services.gatekeeper.controllers();
    controllers.retain(|controller| controller.tenant.is_none_or(|tenant| call.caller.sees(tenant)));
    let rows = html! { @for controller in &controllers { (controller_row(controller)) } };
    let database = &capacity.database;
    Ok(html! {
        h1 { "Capacity" }
        section {
            h2 { "Findings" }
            @if capacity.findings.is_empty() { p.quiet { "Nothing limits this system just now." } }
            @for finding in &capacity.findings { (explain(finding)) }
        }
        section {
            h2 { "How well commits are shared " small { "this broker, last ten seconds" } }
            p.reason { "A commit is what costs the database most, so these four numbers say how much load it can take." }
            (four_numbers(capacity.recent))
        }
        section {
            h2 { "Database" }
            dl.tiles {
                (tile("PostgreSQL", database.version.split(' ').next().unwrap_or_default()))
                (tile("On disk", bytes(database.schema_bytes)))
                (tile("Brokers", capacity.brokers))
                (tile("Connections, idle / most", format!("{} / {}", capacity.pool_idle, capacity.pool_size)))
                (tile("Waiting for a connection", capacity.pool_waiting))
            }
        }
        section {
            h2 { "What lets pushes in" }
            (table(&["Guard", "State", "#Room, in messages", "#Pushes waiting", "#Let in", "#Refused"], rows))
        }
    })
}

fn explain(finding: &Finding) -> Markup {
    let mut lines = finding.remedy.lines();
    html! {
        div.finding {
            p { b { (finding.problem) } }
            p { (lines.next().unwrap_or_default()) }
            @for command in lines { pre.command { (command) } }
        }
    }
}

fn four_numbers(four: FourNumbers) -> Markup {
    let explained = |label: &str, value: String, meaning: &str| {
        html! { div.tile { dt { (label) } dd { (value) } dd.meaning { (meaning) } } }
    };
    html! {
        dl.tiles {
            (explained("Messages per push commit", format!("{:.1}", four.messages_per_push_commit),
                "More is cheaper. It rises with load, and with larger pushes."))
            (explained("Commit round trip", duration(four.commit_millis / 1e3),
                "Each push, claim and ack waits this long. Less is better."))
            (explained("Segments per commit", format!("{:.1}", four.segments_per_commit),
                "The rows that a commit appends, one for each partition. Fewer are cheaper."))
            (explained("Cursors per ack commit", format!("{:.1}", four.cursors_per_ack_commit),
                "How many claims and acks share a commit. More is cheaper."))
        }
    }
}

fn controller_row(ControllerStats { kind, tenant, queue, stats }: &ControllerStats) -> Markup {
    let state = match stats.breaker {
        BreakerState::Closed => "letting in",
        BreakerState::Open => "refusing all",
        BreakerState::HalfOpen => "trying again",
    };
    html! {
        tr {
            td {
                (kind) " " b { (queue) }
                @if let Some(tenant) = tenant.filter(|tenant| *tenant != DEFAULT_TENANT) { br; small { "tenant " (tenant) } }
            }
            td { (state) }
            td.number { @if tenant.is_some() { (with_commas(stats.tokens as u64)) } @else { "no limit" } }
            td.number { (with_commas(stats.waiting)) }
            td.number { (with_commas(stats.admitted)) }
            td.number { (with_commas(stats.rejected + stats.expired + stats.spilled)) }
        }
    }
}
