//! What limits a running system, in plain words.

use bytesize::ByteSize;
use freshq_protocol::{Capacity, DatabaseFacts, Finding, QueueSummary, Work};

use crate::auth::Caller;
use crate::broker::Broker;
use crate::error::Result;
use crate::promises::Standing;

const OLD_SNAPSHOT_SECONDS: f64 = 30.0;
const SLOW_COMMIT_MILLIS: f64 = 2.5;
const NOTABLE_GROWTH_PER_DAY: i64 = 1 << 30;
/// Less work than this, in seconds of it, says nothing about a load.
const LEAST_SECONDS: f64 = 3.0;

impl Broker {
    pub(crate) async fn capacity(&self, caller: &Caller) -> Result<Capacity> {
        let (pool, (recent, reread_ids), brokers) =
            (self.store.pool_status(), self.stats.recent(), self.board.brokers());
        let standings = self.standings(|queue, _| caller.sees(queue.tenant)).await?;
        let queues = self.queue_summaries(|queue| caller.sees(queue.tenant)).await?;
        let database = self.store.facts().await?;
        let mut findings = of_database(&database, brokers, pool.size);
        findings.extend(of_load(&recent, reread_ids));
        for queue in &queues {
            findings.extend(of_growth(queue));
            let groups = standings.iter().filter(|one| crate::ids::queue(one.queue.id).to_string() == queue.id);
            findings.extend(groups.filter_map(|standing| of_partitions(standing, queue.partitions)));
        }
        let (pool_size, pool_idle, pool_waiting) = (pool.size, pool.idle, pool.waiting);
        let (work, recent) = (self.stats.work(), recent.four_numbers());
        Ok(Capacity { work, recent, brokers, pool_size, pool_idle, pool_waiting, database, findings })
    }
}

fn finding(code: &str, problem: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { code: code.to_owned(), problem: problem.into(), remedy: remedy.into() }
}

fn of_database(facts: &DatabaseFacts, brokers: usize, pool_size: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !facts.fsync {
        let problem = "fsync is off, so a power cut can destroy the whole database.";
        findings.push(finding("fsync_off", problem, "Set fsync = on in postgresql.conf."));
    }
    if facts.synchronous_commit == "off" {
        let problem = "synchronous_commit is off, so a crash can lose pushes and acks that were confirmed.";
        findings.push(finding("synchronous_commit_off", problem, "Set synchronous_commit = on for freshq's role."));
    }
    // Each broker listens on one more.
    let (wanted, others, most) = (brokers * (pool_size + 1), facts.other_connections as usize, facts.max_connections);
    if wanted + others > most as usize {
        let problem =
            format!("Brokers may open {wanted} connections and others hold {others}, but PostgreSQL allows {most}.");
        findings.push(finding(
            "connections",
            problem,
            "Lower --pool-size, raise max_connections, or put PgBouncer in front.",
        ));
    }
    if let Some(pid) = facts.oldest_snapshot_pid.filter(|_| facts.oldest_snapshot_seconds > OLD_SNAPSHOT_SECONDS) {
        let seconds = facts.oldest_snapshot_seconds;
        let problem =
            format!("A transaction in process {pid} has held back vacuum for {seconds:.0} s, so tables only grow.");
        let remedy = format!("Let it finish, or end it with select pg_terminate_backend({pid}).");
        findings.push(finding("old_snapshot", problem, remedy));
    }
    findings
}

fn of_load(work: &Work, reread_ids: u64) -> Vec<Finding> {
    let mut findings = Vec::new();
    if work.seconds < LEAST_SECONDS {
        return findings;
    }
    let (four, pushes_per_second) = (work.four_numbers(), work.pushes as f64 / work.seconds);
    // Under any steady load some commit is under way, which is no limit while commits are quick.
    if work.commit_seconds > 0.7 * work.seconds && four.commit_millis > SLOW_COMMIT_MILLIS {
        let problem =
            format!("A commit is under way nearly all the time, and each takes {:.1} ms.", four.commit_millis);
        let remedy = "Send more with each request or more requests at once; then try a disk with a faster flush.";
        findings.push(finding("commit_bound", problem, remedy));
    }
    if pushes_per_second > 100.0 && work.messages < 2 * work.pushes {
        let problem = format!("Producers send {pushes_per_second:.0} requests a second, mostly of one message.");
        let remedy = "Put several messages in each push. The Rust producer does so by itself.";
        findings.push(finding("unbatched", problem, remedy));
    }
    if reread_ids > 100_000.max(10 * work.messages) {
        let problem =
            format!("Deduplication read {reread_ids} ids from the database for {} new messages.", work.messages);
        findings.push(finding("dedup_cache", problem, "Raise --dedup-cache-mb, or shorten dedupWindowSeconds."));
    }
    findings
}

fn of_growth(queue: &QueueSummary) -> Option<Finding> {
    if queue.growth_bytes_per_day < NOTABLE_GROWTH_PER_DAY || queue.options.expiry().is_some() {
        return None;
    }
    let grows =
        format!("Queue {:?} grows by {} a day", queue.name, ByteSize(queue.growth_bytes_per_day as u64).display().si());
    let Some(kept) = queue.options.consumed_expiry() else {
        let remedy = "Set completedRetentionSeconds to delete what every group has consumed, or retentionSeconds.";
        return Some(finding("unbounded_growth", format!("{grows}, and nothing is ever deleted."), remedy));
    };
    let held = queue.held_back_by.as_ref().filter(|held| held.oldest_seconds > kept.into())?;
    let problem = format!("{grows}: retention waits for group {:?} on partition {:?}.", held.group, held.partition);
    Some(finding("retention_held_back", problem, "Let that group catch up, seek it to the end, or delete it."))
}

fn of_partitions(Standing { backlog, status, .. }: &Standing, partitions: u64) -> Option<Finding> {
    let (workers, busy) = (u64::from(status.figures.workers), backlog.partitions as u64);
    if backlog.depth < backlog.leased + 100 || backlog.oldest_seconds < 1.0 || workers <= busy {
        return None;
    }
    let group = format!("Group {:?} on {:?} has {workers} workers", status.group, status.queue);
    Some(if partitions < workers {
        let problem =
            format!("{group}, but the queue has only {partitions} partitions, and each is read by one at a time.");
        finding("few_partitions", problem, "Push to more partitions: one for each user, order or other key.")
    } else {
        let problem =
            format!("{group}, but its backlog is in {busy} partitions, the oldest in {:?}.", backlog.oldest_partition);
        finding("hot_partition", problem, "Split that key over several partitions, or make its handler faster.")
    })
}
