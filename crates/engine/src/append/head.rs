//! The end of a partition that this broker appends to, with its deduplication window.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use freshq_protocol::Time;
use parking_lot::Mutex;

use super::window::DedupWindow;
use crate::model::{IdHash, Offset, Partition, PartitionId, Span, Version};
use crate::storage::{OpenHead, WantedHead};

pub(crate) struct Head {
    pub(super) partition: Partition,
    pub(super) window_seconds: u32,
    pub(super) state: Mutex<HeadState>,
    /// Since the cache last thought of evicting it.
    pub(super) was_used: AtomicBool,
}

pub(super) struct HeadState {
    pub(super) version: Version,
    pub(super) end: Offset,
    pub(super) window: DedupWindow,
}

/// What memory alone says of some ids.
pub(super) struct Lookup {
    pub(super) version: Version,
    /// The offsets that may hold one of them, in order.
    pub(super) suspects: Vec<Span>,
    /// The end of the partition, of which the window knows nothing.
    pub(super) unknown: Span,
}

impl Head {
    pub(super) fn new(partition: Partition, window_seconds: u32, open: OpenHead) -> Self {
        let window = DedupWindow::new(window_seconds, open.window_start);
        let state = Mutex::new(HeadState { version: open.version, end: open.end, window });
        Self { partition, window_seconds, state, was_used: AtomicBool::new(false) }
    }

    pub(crate) fn partition_id(&self) -> PartitionId {
        self.partition.id
    }

    pub(super) fn version(&self) -> Version {
        self.state.lock().version
    }

    pub(super) fn look_up(&self, ids: &[IdHash]) -> Lookup {
        let state = self.state.lock();
        let span = |offsets: Range<Offset>| Span { partition: self.partition.id, from: offsets.start, to: offsets.end };
        Lookup {
            version: state.version,
            suspects: Span::joined(state.window.suspects(ids, Offset(0)).into_iter().map(span).collect()),
            unknown: span(state.window.checked_up_to()..state.end),
        }
    }

    /// Takes in what the storage said.
    pub(super) fn update(&self, open: OpenHead) {
        let mut state = self.state.lock();
        state.version = state.version.max(open.version);
        state.end = state.end.max(open.end);
        state.window.skip_to(open.window_start);
    }

    pub(super) fn wanted(&self, now: Time) -> WantedHead {
        let window_from = now.plus(-f64::from(self.window_seconds));
        WantedHead { queue: self.partition.queue, name: self.partition.name.clone(), window_from }
    }
}
