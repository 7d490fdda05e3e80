//! Tasks that move the messages of one queue to others. Any broker may run one, and another takes over if that dies.

use std::time::Duration;

use freshq_engine::model::QueueId;
use freshq_engine::storage::StorageResult;
use freshq_protocol::Time;
use serde::Deserialize;
use uuid::Uuid;

use crate::database::{Class, Database, Param};

const UNFINISHED: &str = "status in ('running', 'cancelling')";

pub struct Moves<'a>(pub(crate) &'a Database);

#[derive(Clone, Copy, Debug)]
pub struct NewMove<'a> {
    pub source: QueueId,
    /// None sends each message back to where it came from.
    pub destination: Option<&'a str>,
    pub per_second: Option<u32>,
    pub to_move: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct MoveTask {
    pub id: Uuid,
    pub source: QueueId,
    pub destination: Option<String>,
    pub per_second: Option<u32>,
    pub status: MoveStatus,
    pub started_at: Time,
    pub to_move: u64,
    /// It is counted just after each commit, so a crash can leave it a little low.
    pub moved: u64,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveStatus {
    Running,
    Cancelling,
    Cancelled,
    Completed,
    Failed,
}

impl Moves<'_> {
    /// How many tasks of one queue are remembered.
    pub const KEPT: u32 = 10;

    /// None if the queue has an unfinished task already.
    pub async fn start(&self, new: NewMove<'_>) -> StorageResult<Option<Uuid>> {
        let params: [&dyn Param; _] = [
            &new.source.0,
            &new.destination,
            &new.per_second.map(|rate| rate as i32),
            &(new.to_move as i64),
            &i64::from(Self::KEPT),
        ];
        self.0.value(Class::Admin, include_str!("../sql/move_start.sql"), &params).await
    }

    /// The newest first.
    pub async fn of_queue(&self, source: QueueId) -> StorageResult<Vec<MoveTask>> {
        let sql = "select * from freshq.moves where source = $1 order by started_at desc";
        self.0.query_as(Class::Listings, sql, &[&source.0]).await
    }

    /// Asks a running task of the tenant's to stop. Returns how many it has moved, or none if there is no such task.
    pub async fn cancel(&self, tenant: Uuid, id: Uuid) -> StorageResult<Option<u64>> {
        let sql = "update freshq.moves task set status = 'cancelling' from freshq.queues q
            where task.id = $2 and task.status = 'running' and q.id = task.source and q.tenant = $1 returning task.moved";
        let rows = self.0.query(Class::Admin, sql, &[&tenant, &id]).await?;
        Ok(rows.first().map(|row| row.get::<_, i64>("moved") as u64))
    }

    pub async fn unfinished(&self) -> StorageResult<Vec<MoveTask>> {
        self.0.query_as(Class::Background, &format!("select * from freshq.moves where {UNFINISHED}"), &[]).await
    }

    /// Makes a broker the runner of a task, if nobody has run that for so long. Says whether it has.
    pub async fn take_over(&self, id: Uuid, runner: i64, silence: Duration) -> StorageResult<bool> {
        let sql = format!(
            "update freshq.moves set runner = $2, heard_at = now()
            where id = $1 and {UNFINISHED} and heard_at < now() - make_interval(secs => $3) returning true"
        );
        Ok(!self.0.query(Class::Background, &sql, &[&id, &runner, &silence.as_secs_f64()]).await?.is_empty())
    }

    /// Notes how many have moved in all. Says whether the task is to go on with this runner.
    pub async fn report(&self, id: Uuid, runner: i64, moved: u64) -> StorageResult<bool> {
        let sql = "update freshq.moves set moved = $3, heard_at = now() where id = $1 and runner = $2
            returning status = 'running'";
        let rows = self.0.query(Class::Background, sql, &[&id, &runner, &(moved as i64)]).await?;
        Ok(rows.first().is_some_and(|row| row.get(0)))
    }

    /// Ends a task, unless another runner has taken it over.
    pub async fn finish(&self, id: Uuid, runner: i64, failure: Option<&str>) -> StorageResult<()> {
        let sql = format!(
            "update freshq.moves set failure = $3, status = case
                when $3 is not null then 'failed' when status = 'cancelling' then 'cancelled' else 'completed' end
            where id = $1 and runner = $2 and {UNFINISHED}"
        );
        self.0.execute(Class::Background, &sql, &[&id, &runner, &failure]).await
    }
}
