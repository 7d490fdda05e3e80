//! Which pushes get in: the database's breaker, the operator's rate limits, `maxSize` and the promises' gates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use freshq_admission::{Admission, BreakerState, Refusal, Settings, Stats};
use freshq_freshness::Gate;
use freshq_protocol::QUEUE_MODE;
use freshq_store::{GroupId, Queue, QueueId};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::broker::Broker;
use crate::config::{Config, Limit};
use crate::error::{Error, Result};
use crate::push::Incoming;
use crate::world::World;

/// How long the breaker stays open after the database has failed.
const RECOVERY: Duration = Duration::from_millis(200);

/// A tenant, and a queue unless it is about all of them.
type Scope = (Uuid, Option<String>);

pub(crate) struct Gatekeeper {
    /// It limits no rate; only its breaker counts.
    database: Admission,
    rules: Vec<Limit>,
    limits: Mutex<BTreeMap<Scope, Arc<Admission>>>,
    gates: Mutex<HashMap<QueueId, Arc<OpenGate>>>,
}

/// This broker's share of a queue's [`Gate`].
struct OpenGate {
    admission: Admission,
    terms: Mutex<GateTerms>,
}

#[derive(Clone)]
pub(crate) struct GateTerms {
    pub(crate) queue: Arc<Queue>,
    /// The group whose promise is the tightest.
    pub(crate) group: GroupId,
    pub(crate) gate: Gate,
}

/// One controller, for metrics and the dashboard.
pub(crate) struct Controlled {
    pub(crate) kind: &'static str,
    pub(crate) tenant: Option<Uuid>,
    pub(crate) queue: String,
    pub(crate) stats: Stats,
}

fn unlimited() -> Admission {
    let (max_tokens, refill_per_second) = (1_000_000_000, 1e9);
    let (ring_capacity, recovery_timeout, half_open_probes) = (0, RECOVERY, 1);
    let settings = Settings {
        max_tokens,
        refill_per_second,
        ring_capacity,
        recovery_timeout,
        half_open_probes,
        ..Settings::default()
    };
    Admission::new(settings).expect("these settings are in range")
}

impl Gatekeeper {
    pub(crate) fn new(config: &Config) -> Self {
        Self { database: unlimited(), rules: config.limits.clone(), limits: Mutex::default(), gates: Mutex::default() }
    }

    pub(crate) fn trip(&self) {
        self.database.controller().trip(self.database.now());
    }

    /// The database has answered again, which is the probe that closes the breaker.
    pub(crate) async fn recovered(&self) {
        while self.database.controller().stats(self.database.now()).breaker != BreakerState::Closed {
            match self.database.admit(0).await {
                Ok(permit) => permit.success(self.database.now()),
                Err(refusal) => tokio::time::sleep(refusal.retry_after().unwrap_or(RECOVERY).min(RECOVERY)).await,
            }
        }
    }

    /// Replaces all gates. Each has been scaled to this broker's share.
    pub(crate) fn set_gates(&self, terms: impl Iterator<Item = GateTerms>) {
        let mut gates = self.gates.lock();
        let mut old = std::mem::take(&mut *gates);
        for terms in terms {
            let new = || Arc::new(OpenGate { admission: unlimited(), terms: Mutex::new(terms.clone()) });
            let (open, Gate { burst, credit, rate, .. }) =
                (old.remove(&terms.queue.id).unwrap_or_else(new), terms.gate);
            open.admission.controller().bucket().reset(burst.max(1.0) as u64, rate, credit, open.admission.now());
            gates.insert(terms.queue.id, open.clone());
            *open.terms.lock() = terms;
        }
    }

    pub(crate) fn controllers(&self) -> Vec<Controlled> {
        let stats = |admission: &Admission| admission.controller().stats(admission.now());
        let mut all =
            vec![Controlled { kind: "database", tenant: None, queue: String::new(), stats: stats(&self.database) }];
        all.extend(self.limits.lock().iter().map(|((tenant, queue), admission)| {
            let (tenant, queue) = (Some(*tenant), queue.clone().unwrap_or_default());
            Controlled { kind: "limit", tenant, queue, stats: stats(admission) }
        }));
        all.extend(self.gates.lock().values().map(|open| {
            let queue = open.terms.lock().queue.clone();
            Controlled {
                kind: "promise",
                tenant: Some(queue.tenant),
                queue: queue.name.clone(),
                stats: stats(&open.admission),
            }
        }));
        all
    }

