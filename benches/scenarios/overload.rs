//! Pushes at ten times the peak, in an open loop. They are written straight to sockets, since the load shares the
//! machine, and a whole HTTP client would take a core to itself at that rate.

use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::support::{Broker, start};
use crate::{megabytes, percentile};

const BATCH: u64 = 1000;
const DIFFERENT_PUSHES: u64 = 50;
const PEAK_CLIENTS: usize = 16;
const PEAK_TIME: Duration = Duration::from_secs(5);
const FLOOD_TIME: Duration = Duration::from_secs(8);
const STORED: u16 = 201;
const REFUSED: u16 = 429;

pub(crate) async fn run() {
    println!("each message of a push to another partition");
    overload(&start().await.1, |push, message| (push % 10) * BATCH + message).await;
    println!("each push to one partition");
    overload(&start().await.1, |push, _| push).await;

    println!("the same, with one core for the load and one for broker and database");
    move_to_cores("1");
    let (_postgres, broker) = start().await;
    move_to_cores("0");
    overload(&broker, |push, _| push).await;
    move_to_cores("0-1023");
}

/// Processes that it starts from now on stay there.
fn move_to_cores(list: &str) {
    let own_id = std::process::id().to_string();
    crate::support::run(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", list, &own_id]));
}

async fn overload(broker: &Broker, partition: fn(u64, u64) -> u64) {
    broker.configure("q", json!({"dedupWindowSeconds": 2})).await;
    let pusher = Arc::new(Pusher::new(broker.port(), partition));
    for push in 0..10 {
        assert_eq!(pusher.push(push).await.unwrap(), STORED);
    }
    let started = Instant::now();
    let at_the_peak = pusher.closed_loop().await;
    let peak = at_the_peak as f64 / started.elapsed().as_secs_f64();
    println!("peak: {:.0} messages a second, in pushes of {BATCH}", peak * BATCH as f64);

    let mut stored = 10 + at_the_peak;
    for _ in 0..2 {
        let started = Instant::now();
        let calls = pusher.open_loop(10.0 * peak).await;
        let share_of_peak = |count: usize| count as f64 / started.elapsed().as_secs_f64() / peak;
        let count = |status| calls.iter().filter(|call| call.status == Some(status)).count();
        stored += count(STORED);
        println!(
            "offered {:.1}×: goodput {:.0}% of the peak, {} refused, {} other, p50 {:.0?}, peak memory {:.0} MB",
            share_of_peak(calls.len()),
            100.0 * share_of_peak(count(STORED)),
            count(REFUSED),
            calls.len() - count(STORED) - count(REFUSED),
            percentile(calls.iter().map(|call| call.time).collect(), 0.5),
            megabytes(broker, "VmHWM")
        );
    }
    println!("the load has {} connections open", pusher.idle.lock().unwrap().len());
    let mut delivered = 0;
    let path = "pop/queue/q?batch=10000&partitions=0&autoAck=true";
    while let count @ 1.. = broker.call("GET", path, "").await.text.matches(r#""attempt""#).count() {
        delivered += count;
    }
    println!("{} messages got a 201, and {delivered} were delivered", stored as u64 * BATCH);
}

struct Call {
    /// None if its connection failed.
    status: Option<u16>,
    /// From when it was meant to be sent.
    time: Duration,
}

/// It opens another connection whenever none is idle.
struct Pusher {
    port: u16,
    requests: Vec<String>,
    idle: Mutex<Vec<BufReader<TcpStream>>>,
}

impl Pusher {
    fn new(port: u16, partition: fn(u64, u64) -> u64) -> Self {
        let request = |push| {
            let item = |message| json!({"queue": "q", "partition": partition(push, message).to_string(), "payload": 0});
            let body = json!({"items": Vec::from_iter((0..BATCH).map(item))}).to_string();
            format!("POST /api/v1/push HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        };
        Self { port, requests: (0..DIFFERENT_PUSHES).map(request).collect(), idle: Mutex::default() }
    }

    /// Returns how many pushes it made.
    async fn closed_loop(&self) -> usize {
        let started = Instant::now();
        let client = async |number| {
            let mut pushes = 0;
            while started.elapsed() < PEAK_TIME {
                assert_eq!(self.push(number + pushes * PEAK_CLIENTS).await.unwrap(), STORED);
                pushes += 1;
            }
            pushes
        };
        join_all((0..PEAK_CLIENTS).map(client)).await.iter().sum()
    }

    /// Makes so many pushes a second, whatever becomes of them.
    async fn open_loop(self: &Arc<Self>, per_second: f64) -> Vec<Call> {
        let mut ticks = interval(Duration::from_secs_f64(1.0 / per_second));
        let mut calls = JoinSet::new();
        for number in 0..(per_second * FLOOD_TIME.as_secs_f64()) as usize {
            let intended = ticks.tick().await;
            let pusher = self.clone();
            calls.spawn(async move { Call { status: pusher.push(number).await.ok(), time: intended.elapsed() } });
        }
        calls.join_all().await
    }

    async fn push(&self, number: usize) -> io::Result<u16> {
        let idle = self.idle.lock().unwrap().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => BufReader::with_capacity(64 << 10, TcpStream::connect(("127.0.0.1", self.port)).await?),
        };
        connection.write_all(self.requests[number % self.requests.len()].as_bytes()).await?;
        let status = skip_reply(&mut connection).await?;
        self.idle.lock().unwrap().push(connection);
        Ok(status)
    }
}

/// Returns its status.
async fn skip_reply(connection: &mut BufReader<TcpStream>) -> io::Result<u16> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if connection.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let number_after = |label: &str| head.split_once(label)?.1.split_whitespace().next()?.parse::<usize>().ok();
    let mut unread = number_after("content-length:").ok_or(io::ErrorKind::InvalidData)?;
    while unread > 0 {
        let arrived = connection.fill_buf().await?.len();
        if arrived == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        connection.consume(arrived);
        unread -= arrived;
    }
    Ok(number_after("HTTP/1.1").ok_or(io::ErrorKind::InvalidData)? as u16)
}
