mod fleet;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use freshq_client::{Client, Error};
use freshq_protocol::{QUEUE_MODE, ScalerHeartbeat};
use tokio::time::sleep;

use self::fleet::Fleet;
use crate::connection::Connection;
use crate::group_flag::GroupFlag;
use crate::logging::Logging;
use crate::processes::Children;
use crate::{signals, units};

const ASK_EVERY: Duration = Duration::from_millis(500);
/// Below this, every JSON parser keeps a number exact.
const EXACT_IN_JSON: u64 = 1 << 53;

/// Keep as many copies of a consumer running as its group's promise asks for
///
/// The program claims its messages by itself, with any client. FRESHQ_QUEUE, FRESHQ_GROUP and the connection's variables
/// are in its environment. A copy that is no longer needed gets SIGTERM, and one that exits is replaced.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshq scale orders --group billing -- python3 consumer.py")]
#[command(group = GroupFlag::requirement())]
pub(crate) struct Scale {
    queue: String,
    #[command(flatten)]
    group: GroupFlag,
    /// From SIGTERM to SIGKILL
    #[arg(long, default_value = "30s", value_parser = units::duration)]
    grace: Duration,
    /// How many messages or batches one copy works on at once
    #[arg(long, default_value = "1")]
    workers_per_copy: NonZeroU32,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    connection: Connection,
}

impl Scale {
    pub(crate) async fn run(self) -> Result<()> {
        let _log = self.logging.start_without_blocking();
        which::which(&self.command[0]).with_context(|| format!("cannot start {}", self.command[0].display()))?;
        let stop = signals::stop_token()?;
        let promise = Promised {
            client: self.connection.client()?,
            queue: &self.queue,
            group: self.group.name().unwrap_or(QUEUE_MODE),
            scaler: fastrand::u64(..EXACT_IN_JSON),
        };
        let Some(checked) = stop.run_until_cancelled(promise.check()).await else { return Ok(()) };
        checked?;

        let children = Children::start().context("cannot start the process that guards the copies")?;
        let mut fleet = Fleet::new(self.command(), children, self.grace);
        stop.run_until_cancelled(self.follow(&promise, &mut fleet)).await;
        let _ = tokio::join!(fleet.stop(), promise.heartbeat(true));
        Ok(())
    }

    /// It never returns. While the promise cannot be read, the number of copies stays.
    async fn follow(&self, promise: &Promised<'_>, fleet: &mut Fleet) {
        let mut wanted = 0;
        let mut is_following = true;
        loop {
            let answer = promise.heartbeat(false).await;
            match &answer {
                Ok(workers) => wanted = workers.div_ceil(self.workers_per_copy.get()) as usize,
                Err(error) if is_following => {
                    tracing::warn!(%error, copies = wanted, "cannot follow the promise for now")
                }
                Err(_) => {}
            }
            is_following = answer.is_ok();
            fleet.resize(wanted);
            sleep(ASK_EVERY).await;
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::null());
        command.envs(self.connection.environment()).env("FRESHQ_QUEUE", &self.queue);
        command.envs(self.group.name().filter(|group| *group != QUEUE_MODE).map(|group| ("FRESHQ_GROUP", group)));
        command
    }
}

/// The promise that is followed, as this scaler asks about it.
struct Promised<'a> {
    client: Client,
    queue: &'a str,
    group: &'a str,
    scaler: u64,
}

impl Promised<'_> {
    /// Waits for a broker, and fails if there is nothing to follow.
    async fn check(&self) -> Result<()> {
        let mut has_warned = false;
        loop {
            let asked = async {
                self.client.promise(self.queue, self.group).await?;
                self.client.scaler_heartbeat(self.queue, self.group, &ScalerHeartbeat::new(self.scaler, false)).await
            };
            match asked.await {
                Ok(_) => return Ok(()),
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "cannot read the promise, and will keep trying");
                    }
                    sleep(ASK_EVERY).await;
                }
                Err(Error::Refused { code, .. }) if code == "no_such_route" => bail!("the broker is too old for this"),
                Err(error @ Error::Refused { status: 404, .. }) => bail!("{error}; set one with `freshq promise set`"),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Gives this scaler's share of the workers.
    async fn heartbeat(&self, is_leaving: bool) -> Result<u32> {
        let beat = ScalerHeartbeat::new(self.scaler, is_leaving);
        self.client.scaler_heartbeat(self.queue, self.group, &beat).await?.context("it has been withdrawn")
    }
}
