use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// Passes loopback connections on. It can cut one between a request and its reply, slow replies, or let them go silent.
pub(crate) struct Proxy {
    pub(crate) port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    cuts: AtomicU32,
    last_byte_delay: Mutex<Duration>,
    silence: Notify,
}

impl Proxy {
    /// Only requests that hold `marker` are ever cut, and only replies that hold it are slowed.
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

    /// Replies begin at once and take this long to end, as large ones do on a slow link.
    pub(crate) fn slow_replies(&self, delay: Duration) {
        *self.faults.last_byte_delay.lock() = delay;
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
            let is_marked = || holds(&chunk[..length], marker);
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
            let mut unsent = &chunk[..length];
            let delay = *faults.last_byte_delay.lock();
            if !delay.is_zero() && holds(unsent, marker) {
                to_near.write_all(&unsent[..length - 1]).await?;
                tokio::time::sleep(delay).await;
                unsent = &unsent[length - 1..];
            }
            to_near.write_all(unsent).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
        () = faults.silence.notified() => std::future::pending().await,
    }
}

fn holds(bytes: &[u8], marker: &str) -> bool {
    bytes.windows(marker.len()).any(|window| window == marker.as_bytes())
}
