//! Timers and schedules.

use std::collections::BTreeMap;

use freshq_protocol::Time;
use uuid::Uuid;

use super::tables::{Entry, StoredTimer, Tables};
use crate::model::{
    Commit, EarlierTimer, Lane, LaneDue, Schedule, ScheduleId, Tick, Timer, TimerChange, TimerId, TimerKey, TimerKind,
    TimerName,
};
use crate::storage::types::{DuePage, DueSchedule, DueTimer, NextDue, PageLimits};

/// It is small, so that a simulation meets the ends of pages.
const DUE_PAGE: usize = 3;

impl Tables {
    pub(super) fn may_write_timers(&self, commit: &Commit) -> bool {
        let is_new = |change: &TimerChange| !matches!(change, TimerChange::SetNew(timer) if self.is_waiting(timer));
        let may_fire = |key: &TimerKey| key.due.at <= self.now && self.timers.contains_key(key);
        let may_tick = |tick: &Tick| {
            tick.due_at <= self.now && self.schedules.get(&tick.schedule).is_some_and(|one| one.next_at == tick.due_at)
        };
        commit.timer_changes.iter().all(is_new)
            && commit.fired.iter().all(may_fire)
            && commit.ticks.iter().all(may_tick)
    }

    pub(super) fn write_timers(&mut self, commit: &Commit) -> Vec<Option<EarlierTimer>> {
        for key in &commit.fired {
            self.timers.remove(key);
        }
        for tick in &commit.ticks {
            self.schedules.entry(tick.schedule).and_modify(|schedule| schedule.next_at = tick.next_at);
        }
        commit.timer_changes.iter().map(|change| self.change_timer(change)).collect()
    }

    pub(super) fn is_waiting(&self, push: &Timer) -> bool {
        !self.repeated_by(push).is_empty()
    }

    pub(super) fn lanes(&self) -> Vec<LaneDue> {
        let schedules = self.schedules.values().map(|schedule| LaneDue { lane: Lane::SCHEDULES, at: schedule.next_at });
        let mut dues = Vec::from_iter(self.timers.keys().map(|key| key.due).chain(schedules));
        dues.sort_unstable();
        dues.dedup_by_key(|due| due.lane);
        dues
    }

    pub(super) fn due_timers(&self, from: LaneDue, limits: PageLimits) -> DuePage<DueTimer> {
        let in_lane = self.timers.iter().filter(|(key, _)| key.due.lane == from.lane && key.due.at >= from.at);
        let sized = in_lane.map(|(key, StoredTimer { timer, .. })| {
            (NextDue { at: key.due.at, bytes: timer.frames.footprint() }, DueTimer { key: *key, timer: timer.clone() })
        });
        self.page_of(sized, limits)
    }

    pub(super) fn purge_timers(&mut self, tenant: Uuid, queue: &str, set_before: Time, most: usize) -> u64 {
        let staged =
            self.staged.extract_if(.., |_, staged| staged.message.tenant == tenant && staged.message.queue == queue);
        let timers = self.timers.extract_if(.., |_, StoredTimer { timer, set_at }| {
            timer.name.tenant == tenant && timer.name.queue == queue && *set_at < set_before
        });
        (staged.take(most).count() + timers.take(most).count()) as u64
    }

    pub(super) fn due_schedules(&self, limits: PageLimits) -> DuePage<DueSchedule> {
        let by_time: BTreeMap<_, _> =
            self.schedules.iter().map(|(id, one)| ((one.next_at, *id), one.clone())).collect();
        let sized = by_time
            .into_iter()
            .map(|((at, id), schedule)| (NextDue { at, bytes: schedule.payload.len() }, DueSchedule { id, schedule }));
        self.page_of(sized, limits)
    }

    pub(super) fn put_schedule(&mut self, new: &Schedule) {
        let old = self.remove_schedule(new.tenant, &new.name);
        let same_times = old.filter(|old| old.cron == new.cron && old.timezone == new.timezone);
        let next_at = same_times.map_or(new.next_at, |old| old.next_at);
        let id = ScheduleId(self.next_id());
        self.schedules.insert(id, Schedule { next_at, ..new.clone() });
        let dues = vec![LaneDue { lane: Lane::SCHEDULES, at: next_at }];
        self.journal.push(Entry::Rows {
            writer: None,
            partitions: Vec::new(),
            cursors: Vec::new(),
            ranges: Vec::new(),
            dues,
        });
    }

    pub(super) fn remove_schedule(&mut self, tenant: Uuid, name: &str) -> Option<Schedule> {
        let (&id, _) = self.schedules.iter().find(|(_, one)| one.tenant == tenant && one.name == name)?;
        self.schedules.remove(&id)
    }

    fn change_timer(&mut self, change: &TimerChange) -> Option<EarlierTimer> {
        let gives_way = change.timer().filter(|timer| timer.kind == TimerKind::DelayedPush);
        let found = match change {
            TimerChange::Cancel { name, partition } => self.timers_named(name, partition.as_deref()),
            TimerChange::Set(push) | TimerChange::SetNew(push) if gives_way.is_some() => self.repeated_by(push),
            TimerChange::Set(plain) | TimerChange::SetNew(plain) => self.replaced_by(plain),
        };
        let earlier = found.first().map(|key| &self.timers[key].timer).map(|timer| EarlierTimer {
            transaction_id: String::from_utf8_lossy(timer.frame().transaction_id).into_owned(),
            message_id: timer.message_id(),
        });
        if gives_way.is_some() && earlier.is_some() {
            return earlier;
        }
        self.timers.retain(|key, _| !found.contains(key));
        if let Some(timer) = change.timer() {
            let key = TimerKey { due: timer.due(), id: TimerId(self.next_id()) };
            self.timers.insert(key, StoredTimer { timer: Timer::clone(timer), set_at: self.now });
        }
        earlier
    }

    fn repeated_by(&self, push: &Timer) -> Vec<TimerKey> {
        let mut keys = self.timers_named(&push.name, Some(&push.partition));
        keys.retain(|key| self.timers[key].timer.frame().transaction_id == push.frame().transaction_id);
        keys
    }

    fn replaced_by(&self, plain: &Timer) -> Vec<TimerKey> {
        let mut keys = self.timers_named(&plain.name, None);
        if keys.len() > 1 {
            let is_replaced = |old: &Timer| old.kind == TimerKind::Plain || old.partition == plain.partition;
            keys.retain(|key| is_replaced(&self.timers[key].timer));
        }
        keys
    }

    fn timers_named(&self, name: &TimerName, only_partition: Option<&str>) -> Vec<TimerKey> {
        let is_wanted =
            |timer: &Timer| timer.name == *name && only_partition.is_none_or(|only| only == timer.partition);
        self.timers.iter().filter(|(_, stored)| is_wanted(&stored.timer)).map(|(key, _)| *key).collect()
    }

    fn page_of<T>(&self, in_order: impl Iterator<Item = (NextDue, T)>, limits: PageLimits) -> DuePage<T> {
        let mut page = DuePage { due: Vec::new(), next: None };
        let mut bytes = 0;
        for (size, one) in in_order {
            bytes += size.bytes;
            if size.at > self.now || bytes > limits.bytes || page.due.len() == limits.count.min(DUE_PAGE) {
                page.next = Some(size);
                break;
            }
            page.due.push(one);
        }
        page
    }
}
