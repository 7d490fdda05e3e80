//! The application: posts, follows and timelines.

use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use deadpool_postgres::{Manager, Pool};
use freshq_client::Message;

pub(crate) const AUTHORS: i32 = 400;
/// Has 10,000 followers. Every other author has 10.
pub(crate) const CELEBRITY: i32 = 0;
/// Stands for the call to a notification service that a real fan-out makes.
const NOTIFYING: Duration = Duration::from_millis(80);

pub(crate) fn pool(url: &str) -> Result<Pool> {
    Ok(Pool::builder(Manager::new(url.parse()?, tokio_postgres::NoTls)).max_size(10).build()?)
}

pub(crate) async fn create_tables(pool: &Pool) -> Result<()> {
    let tables = format!(
        "create table posts (id bigserial primary key, author int, body text, at timestamptz default clock_timestamp());
        create table follows (author int, follower int, primary key (author, follower));
        create table timelines (
            follower int, post bigint, place bigserial, at timestamptz default clock_timestamp(), primary key (post, follower));
        insert into follows select author, author + n from generate_series(0, {AUTHORS}) author,
            generate_series(1, case author when {CELEBRITY} then 10000 else 10 end) n;
        analyze follows"
    );
    Ok(pool.get().await?.batch_execute(&tables).await?)
}

/// `POST /authors/{author}/posts`. One transaction stores the post and enqueues it, in its author's partition.
pub(crate) async fn post(
    State(pool): State<Pool>,
    Path(author): Path<i32>,
    body: String,
) -> Result<StatusCode, (StatusCode, String)> {
    let store = async {
        let mut connection = pool.get().await?;
        let transaction = connection.transaction().await?;
        // An author's posts take turns, so that their ids and their messages are in the same order.
        transaction.execute("select pg_advisory_xact_lock($1::int)", &[&author]).await?;
        let sql = "with post as (insert into posts (author, body) values ($1, $2) returning *)
            select freshq.push('timelines', to_json(id), author::text) from post";
        transaction.execute(sql, &[&author, &body]).await?;
        anyhow::Ok(transaction.commit().await?)
    };
    store.await.map(|()| StatusCode::CREATED).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

/// The handler. Running it twice does no harm.
pub(crate) async fn fan_out(pool: Pool, message: Message) -> Result<()> {
    let sql = "insert into timelines (follower, post)
        select follower, id from posts join follows using (author) where id = $1 on conflict do nothing";
    pool.get().await?.execute(sql, &[&message.json::<i64>()?]).await?;
    tokio::time::sleep(NOTIFYING).await;
    Ok(())
}
