use std::time::Instant;

use freshq_protocol::{Ack, AckBatch, ExtendReply, ExtendRequest, limits};
use hyper::StatusCode;

use super::call::Call;
use super::reply::{Json, Reply, ok};
use crate::delivery::{AckSet, Acked};
use crate::error::{Error, Result};
use crate::ids::Lease;

pub(super) async fn ack(call: Call) -> Result<Reply> {
    settle(&call, &[call.json()?], None, Instant::now()).await
}

pub(super) async fn ack_batch(call: Call) -> Result<Reply> {
    let (started, batch): (_, AckBatch<'_>) = (Instant::now(), call.json()?);
    settle(&call, &batch.acknowledgments, batch.consumer_group.as_deref(), started).await
}

async fn settle(call: &Call, acks: &[Ack<'_>], group: Option<&str>, started: Instant) -> Result<Reply> {
    let results = call.broker.ack(call.tenant(), AckSet::gather(acks, group, &[])?, acks.len()).await?;
    let (mut json, flag) = (Json::with_capacity(160 * acks.len()), |set| if set { "true" } else { "false" });
    json.raw("[");
    for (index, (ack, acked)) in acks.iter().zip(results).enumerate() {
        let (error, released, dead_lettered) = match acked {
            Acked::Applied { released, dead_lettered } => (None, released, dead_lettered),
            Acked::Noop => (None, false, false),
            Acked::Refused(reason) => (Some(reason), false, false),
        };
        json.raw(r#"{"index":"#).number(index).raw(r#","transactionId":"#).string(&*ack.transaction_id);
        json.raw(r#","success":"#).raw(flag(error.is_none())).raw(r#","error":"#).optional(error);
        json.raw(r#","leaseReleased":"#).raw(flag(released)).raw(r#","dlq":"#).raw(flag(dead_lettered));
        json.raw(r#","noop":"#).raw(flag(acked == Acked::Noop)).raw("},");
    }
    json.end_array();
    call.broker.stats.ack_seconds.observe(started.elapsed().as_secs_f64());
    Ok(json.reply(StatusCode::OK))
}

pub(super) async fn extend(call: Call) -> Result<Reply> {
    let (lease_id, seconds) = (call.param("leaseId"), call.json::<ExtendRequest>()?.seconds.unwrap_or(60).max(1));
    if seconds > limits::LEASE_SECONDS {
        return Err(Error::invalid("seconds", format!("is above the limit of {}", limits::LEASE_SECONDS)));
    }
    let deadlines = call.broker.extend(call.tenant(), Lease::parse(lease_id)?, seconds).await?;
    let earliest = deadlines.iter().min().map(|deadline| format!("{deadline:.6}"));
    ok(ExtendReply {
        lease_id: lease_id.to_owned(),
        success: earliest.is_some(),
        renewed: deadlines.len(),
        new_expires_at: earliest.clone(),
        expires_at: earliest.clone(),
        lease_expires_at: earliest,
    })
}
