//! Fusion. An idle lane sends a job at once; a busy one gathers jobs for one round trip, and they
//! share the next statement.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use freshq_admission::Vegas;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::world::World;

/// A statement takes no more jobs past this much work, in bytes or their equal.
const STATEMENT_WEIGHT: usize = 4 << 20;
/// The weight that takes the database about as long as an empty statement does.
const FIXED_WEIGHT: f64 = 100_000.0;
/// The weight of changing or finding one row.
pub(crate) const ROW_WEIGHT: usize = 1000;
/// Found on two cores, where both less and more cost throughput.
const WORTH_A_STATEMENT: usize = 60 * ROW_WEIGHT;
const LIMIT_MAX: usize = 3;

pub(crate) trait Job: Send + Sized + 'static {
    type Reply: Send;

    fn lane(world: &World) -> &Lane<Self>;

    fn weight(&self) -> usize;

    /// No key is in two statements at once.
    fn keys(&self) -> impl Iterator<Item = u64> {
        std::iter::empty()
    }

    /// It goes in the next statement, whatever waits before it.
    fn is_urgent(&self) -> bool {
        false
    }

    /// Gives one reply for each job.
    fn run(world: &Arc<World>, jobs: Vec<Self>) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

pub(crate) struct Lane<J: Job>(Mutex<State<J>>);

struct State<J: Job> {
    waiting: VecDeque<Waiting<J>>,
    urgent: VecDeque<Waiting<J>>,
    /// Of the jobs in both lines.
    weight: usize,
    keys_in_flight: HashSet<u64>,
    in_flight: usize,
    limiter: Vegas,
}

struct Waiting<J: Job> {
    job: J,
    weight: usize,
    reply: oneshot::Sender<Result<J::Reply>>,
    since: Instant,
}

impl<J: Job> Default for Lane<J> {
    fn default() -> Self {
        Self(Mutex::new(State {
            waiting: VecDeque::new(),
            urgent: VecDeque::new(),
            weight: 0,
            keys_in_flight: HashSet::default(),
            in_flight: 0,
            limiter: Vegas::new(LIMIT_MAX),
        }))
    }
}

impl<J: Job> Lane<J> {
    pub(crate) fn limit(&self) -> usize {
        self.0.lock().limiter.limit() + 1
    }

    /// How long the first job in line has waited.
    pub(crate) fn delay(&self) -> Duration {
        self.0.lock().waiting.front().map_or(Duration::ZERO, |first| first.since.elapsed())
    }
}

impl<J: Job> State<J> {
    /// Whether a statement may start beside `others`. Only a well-filled one pays for its commit. One more than
    /// the limiter finds is allowed, so that the database need not wait while the next is prepared.
    fn may_start(&self, others: usize) -> bool {
        others == 0 || (others <= self.limiter.limit() && self.weight >= WORTH_A_STATEMENT)
    }

    /// The next statement's jobs. One that must wait for a key also keeps later ones off its other keys.
    fn take(&mut self) -> (Vec<Waiting<J>>, usize) {
        let (mut taken, mut held, mut weight) = (Vec::new(), Vec::new(), 0);
        while let Some(next) = self.urgent.pop_front_if(|_| weight < STATEMENT_WEIGHT / 2) {
            weight += next.weight;
            taken.push(next);
        }
        let mut blocked = HashSet::default();
        while let Some(next) = self.waiting.pop_front_if(|_| weight < STATEMENT_WEIGHT) {
            let is_busy = |key| self.keys_in_flight.contains(&key) || blocked.contains(&key);
            if !self.keys_in_flight.is_empty() && next.job.keys().any(is_busy) {
                blocked.extend(next.job.keys());
                held.push(next);
            } else {
                weight += next.weight;
                taken.push(next);
            }
        }
        held.into_iter().rev().for_each(|job| self.waiting.push_front(job));
        self.weight -= weight;
        (taken, weight)
    }
}

impl World {
    /// The job runs to its end even if this future is dropped.
    pub(crate) async fn fuse<J: Job>(self: &Arc<Self>, job: J) -> Result<J::Reply> {
        let (reply, replied) = oneshot::channel();
        let has_room = {
            let mut state = J::lane(self).0.lock();
            let weight = job.weight();
            state.weight += weight;
            let line = if job.is_urgent() { &mut state.urgent } else { &mut state.waiting };
            line.push_back(Waiting { job, weight, reply, since: Instant::now() });
            let has_room = state.may_start(state.in_flight);
            state.in_flight += usize::from(has_room);
            has_room
        };
        if has_room {
            self.spawn(drive::<J>(self.clone()));
        }
        replied.await.unwrap_or_else(|_| Err(Error::database_away()))
    }
}

/// Sends statements until there is nothing left that it may send.
async fn drive<J: Job>(world: Arc<World>) {
    let lane = J::lane(&world);
    loop {
        let (taken, weight, keys) = {
            let mut state = lane.0.lock();
            let (taken, weight) = if state.may_start(state.in_flight - 1) { state.take() } else { (Vec::new(), 0) };
            if taken.is_empty() {
                state.in_flight -= 1;
                return;
            }
            let keys: Vec<_> = taken.iter().flat_map(|waiting| waiting.job.keys()).collect();
            state.keys_in_flight.extend(&keys);
            (taken, weight, keys)
        };
        let (jobs, replies): (Vec<_>, Vec<_>) = taken.into_iter().map(|waiting| (waiting.job, waiting.reply)).unzip();
        let started = Instant::now();
        let outcome = if world.has_ended() { Err(Error::database_away()) } else { J::run(&world, jobs).await };
        {
            let mut state = lane.0.lock();
            keys.iter().for_each(|key| _ = state.keys_in_flight.remove(key));
            let demand = state.in_flight + usize::from(state.weight > 0);
            state.limiter.observe(started.elapsed(), FIXED_WEIGHT + weight as f64, demand);
        }
        match outcome {
            Ok(results) => replies.into_iter().zip(results).for_each(|(reply, result)| _ = reply.send(Ok(result))),
            Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
        }
    }
}
