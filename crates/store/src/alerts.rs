//! Changes in the states of promises. Their alerts wait in a table until the webhook has taken them.

use std::time::Duration;

use freshq_engine::model::GroupId;
use freshq_engine::storage::StorageResult;
use freshq_protocol::State;

use crate::database::{Class, Database, Param, column};

pub struct Alerts<'a>(pub(crate) &'a Database);

pub struct StateChange {
    pub group: GroupId,
    pub state: State,
    /// The body to send to the webhook, if there is one.
    pub alert: Option<String>,
}

#[derive(Debug)]
pub struct QueuedAlert {
    pub id: i64,
    pub body: String,
    pub age_seconds: f64,
}

impl Alerts<'_> {
    /// Records states and queues their alerts. Returns the groups whose state had not been announced already.
    pub async fn announce(&self, changes: &[StateChange]) -> StorageResult<Vec<GroupId>> {
        let params: [&dyn Param; _] = [
            &column(changes, |change| change.group.0),
            &column(changes, |change| change.state.to_string()),
            &column(changes, |change| change.alert.as_deref()),
        ];
        let rows = self.0.query(Class::Messages, "select freshq.announce_states($1, $2, $3)", &params).await?;
        Ok(rows.iter().map(|row| GroupId(row.get(0))).collect())
    }

    /// The oldest alert of some group, which no broker takes again for `hold`.
    pub async fn take(&self, hold: Duration) -> StorageResult<Option<QueuedAlert>> {
        let rows =
            self.0.query(Class::Background, include_str!("../sql/alert_take.sql"), &[&hold.as_secs_f64()]).await?;
        Ok(rows.first().map(|row| QueuedAlert {
            id: row.get("id"),
            body: row.get("body"),
            age_seconds: row.get("age"),
        }))
    }

    pub async fn postpone(&self, alert: &QueuedAlert, delay: Duration) -> StorageResult<()> {
        let sql = "update freshq.alerts set due_at = clock_timestamp() + make_interval(secs => $2) where id = $1";
        self.0.execute(Class::Background, sql, &[&alert.id, &delay.as_secs_f64()]).await
    }

    pub async fn delete(&self, alert: &QueuedAlert) -> StorageResult<()> {
        self.0.execute(Class::Background, "delete from freshq.alerts where id = $1", &[&alert.id]).await
    }
}
