//! The lock around a group's state, and the delivery of the wake-ups that its changes ask for.

use std::sync::Arc;

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::figures::{Backlog, Handling, LongestWait, PartitionBacklog, Stage};
use super::meter::Reading;
use super::notifiers::Notifiers;
use super::schedule::Schedule;
use super::standby::{Standby, Ticket};
use super::state::GroupState;
use crate::model::{Cursor, GroupId, GroupRecord, Hold, Offset, PartitionId, Queue, QueueId};

/// A consumer group on one queue. When its start or all of its cursors move, it is closed and a new one takes its place.
pub struct Group {
    id: GroupId,
    queue_id: QueueId,
    name: Arc<str>,
    /// A change of that gives the queue new groups.
    is_ordered: bool,
    guarded: Mutex<Guarded>,
    schedule: Arc<Schedule>,
    /// Wakes one parked pop, which wakes the next if it leaves work.
    notifier: Arc<Notify>,
    /// Cancelled once its whole backlog has been read.
    scanned: CancellationToken,
    closed: CancellationToken,
}

struct Guarded {
    state: GroupState,
    /// For pops that wait for one partition, by its name.
    partition_notifiers: Notifiers<Arc<str>>,
    /// What the schedule has been told, so that it is not told again with each change.
    alarm: Option<Time>,
    is_marked_active: bool,
}

impl Group {
    pub(crate) fn new(
        queue: Arc<Queue>,
        record: GroupRecord,
        schedule: Arc<Schedule>,
        closed: CancellationToken,
        now: Time,
    ) -> Self {
        schedule.mark_active(record.id, queue.id);
        Self {
            id: record.id,
            queue_id: queue.id,
            name: record.name.as_str().into(),
            is_ordered: queue.ordered,
            guarded: Mutex::new(Guarded {
                state: GroupState::new(queue, Arc::new(record), now),
                partition_notifiers: Notifiers::default(),
                alarm: None,
                is_marked_active: true,
            }),
            schedule,
            notifier: Arc::default(),
            scanned: CancellationToken::new(),
            closed,
        }
    }

    pub fn id(&self) -> GroupId {
        self.id
    }

    pub fn queue_id(&self) -> QueueId {
        self.queue_id
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    pub fn queue(&self) -> Arc<Queue> {
        self.read(|state| state.queue().clone())
    }

    pub fn record(&self) -> Arc<GroupRecord> {
        self.read(|state| state.record().clone())
    }

    /// Until then, its backlog is only partly known. Ask before reading the backlog, since the scan may end meanwhile.
    pub fn is_scanned(&self) -> bool {
        self.scanned.is_cancelled()
    }

    /// Whether it is paused itself, or with its whole queue.
    pub fn is_paused(&self) -> bool {
        self.read(GroupState::is_paused)
    }

    pub fn depth(&self) -> u64 {
        self.read(GroupState::depth)
    }

    pub fn backlog(&self) -> Backlog {
        self.read(GroupState::summary)
    }

    /// The message that retention must wait for. If it is in an open range, its age counts from its first delivery.
    pub fn oldest_unfinished(&self) -> Option<LongestWait> {
        self.read(GroupState::oldest_unfinished)
    }

    /// Lets `choose` take from the partitions with messages after their cursor, the longest waiting first. The group
    /// is locked meanwhile.
    pub fn oldest_first<T>(&self, choose: impl FnOnce(&mut dyn Iterator<Item = PartitionBacklog>) -> T) -> T {
        self.read(|state| choose(&mut state.oldest_first()))
    }

    /// How far it has come with a message, given its cursor on that partition.
    pub fn handling_of(&self, partition: PartitionId, cursor: &Cursor, offset: Offset, now: Time) -> Handling {
        if offset >= cursor.position {
            return handling_after(cursor, offset, now);
        }
        let range = self.read(|state| state.ranges().range_with(partition, offset));
        let Some(state) = range.as_ref().and_then(|keyed| keyed.range.state_of(offset)) else {
            return Handling { stage: Stage::Finished, deliveries: 0 };
        };
        let stage = match state.live_lease(now) {
            Some(_) => Stage::Leased { until: state.until },
            None if state.is_ready(now) => Stage::Waiting,
            None => Stage::Resting { until: state.until },
        };
        Handling { stage, deliveries: state.deliveries }
    }

    /// Notes messages that its promise turned away.
    pub fn count_refused(&self, messages: u64, now: Time) {
        self.change(now, |state| state.count_refused(messages));
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&GroupState) -> T) -> T {
        look(&self.guarded.lock().state)
    }