    /// The most specific rule counts: a named queue before `*`, then a named tenant before any.
    fn limit(&self, tenant: Uuid, queue: Option<&str>) -> Option<Arc<Admission>> {
        let applies = |rule: &&Limit| {
            let for_queue = rule.queue.as_deref() == queue || (queue.is_some() && rule.queue.as_deref() == Some("*"));
            for_queue && rule.tenant.is_none_or(|named| named == tenant)
        };
        let rule =
            self.rules.iter().filter(applies).max_by_key(|rule| (rule.queue.as_deref() == queue, rule.tenant))?;
        let new = || Arc::new(Admission::new(rule.settings()).expect("limits are checked at the start"));
        Some(self.limits.lock().entry((tenant, queue.map(str::to_owned))).or_insert_with(new).clone())
    }

    async fn pass_limit(&self, tenant: Uuid, queue: Option<&str>, cost: u64) -> Result<()> {
        let Some(limit) = self.limit(tenant, queue) else { return Ok(()) };
        let refusal = match limit.admit(cost).await {
            Ok(permit) => {
                permit.success(limit.now());
                return Ok(());
            }
            Err(refusal) => refusal,
        };
        let reason = queue.map_or(format!("the tenant's limit: {refusal}"), |queue| {
            format!("the limit of queue {queue:?}: {refusal}")
        });
        Err(match refusal.retry_after() {
            Some(retry_after) => Error::Throttled { reason, retry_after },
            None => Error::TooLarge(format!("{reason} messages")),
        })
    }

    async fn pass_gate(&self, world: &World, queue: &Queue, cost: u64) -> Result<()> {
        let Some(open) = self.gates.lock().get(&queue.id).cloned() else { return Ok(()) };
        let GateTerms { group, gate, .. } = *open.terms.lock();
        // A batch larger than the whole burst gets in when the bucket is full, and is not refused for ever.
        if open.admission.admit(cost.min(gate.burst.max(1.0) as u64)).await.is_ok() {
            return Ok(());
        }
        let mut ledger = world.ledger.lock();
        let Some(book) = ledger.book(group) else { return Ok(()) };
        book.meter.reading.refused += cost as f64;
        Err(Error::Throttled {
            reason: format!(
                "group {:?} could not keep its promise with more messages in {:?}",
                book.group().name,
                queue.name
            ),
            retry_after: Duration::from_secs_f64(gate.retry_after * (1.0 + 0.2 * fastrand::f64())),
        })
    }
}

impl Broker {
    /// Runs `work` if the messages are let in, and tells the breaker how it went.
    pub(crate) async fn admit<T>(
        &self,
        world: &World,
        messages: &[Incoming<'_>],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (keeper, Some(&Incoming { tenant, .. })) = (&self.gatekeeper, messages.first()) else { return work.await };
        let mut costs = BTreeMap::new();
        for run in messages.chunk_by(|a, b| a.queue == b.queue) {
            *costs.entry(run[0].queue).or_default() += run.len() as u64;
        }
        // The narrower limits come first, so that a refused push spends nothing of the wider one.
        for (name, cost) in costs {
            keeper.pass_limit(tenant, Some(name), cost).await?;
            if let Some(queue) = world.queue(tenant, name) {
                check_size(world, &queue, cost).await?;
                keeper.pass_gate(world, &queue, cost).await?;
            }
        }
        keeper.pass_limit(tenant, None, messages.len() as u64).await?;
        let refused = |refusal: Refusal| Error::Unavailable(format!("the database has been failing, so {refusal}"));
        let permit = keeper.database.admit(messages.len() as u64).await.map_err(refused)?;
        let outcome = work.await;
        match &outcome {
            Ok(_) => permit.success(keeper.database.now()),
            Err(Error::Unavailable(_)) => permit.failure(keeper.database.now()),
            Err(_) => {}
        }
        outcome
    }
}

/// The groups whose backlog counts as a queue's: the named ones, and else queue mode.
pub(crate) fn pacing_groups(queue: &Queue) -> Vec<GroupId> {
    let has_named = queue.groups.iter().any(|group| group.name != QUEUE_MODE);
    queue.groups.iter().filter(|group| !has_named || group.name != QUEUE_MODE).map(|group| group.id).collect()
}

async fn check_size(world: &World, queue: &Queue, cost: u64) -> Result<()> {
    let (limit, name) = (queue.options.max_size, &queue.name);
    if limit == 0 {
        return Ok(());
    }
    let deepest =
        pacing_groups(queue).into_iter().filter_map(|group| Some(world.ledger.lock().book(group)?.depth)).max();
    let pending = match deepest {
        Some(depth) => depth,
        None => Box::pin(world.store.queue_sizes(Some(vec![queue.id]))).await?.first().map_or(0, |size| size.messages),
    };
    if pending + cost <= limit {
        return Ok(());
    }
    let reason =
        format!("queue {name:?} has {pending} pending messages, and {cost} more would pass its maxSize of {limit}");
    Err(Error::Throttled { reason, retry_after: Duration::from_secs(1) })
}
