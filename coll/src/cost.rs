//! The cost model: what a round of messages, a copy or a reduction takes on a layout, in microseconds.
//!
//! The figures are round numbers that serve to rank algorithms. Those for RDMA and for the links within a node
//! are assumed, not measured.

use selvedge_fabric::{BOARD_RANKS, POSTING_BYTES};
use selvedge_topo::{Domain, Layout};

/// The kind of network between nodes, which sets the cost model's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NetworkKind {
    /// Through the kernel's sockets.
    #[default]
    Tcp,
    /// InfiniBand, RoCE or Omni-Path.
    Rdma,
}

/// One level of the layout.
#[derive(Clone, Copy, Debug)]
struct LinkCost {
    /// Paid once a round.
    latency: f64,
    /// A rank's own time for each message that it sends, and the one it receives meanwhile.
    per_message: f64,
    /// A rank's own time for each byte.
    per_byte: f64,
}

/// The time that each message and byte takes of a NIC, which a node's ranks share.
#[derive(Clone, Copy, Debug)]
struct NicCost {
    per_message: f64,
    per_byte: f64,
}

const SHARED_MEMORY: LinkCost = LinkCost { latency: 0.2, per_message: 0.08, per_byte: 1.2e-4 };
const TCP: (LinkCost, NicCost) =
    (LinkCost { latency: 5.0, per_message: 6.0, per_byte: 3.5e-4 }, NicCost { per_message: 1.0, per_byte: 3.2e-4 });
const RDMA: (LinkCost, NicCost) =
    (LinkCost { latency: 1.5, per_message: 0.4, per_byte: 1e-4 }, NicCost { per_message: 0.05, per_byte: 8e-5 });
/// The time that each byte takes of the link out of a cache, a NUMA node and a package, which its ranks share.
const CROSSING_PER_BYTE: [f64; 3] = [1e-5, 3e-5, 1e-4];
/// What any message moves across those links: a line with its flag, and one that says it was read.
const MESSAGE_BYTES: f64 = 128.0;
/// What a message within a node adds if its receiver must first be given the CPU.
const PER_TURN: f64 = 0.7;
/// The scratch that an exchange should stay under on every rank.
const SCRATCH_BUDGET_BYTES: f64 = (48 << 20) as f64;
/// An exchange among more ranks has too many steps for the inline run, which is what posts.
const INLINE_RANKS: f64 = 256.0;
/// What a rank takes to post for one reader, and to read one posting.
const PER_PART: f64 = 0.01;
const PER_STEP: f64 = 0.02;
const COPY_PER_BYTE: f64 = 6e-5;
const REDUCE_PER_BYTE: f64 = 4e-5;

/// The cost model of one layout. It is the same on every rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    /// The number of ranks.
    pub ranks: f64,
    /// The number of nodes.
    pub nodes: f64,
    /// The most ranks on a node.
    pub widest: f64,
    /// The fewest ranks on a node.
    pub narrowest: f64,
    nics: f64,
    has_boards: bool,
    /// The most ranks in a cache, a NUMA node and a package, or 0 where that divides nothing.
    domains: [f64; 3],
    /// The most pairs of a local and a remote rank that should talk.
    pub connections: f64,
    /// The ranks that take turns on a CPU. On several nodes it is taken as 1, since the network costs more.
    pub crowding: f64,
    local: &'static LinkCost,
    remote: &'static LinkCost,
    nic: &'static NicCost,
}

impl Model {
    #[inline]
    pub fn new(layout: &Layout, network: NetworkKind, shm: bool, ranks_per_cpu: usize, connections: u32) -> Self {
        let widths = (0..layout.node_count()).map(|node| layout.ranks_on(node).len());
        let (narrowest, widest) = widths.fold((usize::MAX, 1), |(low, high), width| (low.min(width), high.max(width)));
        // The first node stands for all, which keeps this cheap.
        let nics = if layout.node_count() > 1 { layout.ranks_on(0) } else { &[] }
            .iter()
            .filter_map(|&rank| layout.location(rank).nic)
            .fold(0_u64, |used, nic| used | 1 << (nic % 64));
        let nics = f64::from(nics.count_ones().max(1));
        let (remote, nic) = match network {
            NetworkKind::Tcp => &TCP,
            NetworkKind::Rdma => &RDMA,
        };
        Self {
            ranks: layout.size() as f64,
            nodes: layout.node_count() as f64,
            widest: widest as f64,
            narrowest: narrowest as f64,
            nics,
            has_boards: false,
            domains: Domain::WITHIN_NODE.map(|domain| {
                let tier = layout.hierarchy().tiers().iter().find(|tier| shm && tier.crosses == Some(domain));
                tier.map_or(0.0, |tier| tier.widest_child as f64)
            }),
            connections: if connections == 0 { f64::INFINITY } else { f64::from(connections) * nics },
            crowding: if layout.node_count() == 1 && shm { ranks_per_cpu.max(1) as f64 } else { 1.0 },
            local: if shm { &SHARED_MEMORY } else { remote },
            remote,
            nic,
        }
    }

    /// The same for ranks that are a `whole_node`, if they are on one.
    pub fn with_boards(self, whole_node: bool) -> Self {
        Self {
            has_boards: whole_node && self.nodes == 1.0 && (BOARD_RANKS as f64..=INLINE_RANKS).contains(&self.ranks),
            ..self
        }
    }

