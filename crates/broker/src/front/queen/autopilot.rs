//! What a pop gets that leaves its limits to the broker, as those of Queen's clients do by default.
//!
//! When a handler fails, such a client drops the rest of its batch, and the other partitions in it stay leased until their
//! time is up. So a batch comes from one partition, unless the group is working off a backlog that is too large for that.

use freshq_engine::PopLimits;
use freshq_protocol::Figures;

const MESSAGES: usize = 100;
const MOST_PARTITIONS: u64 = 64;

/// A wide batch is one worker's part of the backlog.
pub(super) fn limits(group: Figures) -> PopLimits {
    let is_wide = group.throughput > 0.0 && group.depth > MOST_PARTITIONS;
    let partitions = if is_wide { group.depth.div_ceil(group.workers.max(1).into()) } else { 1 };
    PopLimits::new(MESSAGES, partitions.min(MOST_PARTITIONS) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_widens_only_for_a_large_backlog_that_is_moving() {
        let partitions =
            |depth, throughput| limits(Figures { depth, throughput, workers: 8, ..Figures::default() }).partitions();
        assert_eq!([partitions(0, 0.0), partitions(50, 1e4), partitions(100_000, 0.0)], [1; 3]);
        assert_eq!([partitions(80, 0.5), partitions(100_000, 0.5)], [10, 64]);
    }
}
