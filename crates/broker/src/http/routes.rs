//! Every route, once. The router, the access rules and `/openapi.json` all come from this table.

use std::pin::Pin;
use std::sync::LazyLock;

use freshq_protocol as wire;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::call::Call;
use super::reply::{Reply, failure, refusal};
use super::{ack, admin, openapi, pop, push, transaction};
use crate::admin::{MessageQuery, PartitionPage};
use crate::auth::Role::{self, Admin, ReadOnly, ReadWrite, WriteOnly};
use crate::dashboard;
use crate::error::{Error, Result};

type Handler = Box<dyn Fn(Call) -> Pin<Box<dyn Future<Output = Result<Reply>> + Send>> + Send + Sync>;
pub(super) type Shape = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    segments: Vec<&'static str>,
    pub(super) summary: &'static str,
    /// None if it is open to all. A route needs `admin` unless it says otherwise.
    pub(super) role: Option<Role>,
    /// Refused under overload.
    pub(super) is_shed: bool,
    pub(super) handler: Handler,
    pub(super) query: Option<Shape>,
    pub(super) body: Option<Shape>,
    /// None if it is not JSON.
    pub(super) reply: Option<Shape>,
}

/// What Queen has and freshq lacks, as the first segment of a path.
const UNSUPPORTED: [&str; 11] =
    ["kv", "timers", "ephemeral", "traces", "status", "analytics", "stats", "system", "streams", "auth", "internal"];

