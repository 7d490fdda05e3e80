//! What a history must not show.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

pub(super) const LEASE: Duration = Duration::from_secs(2);
/// A broker counts a delay from its estimate of the database's time, which may lag by what a reply takes.
const CLOCK_ERROR: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ended {
    Ok,
    Failed,
    Unknown,
}

/// When a call was made and when it returned, since the start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span(pub(super) Duration, pub(super) Duration);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Item {
    pub(super) id: String,
    pub(super) partition: String,
    pub(super) payload: String,
}

#[derive(Clone, Debug)]
pub(super) struct Push {
    pub(super) span: Span,
    pub(super) item: Item,
    /// Zero unless it was delayed.
    pub(super) delay: Duration,
    pub(super) ended: Ended,
}

/// One partition's part of a pop.
#[derive(Clone, Debug)]
pub(super) struct Delivery {
    pub(super) span: Span,
    pub(super) group: &'static str,
    pub(super) lease: String,
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) span: Span,
    pub(super) group: &'static str,
    pub(super) lease: String,
    pub(super) id: String,
    pub(super) completes: bool,
    pub(super) ended: Ended,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub(super) is_unordered: bool,
    pub(super) groups: Vec<&'static str>,
    pub(super) pushes: Vec<Push>,
    pub(super) deliveries: Vec<Delivery>,
    pub(super) answers: Vec<Answer>,
    /// What a new group reads at the end.
    pub(super) log: Vec<Item>,
    /// The ids that the group `relay` pushed on, in the transactions that completed them.
    pub(super) relayed: Vec<String>,
    pub(super) dead_letters: HashSet<(String, String)>,
}

impl History {
    /// Each kind of fault, with the id that shows it.
    pub(super) fn faults(&self) -> BTreeSet<(&'static str, String)> {
        let mut faults = BTreeSet::new();
        let mut expect = |holds: bool, kind, id: &str| _ = holds || faults.insert((kind, id.to_owned()));
        let mut places = HashMap::new();
        let mut lengths = HashMap::<_, usize>::new();
        for item in &self.log {
            let place = *lengths.entry(&item.partition).and_modify(|length| *length += 1).or_default();
            expect(places.insert(&item.id, place).is_none(), "stored twice", &item.id);
        }
        self.check_pushes(&places, &mut expect);
        self.check_deliveries(&places, &mut expect);
        self.check_delays(&mut expect);
        self.check_endings(&mut expect);
        faults
    }

