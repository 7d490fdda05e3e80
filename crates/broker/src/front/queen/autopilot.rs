//! What a pop gets that leaves its limits to the broker, as those of Queen's clients do by default.
//!
//! When a handler fails, such a client drops the rest of its batch, and the other partitions in it stay leased until their
//! time is up. So a batch comes from one partition, unless the group has a large backlog that it is working off quickly.

use freshq_engine::PopLimits;
use freshq_protocol::Figures;

const MESSAGES: usize = 100;
const MOST_PARTITIONS: f64 = 64.0;
/// For each partition in a batch, so many messages must be waiting, and so many be completed in a second.
const DEPTH_FOR_EACH: f64 = 100.0;
const THROUGHPUT_FOR_EACH: f64 = 10.0;

pub(super) fn limits(group: Figures) -> PopLimits {
    let partitions = (group.depth as f64 / DEPTH_FOR_EACH).min(group.throughput / THROUGHPUT_FOR_EACH);
    PopLimits::new(MESSAGES, partitions.clamp(1.0, MOST_PARTITIONS) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_widens_only_for_a_large_backlog_that_is_moving() {
        let partitions = |depth, throughput| limits(Figures { depth, throughput, ..Figures::default() }).partitions();
        assert_eq!([partitions(0, 0.0), partitions(50, 1e4), partitions(100_000, 0.0)], [1; 3]);
        assert_eq!([partitions(2000, 1e4), partitions(100_000, 1e4)], [20, 64]);
    }
}
