use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// Passes loopback connections on. It can cut one between a request and its reply, or let them go silent.
pub(crate) struct Proxy {
    pub(crate) port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    cuts: AtomicU32,
    silence: Notify,
}

impl Proxy {
    /// Only requests that hold `marker` are ever cut.
    pub(crate) async fn start(target: u16, marker: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let faults = Arc::<Faults>::default();
        let proxy = Self { port: listener.local_addr().unwrap().port(), faults: faults.clone() };
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, target, marker, faults.clone()));
            }
        });
        proxy
    }

    /// The next so many requests are carried out, and their replies never arrive.
    pub(crate) fn cut_replies(&self, count: u32) {
        self.faults.cuts.store(count, SeqCst);
    }

    /// They stay open and pass nothing on, as behind a NAT that has forgotten them. New ones work.
    pub(crate) fn silence_open_connections(&self) {
        self.faults.silence.notify_waiters();
    }
}

async fn relay(mut near: TcpStream, target: u16, marker: &str, faults: Arc<Faults>) -> std::io::Result<()> {
    let mut far = TcpStream::connect(("127.0.0.1", target)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (mut from_near, mut to_near) = near.split();
    let (mut from_far, mut to_far) = far.split();
    let is_doomed = AtomicBool::new(false);
    let requests = async {
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = from_near.read(&mut chunk).await? {
            let is_marked = || chunk[..length].windows(marker.len()).any(|window| window == marker.as_bytes());
            if faults.cuts.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1).filter(|_| is_marked())).is_ok() {
                is_doomed.store(true, SeqCst);
            }
            to_far.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    let replies = async {
        let mut chunk = vec![0; 1 << 16];
        while let (length @ 1.., false) = (from_far.read(&mut chunk).await?, is_doomed.load(SeqCst)) {
            to_near.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
        () = faults.silence.notified() => std::future::pending().await,
    }
}