    /// A round in which ranks post `written` bytes on their boards, and each reads `read` bytes, if they can.
    pub fn posting(&self, written: f64, read: f64) -> Option<f64> {
        let fits = self.has_boards && written <= POSTING_BYTES as f64;
        fits.then(|| self.local.latency + self.ranks * PER_PART + self.copy(written) + read * self.local.per_byte)
    }

    /// A round in which a rank sends `messages` within its node, of `bytes` in all, and receives as much.
    pub fn node(&self, messages: f64, bytes: f64) -> f64 {
        if messages <= 0.0 {
            return 0.0;
        }
        self.local.latency + messages * self.local.per_message + bytes * self.local.per_byte
    }

    /// What it adds if `leaving(ranks)` bytes leave each cache, NUMA node and package, given how many ranks that has.
    pub fn crossing(&self, leaving: impl Fn(f64) -> f64) -> f64 {
        let links = self.domains.into_iter().zip(CROSSING_PER_BYTE).filter(|&(ranks, _)| ranks > 0.0);
        links.map(|(ranks, per_byte)| leaving(ranks) * per_byte).sum()
    }

    /// A [`Self::node`] round in which all ranks send, to peers anywhere on their node.
    pub fn anywhere(&self, messages: f64, bytes: f64) -> f64 {
        let each = bytes + messages * MESSAGE_BYTES;
        self.node(messages, bytes) + self.crossing(|ranks| each * ranks * (1.0 - ranks / self.widest))
    }

    /// A round in which each of `senders` ranks of a node sends `messages` to other nodes, of `bytes` in all.
    pub fn network(&self, messages: f64, bytes: f64, senders: f64) -> f64 {
        if messages <= 0.0 {
            return 0.0;
        }
        let sharing = (senders / self.nics).max(1.0);
        self.remote.latency
            + messages * self.remote.per_message.max(sharing * self.nic.per_message)
            + bytes * self.remote.per_byte.max(sharing * self.nic.per_byte)
    }

    /// A round of an algorithm that ignores the layout. If there are several nodes, all its messages may cross.
    pub fn flat(&self, messages: f64, bytes: f64) -> f64 {
        if self.nodes > 1.0 { self.network(messages, bytes, self.widest) } else { self.anywhere(messages, bytes) }
    }

    /// A round in which every rank sends `block_bytes` to every other.
    pub fn all_pairs(&self, block_bytes: f64) -> f64 {
        let (near, far) = (self.widest - 1.0, self.ranks - self.widest);
        self.anywhere(near, near * block_bytes) + self.network(far, far * block_bytes, self.widest)
    }

    /// Whether a node breaks its budget if each of its ranks talks to so many `peers` on other nodes.
    pub fn over_connections(&self, peers: f64) -> Option<&'static str> {
        let pairs = self.widest * peers.min(self.ranks - self.narrowest);
        (pairs > self.connections).then_some("needs more connections than a node's budget")
    }

    /// The same, if every rank talks to every other.
    pub fn over_all_pairs(&self) -> Option<&'static str> {
        self.over_connections(self.ranks)
    }

    /// Whether a rank's scratch breaks its budget.
    pub fn over_scratch(&self, bytes: f64) -> Option<&'static str> {
        (bytes > SCRATCH_BUDGET_BYTES).then_some("needs more than 48 MiB of scratch")
    }

    /// The longest blocks that one rank should gather for a pair of nodes: it then takes no longer over their bytes
    /// than all would over their messages, and it needs at most half the budget of scratch.
    pub fn gathered_bytes(&self) -> usize {
        let blocks = ((self.nodes - 1.0) / self.narrowest).ceil().max(1.0) * self.widest * self.widest;
        let saved = self.network(self.ranks - self.widest, 0.0, self.widest);
        let by_time = saved / (blocks * (self.remote.per_byte + 3.0 * self.local.per_byte));
        let by_scratch = SCRATCH_BUDGET_BYTES / 2.0 / (3.0 * blocks + 2.0 * self.ranks);
        by_time.min(by_scratch).clamp(8.0, 4096.0) as usize
    }

    /// What one more round adds to the same messages.
    pub fn latency(&self) -> f64 {
        if self.nodes > 1.0 { self.remote.latency } else { self.local.latency }
    }

    /// The part of its time that counts for an algorithm in which a rank is at work for one part in `parts`.
    /// Where ranks outnumber CPUs, those that work have the CPUs of those that wait.
    pub fn mostly_idle(&self, parts: f64) -> f64 {
        parts.clamp(1.0, self.crowding).recip()
    }

    /// What it adds to wait for `messages` one by one, where ranks outnumber CPUs.
    pub fn turns(&self, messages: f64) -> f64 {
        if self.crowding > 1.0 { messages * PER_TURN } else { 0.0 }
    }

    /// One local copy.
    pub fn copy(&self, bytes: f64) -> f64 {
        PER_STEP + bytes * COPY_PER_BYTE
    }

    /// Reducing `bytes` of one operand into another.
    pub fn reduce(&self, bytes: f64) -> f64 {
        PER_STEP + bytes * REDUCE_PER_BYTE
    }
}

/// The rounds that it takes to reach `ranks` ranks if their number grows `radix` times a round.
pub(crate) fn rounds(ranks: usize, radix: usize) -> f64 {
    if ranks <= 1 { 0.0 } else { f64::from((ranks - 1).ilog(radix) + 1) }
}
