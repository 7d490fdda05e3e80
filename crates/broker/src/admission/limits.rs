//! The operator's rate limits.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use freshq_admission::{Admission, Refusal, Settings};
use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use uuid::Uuid;

use super::controller::{ControllerStats, stats_of};
use super::shares::{Demand, Scope, share};
use crate::config::Limit;
use crate::error::{Error, Result};

/// Each time that this many more controllers have been made, those that are at rest are dropped.
const PRUNE_EVERY: usize = 10_000;
/// A broker tells its peers of only so many shared limits: those with the most demand.
const MOST_DEMANDS: usize = 1000;
/// A demand below this part of its limit counts as none.
const NEGLIGIBLE_DEMAND: f64 = 0.001;

pub(crate) struct RateLimits {
    rules: Vec<Limit>,
    controllers: Mutex<Controllers>,
}

#[derive(Default)]
struct Controllers {
    by_scope: BTreeMap<Scope, Controller>,
    made: usize,
    peers: Peers,
}

/// The other brokers, as they last reported.
#[derive(Default)]
struct Peers {
    count: usize,
    /// Messages a second, at all of them together.
    demands: BTreeMap<Scope, f64>,
}

struct Controller {
    admission: Arc<Admission>,
    /// Those of the whole limit.
    settings: Settings,
    /// The tokens that it may save up.
    burst: f64,
    /// None unless the limit is shared.
    offered: Option<Offered>,
}

/// The pushes that have come to this broker under a shared limit, whether or not they got in.
#[derive(Default)]
struct Offered {
    /// Messages since the last report.
    unreported: u64,
    per_second: f64,
    largest_push: u64,
}

impl RateLimits {
    pub(super) fn new(rules: Vec<Limit>) -> Self {
        Self { rules, controllers: Mutex::default() }
    }

    /// What to tell the other brokers. `seconds` have passed since the last call.
    pub(crate) fn take_demands(&self, seconds: f64) -> Vec<Demand> {
        let mut demands = Vec::new();
        for (scope, controller) in &mut self.controllers.lock().by_scope {
            let Some(offered) = &mut controller.offered else { continue };
            // The latest second counts for half, so that the shares do not jump with each push.
            offered.per_second =
                f64::midpoint(offered.per_second, std::mem::take(&mut offered.unreported) as f64 / seconds);
            if offered.per_second > NEGLIGIBLE_DEMAND * controller.settings.refill_per_second {
                demands.push(Demand { scope: scope.clone(), per_second: offered.per_second });
            }
        }
        demands.sort_by(|a, b| b.per_second.total_cmp(&a.per_second));
        demands.truncate(MOST_DEMANDS);
        demands
    }

