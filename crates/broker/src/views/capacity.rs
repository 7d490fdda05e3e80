//! What limits a running system, in plain words.

use std::cmp::Reverse;

use bytesize::ByteSize;
use freshq_freshness::is_shared;
use freshq_freshness::words::the_group;
use freshq_protocol::{Capacity, Cause, DatabaseFacts, Finding, QueueSummary, State, Work};

use super::groups::{self, Standing};
use super::queues;
use crate::auth::Caller;
use crate::error::Result;
use crate::services::Services;

const OLD_SNAPSHOT_SECONDS: f64 = 30.0;
const SLOW_COMMIT_MILLIS: f64 = 2.5;
const NOTABLE_GROWTH_PER_DAY: i64 = 1 << 30;
/// Less work than this, in seconds of it, says nothing about a load.
const LEAST_SECONDS: f64 = 3.0;

pub(crate) async fn capacity(services: &Services, caller: &Caller) -> Result<Capacity> {
    let pool = services.store.pool_status();
    let recent = services.telemetry.recent();
    let brokers = services.promises.brokers();
    let database = services.store.listings().database_facts().await?;
    let mut findings = of_surroundings(services, caller).await?;
    findings.extend(of_queues(services, caller).await?);
    findings.extend(of_database(&database, brokers, pool.size));
    findings.extend(of_load(&recent.work, recent.ids_read));
    findings.extend(services.config.warnings().iter().map(|one| finding(one.code, one.problem, one.remedy)));
    Ok(Capacity {
        work: services.telemetry.totals().work,
        recent: recent.work.four_numbers(),
        brokers,
        pool_size: pool.size,
        pool_idle: pool.idle,
        pool_waiting: pool.waiting,
        database,
        findings,
    })
}

/// The causes that groups share, each once. They hold for a queue without groups too.
async fn of_surroundings(services: &Services, caller: &Caller) -> Result<Vec<Finding>> {
    let mut surroundings = services.promises.surroundings();
    // A broker at rest may not have tried to write for some seconds.
    if services.store.listings().is_read_only().await? {
        surroundings.database.write_error = Some("the database is read-only.".to_owned());
    }
    let mut findings = Vec::from_iter(surroundings.database.unwritable().map(|cause| of_cause("", &cause)));
    for (_, queues) in surroundings.refusals.iter().filter(|(tenant, _)| caller.sees(**tenant)) {
        for (queue, refusals) in queues {
            let subject = format!("Pushes to {queue:?} are refused. ");
            findings.extend(refusals.iter().map(|refused| of_cause(&subject, &refused.cause(queue))));
        }
    }
    Ok(findings)
}

async fn of_queues(services: &Services, caller: &Caller) -> Result<Vec<Finding>> {
    let session = services.engine.synced_session().await?;
    let mut visible = session.catalog().all_queues();
    visible.retain(|queue| queue.listed && caller.sees(queue.tenant));
    let mut standings = groups::of_queues(services, &session, &visible).await?;
    standings.retain(|standing| !standing.is_stray);
    standings.sort_by_key(|standing| Reverse(standing.state()));
    let mut findings: Vec<Finding> = standings.iter().flat_map(of_group).collect();
    findings.extend(queues::summaries(services, &session, &visible).await?.iter().filter_map(of_growth));
    Ok(findings)
}

fn of_group(standing: &Standing) -> Vec<Finding> {
    let group = format!("{} on {:?}", the_group(&standing.status.group), standing.status.queue);
    let subject = match standing.state() {
        Some(State::AtRisk) => format!("The promise of {group} is at risk. "),
        Some(state @ (State::Broken | State::Stalled)) => format!("The promise of {group} is {state}. "),
        Some(State::Kept) | None => format!("For {group}: "),
    };
    let own = standing.diagnosis.causes.iter().filter(|cause| !is_shared(cause));
    own.map(|cause| of_cause(&subject, cause)).collect()
}

fn of_cause(subject: &str, cause: &Cause) -> Finding {
    finding(&cause.code, format!("{subject}{}", cause.evidence), cause.remedy_with_command())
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
    let wanted = brokers * (pool_size + 1);
    let others = facts.other_connections as usize;
    let most = facts.max_connections;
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
    let four = work.four_numbers();
    let pushes_per_second = work.pushes as f64 / work.seconds;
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
        let remedy = "Raise --dedup-cache-mb, or shorten dedupWindowSeconds. An SQS FIFO queue also needs less with \
            DeduplicationScope set to messageGroup.";
        findings.push(finding("dedup_cache", problem, remedy));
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
    let problem = format!("{grows}: retention waits for {} on partition {:?}.", the_group(&held.group), held.partition);
    Some(finding("retention_held_back", problem, "Let that group catch up, seek it to the end, or delete it."))
}
