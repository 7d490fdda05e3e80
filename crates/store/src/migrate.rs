//! Brings the schema up to date. A released migration never changes: add another.

use freshq_engine::storage::{StorageError, StorageResult};
use tokio_postgres::Client;
use xxhash_rust::xxh3::xxh3_64;

use crate::database::{Class, Database, classify};

pub(crate) const SCHEMA_VERSION: usize = 15;

const MIGRATIONS: [&str; SCHEMA_VERSION] = [
    include_str!("../migrations/0001_tables.sql"),
    include_str!("../migrations/0002_messages.sql"),
    include_str!("../migrations/0003_administration.sql"),
    include_str!("../migrations/0004_engine.sql"),
    include_str!("../migrations/0005_job_tables.sql"),
    include_str!("../migrations/0006_unordered.sql"),
    include_str!("../migrations/0007_timers.sql"),
    include_str!("../migrations/0008_job_commits.sql"),
    include_str!("../migrations/0009_append.sql"),
    include_str!("../migrations/0010_heads_by_age.sql"),
    include_str!("../migrations/0011_commits.sql"),
    include_str!("../migrations/0012_commit_functions.sql"),
    include_str!("../migrations/0013_diagnosis.sql"),
    include_str!("../migrations/0014_receipts.sql"),
    include_str!("../migrations/0015_production.sql"),
];

/// The timeout frees the lock if a broker freezes while it holds it. The schema is only created if it is
/// missing, so a role that owns it needs no right to create schemas.
const PREPARE: &str = "
    set local idle_in_transaction_session_timeout = '20s';
    select pg_advisory_xact_lock(hashtextextended('freshq.migrate', 0));
    do $$ begin
        if to_regnamespace('freshq') is null then create schema freshq; end if;
        if to_regclass('freshq.migrations') is null then
            create table freshq.migrations (
                version int4 primary key, checksum int8 not null, applied_at timestamptz not null default now());
        end if;
    end $$";

/// Migration 15 sets these options, but only under a short timeout, and autovacuum gives way only to a lock that has
/// waited for `deadlock_timeout`. So an upgrade sets them first, with a longer one: these locks stop no read or write.
/// `lock table` would not do, because it leaves out the table in which PostgreSQL keeps large values.
/// A manual vacuum, or one against wraparound, does not give way. Then the timeout ends the try, and another follows.
const INTERRUPT_AUTOVACUUM: &str = "
    select set_config('lock_timeout', (setting::int8 + 1000)::text, true)
        from pg_settings where name = 'deadlock_timeout';
    alter table freshq.segments set (autovacuum_vacuum_cost_delay = 0);
    alter table freshq.spent_hashes set (autovacuum_vacuum_cost_delay = 0);
    alter table freshq.staged set (autovacuum_vacuum_cost_delay = 0);
    alter table freshq.journal set (autovacuum_vacuum_cost_delay = 0);
    alter table freshq.tallies set (autovacuum_vacuum_cost_delay = 0)";
const MIGRATION_THAT_TUNES_AUTOVACUUM: usize = 15;

/// Migration 5 locks the journal and migration 10 the heads, but commits take them the other way round, so under load an
/// upgrade through both would never get its second lock. It therefore starts with every lock that the two will need, in
/// the order of commits. A reader may take tables in another order. Then the timeout ends the try, and another follows.
const LOCK_ALL_AT_THE_START: &str = "
    set local lock_timeout = '200ms';
    lock table freshq.staged, freshq.queues, freshq.heads, freshq.groups, freshq.journal in access exclusive mode";
const MIGRATION_THAT_LOCKS_THE_JOURNAL: usize = 5;

pub(crate) async fn migrate(database: &Database) -> StorageResult<()> {
    let mut connection = database.connection(Class::Admin).await?;
    let client = connection.begin_several();
    check_server(client).await?;
    apply_missing(client).await?;
    connection.finish();
    Ok(())
}

async fn check_server(client: &Client) -> StorageResult<()> {
    let sql = "select current_setting('server_version_num')::int4 as version,
        current_setting('default_transaction_isolation') as isolation";
    let server = client.query_typed_one(sql, &[]).await.map_err(classify)?;
    if server.get::<_, i32>("version") < 150_000 {
        return Err(StorageError::Setup("freshq needs PostgreSQL 15 or later".to_owned()));
    }
    if server.get::<_, &str>("isolation") != "read committed" {
        let remedy = "alter role ROLE set default_transaction_isolation = 'read committed'";
        return Err(StorageError::Setup(format!("freshq's role needs: {remedy}")));
    }
    Ok(())
}

async fn apply_missing(client: &mut Client) -> StorageResult<()> {
    let transaction = client.transaction().await.map_err(classify)?;
    transaction.batch_execute(PREPARE).await.map_err(classify)?;
    let sql = "select checksum from freshq.migrations order by version";
    let applied = transaction.query_typed(sql, &[]).await.map_err(classify)?;
    if applied.len() > MIGRATIONS.len() {
        return Err(StorageError::Setup(format!(
            "the database has schema version {}, and this freshq knows only up to {}: upgrade freshq",
            applied.len(),
            MIGRATIONS.len()
        )));
    }
    // A new database has no tables to lock, and no brokers that use them.
    let is_new_database = applied.is_empty();
    if !is_new_database && applied.len() < MIGRATION_THAT_TUNES_AUTOVACUUM {
        transaction.batch_execute(INTERRUPT_AUTOVACUUM).await.map_err(classify)?;
    }
    if !is_new_database && applied.len() < MIGRATION_THAT_LOCKS_THE_JOURNAL {
        transaction.batch_execute(LOCK_ALL_AT_THE_START).await.map_err(classify)?;
    }
    for (version, sql) in (1..).zip(MIGRATIONS) {
        let checksum = xxh3_64(sql.as_bytes()) as i64;
        let Some(stored) = applied.get(version - 1) else {
            let record = format!("insert into freshq.migrations values ({version}, {checksum})");
            transaction.batch_execute(&format!("{sql};{record}")).await.map_err(classify)?;
            continue;
        };
        if stored.get::<_, i64>("checksum") != checksum {
            return Err(StorageError::Setup(format!("migration {version} in the database is not this freshq's")));
        }
    }
    transaction.commit().await.map_err(classify)
}
