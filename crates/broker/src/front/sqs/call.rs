//! A request that has been let in, and what all actions do with theirs.

use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use freshq_engine::model::Queue;
use freshq_engine::{Definition, Session};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};

use super::fault::{Fault, Kind, Result};
use super::names;
use crate::auth::Caller;
use crate::front::http::body::Body;
use crate::front::http::{Reply, content};
use crate::services::Services;

pub(super) struct Call {
    pub(super) services: Arc<Services>,
    pub(super) caller: Caller,
    /// The scheme and the host by which the client has reached the broker.
    pub(super) origin: String,
    /// From `X-Amzn-Trace-Id`.
    pub(super) trace_header: Option<String>,
    pub(super) body: Body,
}

/// The fields of an action that takes only a queue.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct OnQueue {
    pub(super) queue_url: Option<String>,
}

impl Call {
    pub(super) fn fields<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.body.json().map_err(|error| Kind::Serialization.because(error))
    }

    /// For an action that writes. The storage is asked only if this broker knows no such queue.
    pub(super) async fn queue(&self, url: &Option<impl Deref<Target = str>>) -> Result<Arc<Queue>> {
        let name = names::in_url(required("QueueUrl", url)?);
        let queue = match self.queue_in(&*self.services.engine.session()?, name) {
            Ok(queue) => queue,
            Err(_) => self.queue_in(&*self.services.engine.synced_session().await?, name)?,
        };
        self.services.store.check_release_1_has_gone("SQS").await?;
        Ok(queue)
    }

    /// A queue with all that was committed before the call.
    pub(super) async fn current_queue(&self, url: &Option<String>) -> Result<Arc<Queue>> {
        let name = names::in_url(required("QueueUrl", url)?);
        self.queue_in(&*self.services.engine.synced_session().await?, name)
    }

    /// `change` is given the queue's name, and may be called again.
    pub(super) async fn change_queue(
        &self,
        url: &Option<String>,
        change: impl Fn(&str, &mut Definition) -> Result<()>,
    ) -> Result<()> {
        let name = &self.queue(url).await?.name;
        let changed = |queue: &Queue| {
            if !queue.listed {
                return Err(Kind::QueueDoesNotExist.because("the queue has just been deleted"));
            }
            let mut draft = Definition::of(queue);
            change(name, &mut draft).map(|()| draft)
        };
        self.services.engine.redefine(self.caller.tenant, name, changed).await.map(drop)
    }

    pub(super) fn queue_in(&self, session: &Session, name: &str) -> Result<Arc<Queue>> {
        if !names::is_queue_name(name) {
            return Err(Kind::QueueDoesNotExist.because("no queue of SQS can have that name"));
        }
        Ok(session.catalog().listed_queue(self.caller.tenant, name)?)
    }

    /// The caller's queues that SQS has names for, in the order of those.
    pub(super) fn queues_in(&self, session: &Session) -> Vec<Arc<Queue>> {
        let mut queues = session.catalog().queues_of(self.caller.tenant);
        queues.retain(|queue| queue.listed && names::is_queue_name(&queue.name));
        queues
    }
}

pub(super) fn required<'a>(field: &str, value: &'a Option<impl Deref<Target = str>>) -> Result<&'a str> {
    value.as_deref().filter(|text| !text.is_empty()).ok_or_else(|| Fault::missing(field))
}

pub(super) fn in_range(field: &str, value: Option<i64>, range: RangeInclusive<u32>) -> Result<Option<u32>> {
    let checked = |value: i64| {
        let problem = || Fault::invalid(field, format!("must be from {} to {}", range.start(), range.end()));
        u32::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(problem)
    };
    value.map(checked).transpose()
}

pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    content(status, "application/x-amz-json-1.0", serde_json::to_vec(value).expect("replies have string keys"))
}

pub(super) fn ok(value: impl Serialize) -> Result<Reply> {
    Ok(json(StatusCode::OK, &value))
}

/// The reply of an action that has no result.
pub(super) fn done() -> Result<Reply> {
    ok(serde_json::Map::new())
}

/// A reply with one field, which is left out if it is an empty list or map.
pub(super) fn unless_empty(field: &str, is_empty: bool, value: impl Serialize) -> Result<Reply> {
    if is_empty { done() } else { ok(serde_json::json!({field: value})) }
}
