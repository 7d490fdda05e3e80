//! How a broker learns what others have committed.

use std::collections::BTreeSet;
use std::future::poll_fn;

use freshq_protocol::Time;
use tokio_postgres::AsyncMessage;
use uuid::Uuid;

use crate::pool::time;
use crate::{GroupId, PartitionId, QueueId, Result, Store, connect};

/// What to read again, since an earlier snapshot.
#[derive(Debug, Default)]
pub struct Changes {
    /// To ask from next time.
    pub snapshot: String,
    pub epoch: Time,
    /// The database's clock.
    pub now: Time,
    pub queues: BTreeSet<QueueId>,
    pub partitions: BTreeSet<PartitionId>,
    pub cursors: BTreeSet<(GroupId, PartitionId)>,
    pub reports: Vec<String>,
    /// The lowest id among the newly staged messages.
    pub first_staged: Option<i64>,
}

/// A message from `freshq.push` in SQL.
#[derive(Debug)]
pub struct Staged {
    pub id: i64,
    pub tenant: Uuid,
    pub queue: String,
    pub partition: String,
    pub transaction_id: String,
    pub payload: String,
}

impl Store {
    /// Leaves out what `reader` wrote itself. Without a snapshot, only finds the staged messages.
    pub async fn changes(&self, reader: i64, since: Option<&str>) -> Result<Changes> {
        let mut changes = Changes::default();
        for row in self.query("select * from freshq.changes($1, $2)", &[&reader, &since]).await? {
            if let Some(snapshot) = row.get(0) {
                (changes.snapshot, changes.first_staged) = (snapshot, row.get(3));
                (changes.epoch, changes.now) = (time(&row, 1), time(&row, 2));
            }
            changes.queues.extend(row.get::<_, Option<QueueId>>(4));
            let ids = |index| row.get::<_, Option<Vec<PartitionId>>>(index).unwrap_or_default();
            changes.partitions.extend(ids(5));
            changes.cursors.extend(row.get::<_, Option<Vec<GroupId>>>(6).into_iter().flatten().zip(ids(7)));
            changes.reports.extend(row.get::<_, Option<String>>(8));
        }
        Ok(changes)
    }

    /// Tells the other brokers what this one has seen.
    pub async fn report(&self, writer: i64, report: &str) -> Result<()> {
        self.query("insert into freshq.journal (writer, report) values ($1, $2)", &[&writer, &report]).await.map(drop)
    }

    /// The reports of the last seconds, oldest first.
    pub async fn recent_reports(&self) -> Result<Vec<String>> {
        let sql =
            "select report from freshq.journal where report is not null and at > now() - interval '3 s' order by at";
        Ok(self.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// The next staged messages from id `first` on, among those that `snapshot` saw.
    pub async fn staged(&self, first: i64, snapshot: &str) -> Result<Vec<Staged>> {
        let rows = self.query(include_str!("../sql/staged_page.sql"), &[&first, &snapshot]).await?;
        let read = |row: &tokio_postgres::Row| Staged {
            id: row.get(0),
            tenant: row.get(1),
            queue: row.get(2),
            partition: row.get(3),
            transaction_id: row.get(4),
            payload: row.get(5),
        };
        Ok(rows.iter().map(read).collect())
    }

    /// Asks the other brokers to read the journal now. Sent alone, since NOTIFY takes a global lock.
    pub async fn nudge(&self, sender: i64) -> Result<()> {
        self.query("select pg_notify('freshq', $1::text)", &[&sender]).await.map(drop)
    }

    /// Calls `nudged` with each nudge's sender, on a connection of its own, until that is lost.
    pub async fn listen(url: &str, nudged: impl Fn(i64)) -> Result<()> {
        let (config, tls) = connect::settings(url)?;
        let (client, mut connection) = config.connect(tls).await?;
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(nudge) = message? {
                    nudged(nudge.payload().parse().unwrap_or_default());
                }
            }
            Ok(())
        };
        tokio::try_join!(client.batch_execute("listen freshq"), receive)?;
        Ok(())
    }
}