    /// The one way in which the state changes, so that pops are woken and the schedule is kept.
    pub(crate) fn change<T>(&self, now: Time, change: impl FnOnce(&mut GroupState) -> T) -> T {
        let mut guarded = self.guarded.lock();
        let result = change(&mut guarded.state);
        let wakeups = guarded.state.finish_change(now);
        if wakeups.any_partition || wakeups.everyone {
            self.notifier.notify_one();
        }
        if wakeups.everyone {
            guarded.partition_notifiers.all().for_each(|notifier| notifier.notify_one());
        }
        for name in &wakeups.named_partitions {
            if let Some(notifier) = guarded.partition_notifiers.get(name) {
                notifier.notify_one();
            }
        }
        if wakeups.partitions_added > 0 {
            self.schedule.count_added_partitions(wakeups.partitions_added);
        }
        self.update_schedule(&mut guarded);
        result
    }

    /// Called when the schedule's alarm for this group has gone off.
    pub(crate) fn wake_due(&self, now: Time) {
        self.guarded.lock().alarm = None;
        self.change(now, |state| state.wake_due(now));
    }

    /// Called for a group that was taken from the schedule's active ones. A busy group is marked again at once.
    pub(crate) fn take_reading(&self, now: Time) -> Reading {
        let mut guarded = self.guarded.lock();
        guarded.is_marked_active = guarded.state.is_busy();
        if guarded.is_marked_active {
            self.schedule.mark_active(self.id, self.queue_id);
        }
        guarded.state.take_reading(now)
    }

    /// What a parked pop waits on. A wake-up that comes before the pop waits is kept for it.
    pub(crate) fn notifier(&self, only_partition: Option<&str>) -> Arc<Notify> {
        match only_partition {
            Some(name) => self.guarded.lock().partition_notifiers.get_or_add(name.into()),
            None => self.notifier.clone(),
        }
    }

    pub(crate) fn add_standby(&self, standby: Standby) -> Ticket {
        self.guarded.lock().state.standbys_mut().add(standby)
    }

    /// Returns false if a push has taken it.
    pub(crate) fn withdraw_standby(&self, ticket: Ticket) -> bool {
        self.guarded.lock().state.standbys_mut().withdraw(ticket)
    }

    pub(crate) fn mark_scanned(&self) {
        self.scanned.cancel();
    }

    /// Returns once its backlog is known, or it has been closed.
    pub(crate) async fn scanned(&self) {
        self.closed.run_until_cancelled(self.scanned.cancelled()).await;
    }

    pub(crate) fn close(&self) {
        self.closed.cancel();
        self.schedule.mark_active(self.id, self.queue_id);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Returns once it has been deleted or replaced, or its session has ended.
    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    fn update_schedule(&self, guarded: &mut Guarded) {
        if let Some(next) = guarded.state.next_wake()
            && guarded.alarm.is_none_or(|alarm| next < alarm)
            // The schedule knows groups by id, and this one's may have passed to its successor.
            && !self.is_closed()
        {
            guarded.alarm = Some(next);
            self.schedule.set_alarm(self.id, next);
        }
        if !guarded.is_marked_active {
            guarded.is_marked_active = true;
            self.schedule.mark_active(self.id, self.queue_id);
        }
    }
}

/// For a message that the cursor has not passed.
fn handling_after(cursor: &Cursor, offset: Offset, now: Time) -> Handling {
    if let Some(own) = cursor.own_lease(offset) {
        let stage = if own.until > now { Stage::Leased { until: own.until } } else { Stage::Waiting };
        return Handling { stage, deliveries: own.deliveries };
    }
    let is_in_last_lease = offset < cursor.lease_end();
    let stage = match cursor.hold {
        _ if cursor.skips(offset) => Stage::Finished,
        Hold::Leased { until, .. } if is_in_last_lease && until > now => Stage::Leased { until },
        Hold::Resting { until } if offset == cursor.position && until > now => Stage::Resting { until },
        _ => Stage::Waiting,
    };
    Handling { stage, deliveries: cursor.times_returned(offset) + u32::from(is_in_last_lease) }
}
