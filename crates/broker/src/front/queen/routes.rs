use freshq_protocol as wire;
use hyper::StatusCode;

use super::paging::PartitionPage;
use super::{
    ack, controls, dead_letters, groups, messages, pop, promises, push, queues, schedules, system, timers, transaction,
};
use crate::auth::Role::{Admin, ReadWrite, WriteOnly};
use crate::front::http::BodyKind::{Acks, Push, Settings, Transaction};
use crate::front::http::{Reply, Route, failure};
use crate::views::dead_letters::DeadLetterPage;
use crate::views::messages::MessageQuery;

/// What Queen has and freshq lacks, as the first segment of a path.
const UNSUPPORTED: [&str; 10] =
    ["kv", "ephemeral", "traces", "status", "analytics", "stats", "system", "streams", "auth", "internal"];

pub(crate) fn routes() -> Vec<Route> {
    let kinds = [
        message_path(),
        promise_routes(),
        later_routes(),
        control_routes(),
        queue_routes(),
        message_routes(),
        group_routes(),
        system_routes(),
    ];
    kinds.into_iter().flatten().collect()
}

pub(crate) fn unknown_route(path: &str) -> Reply {
    let first = path.trim_start_matches("/api/v1").split('/').nth(1).unwrap_or_default();
    if UNSUPPORTED.contains(&first) {
        let error = format!("this route of Queen's ({first}) is not supported by freshq");
        return failure(StatusCode::NOT_FOUND, "not_supported", &error);
    }
    failure(StatusCode::NOT_FOUND, "no_such_route", "there is no such route; see /openapi.json")
}

fn message_path() -> Vec<Route> {
    let pop = |line, summary| {
        Route::new(line, summary, pop::pop).needs(ReadWrite).query::<pop::WholeQuery>().reply::<pop::PopReply>()
    };
    vec![
        Route::new("POST /api/v1/push", "Store messages", push::push)
            .needs(WriteOnly)
            .traced()
            .body::<push::PushRequest>(Push)
            .reply::<Vec<wire::PushResult>>(),
        pop("GET /api/v1/pop/queue/{queue}", "Lease messages from any partitions of a queue"),
        Route::new("POST /api/v1/ack/batch", "Settle messages", ack::ack_batch)
            .needs(ReadWrite)
            .body::<wire::AckBatch>(Acks)
            .reply::<Vec<wire::AckResult>>(),
        Route::new("POST /api/v1/ack", "Settle one message", ack::ack)
            .needs(ReadWrite)
            .body::<wire::Ack>(Acks)
            .reply::<Vec<wire::AckResult>>(),
        pop("GET /api/v1/pop/queue/{queue}/partition/{partition}", "Lease messages from one partition"),
        pop("GET /api/v1/pop", "Lease messages from several queues, by their priority"),
        Route::new("POST /api/v1/transaction", "Ack and push in one commit", transaction::transaction)
            .needs(ReadWrite)
            .traced()
            .body::<transaction::TransactionRequest>(Transaction)
            .reply::<wire::TransactionReply>(),
        Route::new("POST /api/v1/lease/{leaseId}/extend", "Extend a lease", ack::extend)
            .needs(ReadWrite)
            .body::<wire::ExtendRequest>(Settings)
            .reply::<wire::ExtendReply>(),
    ]
}