/// The busiest come first, since a request is matched against each in turn.
#[rustfmt::skip]
pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let popping = |route: Route| route.needs(ReadWrite).query::<wire::PopQuery>().reply::<wire::PopReply>();
    let seeking = |route: Route| route.needs(ReadWrite).body::<wire::SeekRequest>();
    let selecting = |route: Route| route.needs(ReadWrite).body::<wire::DeadLetterSelection>().reply::<wire::Affected>();
    vec![
        route("POST /api/v1/push", "Store messages", push::push)
            .needs(WriteOnly).shed().body::<wire::PushRequest>().reply::<Vec<wire::PushResult>>(),
        popping(route("GET /api/v1/pop/queue/{queue}", "Lease messages from any partitions of a queue", pop::pop)),
        route("POST /api/v1/ack/batch", "Settle messages", ack::ack_batch)
            .needs(ReadWrite).body::<wire::AckBatch>().reply::<Vec<wire::AckResult>>(),
        route("POST /api/v1/ack", "Settle one message", ack::ack)
            .needs(ReadWrite).body::<wire::Ack>().reply::<Vec<wire::AckResult>>(),
        popping(route("GET /api/v1/pop/queue/{queue}/partition/{partition}", "Lease messages from one partition", pop::pop)),
        popping(route("GET /api/v1/pop", "Lease messages from the queues of a namespace or task", pop::pop)),
        route("POST /api/v1/transaction", "Ack and push in one commit", transaction::transaction)
            .needs(ReadWrite).body::<transaction::TransactionRequest>().reply::<wire::TransactionReply>(),
        route("POST /api/v1/lease/{leaseId}/extend", "Extend a lease", ack::extend)
            .needs(ReadWrite).body::<wire::ExtendRequest>().reply::<wire::ExtendReply>(),
        route("POST /api/v1/configure", "Create a queue, or replace its options", admin::configure)
            .needs(ReadWrite).body::<openapi::ConfigureRequest>(),

        route("GET /api/v1/lag", "How far behind each group is", admin::lag)
            .needs(ReadOnly).query::<admin::LagQuery>().reply::<Vec<wire::GroupStatus>>(),
        route("GET /api/v1/promises", "List promises", admin::promises).needs(ReadOnly).reply::<Vec<wire::GroupStatus>>(),
        route("GET /api/v1/promises/{queue}/{group}", "A promise and its state", admin::promise)
            .needs(ReadOnly).reply::<wire::GroupStatus>(),
        route("PUT /api/v1/promises/{queue}/{group}", "Set a promise", admin::set_promise)
            .needs(ReadWrite).body::<wire::PromiseRequest>().reply::<wire::GroupStatus>(),
        route("DELETE /api/v1/promises/{queue}/{group}", "Withdraw a promise", admin::delete_promise).needs(ReadWrite),
        route("POST /api/v1/promises/{queue}/{group}/workers", "A consumer's heartbeat", admin::heartbeat)
            .needs(ReadWrite).body::<wire::Heartbeat>().reply::<wire::HeartbeatReply>(),

        route("GET /api/v1/resources/queues", "List queues", admin::queues)
            .needs(ReadOnly).query::<admin::QueuePage>().reply::<wire::QueueList>(),
        route("GET /api/v1/resources/queues/{queue}", "A queue and its partitions", admin::queue)
            .needs(ReadOnly).query::<PartitionPage>(),
        route("GET /api/v1/resources/queues/{queue}/depth", "A queue's backlog", admin::depth)
            .needs(ReadOnly).query::<PartitionPage>(),
        route("DELETE /api/v1/resources/queues/{queue}", "Delete a queue and all that it holds", admin::delete_queue),
        route("GET /api/v1/resources/namespaces", "List namespaces", admin::namespaces).needs(ReadOnly),
        route("GET /api/v1/resources/tasks", "List tasks", admin::tasks).needs(ReadOnly),
        route("GET /api/v1/resources/overview", "Totals over all queues", admin::overview).needs(ReadOnly),

        route("GET /api/v1/messages", "List messages", admin::messages).needs(ReadOnly).query::<MessageQuery>(),
        route("GET /api/v1/messages/{partitionId}/{transactionId}", "One message", admin::message).needs(ReadOnly),
        route("DELETE /api/v1/messages/{partitionId}/{transactionId}", "Delete a message's dead letters", admin::delete_message)
            .needs(ReadWrite),
        route("POST /api/v1/messages/{partitionId}/{transactionId}/retry", "Replay a message's dead letters", admin::retry_message)
            .needs(ReadWrite),
        route("GET /api/v1/dlq", "List dead letters", admin::dead_letters)
            .needs(ReadOnly).query::<wire::DeadLetterQuery>().reply::<wire::DeadLetterList>(),
        selecting(route("POST /api/v1/dlq/replay", "Replay dead letters", admin::replay_dead_letters)),
        selecting(route("POST /api/v1/dlq/delete", "Delete dead letters", admin::delete_dead_letters)),

        route("GET /api/v1/consumer-groups", "List groups", admin::groups).needs(ReadOnly),
        route("GET /api/v1/consumer-groups/lagging", "The cursors that are furthest behind", admin::lagging)
            .needs(ReadOnly).query::<admin::LaggingQuery>(),
        route("GET /api/v1/consumer-groups/{group}", "A group's cursors", admin::group).needs(ReadOnly).query::<PartitionPage>(),
        seeking(route("POST /api/v1/consumer-groups/{group}/queues/{queue}/seek", "Move a group's cursors", admin::seek)),
        seeking(route("POST /api/v1/consumer-groups/{group}/queues/{queue}/partitions/{partition}/seek", "Move one cursor", admin::seek)),
        route("POST /api/v1/consumer-groups/{group}/subscription", "Change where a group starts", admin::set_subscription)
            .needs(ReadWrite).body::<admin::SubscriptionRequest>(),
        route("DELETE /api/v1/consumer-groups/{group}", "Delete a group", admin::delete_group).query::<admin::DeleteGroupQuery>(),
        route("DELETE /api/v1/consumer-groups/{group}/queues/{queue}", "Delete a group from one queue", admin::delete_group)
            .query::<admin::DeleteGroupQuery>(),

        route("GET /api/v1/system/capacity", "The four numbers and the doctor's findings", admin::capacity).reply::<wire::Capacity>(),
        route("GET /health", "Whether the broker can serve", admin::health).open(),
        route("GET /metrics", "Prometheus metrics", admin::metrics).open().not_json(),
        route("GET /metrics/prometheus", "Prometheus metrics", admin::metrics).open().not_json(),
        route("GET /openapi.json", "This document", openapi::document).open(),
        route("GET /", "The dashboard", dashboard::page).open().not_json(),
        route("GET /dashboard/assets/{file}", "The dashboard's script and styles", dashboard::asset).open().not_json(),
        route("GET /dashboard/views/{view}", "A part of the dashboard", dashboard::view).needs(ReadOnly).not_json(),
    ]
});

