use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::storage::{StorageError, StorageResult};

/// A lost race is usually won at the next try, so the first retries do not pause.
const RETRIES_WITHOUT_PAUSE: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// Paces the retries of a write that lost a race or met a lock. While it pauses, it holds no connection.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retries {
    count: u32,
    first_at: Option<Instant>,
}

impl Retries {
    pub(crate) fn is_retrying(&self) -> bool {
        self.count > 0
    }

    /// Returns when it is time for the next try, or fails if there have been enough.
    pub(crate) async fn next(&mut self) -> Result<()> {
        let first_at = *self.first_at.get_or_insert_with(Instant::now);
        self.count += 1;
        if self.count <= RETRIES_WITHOUT_PAUSE {
            return Ok(());
        }
        if first_at.elapsed() > GIVE_UP_AFTER {
            return Err(Error::Contended);
        }
        let doublings = (self.count - RETRIES_WITHOUT_PAUSE).min(16);
        let longest = Duration::from_millis(1 << doublings).min(LONGEST_PAUSE);
        // Writers that collided would collide again if they paused alike.
        sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        Ok(())
    }
}

/// Repeats a whole operation, which reads and decides anew, for as long as it loses a race or meets a lock. It is given
/// a copy of the retries so far, to read.
pub(crate) async fn until_uncontended<T, F>(attempt: impl Fn(Retries) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut retries = Retries::default();
    loop {
        match attempt(retries).await {
            Err(error) if error.is_contention() => retries.next().await?,
            outcome => return outcome,
        }
    }
}

/// Repeats one call of the storage, unchanged, for as long as it meets a lock. A lost race is left to the caller.
pub(crate) async fn until_unlocked<T, F>(call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = StorageResult<T>>,
{
    let mut retries = Retries::default();
    loop {
        match call().await {
            Err(StorageError::Locked) => retries.next().await?,
            result => return Ok(result?),
        }
    }
}
