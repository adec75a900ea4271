//! What a simulated NIC runs out of, and what it counts.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use crate::endpoint::{Access, EndpointError};

/// The limits of each node's NIC.
#[derive(Clone, Copy, Debug)]
pub struct Nic {
    /// How many ranks in a row share one.
    pub ranks: usize,
    /// Each pair of ranks that talk takes one at each end.
    pub queue_pairs: usize,
    /// The most completions that a rank may leave unread.
    pub completion_entries: usize,
    /// How many registrations the provider keeps for each rank after their use.
    pub cached_registrations: usize,
    /// What each rank may pin.
    pub memlock_bytes: usize,
    /// What the provider pins for itself in each rank.
    pub provider_bytes: usize,
}

impl Nic {
    /// A ConnectX-6 under `verbs;ofi_rxm`, whose two pools and completion queue are its own pinned memory.
    pub const fn connectx(ranks: usize) -> Self {
        Self {
            ranks,
            queue_pairs: 131_072,
            completion_entries: 4_194_303,
            cached_registrations: 1024,
            memlock_bytes: usize::MAX,
            provider_bytes: 38 << 20,
        }
    }
}

/// What one rank has asked of its NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Packets of records, or of credits alone, that it has sent.
    pub packets: u64,
    /// Segments that it has sent under a tag, read and written.
    pub tagged: u64,
    #[allow(missing_docs)]
    pub reads: u64,
    #[allow(missing_docs)]
    pub writes: u64,
    /// Bytes that its processor has copied: twice for a packet, which rxm copies too, and once for a staged segment.
    pub copied_bytes: u64,
    /// Registrations that missed the provider's cache.
    pub registrations: u64,
    /// Registrations asked for.
    pub registration_calls: u64,
    /// Bytes pinned now, and those of them that are the transport's or the provider's own.
    pub pinned_bytes: usize,
    #[allow(missing_docs)]
    pub transport_pinned_bytes: usize,
    /// The peers that it has a connection with.
    pub connections: usize,
}

struct Cached {
    start: usize,
    len: usize,
    users: usize,
}

/// One rank's registrations, the least recently used first.
#[derive(Default)]
pub(super) struct Cache(VecDeque<Cached>);

impl Cache {
    /// Gives the first address and the length of the entry that is used.
    pub(super) fn register(
        &mut self,
        nic: &Nic,
        counts: &mut Counts,
        (start, len): (usize, usize),
        access: Access,
    ) -> Result<(usize, usize), EndpointError> {
        counts.registration_calls += 1;
        let hit = self.0.iter().rposition(|entry| entry.start <= start && start + len <= entry.start + entry.len);
        let mut entry = match hit.and_then(|at| self.0.remove(at)) {
            Some(entry) => entry,
            None => {
                let is_short = |counts: &Counts| counts.pinned_bytes + len > nic.memlock_bytes;
                while (self.0.len() >= nic.cached_registrations || is_short(counts))
                    && let Some(unused) = self.0.iter().position(|entry| entry.users == 0)
                {
                    counts.pinned_bytes -= self.0.remove(unused).map_or(0, |entry| entry.len);
                }
                if is_short(counts) {
                    return Err(EndpointError::Local(format!(
                        "fi_mr_reg failed: RDMA pins memory, and the memlock limit here is {} KiB",
                        nic.memlock_bytes >> 10
                    )));
                }
                counts.registrations += 1;
                counts.pinned_bytes += len;
                Cached { start, len, users: 0 }
            }
        };
        counts.transport_pinned_bytes += if matches!(access, Access::Packets | Access::Staging) { len } else { 0 };
        entry.users += 1;
        let found = (entry.start, entry.len);
        self.0.push_back(entry);
        Ok(found)
    }

    pub(super) fn release(&mut self, used: (usize, usize)) {
        if let Some(entry) = self.0.iter_mut().rfind(|entry| (entry.start, entry.len) == used) {
            entry.users -= 1;
        }
    }
}

/// The pairs of ranks that have talked.
#[derive(Default)]
pub(super) struct Connections {
    pairs: HashSet<[usize; 2]>,
    /// By node.
    pub queue_pairs: HashMap<usize, usize>,
}

impl Connections {
    /// True if the connection is new.
    pub(super) fn open(&mut self, nic: &Nic, [from, to]: [usize; 2]) -> Result<bool, EndpointError> {
        let pair = [from.min(to), from.max(to)];
        if self.pairs.contains(&pair) {
            return Ok(false);
        }
        for node in pair.map(|rank| rank / nic.ranks) {
            let used = self.queue_pairs.entry(node).or_default();
            if *used == nic.queue_pairs {
                return Err(EndpointError::Local(format!(
                    "the NIC of node {node} has no more than {used} queue pairs"
                )));
            }
            *used += 1;
        }
        Ok(self.pairs.insert(pair))
    }
}
