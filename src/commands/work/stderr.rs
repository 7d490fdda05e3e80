//! Passes a command's stderr on to ours, and keeps its end. If nobody reads ours, only the command waits.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStderr;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How much of the end becomes the error.
const ERROR_BYTES: usize = 2000;
/// How long to read on after the command has exited, in case something that it started keeps stderr open.
const WAIT_FOR_THE_REST: Duration = Duration::from_millis(50);

pub(super) struct Stderr {
    end: Arc<Mutex<Vec<u8>>>,
    /// It is not aborted, since what a successful command has left running may go on writing.
    relaying: JoinHandle<()>,
}

impl Stderr {
    pub(super) fn relay(stderr: ChildStderr) -> Self {
        let end = Arc::<Mutex<Vec<u8>>>::default();
        Self { relaying: tokio::spawn(relay(stderr, end.clone())), end }
    }

    pub(super) fn forget_so_far(&self) {
        self.end.lock().clear();
    }

    /// For a command that has ended.
    pub(super) async fn end(self) -> String {
        let _ = timeout(WAIT_FOR_THE_REST, self.relaying).await;
        String::from_utf8_lossy(&self.end.lock()).trim().to_owned()
    }
}

async fn relay(mut stderr: ChildStderr, end: Arc<Mutex<Vec<u8>>>) {
    let mut ours = tokio::io::stderr();
    let mut chunk = vec![0; 8192];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        {
            let mut end = end.lock();
            end.extend(&chunk[..length]);
            let excess = end.len().saturating_sub(ERROR_BYTES);
            end.drain(..excess);
        }
        let _ = ours.write_all(&chunk[..length]).await;
        let _ = ours.flush().await;
    }
}