fn route<F>(line: &'static str, summary: &'static str, handler: fn(Call) -> F) -> Route
where
    F: Future<Output = Result<Reply>> + Send + 'static,
{
    let (method, path) = line.split_once(' ').expect("a method comes before the path");
    Route {
        method: method.parse().expect("it is a method"),
        path,
        segments: path.split('/').collect(),
        summary,
        role: Some(Admin),
        is_shed: false,
        handler: Box::new(move |call| Box::pin(handler(call))),
        query: None,
        body: None,
        reply: Some(SchemaGenerator::subschema_for::<Value>),
    }
}

impl Route {
    fn needs(self, role: Role) -> Self {
        Self { role: Some(role), ..self }
    }

    fn open(self) -> Self {
        Self { role: None, ..self }
    }

    fn shed(self) -> Self {
        Self { is_shed: true, ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    fn reply<T: JsonSchema>(self) -> Self {
        Self { reply: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    fn not_json(self) -> Self {
        Self { reply: None, ..self }
    }

    /// Each parameter's name, with its place in the path.
    pub(super) fn parameters(&self) -> impl Iterator<Item = (usize, &'static str)> {
        let names = self.segments.iter().map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        names.enumerate().filter_map(|(place, name)| Some((place, name?)))
    }

    fn matches(&self, segments: &[&str]) -> bool {
        let fits = |(own, given): (&&str, &&str)| own == given || own.starts_with('{');
        self.segments.len() == segments.len() && self.segments.iter().zip(segments).all(fits)
    }
}

type Parameters = Vec<(&'static str, String)>;

pub(super) fn find(method: &Method, path: &str) -> Result<(&'static Route, Parameters), Box<Reply>> {
    let segments: Vec<_> = path.split('/').collect();
    let on_path = || ROUTES.iter().filter(|route| route.matches(&segments));
    if let Some(route) = on_path().find(|route| route.method == method) {
        let parameters = route.parameters().map(|(place, name)| Ok((name, decode(name, segments[place])?)));
        return Ok((route, parameters.collect::<Result<_>>().map_err(refusal)?));
    }
    let allowed = on_path().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
    if !allowed.is_empty() {
        let mut reply = failure(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", &format!("this route takes {allowed}"));
        reply.headers_mut().extend(HeaderValue::try_from(allowed).map(|allowed| (ALLOW, allowed)));
        return Err(reply);
    }
    let first = path.trim_start_matches("/api/v1").split('/').nth(1).unwrap_or_default();
    Err(match UNSUPPORTED.contains(&first) {
        true => failure(
            StatusCode::NOT_FOUND,
            "not_supported",
            &format!("this route of Queen's ({first}) is not supported by freshq"),
        ),
        false => failure(StatusCode::NOT_FOUND, "no_such_route", "there is no such route; see /openapi.json"),
    })
}

fn decode(name: &str, segment: &str) -> Result<String> {
    let text = percent_decode_str(segment).decode_utf8().map_err(|_| Error::invalid(name, "is not UTF-8"))?;
    let check = if name == "transactionId" { wire::limits::check_transaction_id } else { wire::limits::check_name };
    check(&text).map(|()| text.into_owned()).map_err(|problem| Error::invalid(name, problem))
}
