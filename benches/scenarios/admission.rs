use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::support::{Api, eventually, start, start_with};
use crate::{megabytes, percentile};

const BATCH: u64 = 1000;

/// Makes so many calls a second, whatever becomes of them, and gives each one's status and time.
async fn open_loop(api: &Api, body: impl Fn(u64) -> Arc<str>, per_second: f64, seconds: f64) -> Vec<(u16, Duration)> {
    let mut ticks = interval(Duration::from_secs_f64(1.0 / per_second));
    let mut calls = JoinSet::new();
    for call in 0..(per_second * seconds) as u64 {
        let intended = ticks.tick().await;
        let api = api.clone();
        let body = body(call);
        calls.spawn(async move {
            (api.try_call("POST", "push", body).await.map_or(0, |reply| reply.status), intended.elapsed())
        });
    }
    calls.join_all().await
}

pub(crate) async fn overload() {
    println!("each message of a push to another partition");
    overload_with(|push, message| (push % 10) * BATCH + message).await;
    println!("each push to one partition");
    overload_with(|push, _| push).await;
}

async fn overload_with(partition: fn(u64, u64) -> u64) {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"dedupWindowSeconds": 2})).await;
    let item = |push, message| json!({"queue": "q", "partition": partition(push, message).to_string(), "payload": 0});
    let body = |push| json!({"items": Vec::from_iter((0..BATCH).map(|message| item(push, message)))});
    let bodies: Vec<Arc<str>> = (0..50).map(|push| body(push).to_string().into()).collect();
    let body = |call: u64| bodies[call as usize % bodies.len()].clone();
    let accepted = AtomicU64::new(0);

    for _ in 0..10 {
        broker.call("POST", "push", body(accepted.fetch_add(1, Relaxed))).await.ok();
    }
    let started = Instant::now();
    join_all((0..16).map(async |_| {
        while started.elapsed().as_secs() < 5 {
            assert_eq!(broker.call("POST", "push", body(accepted.fetch_add(1, Relaxed))).await.status, 201);
        }
    }))
    .await;
    let peak = (accepted.load(Relaxed) - 10) as f64 / started.elapsed().as_secs_f64();
    println!("peak: {:.0} messages a second, in pushes of {BATCH}", peak * BATCH as f64);
    for _ in 0..2 {
        let started = Instant::now();
        let calls = open_loop(&broker, body, 10.0 * peak, 8.0).await;
        let count = |status| calls.iter().filter(|call| call.0 == status).count();
        let seconds = started.elapsed().as_secs_f64();
        accepted.fetch_add(count(201) as u64, Relaxed);
        println!(
            "offered {:.1}×: goodput {:.0}% of the peak, {} refused, {} other, p50 {:.0?}, peak memory {:.0} MB",
            calls.len() as f64 / seconds / peak,
            100.0 * count(201) as f64 / seconds / peak,
            count(429),
            calls.len() - count(201) - count(429),
            percentile(calls.iter().map(|call| call.1).collect(), 0.5),
            megabytes(&broker, "VmHWM")
        );
    }
    let mut delivered = 0;
    let path = "pop/queue/q?batch=10000&partitions=0&autoAck=true";
    while let count @ 1.. = broker.call("GET", path, "").await.text.matches(r#""attempt""#).count() {
        delivered += count as u64;
    }
    println!("{} messages got a 201, and {delivered} were delivered", accepted.load(Relaxed) * BATCH);
}

pub(crate) async fn tenants() {
    let (_postgres, broker) = start_with("tenants = true\n[[limits]]\nrefill_per_second = 100").await;
    let apis: Vec<_> = (10..22)
        .map(|n| broker.with_header("x-queen-tenant", &format!("00000000-0000-0000-0000-0000000000{n}")))
        .collect();
    for offence in [1.0, 20.0 * 100.0, 1.0, 20.0 * 100.0] {
        let mut calls = join_all(apis.iter().enumerate().map(async |(tenant, api)| {
            let body: Arc<str> = json!({"items": [{"queue": "q", "payload": tenant}]}).to_string().into();
            sleep(Duration::from_micros(1040 * tenant as u64)).await;
            open_loop(api, |_| body.clone(), if tenant == 0 { offence } else { 80.0 }, 5.0).await
        }))
        .await;
        let offender = calls.remove(0);
        let others = calls.concat();
        let refused = |calls: &[(u16, Duration)]| calls.iter().filter(|call| call.0 != 201).count();
        let p99 = percentile(others.iter().map(|call| call.1).collect(), 0.99);
        println!(
            "one tenant at {offence}/s, {} refused; the other 11: {} refused, p99 {p99:.1?}",
            refused(&offender),
            refused(&others)
        );
    }
    let mut crossed = 0;
    for (tenant, api) in apis.iter().enumerate() {
        crossed += api.drain("g", "q").await.iter().filter(|message| message["data"] != tenant).count();
    }
    println!("{crossed} messages crossed tenants");
}

pub(crate) async fn parked() {
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files).unwrap();
    let (_postgres, broker) = start().await;
    broker.messages("pop/queue/q").await;
    let before = megabytes(&broker, "VmRSS");
    let mut sockets = Vec::new();
    for _ in 0..10_000 {
        let mut socket = tokio::net::TcpStream::connect(&broker.url["http://".len()..]).await.unwrap();
        socket
            .write_all(b"GET /api/v1/pop/queue/q?wait=true&timeout=60000 HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .await
            .unwrap();
        sockets.push(socket);
    }
    broker.parked(10_000).await;
    eventually("the pool is idle", async || broker.metric("freshq_pool_idle").await == 10.0).await;
    println!("10,000 parked pops add {:.0} MB, and the pool is idle", megabytes(&broker, "VmRSS") - before);
}
