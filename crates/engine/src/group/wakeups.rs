use std::sync::Arc;

/// Whom the changes so far should wake.
#[derive(Debug, Default)]
pub(crate) struct Wakeups {
    /// One of the pops that take any partition.
    pub(crate) any_partition: bool,
    /// One of the pops that wait for each of these.
    pub(crate) named_partitions: Vec<Arc<str>>,
    /// One pop of every kind, whatever it waits for.
    pub(crate) everyone: bool,
    /// The loop that bounds how many partitions are kept in memory.
    pub(crate) partitions_added: usize,
}

impl Wakeups {
    pub(super) fn without_pops(self) -> Self {
        Self { partitions_added: self.partitions_added, ..Self::default() }
    }

    pub(super) fn add_pops_of(&mut self, other: Self) {
        self.any_partition |= other.any_partition;
        self.named_partitions.extend(other.named_partitions);
    }
}
