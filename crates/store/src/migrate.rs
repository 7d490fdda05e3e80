//! Brings the schema up to date. A released migration never changes: add another.

use crate::{Error, Result, Store};

const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/0001_tables.sql"),
    include_str!("../migrations/0002_messages.sql"),
    include_str!("../migrations/0003_administration.sql"),
];

/// The timeout frees the lock if a broker freezes while it holds it. The schema is only created if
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

impl Store {
    /// Applies what is missing in one transaction. Brokers that start together take turns.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.connection().await?;
        let server =
            "select current_setting('server_version_num')::int4, current_setting('default_transaction_isolation')";
        let server = connection.query_typed_one(server, &[]).await?;
        if server.get::<_, i32>(0) < 150_000 {
            return Err(Error::Setup("freshq needs PostgreSQL 15 or later".to_owned()));
        }
        if server.get::<_, &str>(1) != "read committed" {
            return Err(Error::Setup(
                "freshq's role needs: alter role ROLE set default_transaction_isolation = 'read committed'".to_owned(),
            ));
        }
        let transaction = connection.transaction().await?;
        transaction.batch_execute(PREPARE).await?;
        let applied = transaction.query_typed("select checksum from freshq.migrations order by version", &[]).await?;
        if applied.len() > MIGRATIONS.len() {
            return Err(Error::Setup(format!(
                "the database has schema version {}, and this freshq knows only up to {}: upgrade freshq",
                applied.len(),
                MIGRATIONS.len()
            )));
        }
        for (version, sql) in (1..).zip(MIGRATIONS) {
            let checksum = xxhash_rust::xxh3::xxh3_64(sql.as_bytes()) as i64;
            match applied.get(version - 1).map(|row| row.get::<_, i64>(0)) {
                Some(stored) if stored == checksum => {}
                Some(_) => {
                    return Err(Error::Setup(format!("migration {version} in the database is not this freshq's")));
                }
                None => {
                    let record = format!("insert into freshq.migrations values ({version}, {checksum})");
                    transaction.batch_execute(&format!("{sql};{record}")).await?;
                }
            }
        }
        Ok(transaction.commit().await?)
    }
}
