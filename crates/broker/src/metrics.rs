//! The Prometheus page. No label is per partition, and a caller sees the queues of its own tenant.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use freshq_admission::{BreakerState, Stats};
use freshq_protocol::{GroupStatus, State};
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use uuid::Uuid;

use crate::auth::{Caller, DEFAULT_TENANT};
use crate::broker::Broker;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Page(Registry);

impl Page {
    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }
}

fn one(value: f64) -> [(Labels, f64); 1] {
    [(Labels::new(), value)]
}

fn by<const N: usize>(label: &'static str, values: [(&str, f64); N]) -> [(Labels, f64); N] {
    values.map(|(name, value)| (vec![(label, name.to_owned())], value))
}

/// The default tenant goes without a label.
fn scope(tenant: Option<Uuid>, queue: &str) -> Labels {
    let tenant = tenant.filter(|tenant| *tenant != DEFAULT_TENANT).map(|tenant| ("tenant", tenant.to_string()));
    tenant.into_iter().chain((!queue.is_empty()).then(|| ("queue", queue.to_owned()))).collect()
}

impl Broker {
    /// While the database is away, the page lacks queues and groups.
    pub(crate) async fn metrics(&self, caller: &Caller) -> String {
        let mut page = Page::default();
        self.broker_metrics(&mut page);
        self.admission_metrics(&mut page, caller);
        self.queue_metrics(&mut page, caller).await;
        let mut text = String::new();
        encode(&mut text, &page.0).expect("a string takes any text");
        text
    }

    fn broker_metrics(&self, page: &mut Page) {
        let (stats, world, pool) = (&self.stats, self.last_world(), self.store.pool_status());
        let (work, four, count) =
            (stats.work(), stats.recent().0.four_numbers(), |n: &AtomicU64| n.load(Relaxed) as f64);
        page.gauges("freshq_database_up", "Whether the database answers", one(u8::from(!world.has_ended()).into()));
        page.gauges("freshq_brokers", "Brokers on this database", one(self.board.brokers() as f64));
        page.counters("freshq_messages_pushed", "Messages stored", one(work.messages as f64));
        page.counters("freshq_messages_completed", "Messages completed", one(count(&stats.completed)));
        page.counters("freshq_commits", "Commits on the path of messages", one(work.commits as f64));
        page.counters("freshq_statements", "SQL statements sent", one(pool.statements as f64));
        page.gauges("freshq_messages_per_push_commit", "Over ten seconds", one(four.messages_per_push_commit));
        page.gauges("freshq_commit_round_trip_seconds", "Over ten seconds", one(four.commit_millis / 1e3));
        page.gauges("freshq_segments_per_commit", "Over ten seconds", one(four.segments_per_commit));
        page.gauges("freshq_cursors_per_ack_commit", "Over ten seconds", one(four.cursors_per_ack_commit));
        page.0.register("freshq_push_duration_seconds", "From a push's body to its reply", stats.push_seconds.clone());
        page.0.register("freshq_ack_duration_seconds", "From an ack's body to its reply", stats.ack_seconds.clone());
        page.gauges("freshq_pool_size", "Connections that the pool may open", one(pool.size as f64));
        page.gauges("freshq_pool_idle", "Connections not in use", one(pool.idle as f64));
        page.gauges("freshq_pool_waiting", "Statements waiting for a connection", one(pool.waiting as f64));
        let limits = [("write", world.write_lane.limit() as f64), ("read", world.read_lane.limit() as f64)];
        page.gauges("freshq_vegas_limit", "Statements allowed in flight", by("lane", limits));
        page.gauges("freshq_parked_pops", "Pops waiting for messages", one(self.parked_pops() as f64));
        let used = [world.caches.tails.weight(), stats.registry_bytes.load(Relaxed), world.caches.segments.bytes()];
        let budgets = [self.config.dedup_cache_mb, self.config.ack_registry_mb, self.config.segment_cache_mb];
        let caches = |[dedup, ack, segment]: [usize; 3]| {
            by("cache", [("dedup", dedup as f64), ("ack", ack as f64), ("segment", segment as f64)])
        };
        page.gauges("freshq_cache_bytes", "Bytes that a cache counts against its budget", caches(used));
        page.gauges("freshq_cache_budget_bytes", "Bytes that a cache may hold", caches(budgets.map(|mb| mb << 20)));
        let reads = [("cache", count(&stats.segment_hits)), ("database", count(&stats.segment_misses))];
        page.counters("freshq_segment_reads", "Runs of messages read", by("source", reads));
        page.counters("freshq_dedup_ids_read", "Ids that the dedup cache lacked", one(count(&stats.reread_ids)));
    }

    fn admission_metrics(&self, page: &mut Page, caller: &Caller) {
        let mut controllers = self.gatekeeper.controllers();
        controllers.retain(|controller| controller.tenant.is_none_or(|tenant| caller.sees(tenant)));
        let each = |value: fn(&Stats) -> f64| {
            let labels =
                |c: &crate::admission::Controlled| [vec![("controller", c.kind.to_owned())], scope(c.tenant, &c.queue)];
            controllers.iter().map(move |controller| (labels(controller).concat(), value(&controller.stats)))
        };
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

    async fn queue_metrics(&self, page: &mut Page, caller: &Caller) {
        let mut standings = self.standings(|queue, _| caller.sees(queue.tenant)).await.unwrap_or_default();
        standings.retain(|standing| !standing.is_stray());
        let labelled = standings.iter().map(|one| {
            let group = vec![("group", one.status.group.clone())];
            ([scope(Some(one.queue.tenant), &one.queue.name), group].concat(), &one.status)
        });
        let groups: Vec<_> = labelled.collect();
        let mut gauge = |name, help, value: fn(&GroupStatus) -> Option<f64>| {
            page.gauges(
                name,
                help,
                groups.iter().filter_map(|(labels, status)| Some((labels.clone(), value(status)?))),
            );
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
        let states = groups.iter().flat_map(|(labels, status)| {
            State::ALL.into_iter().filter_map(move |state| {
                let is_current = status.verdict.as_ref()?.state == state;
                Some(([labels.clone(), vec![("state", state.to_string())]].concat(), u8::from(is_current).into()))
            })
        });
        page.gauges("freshq_promise_state", "1 for the state that a promise is in", states);

        let Ok(world) = self.world() else { return };
        let sizes = world.store.queue_sizes(None).await.unwrap_or_default();
        let labelled = sizes.iter().filter_map(|size| {
            let queue = world.ledger.lock().catalog.get(size.queue).cloned()?;
            (queue.listed && caller.sees(queue.tenant)).then(|| (scope(Some(queue.tenant), &queue.name), size))
        });
        let queues: Vec<_> = labelled.collect();
        let each = |value: fn(&freshq_store::QueueSize) -> u64| {
            queues.iter().map(move |(l, size)| (l.clone(), value(size) as f64))
        };
        page.gauges("freshq_queue_retained_bytes", "Stored, after compression", each(|size| size.bytes));
        page.gauges("freshq_queue_partitions", "Partitions", each(|size| size.partitions));
        page.gauges("freshq_queue_dead_letters", "Dead letters", each(|size| size.dead_letters));
    }
}
