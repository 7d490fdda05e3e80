//! The budget for the memory that requests use. Caches have budgets of their own.
//!
//! A request reserves all that it needs for one purpose before it spends any, and never asks twice for the same
//! purpose while it holds a [`Room`]. If it needs rooms for several purposes, it takes them in the order in which
//! [`Purpose`] lists them. So requests cannot wait for each other in a circle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{Error, Result};

/// Up to this size, a reservation comes from a part of the budget that larger ones cannot take or queue for.
pub const SMALL_BYTES: usize = 1 << 20;

/// Each purpose has its own share, so pushes cannot crowd out the acks and pops that drain them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// These three hold bodies of medium size, until they are whole and have the room of their own purpose.
    ArrivingPushes,
    ArrivingTransactions,
    ArrivingOtherRequests,
    /// Requests that bring messages.
    Pushes,
    Transactions,
    /// Pushes that wait for a rate limit. They give up their room among the others first.
    ThrottledPushes,
    /// All other requests, such as acks.
    OtherRequests,
    /// Timers that are being unpacked or fired.
    Timers,
    /// Messages on their way into or out of the dead letters.
    DeadLetters,
    /// What people look at, until it has been sent.
    Listings,
    /// Messages that were read from a cache or the storage, until the reply that holds them has been sent.
    Reads,
}

impl Purpose {
    const COUNT: usize = 11;

    fn longest_wait(self) -> Duration {
        match self {
            // Taking more pushes than can be stored within a second would only make them all late.
            Self::ArrivingPushes | Self::Pushes => Duration::from_secs(1),
            Self::ThrottledPushes => Duration::ZERO,
            _ => Duration::from_secs(30),
        }
    }

    fn refusal(self) -> Error {
        Error::Overloaded(match self {
            Self::ArrivingPushes | Self::Pushes => "its buffers for pushes are full",
            Self::ArrivingTransactions | Self::Transactions => "its buffers for transactions are full",
            Self::ThrottledPushes => "too many pushes are waiting for a rate limit",
            Self::ArrivingOtherRequests | Self::OtherRequests => "its buffers for requests are full",
            Self::Timers => "its buffers for timers are full",
            Self::DeadLetters => "its buffers for dead letters are full",
            Self::Listings => "its buffers for listings are full",
            Self::Reads => "its buffers for replies are full",
        })
    }
}

pub struct Memory {
    shares: [Share; Purpose::COUNT],
}

struct Share {
    small: Pool,
    large: Pool,
}

struct Pool {
    capacity: usize,
    free: Arc<Semaphore>,
    /// The bytes that requests are waiting for.
    waiting: AtomicUsize,
}

impl Memory {
    pub(crate) fn new(bytes_for_each_purpose: usize) -> Self {
        let small_bytes = bytes_for_each_purpose / 4;
        let share = |_| Share { small: Pool::new(small_bytes), large: Pool::new(bytes_for_each_purpose - small_bytes) };
        Self { shares: std::array::from_fn(share) }
    }

    /// Waits its turn for a while, and then refuses. A reservation larger than its pool takes the whole pool.
    pub async fn reserve(&self, purpose: Purpose, bytes: usize) -> Result<Room> {
        if let Ok(room) = self.try_reserve(purpose, bytes) {
            return Ok(room);
        }
        self.check_line(purpose, bytes)?;
        let pool = self.pool(purpose, bytes);
        let _waiter = Waiter::new(&pool.waiting, bytes);
        let turn = pool.free.clone().acquire_many_owned(pool.permits(bytes));
        match timeout(purpose.longest_wait(), turn).await {
            Ok(Ok(permit)) => Ok(Room(permit)),
            _ => Err(purpose.refusal()),
        }
    }

    pub fn try_reserve(&self, purpose: Purpose, bytes: usize) -> Result<Room> {
        let pool = self.pool(purpose, bytes);
        pool.free.clone().try_acquire_many_owned(pool.permits(bytes)).map(Room).map_err(|_| purpose.refusal())
    }