fn promise_routes() -> Vec<Route> {
    vec![
        Route::new("POST /api/v1/promises/{queue}/{group}/workers", "A consumer's heartbeat", promises::heartbeat)
            .needs(ReadWrite)
            .body::<wire::Heartbeat>(Settings)
            .reply::<wire::HeartbeatReply>(),
        Route::new("POST /api/v1/promises/{queue}/{group}/scalers", "A scaler's heartbeat", promises::scaler_heartbeat)
            .needs(ReadWrite)
            .body::<wire::ScalerHeartbeat>(Settings)
            .reply::<wire::HeartbeatReply>(),
        Route::new("GET /api/v1/lag", "How far behind each group is, and why", promises::lag)
            .listing()
            .query::<promises::LagQuery>()
            .reply::<Vec<wire::GroupReport>>(),
        Route::new("GET /api/v1/promises", "List promises", promises::list).listing().reply::<Vec<wire::GroupReport>>(),
        Route::new("GET /api/v1/promises/{queue}/{group}", "A promise and its state", promises::show)
            .listing()
            .reply::<wire::GroupReport>(),
        Route::new("PUT /api/v1/promises/{queue}/{group}", "Set a promise", promises::set)
            .needs(ReadWrite)
            .body::<wire::PromiseRequest>(Settings)
            .reply::<wire::GroupReport>(),
        Route::new("PATCH /api/v1/promises/{queue}/{group}", "Change some parts of a promise", promises::change)
            .needs(ReadWrite)
            .body::<promises::PromiseChange>(Settings)
            .reply::<wire::GroupReport>(),
        Route::new("DELETE /api/v1/promises/{queue}/{group}", "Withdraw a promise", promises::delete).needs(ReadWrite),
    ]
}

fn later_routes() -> Vec<Route> {
    vec![
        Route::new("POST /api/v1/timers", "Set, move or cancel timers", timers::change)
            .needs(WriteOnly)
            .body::<timers::TimersRequest>(Push),
        Route::new("GET /api/v1/timers/{queue}", "List timers and delayed pushes", timers::list)
            .listing()
            .query::<timers::TimerQuery>()
            .reply::<wire::TimerPage>(),
        Route::new("GET /api/v1/timers/{queue}/{*timerKey}", "One timer", timers::show).listing(),
        Route::new("DELETE /api/v1/timers/{queue}/{*timerKey}", "Cancel a timer", timers::cancel)
            .needs(ReadWrite)
            .query::<timers::CancelQuery>(),
        Route::new("GET /api/v1/schedules", "List schedules", schedules::list)
            .listing()
            .query::<schedules::ScheduleQuery>()
            .reply::<wire::SchedulePage>(),
        Route::new("GET /api/v1/schedules/{name}", "One schedule", schedules::show).listing().reply::<wire::Schedule>(),
        Route::new("PUT /api/v1/schedules/{name}", "Create or replace a schedule", schedules::put)
            .needs(ReadWrite)
            .body::<wire::ScheduleRequest>(Settings)
            .reply::<wire::Schedule>(),
        Route::new("DELETE /api/v1/schedules/{name}", "Delete a schedule", schedules::delete).needs(ReadWrite),
    ]
}

fn control_routes() -> Vec<Route> {
    let set_paused = |line, summary, paused| {
        Route::new(line, summary, move |call| controls::set_paused(call, paused))
            .needs(ReadWrite)
            .body::<controls::PauseRequest>(Settings)
            .reply::<wire::QueueControls>()
    };
    vec![
        Route::new("GET /api/v1/resources/queues/{queue}/options", "A queue's options and pauses", controls::show)
            .listing()
            .reply::<wire::QueueControls>(),
        Route::new("PATCH /api/v1/resources/queues/{queue}/options", "Change some options", controls::patch_options)
            .needs(ReadWrite)
            .body::<wire::QueueSettings>(Settings)
            .reply::<wire::QueueControls>(),
        set_paused("POST /api/v1/resources/queues/{queue}/pause", "Pause a queue, or one of its groups", true),
        set_paused("POST /api/v1/resources/queues/{queue}/resume", "Resume a queue, or one of its groups", false),
        Route::new(
            "POST /api/v1/resources/queues/{queue}/purge",
            "Drop a queue's messages and timers",
            controls::purge,
        )
        .body::<controls::PurgeRequest>(Settings)
        .reply::<wire::Purged>(),
        Route::new("POST /api/v1/messages/cancel", "Withdraw a delayed or an unordered message", controls::cancel)
            .needs(ReadWrite)
            .body::<controls::CancelRequest>(Settings)
            .reply::<wire::CancelReply>(),
    ]
}

