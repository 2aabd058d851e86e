//! One snapshot of a cluster's machines and queues.

#[derive(Clone, Debug, Default)]
pub struct Cluster {}

impl Cluster {
    /// A cluster of this machine alone, with one queue, for backends that have no other.
    pub fn this_machine(_queue: &str, _slots: u32, _used_slots: u32) -> Self {
        Self {}
    }
}