    /// Gives this broker its share of each shared limit. There is a list of demands for each other broker.
    pub(crate) fn share_with<'a>(&self, of_each_peer: impl Iterator<Item = &'a [Demand]>) {
        let mut peers = Peers::default();
        for demands in of_each_peer {
            peers.count += 1;
            for demand in demands {
                *peers.demands.entry(demand.scope.clone()).or_default() += demand.per_second;
            }
        }
        let mut controllers = self.controllers.lock();
        for (scope, controller) in &mut controllers.by_scope {
            controller.take_share(scope, &peers);
        }
        controllers.peers = peers;
    }

    /// Spends `cost` of the queue's limit or, without a queue, of the tenant's. If the push has to wait for that,
    /// `before_waiting` is called first, and may refuse it.
    pub(super) async fn pass(
        &self,
        tenant: Uuid,
        queue: Option<&str>,
        cost: u64,
        before_waiting: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(limit) = self.controller(tenant, queue, cost) else { return Ok(()) };
        let mut admitted = pin!(limit.admit(cost));
        let outcome = match poll_immediate(&mut admitted).await {
            Some(outcome) => outcome,
            None => {
                before_waiting()?;
                admitted.await
            }
        };
        outcome.map_err(|refusal| refuse(queue, refusal))?.success(limit.now());
        Ok(())
    }

    pub(super) fn stats(&self) -> Vec<ControllerStats> {
        let stats = |(scope, controller): (&Scope, &Controller)| ControllerStats {
            kind: "limit",
            tenant: Some(scope.tenant),
            queue: scope.queue.clone().unwrap_or_default(),
            stats: stats_of(&controller.admission),
        };
        self.controllers.lock().by_scope.iter().map(stats).collect()
    }

    /// The one for a push of `cost` messages, which it counts as offered.
    fn controller(&self, tenant: Uuid, queue: Option<&str>, cost: u64) -> Option<Arc<Admission>> {
        let rule = self.rule(tenant, queue)?;
        let scope = Scope { tenant, queue: queue.map(str::to_owned) };
        let mut controllers = self.controllers.lock();
        if let Some(known) = controllers.by_scope.get_mut(&scope) {
            known.count_offered(cost);
            return Some(known.admission.clone());
        }
        controllers.made += 1;
        if controllers.made.is_multiple_of(PRUNE_EVERY) {
            controllers.by_scope.retain(|_, controller| !controller.is_at_rest());
        }
        let mut new = Controller::new(rule);
        new.count_offered(cost);
        new.take_share(&scope, &controllers.peers);
        let admission = new.admission.clone();
        controllers.by_scope.insert(scope, new);
        Some(admission)
    }

    /// The most specific rule counts: a named queue before `*`, then a named tenant before any.
    fn rule(&self, tenant: Uuid, queue: Option<&str>) -> Option<&Limit> {
        let names_queue = |rule: &Limit| rule.queue.as_deref() == queue;
        let applies = |rule: &&Limit| {
            let is_for_queue = names_queue(rule) || (queue.is_some() && rule.queue.as_deref() == Some("*"));
            is_for_queue && rule.tenant.is_none_or(|named| named == tenant)
        };
        self.rules.iter().filter(applies).max_by_key(|rule| (names_queue(rule), rule.tenant.is_some()))
    }
}

impl Controller {
    fn new(rule: &Limit) -> Self {
        let settings = rule.settings();
        Self {
            admission: Arc::new(Admission::new(settings).expect("limits are checked at the start")),
            settings,
            burst: settings.max_tokens as f64,
            offered: rule.shared.then(Offered::default),
        }
    }

    fn count_offered(&mut self, cost: u64) {
        if let Some(offered) = self.offered.as_mut().filter(|_| cost <= self.settings.max_tokens) {
            offered.unreported += cost;
            offered.largest_push = offered.largest_push.max(cost);
        }
    }

    /// The bucket keeps its whole size, since that is the largest push that can ever pass. Only its level is cut.
    fn take_share(&mut self, scope: &Scope, peers: &Peers) {
        let Some(offered) = &self.offered else { return };
        let Settings { max_tokens, refill_per_second, .. } = self.settings;
        let demand_of_peers = peers.demands.get(scope).copied().unwrap_or_default();
        let share = share(refill_per_second, offered.per_second, demand_of_peers, 1 + peers.count);
        self.burst = (share * max_tokens as f64).max(offered.largest_push as f64);
        let bucket = self.admission.controller().bucket();
        let now = self.admission.now();
        bucket.reset(max_tokens, share * refill_per_second, bucket.available(now).min(self.burst), now);
    }

    /// A new one would behave the same.
    fn is_at_rest(&self) -> bool {
        Arc::strong_count(&self.admission) == 1 && stats_of(&self.admission).tokens >= self.burst
    }
}

fn refuse(queue: Option<&str>, refusal: Refusal) -> Error {
    let reason = match queue {
        Some(queue) => format!("the limit of queue {queue:?}: {refusal}"),
        None => format!("the tenant's limit: {refusal}"),
    };
    match refusal.retry_after() {
        Some(retry_after) => Error::Throttled { reason, retry_after },
        None => Error::TooLarge(format!("{reason} messages")),
    }
}
