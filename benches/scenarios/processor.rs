//! How much processor time a broker and its PostgreSQL take, by the kernel's scheduler, which counts nanoseconds.

use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use crate::support::{Broker, Postgres};

/// How long after a load rest begins: by then its journal has been trimmed and vacuumed.
pub(crate) const SETTLING: Duration = Duration::from_secs(130);
/// The time of children that have ended is only given in these steps.
const TICK: Duration = Duration::from_millis(10);
/// Where `cutime` and `cstime` stand in `/proc/PID/stat`, counted from the field after the program's name.
const TICKS_OF_ENDED_CHILDREN: std::ops::Range<usize> = 13..15;

/// Milliseconds of processor time a second.
pub(crate) struct Usage {
    pub(crate) broker: f64,
    pub(crate) postgres: f64,
}

impl Usage {
    /// Watches both for `length`.
    pub(crate) async fn measure(postgres: &Postgres, broker: &Broker, length: Duration) -> Self {
        let broker_before = of_broker(broker);
        let postgres_before = of_postgres(postgres);
        sleep(length).await;
        let rate = |spent: Duration| spent.div_duration_f64(length) * 1e3;
        Self {
            broker: rate(of_broker(broker) - broker_before),
            postgres: rate(of_postgres(postgres) - postgres_before),
        }
    }

    pub(crate) fn total(&self) -> f64 {
        self.broker + self.postgres
    }
}

/// Of the threads that it has now. At rest none ends.
fn of_broker(broker: &Broker) -> Duration {
    let threads = read_dir(format!("/proc/{}/task", broker.process.id())).unwrap();
    threads.filter_map(|thread| of_task(&thread.unwrap().path())).sum()
}

/// Of all its processes, past and present, so autovacuum's workers count.
fn of_postgres(postgres: &Postgres) -> Duration {
    let pid_file = read_to_string(postgres.data().join("postmaster.pid")).unwrap();
    let server = pid_file.lines().next().unwrap();
    let children = read_to_string(format!("/proc/{server}/task/{server}/children")).unwrap();
    let of_process = |id| of_task(&Path::new("/proc").join(id));
    let of_server = of_process(server).expect("the kernel keeps no statistics of its scheduler");
    let of_children: Duration = children.split_whitespace().filter_map(of_process).sum();
    of_server + of_children + of_ended_children(server)
}

/// None if it has ended since it was listed.
fn of_task(directory: &Path) -> Option<Duration> {
    let figures = read_to_string(directory.join("schedstat")).ok()?;
    Some(Duration::from_nanos(figures.split_whitespace().next().unwrap().parse().unwrap()))
}

fn of_ended_children(process: &str) -> Duration {
    let stat = read_to_string(format!("/proc/{process}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let fields = Vec::from_iter(after_name.split_whitespace());
    fields[TICKS_OF_ENDED_CHILDREN].iter().map(|ticks| TICK * ticks.parse().unwrap()).sum()
}
