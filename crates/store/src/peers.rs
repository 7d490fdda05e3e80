//! What brokers tell each other through the database: reports, which go in the journal, and wake-ups.

use std::future::poll_fn;
use std::time::Duration;

use freshq_engine::model::WriterId;
use freshq_engine::storage::{StorageError, StorageResult};
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client};

use crate::database::{Class, Database, Opened, Target, classify};
use crate::migrate::SCHEMA_VERSION;

/// A listening connection is asked this often whether it is still there, and has as long to answer.
const PING_EVERY: Duration = Duration::from_secs(10);

pub struct Peers<'a>(pub(crate) &'a Database);

impl Peers<'_> {
    pub async fn report(&self, writer: WriterId, report: &str) -> StorageResult<()> {
        let sql = "insert into freshq.journal (writer, report, schema_version) values ($1, $2, $3)";
        self.0.execute(Class::Messages, sql, &[&writer.0, &report, &(SCHEMA_VERSION as i32)]).await
    }

    /// The reports of the last seconds, oldest first. A broker that is alone and at rest sends one each five seconds.
    pub async fn recent_reports(&self) -> StorageResult<Vec<String>> {
        let sql =
            "select report from freshq.journal where report is not null and at > now() - interval '6 s' order by at";
        Ok(self.0.query(Class::Background, sql, &[]).await?.iter().map(|row| row.get("report")).collect())
    }

    /// Asks the other brokers to read the journal now. It is sent apart from any commit, since NOTIFY takes a lock
    /// that all databases of the server share.
    pub async fn wake(&self, sender: i64) -> StorageResult<()> {
        self.0.execute(Class::Messages, "select pg_notify('freshq', $1::text)", &[&sender]).await
    }

    /// Calls `woken_by` with the sender of each wake-up, on a connection of its own, until that is lost.
    pub async fn listen(target: &Target, woken_by: impl Fn(i64)) -> StorageResult<()> {
        let Opened { client, mut driver, .. } = target.connect().await?;
        let receive = async {
            while let Some(message) = poll_fn(|context| driver.poll_message(context)).await {
                if let AsyncMessage::Notification(wakeup) = message.map_err(classify)? {
                    woken_by(wakeup.payload().parse().unwrap_or_default());
                }
            }
            Ok(())
        };
        tokio::select! {
            lost = receive => lost,
            lost = keep_listening(&client) => lost,
        }
    }
}

/// Saying it again changes nothing, and shows whether the connection still answers.
async fn keep_listening(client: &Client) -> StorageResult<()> {
    loop {
        timeout(PING_EVERY, client.batch_execute("listen freshq")).await.map_err(silent)?.map_err(classify)?;
        sleep(PING_EVERY).await;
    }
}

fn silent(_: tokio::time::error::Elapsed) -> StorageError {
    StorageError::Interrupted("no reply".to_owned())
}
