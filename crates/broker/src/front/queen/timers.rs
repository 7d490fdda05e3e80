use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshq_engine::model::{TimerChange, TimerName};
use freshq_engine::{Room, in_proportion_to};
use freshq_store::{FoundTimer, Page, TimerListing};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::timer_operations::{TimerOperation, TimerOperations, result_of, status_and_code};
use crate::admission::Offer;
use crate::error::Result;
use crate::front::http::{AtMostItems, Call, Reply, holding, json_reply, ok, parse_json};
use crate::views::later;

const DEFAULT_PAGE: i64 = 100;
const LONGEST_PAGE: i64 = 1000;

/// The array may also be the whole body.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TimersRequest<'a> {
    #[serde(borrow)]
    #[schemars(with = "Vec<TimerOperation>")]
    operations: AtMostItems<&'a RawValue>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct CancelQuery {
    /// It is only echoed, if there is no such timer.
    txn: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TimerQuery {
    /// The `nextAfter` of the page before.
    after: Option<String>,
    /// 100 by default, and at most 1000.
    limit: Option<i64>,
}

pub(super) async fn change(mut call: Call) -> Result<Reply> {
    let mut room = call.take_room();
    let error = match apply(&call, &mut room).await {
        Ok(reply) => return Ok(holding(reply, room)),
        Err(error) => error,
    };
    let (status, code) = status_and_code(&error, "timers_bad_request").ok_or_else(|| error.clone())?;
    Ok(json_reply(status, &json!({"error": code, "reason": error.to_string(), "detail": error.to_string()})))
}

async fn apply(call: &Call, room: &mut Option<Room>) -> Result<Reply> {
    let body = call.json::<&RawValue>()?.get();
    let sent: AtMostItems<&RawValue> = in_proportion_to(body.len(), || match body.starts_with('[') {
        true => parse_json(body, "operations"),
        false => parse_json::<TimersRequest<'_>>(body, "").map(|request| request.operations),
    })?;
    let timers = TimerOperations::read(call, "operations", &sent.0).await?;
    let offer = Offer { tenant: call.tenant(), messages: &[], delayed_to: &timers.delayed_to() };
    let store = || call.services.engine.change_timers(&timers.changes);
    let earlier = call.services.gatekeeper.admit(offer, room, store).await?;
    ok(json!({"results": timers.results(&earlier)}))
}

pub(super) async fn cancel(call: Call) -> Result<Reply> {
    let CancelQuery { txn } = call.query()?;
    let name = TimerName {
        tenant: call.tenant(),
        queue: call.param("queue").to_owned(),
        key: call.param("timerKey").to_owned(),
    };
    let changes = [TimerChange::Cancel { name, partition: None }];
    let earlier = call.services.engine.change_timers(&changes).await?;
    ok(result_of(&changes[0], txn.as_deref(), earlier[0].as_ref()))
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let queue = call.param("queue");
    let key = call.param("timerKey");
    let Some(FoundTimer { listing, payload }) = call.services.store.listings().timer(call.tenant(), queue, key).await?
    else {
        return ok(json!({"found": false, "queue": queue, "timerKey": key}));
    };
    in_proportion_to(payload.len(), || {
        let mut timer = describe(queue, &listing);
        timer["found"] = true.into();
        timer["payload"] = BASE64_STANDARD.encode(&payload).into();
        ok(timer)
    })
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let query: TimerQuery = call.query()?;
    let queue = call.param("queue");
    let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, LONGEST_PAGE) as u32;
    let page = Page { after: query.after.as_deref().unwrap_or_default(), limit };
    let timers = later::timers(&call.services, call.tenant(), queue, page).await?;
    let rows = Vec::from_iter(timers.rows.iter().map(|timer| describe(queue, timer)));
    ok(json!({"rows": rows, "truncated": timers.next.is_some(), "nextAfter": timers.next}))
}

/// A timer fires in one commit, so it is never claimed and has no failed attempt. Setting it again replaces it whole.
fn describe(queue: &str, timer: &TimerListing) -> Value {
    json!({
        "queue": queue,
        "timerKey": timer.key,
        "partition": timer.partition,
        "deliverAt": timer.deliver_at,
        "txn": timer.transaction_id,
        "messageId": timer.message_id,
        "payloadZstd": false,
        "encrypted": false,
        "producerSub": timer.producer,
        "attempts": 0,
        "lastError": null,
        "claimed": false,
        "createdAt": timer.set_at,
        "updatedAt": timer.set_at,
    })
}
