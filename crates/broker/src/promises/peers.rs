use std::time::{Duration, Instant};

use freshq_engine::model::{GroupId, IdMap};

use super::report::{BrokerId, GroupDecision, Report};

/// A broker that has missed three reports is gone.
const LONGEST_SILENCE: Duration = Duration::from_millis(3200);

/// The latest report of each other broker.
pub(super) struct PeerReports {
    own_id: BrokerId,
    latest: IdMap<BrokerId, Heard>,
}

struct Heard {
    at: Instant,
    report: Report,
    /// Whether a round has passed since.
    is_used: bool,
}

impl PeerReports {
    pub(super) fn new(own_id: BrokerId) -> Self {
        Self { own_id, latest: IdMap::default() }
    }

    /// Takes in reports, and returns the newest decisions among them that come from an older broker.
    pub(super) fn hear(&mut self, texts: &[String], now: Instant) -> Option<IdMap<GroupId, GroupDecision>> {
        let mut decisions = None;
        let reports = texts.iter().filter_map(|text| serde_json::from_str::<Report>(text).ok());
        for mut report in reports.filter(|report| report.broker != self.own_id) {
            decisions = report.decisions.take().filter(|_| report.broker < self.own_id).or(decisions);
            if let Some(unused) = self.latest.remove(&report.broker).filter(|last| !last.is_used) {
                report.extend_back(unused.report);
            }
            self.latest.insert(report.broker, Heard { at: now, report, is_used: false });
        }
        self.latest.retain(|_, heard| now - heard.at < LONGEST_SILENCE);
        decisions
    }

    pub(super) fn count(&self) -> usize {
        self.latest.len()
    }

    pub(super) fn is_own_the_oldest(&self) -> bool {
        self.latest.keys().all(|peer| *peer > self.own_id)
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = &Report> {
        self.latest.values().map(|heard| &heard.report)
    }

    pub(super) fn unused_reports(&self) -> impl Iterator<Item = &Report> {
        self.latest.values().filter(|heard| !heard.is_used).map(|heard| &heard.report)
    }

    /// Until then, a broker's next report adds to its last one, so that nothing in that is lost.
    pub(super) fn mark_used(&mut self) {
        self.latest.values_mut().for_each(|heard| heard.is_used = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_broker_leads_until_it_falls_silent() {
        let now = Instant::now();
        let mut peers = PeerReports::new(20);
        let from_release_1 = r#"{"broker":10,"seconds":1.0,"seen":{},"rulings":{"7":{"offered_rate":2.0}}}"#;
        let decisions = peers.hear(&[from_release_1.to_owned(), r#"{"broker":30,"rulings":{}}"#.to_owned()], now);
        assert_eq!(decisions.unwrap()[&GroupId(7)].offered_rate, 2.0);
        assert!(!peers.is_own_the_oldest());

        peers.hear(&[r#"{"broker":30}"#.to_owned()], now + LONGEST_SILENCE);
        assert!(peers.is_own_the_oldest() && peers.count() == 1);
    }
}
