use std::time::Instant;

use freshq_engine::model::IdHash;
use freshq_engine::{Ack, Acked};
use freshq_protocol::{self as wire, AckBatch, ExtendReply, ExtendRequest, Text, limits};
use hyper::StatusCode;

use crate::error::{Error, Result};
use crate::front::http::{Call, JsonWriter, Reply, SharedFields, holding, ok};
use crate::ids;

const DEFAULT_EXTENSION_SECONDS: u32 = 60;

pub(super) async fn ack(call: Call) -> Result<Reply> {
    let started = Instant::now();
    settle(&call, &[call.json()?], None, started).await
}

pub(super) async fn ack_batch(mut call: Call) -> Result<Reply> {
    let started = Instant::now();
    let room = call.take_room();
    let batch: AckBatch<'_> = call.json()?;
    let reply = settle(&call, &batch.acknowledgments, given(&batch.consumer_group), started).await?;
    Ok(holding(reply, room))
}

async fn settle(call: &Call, sent: &[wire::Ack<'_>], group: Option<&str>, started: Instant) -> Result<Reply> {
    let results = call.services.engine.ack(call.tenant(), &acks_of(sent, group)?).await?;
    let reply = render(sent, &results);
    call.services.telemetry.ack_seconds.observe(started.elapsed().as_secs_f64());
    Ok(reply)
}

/// `group` holds for the acks that name none of their own.
pub(super) fn acks_of<'a>(sent: &'a [wire::Ack<'_>], group: Option<&'a str>) -> Result<Vec<Ack<'a>>> {
    let mut acks = Vec::with_capacity(sent.len());
    // Acks mostly come in runs, whose ids need to be parsed only once.
    for run in sent.chunk_by(|a, b| a.partition_id == b.partition_id && a.lease_id == b.lease_id) {
        let partition = ids::parse_partition(&run[0].partition_id)?;
        let lease = given(&run[0].lease_id).map(ids::parse_lease).transpose()?;
        acks.extend(run.iter().map(|ack| Ack {
            partition,
            lease,
            group: given(&ack.consumer_group).or(group),
            id: IdHash::of(ack.transaction_id.as_bytes()),
            status: ack.status.unwrap_or_default(),
            delay_ms: ack.delay_ms,
            error: ack.error.as_deref(),
        }));
    }
    Ok(acks)
}

/// An empty text counts as absent.
fn given<'a>(text: &'a Option<Text<'_>>) -> Option<&'a str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn render(sent: &[wire::Ack<'_>], results: &[Acked]) -> Reply {
    let mut json = JsonWriter::with_capacity(160 * sent.len());
    let mut shared = SharedFields::default();
    json.array(|json| {
        for (index, (ack, result)) in sent.iter().zip(results).enumerate() {
            json.object(|json| {
                json.number("index", index);
                json.string("transactionId", &*ack.transaction_id);
                json.copy_fields(shared.of(*result, write_result));
            });
        }
    });
    json.into_reply(StatusCode::OK)
}

fn write_result(json: &mut JsonWriter, result: Acked) {
    // The protocol reports an overruled ack as a success, although its message comes again.
    let error = if let Acked::Refused(refusal) = result { Some(refusal.to_string()) } else { None };
    let is_released =
        matches!(result, Acked::Applied { lease_released: true } | Acked::DeadLettered | Acked::Overruled);
    json.flag("success", error.is_none());
    json.string_or_null("error", error);
    json.flag("leaseReleased", is_released);
    json.flag("dlq", result == Acked::DeadLettered);
    json.flag("noop", result == Acked::AlreadyCompleted);
}

pub(super) async fn extend(call: Call) -> Result<Reply> {
    let seconds = call.json::<ExtendRequest>()?.seconds.unwrap_or(DEFAULT_EXTENSION_SECONDS).max(1);
    if seconds > limits::LEASE_SECONDS {
        return Err(Error::invalid("seconds", format!("is above the limit of {}", limits::LEASE_SECONDS)));
    }
    let lease_id = call.param("leaseId");
    let deadlines = call.services.engine.extend(call.tenant(), ids::parse_lease(lease_id)?, seconds).await?;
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
