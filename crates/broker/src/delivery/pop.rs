//! A pop: subscribe, reserve what is ready, and otherwise park until something is.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::QUEUE_MODE;
use freshq_store::{GroupId, Queue, Subscription};
use futures_util::future::select_all;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use uuid::Uuid;

use super::claim::{Delivery, Terms};
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ledger::{Reservation, Wanted};
use crate::world::World;

/// An empty reply rests on a look at the journal no older than this.
const EMPTY_IS_TRUE_FOR: Duration = Duration::from_millis(100);
/// How often a lingering pop looks whether its batch has filled.
const LINGER_STEP: Duration = Duration::from_millis(5);

pub(crate) struct Pop<'a> {
    pub(crate) tenant: Uuid,
    pub(crate) source: Source<'a>,
    pub(crate) group: &'a str,
    pub(crate) subscription: Subscription,
    pub(crate) wanted: Wanted,
    pub(crate) wait: Duration,
    pub(crate) auto_ack: bool,
    pub(crate) lease_seconds: Option<u32>,
    /// The consumer sends no heartbeats, so it is counted by its pops.
    pub(crate) metered: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Queue(&'a str),
    Partition(&'a str, &'a str),
    Discovery { namespace: Option<&'a str>, task: Option<&'a str> },
}

impl Pop<'_> {
    fn partition(&self) -> Option<&str> {
        if let Source::Partition(_, partition) = self.source { Some(partition) } else { None }
    }
}

