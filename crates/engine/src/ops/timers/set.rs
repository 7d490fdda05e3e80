use uuid::Uuid;

use crate::calendar::Calendar;
use crate::error::Result;
use crate::model::{Commit, EarlierTimer, Schedule, TimerChange};
use crate::retry::{until_uncontended, until_unlocked};
use crate::session::Session;

/// One commit. Returns for each change what was waiting under its name.
pub(crate) async fn change_timers(session: &Session, changes: &[TimerChange]) -> Result<Vec<Option<EarlierTimer>>> {
    let commit = |_| session.committer.commit(Commit { timer_changes: changes.to_vec(), ..Commit::whole() });
    Ok(until_uncontended(commit).await?.timer_changes)
}

/// The schedule's `next_at` is worked out here.
pub(crate) async fn put_schedule(session: &Session, schedule: Schedule) -> Result<()> {
    let next_at = Calendar::new(&schedule.cron, &schedule.timezone)?.next_after(session.now())?;
    let schedule = Schedule { next_at, ..schedule };
    until_unlocked(|| session.context.storage().put_schedule(&schedule)).await?;
    session.follower.publish().await
}

pub(crate) async fn delete_schedule(session: &Session, tenant: Uuid, name: &str) -> Result<bool> {
    until_unlocked(|| session.context.storage().delete_schedule(tenant, name)).await
}
