use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::support::{Api, eventually, start, start_with};
use crate::{megabytes, percentile};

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
