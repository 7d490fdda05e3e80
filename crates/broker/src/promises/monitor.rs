//! The round that each broker makes once a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshq_freshness::{Gate, Keeper, Observation, Rates, lag_seconds};
use freshq_protocol::{Figures, GroupStatus, State};
use freshq_store::{Group, GroupId, Queue};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval_at};

use super::board::{Report, Ruling, Seen};
use crate::admission::GateTerms;
use crate::auth::DEFAULT_TENANT;
use crate::broker::Broker;
use crate::error::Result;
use crate::ledger::Reading;
use crate::world::World;

const PERIOD: Duration = Duration::from_secs(1);

/// Learns of the other brokers, and makes this one known to them.
pub(crate) async fn join(broker: &Broker, world: &World) -> freshq_store::Result<()> {
    let reports = world.store.recent_reports().await?;
    *world.follower.reports.lock() = reports;
    broker.board.hear(world, broker.id);
    let report = Report { broker: broker.id, seconds: 1.0, ..Report::default() };
    // A database that takes no writes just now must not keep a broker from starting.
    let _ = world.store.report(world.session.writer, &json!(report).to_string()).await;
    let _ = world.store.nudge(broker.id).await;
    Ok(())
}

pub(crate) async fn monitor(broker: &Broker, world: &Arc<World>) {
    let mut ticks = interval_at(tokio::time::Instant::now() + PERIOD, PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut monitor = Monitor { broker, world, watches: HashMap::default(), last_round: Instant::now() };
    loop {
        ticks.tick().await;
        if let Err(error) = monitor.round().await {
            world.stats.complain("cannot measure the groups", &error);
        }
    }
}

struct Monitor<'a> {
    broker: &'a Broker,
    world: &'a Arc<World>,
    /// Only the leader has any.
    watches: HashMap<GroupId, Watch>,
    last_round: Instant,
}

#[derive(Default)]
struct Watch {
    rates: Rates,
    keeper: Option<Keeper>,
}

impl Monitor<'_> {
    async fn round(&mut self) -> Result<()> {
        let (broker, world, board) = (self.broker, self.world, &self.broker.board);
        world.stats.take_reading();
        world.sync().await?;
        board.hear(world, broker.id);
        let vague = world.ledger.lock().books().flat_map(|book| book.take_vague()).collect();
        world.refresh(vague).await?;

        let mut report = self.own_report();
        let queues: Vec<_> = world.ledger.lock().catalog.all().cloned().collect();
        if board.is_led_by(broker.id) {
            board.rule(self.rule(&queues, &report).await?);
            report.rulings = (board.brokers() > 1).then(|| board.rulings());
        } else {
            self.watches.clear();
        }
        board.take_samples(world.now());
        broker.gatekeeper.set_gates(queues.iter().filter_map(|queue| self.gate(queue, &report)));
        if board.brokers() == 1 {
            report.seen.clear();
        }
        world.store.report(world.session.writer, &json!(report).to_string()).await?;
        world.committed.notify_one();
        Ok(())
    }

    fn own_report(&mut self) -> Report {
        let seconds = std::mem::replace(&mut self.last_round, Instant::now()).elapsed().as_secs_f64();
        let (mut consumers, mut ledger, now) =
            (self.broker.board.consumers(), self.world.ledger.lock(), self.world.now());
        ledger.drop_idle_tracks();
        let seen = ledger.books().filter_map(|book| {
            let (reading, group) = (book.meter.take(now), book.group().id);
            let consumers = consumers.remove(&group).unwrap_or_default();
            (reading != Reading::default() || !consumers.is_empty()).then_some((group, Seen { reading, consumers }))
        });
        Report { broker: self.broker.id, seconds, seen: seen.collect(), rulings: None }
    }

    /// Groups that are idle and have no promise get no ruling.
    async fn rule(&mut self, queues: &[Arc<Queue>], own: &Report) -> Result<HashMap<GroupId, Ruling>> {
        let (peers, mut rulings) = (self.broker.board.peer_reports(), HashMap::default());
        let mut watches = std::mem::take(&mut self.watches);
        let groups = queues.iter().flat_map(|queue| queue.groups.iter().map(move |group| (queue, group)));
        for (queue, group) in Vec::from_iter(groups) {
            let mut seen = Seen::default();
            for report in peers.iter().chain([own]) {
                if let Some(part) = report.seen.get(&group.id) {
                    seen.reading.add(&part.reading, own.seconds / report.seconds);
                    seen.consumers.extend(&part.consumers);
                }
            }
            // A backlog that is only partly known would pass for a recovery.
            if self.world.ledger.lock().book(group.id).is_none_or(|book| book.scans > 0) {
                rulings.extend(self.broker.board.ruling(group.id).map(|ruling| (group.id, ruling)));
                self.watches.extend(watches.remove_entry(&group.id));
                continue;
            }
            let watch = self.watches.entry(group.id).or_insert(watches.remove(&group.id).unwrap_or_default());
            let ruling = watch.observe(group, &seen, observe(self.world, group.id, &seen, own.seconds).await?);
            if ruling.verdict.as_ref().is_some_and(|verdict| verdict.state != group.promise_state) {
                self.announce(queue, group, &ruling).await;
            }
            if ruling.verdict.is_some() || ruling.figures != Figures::default() {
                rulings.insert(group.id, ruling);
            }
        }
        Ok(rulings)
    }

    /// The database lets one broker alone record a change, and that one logs it and queues its alert.
    async fn announce(&self, queue: &Queue, group: &Group, ruling: &Ruling) {
        let Some(verdict) = &ruling.verdict else { return };
        let (name, figures, promise) = (group.name.clone(), ruling.figures, group.promise);
        let mut alert = json!(GroupStatus {
            queue: queue.name.clone(),
            group: name,
            figures,
            promise,
            verdict: Some(verdict.clone())
        });
        alert["previousState"] = json!(group.promise_state);
        alert["at"] = json!(self.world.now());
        if queue.tenant != DEFAULT_TENANT {
            alert["tenant"] = json!(queue.tenant);
        }
        let alert = self.broker.config.alert_webhook.as_ref().map(|_| alert.to_string());
        let (queue, name, state, reason) = (&queue.name, &group.name, verdict.state, &verdict.reason);
        match self.world.store.announce(group.id, state, alert.as_deref()).await {
            Ok(true) if state == State::Kept => tracing::info!(queue, group = name, reason, "promise {state}"),
            Ok(true) => tracing::warn!(queue, group = name, reason, "promise {state}"),
            Ok(false) => return,
            Err(error) => return self.world.stats.complain("cannot record a promise's state", &error),
        }
        self.broker.alerts_queued.notify_one();
    }

    /// The queue's tightest gate, of which each broker takes its share of the recent demand.
    fn gate(&self, queue: &Arc<Queue>, own: &Report) -> Option<GateTerms> {
        let opted_in = queue.groups.iter().filter(|group| group.promise.is_some_and(|promise| promise.backpressure));
        let gates = opted_in.filter_map(|group| {
            let ruling = self.broker.board.ruling(group.id)?;
            Some((group.id, ruling.gate?, ruling.offered_rate))
        });
        let (group, gate, offered_rate) = gates.reduce(|a, b| if a.1.tighter(b.1) == a.1 { a } else { b })?;
        let own_rate =
            own.seen.get(&group).map_or(0.0, |seen| seen.reading.arrived + seen.reading.refused) / own.seconds;
        // A broker that was offered nothing keeps a little, for the producer that comes next.
        let (brokers, floor) = (self.broker.board.brokers() as f64, 1.0 + 0.02 * offered_rate);
        let share = if brokers == 1.0 { 1.0 } else { ((own_rate + floor) / (offered_rate + brokers * floor)).min(1.0) };
        let gate = Gate { burst: gate.burst * share, credit: gate.credit * share, rate: gate.rate * share, ..gate };
        Some(GateTerms { queue: queue.clone(), group, gate })
    }
}

