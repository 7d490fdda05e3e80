use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// A token that SIGINT or SIGTERM cancels. A second one ends the process at once.
pub(crate) fn stop_token() -> std::io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => token.cancel(),
                _ = terminate.recv() => token.cancel(),
            }
        }
        std::process::exit(INTERRUPTED);
    });
    Ok(stop)
}

/// Lets the first signal end the process again, once there is nothing left to clean up.
pub(crate) fn exit_on(stop: CancellationToken) {
    tokio::spawn(async move {
        stop.cancelled().await;
        std::process::exit(INTERRUPTED);
    });
}
