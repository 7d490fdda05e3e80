//! A small news feed on freshq: `cargo run --release --example fanout`.
//!
//! It starts its own PostgreSQL and broker, plays calm traffic, a burst, a sustained excess and a
//! worker's crash, and then checks every timeline.

mod feed;

use std::future::pending;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use deadpool_postgres::Pool;
use freshq_broker::{Broker, Config};
use freshq_client::Client;
use freshq_client::protocol::PromiseRequest;
use freshq_local_postgres::LocalPostgres;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{interval, sleep};

use feed::{AUTHORS, CELEBRITY};

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir()?;
    let postgres = LocalPostgres::start(folder.path()).await?;
    tokio::select! {
        outcome = run(postgres.url()) => outcome,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

async fn run(database_url: &str) -> Result<()> {
    let mut config = Config::default();
    config.database_url = Some(database_url.to_owned());
    config.is_database_private = true;
    let broker = Broker::connect(config, None).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let broker_url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(broker.serve(listener, pending()));
    println!("The dashboard is at {broker_url}\n");

    let client = Client::new(&broker_url)?;
    let pool = feed::pool(database_url)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    feed::create_tables(&pool).await?;
    let site = Site {
        url: format!("http://{}", listener.local_addr()?),
        http: reqwest::Client::builder().no_proxy().build()?,
    };
    let routes =
        axum::Router::new().route("/authors/{author}/posts", axum::routing::post(feed::post)).with_state(pool.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());

    let promise = PromiseRequest {
        max_lag_seconds: 3.0,
        min_workers: Some(2),
        max_workers: Some(24),
        ..PromiseRequest::default()
    };
    client.set_promise("timelines", "fanout", promise).await?;
    let doomed = worker(&client, database_url)?;
    let _survivor = worker(&client, database_url)?;
    let display = tokio::spawn(show(client.clone()));

    let (few, many) = site.compare_authors().await?;
    site.play("calm", 40, 6).await?;
    site.play("a burst", 200, 3).await?;
    site.play("calm", 40, 6).await?;
    let excess_began = SystemTime::now();
    site.play("more than 24 workers can take", 450, 10).await?;
    drained(&client).await?;
    let excess_ended = SystemTime::now();
    site.play("calm", 60, 6).await?;
    doomed.abort();
    site.play("a worker process has crashed", 60, 8).await?;
    drained(&client).await?;
    display.abort();

    println!(
        "\nPosting takes {few:.1?} with 10 followers and {many:.1?} with 10,000 ({:.2}×).",
        many.div_duration_f64(few)
    );
    check(&pool, excess_began, excess_ended).await
}

/// Stands for a process of its own: it has its own connections, and aborting it tells the broker nothing.
fn worker(client: &Client, database_url: &str) -> Result<JoinHandle<impl Sized + use<>>> {
    let consumer = client.consumer("timelines", "fanout").from_start().autoscale();
    let pool = feed::pool(database_url)?;
    Ok(tokio::spawn(consumer.run(move |message| feed::fan_out(pool.clone(), message), pending::<()>())))
}

#[derive(Clone)]
struct Site {
    url: String,
    http: reqwest::Client,
}

impl Site {
    async fn post(self, author: i32) -> Result<Duration> {
        let started = Instant::now();
        self.http
            .post(format!("{}/authors/{author}/posts", self.url))
            .body("hello")
            .send()
            .await?
            .error_for_status()?;
        Ok(started.elapsed())
    }

    /// The median time to post, for an ordinary author and for the celebrity.
    async fn compare_authors(&self) -> Result<(Duration, Duration)> {
        println!("-- an ordinary author and a celebrity post in turn");
        let mut times = [Vec::new(), Vec::new()];
        for turn in 0..22 {
            times[turn % 2].push(self.clone().post([1, CELEBRITY][turn % 2]).await?);
            sleep(Duration::from_millis(250)).await;
        }
        times.iter_mut().for_each(|times| times.sort());
        Ok((times[0][5], times[1][5]))
    }

    async fn play(&self, name: &str, per_second: u32, seconds: u32) -> Result<()> {
        println!("-- {name}: {per_second} posts a second");
        let mut ticks = interval(Duration::from_secs(1) / per_second);
        let mut posts = JoinSet::new();
        for _ in 0..per_second * seconds {
            ticks.tick().await;
            posts.spawn(self.clone().post(fastrand::i32(1..=AUTHORS)));
        }
        posts.join_all().await.into_iter().try_for_each(|posted| posted.map(drop))
    }
}

async fn show(client: Client) -> Result<()> {
    loop {
        sleep(Duration::from_secs(1)).await;
        let status = client.promise("timelines", "fanout").await?;
        let figures = status.figures;
        let verdict = status.verdict.unwrap_or_default();
        let bar = "█".repeat(figures.workers as usize);
        let depth = figures.depth;
        let oldest = figures.oldest_seconds;
        let workers = figures.workers;
        let desired = verdict.desired_workers;
        println!(
            "   depth {depth:>5}   lag {oldest:>4.1} s   {:<8} workers {workers:>2} of {desired:>2} {bar}",
            verdict.state
        );
    }
}

async fn drained(client: &Client) -> Result<()> {
    loop {
        // Longer than a post takes from its commit to the queue.
        sleep(Duration::from_secs(1)).await;
        if client.promise("timelines", "fanout").await?.figures.depth == 0 {
            return Ok(());
        }
    }
}

async fn check(pool: &Pool, excess_began: SystemTime, excess_ended: SystemTime) -> Result<()> {
    let sql = "select count(*), count(*) filter (where place is null), count(*) filter (where place < previous),
            avg(on_time) filter (where not in_excess)::float8,
            avg(on_time) filter (where not in_excess and author <> $3)::float8
        from (
            select author, place, lag(place) over (partition by author, f.follower order by p.id) as previous,
                (t.at - p.at < '3 s')::int as on_time, p.at between $1 and $2 as in_excess
            from posts p join follows f using (author) left join timelines t on (t.post, t.follower) = (p.id, f.follower)
        ) entries";
    let row = pool.get().await?.query_one(sql, &[&excess_began, &excess_ended, &CELEBRITY]).await?;
    let ([entries, missing, misordered], [on_time, ordinary]) =
        ([0, 1, 2].map(|i| row.get::<_, i64>(i)), [3, 4].map(|i| row.get::<_, f64>(i)));
    println!(
        "{entries} timeline entries, each there once: {missing} missing, {misordered} out of their author's order."
    );
    println!(
        "Outside the excess, {:.2}% landed within 3 s ({:.2}% without the celebrity's).",
        100.0 * on_time,
        100.0 * ordinary
    );
    ensure!(missing == 0 && misordered == 0, "the timelines are wrong");
    Ok(())
}
