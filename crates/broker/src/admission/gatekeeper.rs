use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshq_admission::{Admission, BreakerState, Refusal};
use freshq_engine::model::Queue;
use freshq_engine::{Engine, Message, Purpose, Room, Session};
use freshq_freshness::Refuser;
use uuid::Uuid;

use super::controller::{ControllerStats, stats_of, unlimited};
use super::gates::Gates;
use super::limits::RateLimits;
use super::refusals::Refusals;
use crate::config::Limit;
use crate::error::{Error, Result};

/// Once pushes wait this long for their commit, taking more would only make them all late.
const LONGEST_PUSH_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Gatekeeper {
    engine: Arc<Engine>,
    pub(crate) limits: RateLimits,
    pub(crate) gates: Gates,
    pub(crate) refusals: Arc<Refusals>,
    /// It limits no rate. Only its breaker counts.
    database: Admission,
}

/// The messages that a request brings.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub(crate) tenant: Uuid,
    pub(crate) messages: &'a [Message<'a>],
    /// The queue of each that is delayed. Those are in no backlog yet, so only the rate limits count them.
    pub(crate) delayed_to: &'a [&'a str],
}

/// An offer's messages for one queue.
#[derive(Default)]
struct Cost {
    at_once: u64,
    delayed: u64,
}

impl Cost {
    fn total(&self) -> u64 {
        self.at_once + self.delayed
    }
}

impl Offer<'_> {
    fn count(&self) -> u64 {
        (self.messages.len() + self.delayed_to.len()) as u64
    }

    fn by_queue(&self) -> BTreeMap<&str, Cost> {
        let mut costs = BTreeMap::<&str, Cost>::new();
        for run in self.messages.chunk_by(|a, b| a.queue == b.queue) {
            costs.entry(run[0].queue).or_default().at_once += run.len() as u64;
        }
        for queue in self.delayed_to {
            costs.entry(queue).or_default().delayed += 1;
        }
        costs
    }
}

impl Gatekeeper {
    pub(crate) fn new(engine: &Arc<Engine>, limits: Vec<Limit>) -> Self {
        Self {
            engine: engine.clone(),
            limits: RateLimits::new(limits),
            gates: Gates::default(),
            refusals: Arc::default(),
            database: unlimited(),
        }
    }

    /// Refuses a push before its body is read, if the database is not keeping up.
    pub(crate) fn check_push_delay(&self) -> Result<()> {
        if self.engine.last_session().push_delay() > LONGEST_PUSH_DELAY {
            return Err(Error::overloaded("the database is not keeping up with pushes"));
        }
        Ok(())
    }

    /// Runs `store` if the messages are let in, and tells the breaker how it went. `room` is the request's memory.
    ///
    /// `store` is a function because its future is large, and every future that passed it on would hold a copy.
    pub(crate) async fn admit<T, F: Future<Output = freshq_engine::Result<T>>>(
        &self,
        offer: Offer<'_>,
        room: &mut Option<Room>,
        store: impl FnOnce() -> F,
    ) -> Result<T> {
        if offer.count() == 0 {
            return Ok(store().await?);
        }
        if !self.engine.is_connected() {
            return Err(freshq_engine::Error::Unavailable.into());
        }
        self.pass_limits(offer, room).await?;

        let refused = |refusal: Refusal| Error::Unavailable(format!("the database has been failing, so {refusal}"));
        let permit = self.database.admit(offer.count()).await.map_err(refused)?;
        let outcome = store().await;
        match &outcome {
            Ok(_) => permit.success(self.database.now()),
            Err(error) if error.is_outage() => permit.failure(self.database.now()),
            // A lock on one partition, say, tells nothing of the database.
            Err(_) => {}
        }
        Ok(outcome?)
    }

    pub(crate) fn controllers(&self) -> Vec<ControllerStats> {
        let mut stats = stats_of(&self.database);
        // Pushes are refused then too, without waiting for enough of them to fail.
        if !self.engine.is_connected() {
            stats.breaker = BreakerState::Open;
        }
        let mut all = vec![ControllerStats { kind: "database", tenant: None, queue: String::new(), stats }];
        all.extend(self.limits.stats());
        all.extend(self.gates.stats());
        all
    }

    /// The narrower limits come first, so that a refused push spends nothing of the wider one.
    async fn pass_limits(&self, offer: Offer<'_>, room: &mut Option<Room>) -> Result<()> {
        let session = self.engine.session()?;
        let tenant = offer.tenant;
        let mut room = WaitingRoom { engine: &self.engine, room, has_moved: false };
        let costs = offer.by_queue();
        let refused = |name: &str, by| self.refusals.count(tenant, name, by, costs[name].total(), Instant::now());
        for (name, cost) in &costs {
            let limited = self.limits.pass(tenant, Some(name), cost.total(), || room.move_aside()).await;
            limited.inspect_err(|_| refused(name, Refuser::RateLimit))?;
            if let Some(queue) = session.catalog().queue_named(tenant, name).filter(|_| cost.at_once > 0) {
                check_max_size(&session, &queue, cost.at_once, |size| refused(name, Refuser::MaxSize(size))).await?;
                let for_promise = |group: &str| refused(name, Refuser::Backpressure(group.to_owned()));
                self.gates.pass(&session, &queue, cost.at_once, for_promise)?;
            }
        }
        let limited = self.limits.pass(tenant, None, offer.count(), || room.move_aside()).await;
        limited.inspect_err(|_| costs.keys().for_each(|name| refused(name, Refuser::RateLimit)))
    }
}

/// The memory of a push that may have to wait for a rate limit.
struct WaitingRoom<'a> {
    engine: &'a Engine,
    room: &'a mut Option<Room>,
    has_moved: bool,
}

impl WaitingRoom<'_> {
    /// Gives up its room among the requests that can go on, so that its wait holds up none of them.
    fn move_aside(&mut self) -> Result<()> {
        if let Some(room) = self.room.as_mut().filter(|_| !self.has_moved) {
            *room = self.engine.memory().try_reserve(Purpose::ThrottledPushes, room.bytes())?;
            self.has_moved = true;
        }
        Ok(())
    }
}

/// `refused_at` is told the limit, if that refuses the messages.
async fn check_max_size(session: &Session, queue: &Queue, count: u64, refused_at: impl FnOnce(u64)) -> Result<()> {
    let limit = queue.options.max_size;
    if limit == 0 {
        return Ok(());
    }
    let name = &queue.name;
    if count > limit {
        refused_at(limit);
        return Err(Error::TooLarge(format!("{count} messages are more than the maxSize of queue {name:?}, {limit}")));
    }
    let pending = Box::pin(session.pending_messages(queue.id)).await?;
    if pending + count <= limit {
        return Ok(());
    }
    refused_at(limit);
    Err(Error::Throttled {
        reason: format!(
            "queue {name:?} has {pending} pending messages, and {count} more would pass its maxSize of {limit}"
        ),
        retry_after: Duration::from_secs(1),
    })
}
