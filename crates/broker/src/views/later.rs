//! Timers and schedules.

use freshq_protocol::Time;
use freshq_store::{Page, ScheduleListing, ScheduleSearch, TimerListing};
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::parts::payload;
use crate::error::{Error, Result};
use crate::services::Services;

pub(crate) struct Listed<T> {
    pub(crate) rows: Vec<T>,
    /// The name to go on after, unless this is the last page.
    pub(crate) next: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ScheduleView {
    pub(crate) name: String,
    pub(crate) cron: String,
    pub(crate) timezone: String,
    pub(crate) queue: String,
    pub(crate) partition: String,
    pub(crate) payload: Box<RawValue>,
    pub(crate) next_at: Time,
    pub(crate) last_at: Option<Time>,
}

pub(crate) async fn timers(
    services: &Services,
    tenant: Uuid,
    queue: &str,
    page: Page<'_>,
) -> Result<Listed<TimerListing>> {
    let mut rows = services.store.listings().timers(tenant, queue, Page { limit: page.limit + 1, ..page }).await?;
    let has_more = rows.len() > page.limit as usize;
    rows.truncate(page.limit as usize);
    Ok(Listed { next: rows.last().filter(|_| has_more).map(|last| last.key.clone()), rows })
}

pub(crate) async fn schedules(
    services: &Services,
    search: ScheduleSearch<'_>,
    page: Page<'_>,
) -> Result<Listed<ScheduleView>> {
    let rows = services.store.listings().schedules(search, page).await?;
    let next = rows.last().filter(|last| last.has_more).map(|last| last.schedule.name.clone());
    Ok(Listed { rows: rows.into_iter().map(describe).collect::<Result<_>>()?, next })
}

pub(crate) async fn schedule(services: &Services, tenant: Uuid, name: &str) -> Result<ScheduleView> {
    let search = ScheduleSearch { tenant, name: Some(name), queue: None };
    let mut found = schedules(services, search, Page { after: "", limit: 1 }).await?;
    found.rows.pop().ok_or_else(|| Error::NotFound(format!("there is no schedule named {name:?}")))
}

fn describe(ScheduleListing { schedule, last_at, .. }: ScheduleListing) -> Result<ScheduleView> {
    Ok(ScheduleView {
        payload: payload(schedule.payload.as_bytes())?,
        name: schedule.name,
        cron: schedule.cron,
        timezone: schedule.timezone,
        queue: schedule.queue,
        partition: schedule.partition,
        next_at: schedule.next_at,
        last_at,
    })
}