    fn check_pushes(&self, places: &HashMap<&String, usize>, expect: &mut impl FnMut(bool, &'static str, &str)) {
        let possible = self.pushes.iter().filter(|push| push.ended != Ended::Failed);
        let sent: HashMap<_, _> = possible.map(|push| (&push.item.id, &push.item)).collect();
        for item in self.log.iter().chain(self.deliveries.iter().flat_map(|delivery| &delivery.items)) {
            expect(sent.contains_key(&item.id), "refused yet delivered", &item.id);
            expect(sent.get(&item.id).is_none_or(|sent| *sent == item), "altered", &item.id);
        }
        let mut confirmed = HashMap::new();
        let mut first_sent = HashMap::new();
        for Push { span, item, delay, ended } in &self.pushes {
            first_sent.entry(&item.id).or_insert(span.0);
            if *ended == Ended::Ok {
                expect(places.contains_key(&item.id), "lost", &item.id);
                // A delayed one enters its partition at some time after that.
                confirmed.entry(&item.id).or_insert(if delay.is_zero() { span.1 } else { Duration::MAX });
            }
        }
        // Nothing stands before a message that was confirmed before it was first sent.
        let mut latest = HashMap::new();
        for item in &self.log {
            let latest: &mut Duration = latest.entry(&item.partition).or_default();
            expect(confirmed.get(&item.id).is_none_or(|at| *at >= *latest), "reordered", &item.id);
            *latest = (*latest).max(first_sent.get(&item.id).copied().unwrap_or_default());
        }
    }

    fn check_deliveries(&self, places: &HashMap<&String, usize>, expect: &mut impl FnMut(bool, &'static str, &str)) {
        let mut completed = HashMap::new();
        let mut answered = HashMap::new();
        for answer in &self.answers {
            answered.entry((&answer.lease, &answer.id)).or_insert(answer.span.0);
            if answer.completes && answer.ended == Ended::Ok {
                completed.entry((answer.group, &answer.id)).or_insert(answer.span.1);
            }
        }
        // For each cursor or unordered message, when each recent lease was certainly held.
        let mut held = HashMap::<_, Vec<Span>>::new();
        for Delivery { span, group, lease, items } in &self.deliveries {
            for Item { id, .. } in items {
                expect(completed.get(&(*group, id)).is_none_or(|at| *at > span.0), "redelivered after its ack", id);
            }
            // Without order, each message is leased by itself.
            for leased in items.chunks(if self.is_unordered { 1 } else { items.len() }) {
                for [a, b] in leased.array_windows() {
                    expect(places.get(&a.id).map(|place| place + 1) == places.get(&b.id).copied(), "reordered", &b.id);
                }
                let answers = leased.iter().filter_map(|item| answered.get(&(lease, &item.id)));
                let given_up = answers.fold(span.0 + LEASE, |a, b| a.min(*b));
                let Item { id, partition, .. } = &leased[0];
                let others = held.entry((group, if self.is_unordered { id } else { partition })).or_default();
                others.retain(|other| other.1 + LEASE > span.1);
                expect(!others.iter().any(|other| other.0 < span.1 && span.1 < other.1), "two live leases", id);
                others.push(Span(span.1, given_up));
            }
        }
    }

    fn check_delays(&self, expect: &mut impl FnMut(bool, &'static str, &str)) {
        let mut due = HashMap::new();
        for Push { span, item, delay, .. } in &self.pushes {
            due.entry(&item.id).or_insert((span.0 + *delay).saturating_sub(CLOCK_ERROR));
        }
        for Delivery { span, items, .. } in &self.deliveries {
            for Item { id, .. } in items {
                expect(due.get(id).is_none_or(|due| *due <= span.1), "early", id);
            }
        }
    }

    fn check_endings(&self, expect: &mut impl FnMut(bool, &'static str, &str)) {
        let read: HashSet<_> =
            self.deliveries.iter().flat_map(|d| d.items.iter().map(|item| (d.group, &item.id))).collect();
        let completions = self.answers.iter().filter(|answer| answer.completes && answer.ended != Ended::Failed);
        let completed: HashSet<_> = completions.map(|answer| (answer.group, &answer.id)).collect();
        let mut relayed = HashMap::<_, usize>::new();
        self.relayed.iter().for_each(|id| *relayed.entry(id).or_default() += 1);
        for (Item { id, .. }, group) in
            self.log.iter().flat_map(|item| self.groups.iter().map(move |group| (item, *group)))
        {
            let is_dead = self.dead_letters.contains(&(group.to_owned(), id.clone()));
            expect(read.contains(&(group, id)), "unread", id);
            expect(is_dead || completed.contains(&(group, id)), "neither completed nor dead-lettered", id);
            expect(
                group != "relay" || relayed.get(id).copied().unwrap_or(0) == usize::from(!is_dead),
                "torn transaction",
                id,
            );
        }
    }
}

#[test]
fn each_planted_fault_is_found() {
    let at = |from: u64, to: u64| Span(Duration::from_millis(from), Duration::from_millis(to));
    let log: Vec<_> = ["a", "b"].map(|id| Item { id: id.into(), partition: "p".into(), payload: id.into() }).into();
    let answer = |item: &Item| Answer {
        span: at(50, 60),
        group: "relay",
        lease: "l".into(),
        id: item.id.clone(),
        completes: true,
        ended: Ended::Ok,
    };
    let sound = History {
        is_unordered: false,
        groups: vec!["relay"],
        pushes: (0..)
            .zip(&log)
            .map(|(n, item)| Push {
                span: at(10 * n, 10 * n + 5),
                item: item.clone(),
                delay: Duration::ZERO,
                ended: Ended::Ok,
            })
            .collect(),
        deliveries: vec![Delivery { span: at(20, 30), group: "relay", lease: "l".into(), items: log.clone() }],
        answers: log.iter().map(answer).collect(),
        relayed: vec!["a".into(), "b".into()],
        dead_letters: HashSet::new(),
        log,
    };
    assert!(sound.faults().is_empty());
    let finds = |kind: &str, plant: &dyn Fn(&mut History)| {
        let mut history = sound.clone();
        plant(&mut history);
        assert!(history.faults().iter().any(|fault| fault.0 == kind), "{kind}: {:?}", history.faults());
    };
    let again = |span| Delivery { span, lease: "m".into(), ..sound.deliveries[0].clone() };
    finds("lost", &|history| _ = history.log.pop());
    finds("stored twice", &|history| history.log.push(sound.log[0].clone()));
    finds("reordered", &|history| history.log.reverse());
    finds("reordered", &|history| history.deliveries[0].items.reverse());
    finds("altered", &|history| history.deliveries[0].items[0].payload.clear());
    finds("refused yet delivered", &|history| history.pushes[0].ended = Ended::Failed);
    finds("two live leases", &|history| history.deliveries.push(again(at(35, 40))));
    finds("two live leases", &|history| {
        history.is_unordered = true;
        history.deliveries.push(Delivery { items: sound.log[1..].to_vec(), ..again(at(35, 40)) });
    });
    finds("early", &|history| history.pushes[0].delay = Duration::from_millis(100));
    finds("redelivered after its ack", &|history| history.deliveries.push(again(at(70, 80))));
    finds("torn transaction", &|history| _ = history.relayed.pop());
    finds("unread", &|history| _ = history.deliveries[0].items.pop());
    finds("neither completed nor dead-lettered", &|history| _ = history.answers.pop());
}
