//! The operator's rate limits.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use freshq_admission::{Admission, Refusal};
use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use uuid::Uuid;

use super::controller::{ControllerStats, stats_of};
use crate::config::Limit;
use crate::error::{Error, Result};

/// Each time that this many more controllers have been made, those that are at rest are dropped.
const PRUNE_EVERY: usize = 10_000;

/// A tenant, and a queue unless it is about all of them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    tenant: Uuid,
    queue: Option<String>,
}

pub(super) struct RateLimits {
    rules: Vec<Limit>,
    controllers: Mutex<Controllers>,
}

#[derive(Default)]
struct Controllers {
    by_scope: BTreeMap<Scope, Controller>,
    made: usize,
}

struct Controller {
    admission: Arc<Admission>,
    max_tokens: u64,
}

impl RateLimits {
    pub(super) fn new(rules: Vec<Limit>) -> Self {
        Self { rules, controllers: Mutex::default() }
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
        let Some(limit) = self.controller(tenant, queue) else { return Ok(()) };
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

    fn controller(&self, tenant: Uuid, queue: Option<&str>) -> Option<Arc<Admission>> {
        let settings = self.rule(tenant, queue)?.settings();
        let scope = Scope { tenant, queue: queue.map(str::to_owned) };
        let mut controllers = self.controllers.lock();
        if let Some(known) = controllers.by_scope.get(&scope) {
            return Some(known.admission.clone());
        }
        controllers.made += 1;
        if controllers.made.is_multiple_of(PRUNE_EVERY) {
            controllers.by_scope.retain(|_, controller| !controller.is_at_rest());
        }
        let admission = Arc::new(Admission::new(settings).expect("limits are checked at the start"));
        controllers
            .by_scope
            .insert(scope, Controller { admission: admission.clone(), max_tokens: settings.max_tokens });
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
    /// A new one would behave the same.
    fn is_at_rest(&self) -> bool {
        Arc::strong_count(&self.admission) == 1 && stats_of(&self.admission).tokens >= self.max_tokens as f64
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
