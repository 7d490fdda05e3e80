//! The Prometheus page. No label is per partition, and a caller sees the queues of its own tenant.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use freshq_admission::{BreakerState, Stats};
use freshq_engine::model::Queue;
use freshq_protocol::{GroupStatus, State};
use freshq_store::QueueSize;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout;
use uuid::Uuid;

use super::groups::{self, Standing};
use super::queues;
use crate::admission::ControllerStats;
use crate::auth::{Caller, DEFAULT_TENANT};
use crate::services::Services;

/// If the queues' sizes take longer, the page goes without them, so that Prometheus still gets the rest.
const SIZES_TIMEOUT: Duration = Duration::from_secs(5);

type Labels = Vec<(&'static str, String)>;

/// While the database is away, the page lacks queues and groups.
pub(crate) async fn page(services: &Services, caller: &Caller) -> String {
    let mut page = Page::default();
    add_work(&mut page, services);
    add_resources(&mut page, services);
    add_controllers(&mut page, services, caller);
    if let Ok(session) = services.engine.synced_session().await {
        let mut visible = session.catalog().all_queues();
        visible.retain(|queue| caller.sees(queue.tenant));
        add_groups(&mut page, &groups::of_queues(services, &session, &visible).await.unwrap_or_default());
        visible.retain(|queue| queue.listed);
        add_queues(&mut page, services, &visible).await;
    }
    let mut text = String::new();
    encode(&mut text, &page.0).expect("a string takes any text");
    text
}

#[derive(Default)]
struct Page(Registry);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.counters(name, help, [(Labels::new(), value as f64)]);
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

/// Series that differ in one label.
fn by<const N: usize>(label: &'static str, values: [(&str, usize); N]) -> [(Labels, f64); N] {
    values.map(|(name, value)| (vec![(label, name.to_owned())], value as f64))
}

/// The default tenant goes without a label.
fn scope(tenant: Option<Uuid>, queue: &str) -> Labels {
    let mut labels = Labels::new();
    if let Some(tenant) = tenant.filter(|tenant| *tenant != DEFAULT_TENANT) {
        labels.push(("tenant", tenant.to_string()));
    }
    if !queue.is_empty() {
        labels.push(("queue", queue.to_owned()));
    }
    labels
}

fn add_work(page: &mut Page, services: &Services) {
    let telemetry = &services.telemetry;
    let totals = telemetry.totals();
    page.gauge("freshq_database_up", "Whether the database answers", u8::from(services.engine.is_connected()).into());
    let is_writable = services.promises.is_database_writable();
    page.gauge("freshq_database_writable", "0 while it refuses writes", u8::from(is_writable).into());
    page.gauge("freshq_brokers", "Brokers on this database", services.promises.brokers() as f64);
    page.counter("freshq_messages_pushed", "Messages stored", totals.work.messages);
    page.counter("freshq_messages_completed", "Messages completed", totals.completed);
    let stats = services.engine.stats();
    page.counter("freshq_messages_failed", "Deliveries that failed", stats.failed.get());
    page.counter("freshq_messages_dead_lettered", "Messages that became dead letters", stats.dead_lettered.get());
    page.counter("freshq_messages_lease_expired", "Deliveries whose lease ran out", stats.expired.get());
    page.counter("freshq_commits", "Commits on the path of messages", totals.work.commits);
    page.counter("freshq_statements", "SQL statements sent", services.store.pool_status().statements);
    page.counter("freshq_dedup_ids_read", "Ids that the dedup cache lacked", totals.ids_read);

    let four = telemetry.recent().work.four_numbers();
    page.gauge("freshq_messages_per_push_commit", "Over ten seconds", four.messages_per_push_commit);
    page.gauge("freshq_commit_round_trip_seconds", "Over ten seconds", four.commit_millis / 1e3);
    page.gauge("freshq_segments_per_commit", "Over ten seconds", four.segments_per_commit);
    page.gauge("freshq_cursors_per_ack_commit", "Over ten seconds", four.cursors_per_ack_commit);
    page.0.register("freshq_push_duration_seconds", "From a push's body to its reply", telemetry.push_seconds.clone());
    page.0.register("freshq_ack_duration_seconds", "From an ack's body to its reply", telemetry.ack_seconds.clone());

    let reads =
        [("cache", stats.spans_from_cache.get() as usize), ("database", stats.spans_from_storage.get() as usize)];
    page.counters("freshq_segment_reads", "Runs of messages read", by("source", reads));
}

fn add_resources(page: &mut Page, services: &Services) {
    let pool = services.store.pool_status();
    page.gauge("freshq_pool_size", "Connections that the pool may open", pool.size as f64);
    page.gauge("freshq_pool_idle", "Connections not in use", pool.idle as f64);
    page.gauge("freshq_pool_waiting", "Statements waiting for a connection", pool.waiting as f64);
    page.gauge("freshq_parked_pops", "Pops waiting for messages", services.engine.parked_pops() as f64);

    let gauges = services.engine.last_session().gauges();
    let limits = [("write", gauges.write_statement_limit), ("read", gauges.read_statement_limit)];
    page.gauges("freshq_vegas_limit", "Statements allowed in flight", by("lane", limits));
    let used = [
        ("dedup", gauges.dedup_cache_bytes),
        ("ack", gauges.lease_cache_bytes),
        ("segment", gauges.segment_cache_bytes),
    ];
    page.gauges("freshq_cache_bytes", "Bytes that a cache counts against its budget", by("cache", used));
    let settings = services.engine.settings();
    let budgets = [
        ("dedup", settings.dedup_cache_bytes),
        ("ack", settings.lease_cache_bytes),
        ("segment", settings.segment_cache_bytes),
    ];
    page.gauges("freshq_cache_budget_bytes", "Bytes that a cache may hold", by("cache", budgets));
}

fn add_controllers(page: &mut Page, services: &Services, caller: &Caller) {
    let mut controllers = services.gatekeeper.controllers();
    controllers.retain(|controller| controller.tenant.is_none_or(|tenant| caller.sees(tenant)));
    let labels = |controller: &ControllerStats| {
        [vec![("controller", controller.kind.to_owned())], scope(controller.tenant, &controller.queue)].concat()
    };
    let each = |value: fn(&Stats) -> f64| controllers.iter().map(move |one| (labels(one), value(&one.stats)));
    let breaker = |stats: &Stats| match stats.breaker {
        BreakerState::Closed => 0.0,
        BreakerState::Open => 1.0,
        BreakerState::HalfOpen => 2.0,
    };
    page.gauges("backpressure_tokens_available", "Messages that would be admitted now", each(|s| s.tokens.floor()));
    page.gauges("backpressure_ring_buffer_occupancy", "The share of the ring in use", each(|s| s.occupancy));
    page.gauges("backpressure_circuit_breaker_state", "0 is closed, 1 open and 2 half open", each(breaker));
    page.counters("backpressure_requests_admitted", "Requests let in", each(|s| s.admitted as f64));
    page.counters("backpressure_requests_rejected", "Requests refused", each(|s| (s.rejected + s.expired) as f64));
    page.counters("backpressure_requests_spilled", "Requests evicted from the ring", each(|s| s.spilled as f64));
}

fn add_groups(page: &mut Page, standings: &[Standing]) {
    let shown = || standings.iter().filter(|standing| !standing.is_stray);
    let labels = |standing: &Standing| {
        let mut labels = scope(Some(standing.queue.tenant), &standing.queue.name);
        labels.push(("group", standing.record.name.clone()));
        labels
    };
    let mut gauge = |name, help, value: fn(&GroupStatus) -> Option<f64>| {
        page.gauges(name, help, shown().filter_map(|standing| Some((labels(standing), value(&standing.status)?))));
    };
    gauge("freshq_group_depth", "Messages due and not completed", |s| Some(s.figures.depth as f64));
    gauge("freshq_group_oldest_seconds", "The wait of the oldest of them", |s| Some(s.figures.oldest_seconds));
    gauge("freshq_group_lag_seconds", "The wait that a new message faces", |s| Some(s.figures.lag_seconds));
    gauge("freshq_group_arrival_rate", "Messages arriving a second", |s| Some(s.figures.arrival_rate));
    gauge("freshq_group_throughput", "Messages completed a second", |s| Some(s.figures.throughput));
    gauge("freshq_group_workers", "Workers running", |s| Some(s.figures.workers.into()));
    gauge("freshq_promise_max_lag_seconds", "The promise", |s| Some(s.promise?.max_lag_seconds));
    gauge("freshq_promise_desired_workers", "Workers wanted", |s| Some(s.verdict.as_ref()?.desired_workers.into()));
    gauge("freshq_promise_on_time_ratio", "Over about a minute", |s| Some(s.verdict.as_ref()?.on_time_share));

    let paused = shown().map(|standing| (labels(standing), u8::from(standing.backlog.is_paused).into()));
    page.gauges("freshq_group_paused", "1 while the group or its queue is paused", paused);

    let failing = shown().map(|standing| (labels(standing), standing.diagnosis.failure_rate));
    page.gauges("freshq_group_failure_ratio", "The share of the latest deliveries that failed", failing);
    let first_cause = |standing: &Standing| {
        Some(([labels(standing), vec![("cause", standing.diagnosis.cause.clone()?)]].concat(), 1.0))
    };
    page.gauges("freshq_group_cause", "1 for what to mend first in a group", shown().filter_map(first_cause));

    let mut states = Vec::new();
    for standing in shown() {
        let Some(verdict) = &standing.status.verdict else { continue };
        for state in State::ALL {
            let mut labels = labels(standing);
            labels.push(("state", state.to_string()));
            states.push((labels, u8::from(verdict.state == state).into()));
        }
    }
    page.gauges("freshq_promise_state", "1 for the state that a promise is in", states);
}

async fn add_queues(page: &mut Page, services: &Services, queues: &[Arc<Queue>]) {
    let Ok(Ok(sizes)) = timeout(SIZES_TIMEOUT, queues::sizes(services, queues)).await else { return };
    let mut gauge = |name, help, value: fn(&QueueSize) -> u64| {
        let series =
            |queue: &Arc<Queue>| Some((scope(Some(queue.tenant), &queue.name), value(sizes.get(&queue.id)?) as f64));
        page.gauges(name, help, queues.iter().filter_map(series));
    };
    gauge("freshq_queue_retained_bytes", "About what it takes on disk", |size| size.bytes);
    gauge("freshq_queue_partitions", "Partitions", |size| size.partitions);
    gauge("freshq_queue_dead_letters", "Dead letters", |size| size.dead_letters);
}
