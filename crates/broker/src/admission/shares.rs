//! How brokers divide a rate limit that they share. Each tells the others what it is being offered, and takes that part
//! of the limit. No push waits for another broker.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// This part of a limit is spread evenly, so that a broker which has had no pushes can take the next.
const RESERVE: f64 = 0.05;

/// A tenant, and a queue unless it is about all of them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(super) tenant: Uuid,
    pub(super) queue: Option<String>,
}

/// What one broker is being offered under a shared limit. Brokers send it to each other, so its names must stay.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(super) scope: Scope,
    pub(super) per_second: f64,
}

/// This broker's part of a limit, from 0 to 1. All figures but the last are messages a second.
pub(super) fn share(limit: f64, own_demand: f64, demand_of_peers: f64, brokers: usize) -> f64 {
    let reserve = RESERVE * limit;
    (own_demand + reserve / brokers as f64) / (own_demand + demand_of_peers + reserve)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_limit_and_follow_the_demand() {
        for demands in [[0.0, 0.0, 0.0], [500.0, 0.0, 0.0], [10.0, 90.0, 4000.0]] {
            let total: f64 = demands.iter().sum();
            let shares = demands.map(|own| share(100.0, own, total - own, 3));
            assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9 && shares.iter().all(|share| *share > 0.0));
        }
        assert!(share(100.0, 100.0, 0.0, 3) > 0.95);
        assert_eq!(share(100.0, 7.0, 0.0, 1), 1.0);
    }
}