async fn observe(world: &World, group: GroupId, seen: &Seen, seconds: f64) -> Result<Observation> {
    let (backlog, reading, consumers) = (world.backlog(group).await?, &seen.reading, seen.consumers.values());
    let silent_workers =
        ((reading.leased_seconds + reading.parked_seconds) / seconds).round().max(reading.pops.min(1.0).ceil());
    Ok(Observation {
        seconds,
        depth: backlog.depth as f64,
        oldest_seconds: backlog.oldest_seconds,
        arrived: reading.arrived,
        refused: reading.refused,
        completed: reading.completed,
        late: reading.late,
        busy_seconds: reading.leased_seconds + seconds * consumers.clone().map(|consumer| consumer.busy).sum::<f64>(),
        workers: consumers
            .clone()
            .fold(silent_workers as u32, |workers, consumer| workers.saturating_add(consumer.workers)),
        elastic: consumers.clone().any(|consumer| consumer.autoscale),
        runnable_partitions: reading.runnable.max(backlog.runnable),
        oldest_partition: backlog.oldest_partition,
    })
}

impl Watch {
    fn observe(&mut self, group: &Group, seen: &Seen, observation: Observation) -> Ruling {
        self.rates.observe(&observation);
        self.keeper.take_if(|_| group.promise.is_none());
        let resume = || Keeper::resume(group.promise_state);
        let judged =
            group.promise.map(|promise| self.keeper.get_or_insert_with(resume).observe(&promise, &observation));
        let (verdict, gate) = judged.unzip();
        let autoscalers = seen.consumers.iter().filter(|(_, consumer)| consumer.autoscale);
        let Observation { depth, oldest_seconds, workers, .. } = observation;
        let Rates { arrival: arrival_rate, throughput, .. } = self.rates;
        let lag_seconds = lag_seconds(depth, throughput, oldest_seconds);
        Ruling {
            figures: Figures { depth: depth as u64, oldest_seconds, lag_seconds, arrival_rate, throughput, workers },
            verdict,
            gate: gate.flatten(),
            offered_rate: (observation.arrived + observation.refused) / observation.seconds,
            fixed_workers: autoscalers
                .clone()
                .fold(workers, |rest, (_, consumer)| rest.saturating_sub(consumer.workers)),
            autoscalers: autoscalers.map(|(id, _)| *id).collect(),
        }
    }
}
