//! PostgreSQL's storage keeps the contract although it prepares statements, and sends several on one connection.

use freshq_engine::model::{Commit, Epoch, Offset, Partition};
use freshq_engine::storage::StorageError;
use freshq_protocol::Time;
use futures_util::FutureExt;

use super::{Backend, Fixture, WRITER, append};
use crate::support::{Postgres, eventually};

async fn fixture() -> Fixture {
    Fixture::new(Backend::on_postgres().await).await
}

fn server(it: &Fixture) -> &Postgres {
    let Backend::Postgres { server, .. } = &it.backend else { unreachable!("these tests run on PostgreSQL") };
    server
}

fn one_message_to(partition: &Partition) -> Commit {
    Commit { appends: vec![append(partition, &["id"])], ..Commit::default() }
}

#[tokio::test]
async fn commits_that_share_a_connection_succeed_and_fail_each_by_itself() {
    let it = fixture().await;
    server(&it).sql("alter table freshq.journal add process int4 default pg_backend_pid()").await;
    let to_a = one_message_to(&it.a);
    let mut rounds = 0;
    let have_shared_one = async || {
        let (first, second, third) = tokio::join!(
            biased;
            it.commit(one_message_to(&it.a)),
            it.storage().commit(Epoch(Time::EPOCH), WRITER, &to_a),
            it.commit(one_message_to(&it.b)),
        );
        assert!(first.is_ok() && third.is_ok(), "{first:?} {third:?}");
        assert!(matches!(second, Err(StorageError::Restarted)), "{second:?}");
        rounds += 1;
        let last_two = "select process from freshq.journal order by xid desc limit 2";
        server(&it).sql(&format!("select count(distinct process) from ({last_two}) last_two")).await == "1"
    };
    eventually("they have shared a connection", have_shared_one).await;
    assert_eq!([it.stored(&it.a).await.len(), it.stored(&it.b).await.len()], [rounds; 2]);
}

/// Makes the server evaluate `expression` in each commit to partition `a`.
async fn set_trap(it: &Fixture, expression: &str) {
    let trap = format!(
        "create function trap() returns trigger security definer language plpgsql
        as $$ begin perform {expression}; return new; end $$;
        create trigger trap before insert on freshq.segments for each row when (new.partition = {}) execute function trap()",
        it.a.id.0
    );
    server(it).sql(&trap).await;
}

#[tokio::test]
async fn a_commit_behind_one_that_loses_the_connection_is_interrupted_too() {
    let it = fixture().await;
    set_trap(&it, "pg_terminate_backend(pg_backend_pid())").await;
    let mut stored = 0;
    let was_behind = async || {
        it.push(&it.b, &["opens a connection"]).await;
        let (first, second) = tokio::join!(biased; it.commit(one_message_to(&it.a)), it.commit(one_message_to(&it.b)));
        assert!(matches!(first, Err(StorageError::Interrupted(_))), "{first:?}");
        stored += 1 + usize::from(second.is_ok());
        matches!(second, Err(StorageError::Interrupted(_)))
    };
    eventually("one was behind the other", was_behind).await;
    assert_eq!(it.stored(&it.b).await.len(), stored);
}

#[tokio::test]
async fn a_commit_that_hangs_is_stopped_although_another_was_sent_behind_it() {
    let it = fixture().await;
    set_trap(&it, "pg_sleep(600)").await;
    let was_behind = async || {
        it.push(&it.b, &["opens a connection"]).await;
        let (first, second) = tokio::join!(biased; it.commit(one_message_to(&it.a)), it.commit(one_message_to(&it.b)));
        assert!(matches!(first, Err(StorageError::Interrupted(_))), "{first:?}");
        matches!(second, Err(StorageError::Interrupted(_)))
    };
    eventually("one was behind the other", was_behind).await;
    let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the server has stopped it", async || server(&it).sql(sleepers).await == "0").await;

    server(&it).sql("drop trigger trap on freshq.segments").await;
    it.push(&it.a, &["after"]).await;
    assert_eq!(it.stored(&it.a).await, ["after"]);
}

#[tokio::test]
async fn a_prepared_statement_outlives_a_migration_that_changes_its_columns() {
    let it = fixture().await;
    let read_journal = server(&it).sql("select pg_get_functiondef('freshq.read_journal'::regproc)").await;
    let migration =
        format!("drop function freshq.read_journal; alter table freshq.journal add new int4; {read_journal}");
    server(&it).sql(&migration).await;
    for _ in 0..2 {
        it.storage().changes(WRITER, None).await.unwrap();
    }
    assert_eq!(server(&it).log().matches("cached plan must not change result type").count(), 1);
}

#[tokio::test]
async fn a_commit_behind_an_abandoned_one_gets_its_own_result() {
    let it = fixture().await;
    for round in 1..=20 {
        let end_of_b = async || it.commit(one_message_to(&it.b)).await.unwrap().appends[0].unwrap().end;
        let abandon = async { it.commit(one_message_to(&it.a)).now_or_never().is_none() };
        let (first, was_abandoned, third) = tokio::join!(biased; end_of_b(), abandon, end_of_b());
        assert!(was_abandoned);
        assert_eq!([first.min(third), first.max(third)], [Offset(2 * round - 1), Offset(2 * round)]);
    }
}

/// They vanish behind a pooler that passed for a direct connection, because it repeated a real server's greeting.
#[tokio::test]
async fn commits_go_on_unnamed_where_prepared_statements_vanish() {
    let it = fixture().await;
    let forget =
        "create function forget() returns trigger language plpgsql as $$ begin deallocate all; return new; end $$;
        create trigger forget before insert on freshq.segments execute function forget()";
    server(&it).sql(forget).await;
    for id in ["1", "2", "3"] {
        it.push(&it.a, &[id]).await;
    }
    assert_eq!(it.stored(&it.a).await, ["1", "2", "3"]);
    assert_eq!(server(&it).log().matches("does not exist").count(), 1);
}