fn queue_routes() -> Vec<Route> {
    vec![
        Route::new("POST /api/v1/configure", "Create a queue, or replace its options", queues::configure)
            .needs(ReadWrite)
            .body::<queues::ConfigureRequest>(Settings),
        Route::new("GET /api/v1/resources/queues", "List queues", queues::list)
            .listing()
            .query::<queues::QueuePage>()
            .reply::<queues::QueueList>(),
        Route::new("GET /api/v1/resources/queues/{queue}", "A queue and its partitions", queues::show)
            .listing()
            .query::<PartitionPage>(),
        Route::new("GET /api/v1/resources/queues/{queue}/depth", "A queue's backlog", queues::depth)
            .listing()
            .query::<PartitionPage>(),
        Route::new("DELETE /api/v1/resources/queues/{queue}", "Delete a queue and all that it holds", queues::delete),
        Route::new("GET /api/v1/resources/namespaces", "List namespaces", system::namespaces).listing(),
        Route::new("GET /api/v1/resources/tasks", "List tasks", system::tasks).listing(),
        Route::new("GET /api/v1/resources/overview", "Totals over all queues", system::overview).listing(),
    ]
}

fn message_routes() -> Vec<Route> {
    let selecting =
        |route: Route| route.needs(ReadWrite).body::<dead_letters::Selection>(Settings).reply::<wire::Affected>();
    vec![
        Route::new("GET /api/v1/messages", "List messages", messages::list).listing().query::<MessageQuery>(),
        Route::new("GET /api/v1/messages/{partitionId}/{transactionId}", "One message", messages::show).listing(),
        Route::new(
            "DELETE /api/v1/messages/{partitionId}/{transactionId}",
            "Delete a message's dead letters",
            dead_letters::delete_of_message,
        )
        .needs(ReadWrite),
        Route::new(
            "POST /api/v1/messages/{partitionId}/{transactionId}/retry",
            "Replay a message's dead letters",
            dead_letters::replay_of_message,
        )
        .needs(ReadWrite),
        Route::new("GET /api/v1/dlq", "List dead letters", dead_letters::list)
            .listing()
            .query::<dead_letters::WholeQuery>()
            .reply::<DeadLetterPage>(),
        selecting(Route::new("POST /api/v1/dlq/replay", "Replay dead letters", dead_letters::replay)),
        selecting(Route::new("POST /api/v1/dlq/delete", "Delete dead letters", dead_letters::delete)),
    ]
}

fn group_routes() -> Vec<Route> {
    let seek = |line, summary| Route::new(line, summary, groups::seek).needs(ReadWrite).body::<groups::Seek>(Settings);
    let delete = |line, summary| Route::new(line, summary, groups::delete).query::<groups::DeleteGroupQuery>();
    vec![
        Route::new("GET /api/v1/consumer-groups", "List groups", groups::list).listing(),
        Route::new("GET /api/v1/consumer-groups/lagging", "The cursors that are furthest behind", groups::lagging)
            .listing()
            .query::<groups::LaggingQuery>(),
        Route::new("GET /api/v1/consumer-groups/{group}", "A group's cursors", groups::show)
            .listing()
            .query::<PartitionPage>(),
        seek("POST /api/v1/consumer-groups/{group}/queues/{queue}/seek", "Move a group's cursors"),
        seek("POST /api/v1/consumer-groups/{group}/queues/{queue}/partitions/{partition}/seek", "Move one cursor"),
        Route::new(
            "POST /api/v1/consumer-groups/{group}/subscription",
            "Change where a group starts",
            groups::set_start,
        )
        .needs(ReadWrite)
        .body::<groups::SubscriptionRequest>(Settings),
        delete("DELETE /api/v1/consumer-groups/{group}", "Delete a group"),
        delete("DELETE /api/v1/consumer-groups/{group}/queues/{queue}", "Delete a group from one queue"),
    ]
}

fn system_routes() -> Vec<Route> {
    vec![
        Route::new("GET /api/v1/system/capacity", "The four numbers and the doctor's findings", system::capacity)
            .needs(Admin)
            .reply::<wire::Capacity>(),
        Route::new("GET /health", "Whether the broker can serve", system::health).open(),
        Route::new("GET /health/live", "Whether the broker runs, even without its database", system::live).open(),
        Route::new("GET /metrics", "Prometheus metrics", system::metrics).token_is_optional().not_json(),
        Route::new("GET /metrics/prometheus", "Prometheus metrics", system::metrics).token_is_optional().not_json(),
    ]
}