impl Broker {
    /// Dropping the future hands back whatever it had claimed.
    pub(crate) async fn pop(&self, pop: &Pop<'_>) -> Result<Option<Delivery>> {
        let deadline = Instant::now() + pop.wait;
        let mut world = self.world()?;
        loop {
            match self.pop_in(&world, pop, deadline).await {
                // A parked pop outlasts a restart of the database.
                Err(error) if world.has_ended() && Instant::now() < deadline => {
                    let back = self.stopping.run_until_cancelled(timeout_at(deadline, self.world_is_back())).await;
                    world = back.and_then(|_| self.world().ok()).ok_or(error)?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn pop_in(&self, world: &Arc<World>, pop: &Pop<'_>, deadline: Instant) -> Result<Option<Delivery>> {
        let news = world.ledger.lock().news.clone();
        let (mut is_sure, mut parked) = (false, None);
        loop {
            let changed = news.notified();
            let groups = Box::pin(world.subscribe(pop)).await?;
            world.linger(pop, &groups, deadline).await;
            let (reserved, bells) = world.reserve(pop, &groups);
            if !reserved.is_empty() {
                parked = None;
                match world.claim_for(pop, reserved).await? {
                    Some(delivery) => return Ok(Some(delivery)),
                    None => continue,
                }
            }
            let is_last_look = Instant::now() >= deadline || self.stopping.is_cancelled();
            if !is_sure && !self.stopping.is_cancelled() {
                is_sure = true;
                if world.follower.age() > EMPTY_IS_TRUE_FOR || (is_last_look && self.board.brokers() > 1) {
                    Box::pin(world.sync()).await?;
                    continue;
                }
            }
            if is_last_look {
                if groups.iter().all(|group| world.ledger.lock().book(*group).is_none_or(|book| book.scans == 0)) {
                    return if world.has_ended() { Err(Error::database_away()) } else { Ok(None) };
                }
                world.scanned(groups).await?;
                continue;
            }
            if parked.is_none() {
                parked = Some(Parked::new(self, world, pop, groups)?);
            }
            tokio::select! {
                biased;
                () = any_rings(&bells) => {}
                () = changed => {}
                () = sleep_until(deadline) => {}
                () = self.stopping.cancelled() => {}
                () = world.ended() => return Err(Error::database_away()),
            }
        }
    }
}

async fn any_rings(bells: &[Arc<Notify>]) {
    match bells {
        [] => std::future::pending().await,
        [bell] => bell.notified().await,
        _ => _ = select_all(bells.iter().map(|bell| Box::pin(bell.notified()))).await,
    }
}

/// A place among the parked pops. It holds no connection to the database.
struct Parked<'a> {
    world: &'a World,
    groups: Vec<GroupId>,
    workers: i32,
    _place: tokio::sync::SemaphorePermit<'a>,
}

impl<'a> Parked<'a> {
    fn new(broker: &'a Broker, world: &'a World, pop: &Pop<'_>, groups: Vec<GroupId>) -> Result<Self> {
        let place = broker.parking.try_acquire().map_err(|_| Error::overloaded("too many pops are waiting"))?;
        broker.parked.notify_one();
        let parked = Self { world, groups, workers: pop.metered.into(), _place: place };
        parked.meter(parked.workers);
        Ok(parked)
    }

    fn meter(&self, change: i32) {
        let (mut ledger, now) = (self.world.ledger.lock(), self.world.now());
        for group in &self.groups {
            if let Some(book) = ledger.book(*group) {
                book.meter.change(0, change, now);
                // This pop may have been woken for work that it will not take.
                book.pass_on();
            }
        }
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.meter(-self.workers);
    }
}

impl World {
    /// The pop's group on each of its queues, in the order in which they are served.
    async fn subscribe(self: &Arc<Self>, pop: &Pop<'_>) -> Result<Vec<GroupId>> {
        let registered =
            |queue: &Queue| queue.group(pop.group).filter(|group| group.mode.is_some()).map(|group| group.id);
        let mut subscription = if pop.group == QUEUE_MODE { Subscription::All } else { pop.subscription };
        let mut queues = match pop.source {
            Source::Queue(name) | Source::Partition(name, _) => vec![self.use_queue(pop.tenant, name, false).await?],
            Source::Discovery { namespace, task } => self.discover(pop.tenant, namespace, task),
        };
        if let Some(groups) = queues.iter().map(|queue| registered(queue)).collect::<Option<Vec<_>>>()
            && !groups.is_empty()
        {
            return Ok(groups);
        }
        if let Source::Discovery { namespace, task } = pop.source {
            // The first pop fixes the start on queues that are created later, too.
            let selector = format!("{namespace:?} {task:?}");
            subscription = self.store.ensure_discovery(pop.tenant, pop.group, &selector, subscription).await?;
        }
        for queue in queues.iter().filter(|queue| registered(queue).is_none()) {
            self.store.ensure_group(queue.id, pop.group, Some(subscription)).await?;
        }
        self.publish().await?;
        queues = queues.iter().filter_map(|queue| self.queue(pop.tenant, &queue.name)).collect();
        Ok(queues.iter().filter_map(|queue| registered(queue)).collect())
    }

    /// Higher priorities first, and equal ones in a new order each time, so that none starves.
    fn discover(&self, tenant: Uuid, namespace: Option<&str>, task: Option<&str>) -> Vec<Arc<Queue>> {
        let matches = |queue: &&Arc<Queue>| {
            namespace.is_none_or(|wanted| queue.namespace == wanted) && task.is_none_or(|wanted| queue.task == wanted)
        };
        let mut queues: Vec<_> = self.ledger.lock().catalog.of_tenant(tenant).filter(matches).cloned().collect();
        fastrand::shuffle(&mut queues);
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.options.priority));
        queues
    }

    /// With `minPopWaitTime`, waits a little for a batch that has begun to fill.
    async fn linger(&self, pop: &Pop<'_>, groups: &[GroupId], deadline: Instant) {
        let (Source::Queue(_), [group]) = (pop.source, groups) else { return };
        let began = Instant::now();
        loop {
            let patience = self.ledger.lock().book(*group).and_then(|book| {
                let is_filling = (1..pop.wanted.messages).contains(&(book.depth - book.leased));
                is_filling.then(|| Duration::from_millis(book.queue.options.min_pop_wait_time.into()))
            });
            if patience.is_none_or(|patience| patience.is_zero() || Instant::now() >= deadline.min(began + patience)) {
                return;
            }
            sleep(LINGER_STEP).await;
        }
    }

    /// If nothing is ready, returns the bells to wait on instead.
    fn reserve(&self, pop: &Pop<'_>, groups: &[GroupId]) -> (Vec<Reservation>, Vec<Arc<Notify>>) {
        let (mut ledger, now) = (self.ledger.lock(), self.now());
        let (mut wanted, mut reserved, mut bells) = (pop.wanted, Vec::new(), Vec::new());
        for group in groups {
            let Some(book) = ledger.book(*group) else { continue };
            book.meter.reading.pops += f64::from(u8::from(pop.metered));
            book.reserve(pop.partition(), &mut wanted, &mut reserved, now);
            if reserved.is_empty() {
                bells.push(book.bell(pop.partition()));
            }
        }
        (reserved, bells)
    }

    /// The claim is a task of its own, so that it ends properly even if the client hangs up.
    async fn claim_for(self: &Arc<Self>, pop: &Pop<'_>, reserved: Vec<Reservation>) -> Result<Option<Delivery>> {
        let Pop { auto_ack, lease_seconds, metered, .. } = *pop;
        let (world, terms) = (self.clone(), Terms { group: pop.group.into(), auto_ack, lease_seconds, metered });
        let (reply, replied) = oneshot::channel();
        self.spawn(async move {
            if let Err(Ok(Some(delivery))) = reply.send(world.claim(reserved, &terms).await) {
                world.hand_back(delivery).await;
            }
        });
        replied.await.unwrap_or_else(|_| Err(Error::database_away()))
    }
}
