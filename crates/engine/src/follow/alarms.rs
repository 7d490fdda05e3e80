//! When each lane of timers next has something to fire. So a million timers that lie ahead cost nothing.

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::due::DueList;
use crate::model::{IdMap, IdSet, Lane, LaneDue};

#[derive(Default)]
pub(crate) struct Alarms {
    lanes: Mutex<Lanes>,
    pub(crate) changed: Notify,
}

#[derive(Default)]
struct Lanes {
    /// Nothing in a lane is due before this time. A lane that has none is empty.
    first_due: IdMap<Lane, Time>,
    /// When to look at each, unless it is being looked at.
    turns: DueList<Lane>,
    taken: IdSet<Lane>,
}

impl Alarms {
    /// It does no harm to note what is gone, or was never stored.
    pub(crate) fn note(&self, dues: impl IntoIterator<Item = LaneDue>) {
        for due in dues {
            if self.lanes.lock().note(due) {
                self.changed.notify_one();
            }
        }
    }

    /// The lane whose turn has come, with the time from which to read it. It must be [given back](Self::give_back).
    pub(crate) fn take_turn(&self, now: Time) -> Option<LaneDue> {
        let mut lanes = self.lanes.lock();
        lanes.turns.earliest().filter(|earliest| *earliest <= now)?;
        let lane = lanes.turns.in_order().next()?;
        lanes.turns.remove(lane);
        lanes.taken.insert(lane);
        Some(LaneDue { lane, at: lanes.first_due.remove(&lane)? })
    }

    /// `next` is when the first that is left in the lane is due. Its turn comes no earlier than `not_before`.
    pub(crate) fn give_back(&self, lane: Lane, next: Option<Time>, not_before: Time) {
        let mut lanes = self.lanes.lock();
        if let Some(at) = next {
            lanes.note(LaneDue { lane, at });
        }
        lanes.taken.remove(&lane);
        let turn = lanes.first_due.get(&lane).map(|first| not_before.max(*first));
        lanes.turns.update(lane, turn);
    }

    pub(crate) fn next_turn(&self) -> Option<Time> {
        self.lanes.lock().turns.earliest()
    }
}

impl Lanes {
    /// Says whether that has brought the lane's turn forward.
    fn note(&mut self, LaneDue { lane, at }: LaneDue) -> bool {
        if self.first_due.get(&lane).is_some_and(|first| *first <= at) {
            return false;
        }
        self.first_due.insert(lane, at);
        if self.taken.contains(&lane) {
            return false;
        }
        self.turns.set(lane, at);
        true
    }
}
