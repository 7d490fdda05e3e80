use freshq_engine::model::Schedule;
use freshq_protocol::{DEFAULT_PARTITION, ScheduleRequest, Time, limits};
use freshq_store::{Page, ScheduleSearch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, checked_name, ok};
use crate::views::later::{self, ScheduleView};
use crate::views::{given, page_size};

#[derive(Deserialize, JsonSchema)]
pub(super) struct ScheduleQuery {
    /// Only those that push to this one.
    queue: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// 1000 by default.
    limit: Option<u32>,
}

pub(super) async fn put(call: Call) -> Result<Reply> {
    let request: ScheduleRequest = call.json()?;
    limits::check_nesting(request.payload.get()).map_err(|problem| Error::invalid("payload", problem))?;
    let schedule = Schedule {
        tenant: call.tenant(),
        name: call.param("name").to_owned(),
        queue: checked_name("queue", &request.queue)?.to_owned(),
        partition: checked_name("partition", request.partition.as_deref().unwrap_or(DEFAULT_PARTITION))?.to_owned(),
        cron: request.cron,
        timezone: request.timezone.unwrap_or_else(|| "UTC".to_owned()),
        payload: request.payload.get().to_owned(),
        producer: call.caller.subject.clone(),
        next_at: Time::EPOCH,
    };
    call.services.engine.put_schedule(schedule).await?;
    show(call).await
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    ok(later::schedule(&call.services, call.tenant(), call.param("name")).await?)
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    #[derive(Serialize)]
    struct ListReply {
        schedules: Vec<ScheduleView>,
        next: Option<String>,
    }
    let query: ScheduleQuery = call.query()?;
    let search = ScheduleSearch { tenant: call.tenant(), name: None, queue: given(&query.queue) };
    let page = Page { after: query.after.as_deref().unwrap_or_default(), limit: page_size(query.limit, 1000)? };
    let listed = later::schedules(&call.services, search, page).await?;
    ok(ListReply { schedules: listed.rows, next: listed.next })
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    ok(json!({"deleted": call.services.engine.delete_schedule(call.tenant(), call.param("name")).await?}))
}
