//! How long a claim's messages may take to arrive.
//!
//! A lease cannot be renewed before its id is known, so it must last while a slow reply arrives. Small replies come
//! between the large ones, so what counts is the slowest recent download, and not the last.

use std::time::Duration;

use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Downloads {
    slowest: Option<Download>,
}

#[derive(Clone, Copy)]
struct Download {
    took: Duration,
    ended_at: Instant,
}

impl Downloads {
    pub(super) fn note(&mut self, began_at: Instant, now: Instant) {
        let took = now - began_at;
        if took >= self.slowest_recent(now) {
            self.slowest = Some(Download { took, ended_at: now });
        }
    }

    pub(super) fn slowest_recent(&self, now: Instant) -> Duration {
        match self.slowest {
            Some(download) if now - download.ended_at < REMEMBERED_FOR => download.took,
            _ => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_download_outlasts_quick_ones_and_is_forgotten_in_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut downloads = Downloads::default();
        downloads.note(at(0), at(5));
        downloads.note(at(6), at(7));
        assert_eq!(downloads.slowest_recent(at(8)), Duration::from_secs(5));

        downloads.note(at(400), at(401));
        assert_eq!(downloads.slowest_recent(at(402)), Duration::from_secs(1));
    }
}
