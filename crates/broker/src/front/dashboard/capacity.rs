use freshq_admission::BreakerState;
use maud::{Markup, html};

use super::parts::{bytes, count, table, tile};
use crate::auth::Role;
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
    let rows = html! {
        @for controller in &controllers {
            @let stats = controller.stats;
            tr {
                td { (controller.kind) " " b { (controller.queue) } br; small { @if let Some(tenant) = controller.tenant { (tenant) } } }
                td { @match stats.breaker { BreakerState::Closed => "closed", BreakerState::Open => "open", BreakerState::HalfOpen => "half open" } }
                td.number { @if controller.tenant.is_some() { (count(stats.tokens as u64)) } @else { "no limit" } }
                td.number { (count(stats.waiting)) }
                td.number { (count(stats.admitted)) }
                td.number { (count(stats.rejected + stats.expired + stats.spilled)) }
            }
        }
    };
    let four = capacity.recent;
    let database = &capacity.database;
    Ok(html! {
        h1 { "Capacity" }
        div #capacity data-live {
            section {
                h2 { "Findings" }
                @if capacity.findings.is_empty() { p.quiet { "Nothing limits this system just now." } }
                @for finding in &capacity.findings { p.finding { b { (finding.problem) } br; (finding.remedy) } }
            }
            section {
                h2 { "The four numbers " small { "this broker, last ten seconds" } }
                dl.tiles {
                    (tile("Messages per push commit", format!("{:.1}", four.messages_per_push_commit)))
                    (tile("Commit round trip", format!("{:.2} ms", four.commit_millis)))
                    (tile("Segments per commit", format!("{:.1}", four.segments_per_commit)))
                    (tile("Cursors per ack commit", format!("{:.1}", four.cursors_per_ack_commit)))
                }
            }
            section {
                h2 { "Database" }
                dl.tiles {
                    (tile("PostgreSQL", database.version.split(' ').next().unwrap_or_default()))
                    (tile("On disk", bytes(database.schema_bytes))) (tile("Brokers", capacity.brokers))
                    (tile("Pool, idle / size", format!("{} / {}", capacity.pool_idle, capacity.pool_size)))
                    (tile("Waiting for the pool", capacity.pool_waiting))
                }
            }
            section { h2 { "Admission" } (table(&["Controller", "Breaker", "#Tokens", "#Waiting", "#Admitted", "#Refused"], rows)) }
        }
    })
}