    /// Refuses a small push at once if those before it already wait for a whole pool's worth. Each may hold its body
    /// meanwhile, and in a flood most would wait in vain.
    pub fn check_line(&self, purpose: Purpose, bytes: usize) -> Result<()> {
        let pool = self.pool(purpose, bytes);
        let is_push = matches!(purpose, Purpose::ArrivingPushes | Purpose::Pushes);
        let is_too_long = is_push && bytes <= SMALL_BYTES && pool.waiting.load(Relaxed) >= pool.capacity;
        if is_too_long { Err(purpose.refusal()) } else { Ok(()) }
    }

    /// Whether another request is waiting for the pool that a reservation of this size comes from.
    pub fn is_wanted(&self, purpose: Purpose, bytes: usize) -> bool {
        self.pool(purpose, bytes).waiting.load(Relaxed) > 0
    }

    /// Whether any request is waiting for memory.
    pub fn is_any_wanted(&self) -> bool {
        let mut pools = self.shares.iter().flat_map(|share| [&share.small, &share.large]);
        pools.any(|pool| pool.waiting.load(Relaxed) > 0)
    }

    fn pool(&self, purpose: Purpose, bytes: usize) -> &Pool {
        let share = &self.shares[purpose as usize];
        if bytes <= SMALL_BYTES { &share.small } else { &share.large }
    }
}

impl Pool {
    fn new(capacity: usize) -> Self {
        Self { capacity, free: Arc::new(Semaphore::new(capacity)), waiting: AtomicUsize::new(0) }
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity).try_into().unwrap_or(u32::MAX)
    }
}

/// Counts a request as waiting until it is dropped.
struct Waiter<'a> {
    waiting: &'a AtomicUsize,
    bytes: usize,
}

impl<'a> Waiter<'a> {
    fn new(waiting: &'a AtomicUsize, bytes: usize) -> Self {
        waiting.fetch_add(bytes, Relaxed);
        Self { waiting, bytes }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiting.fetch_sub(self.bytes, Relaxed);
    }
}

/// Reserved memory. It is freed when this is dropped.
#[derive(Debug)]
pub struct Room(OwnedSemaphorePermit);

impl Room {
    pub fn bytes(&self) -> usize {
        self.0.num_permits()
    }

    /// Frees all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes().saturating_sub(bytes);
        drop(self.0.split(spare));
    }
}

/// Runs work that takes time in proportion to `bytes`. If that is long, the thread's other tasks move on first.
pub fn in_proportion_to<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_other_threads = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    if bytes > SMALL_BYTES && has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn large_requests_leave_room_for_small_ones_and_for_other_purposes() {
        let memory = Memory::new(64 * MB);
        let _whole_pool = memory.reserve(Purpose::Pushes, 1000 * MB).await.unwrap();
        let (second_large, small) =
            tokio::join!(memory.reserve(Purpose::Pushes, 2 * MB), memory.reserve(Purpose::Pushes, MB));
        assert!(matches!(second_large, Err(Error::Overloaded(_))));
        assert!(small.is_ok());
        assert!(memory.try_reserve(Purpose::OtherRequests, 40 * MB).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn small_pushes_are_refused_at_once_when_a_whole_pool_of_them_waits() {
        let memory = Memory::new(8 * MB);
        let _full = [(); 2].map(|()| memory.try_reserve(Purpose::Pushes, MB).unwrap());
        let started = tokio::time::Instant::now();
        let refused_after =
            async || memory.reserve(Purpose::Pushes, MB).await.err().map(|_| started.elapsed().as_secs());
        assert_eq!(
            tokio::join!(biased; refused_after(), refused_after(), refused_after()),
            (Some(1), Some(1), Some(0))
        );
        assert!(memory.check_line(Purpose::Pushes, MB).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn what_a_room_gives_up_goes_to_those_that_wait() {
        let memory = Memory::new(64 * MB);
        let mut first = memory.reserve(Purpose::Reads, 48 * MB).await.unwrap();
        let (second, ()) = tokio::join!(biased; memory.reserve(Purpose::Reads, 40 * MB), async {
            assert!(memory.is_wanted(Purpose::Reads, 48 * MB));
            first.shrink_to(8 * MB);
        });
        assert_eq!(second.unwrap().bytes(), 40 * MB);
        assert!(!memory.is_wanted(Purpose::Reads, 48 * MB));
    }
}
