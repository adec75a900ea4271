//! The protocol: one rank's requests, match tables and lanes, as a state machine that reads no clock and never waits.
//!
//! A message that is small and within its receiver's budget travels *eagerly*. Any other is *announced*, and its
//! bytes follow by [`pieces`] or [`direct`] on a node, and by [`rendezvous`] on a network.

mod at_once;
mod calls;
mod closing;
mod direct;
mod eager_limit;
mod failure;
mod forsaken;
mod liveness;
mod op;
mod pieces;
mod progress;
mod receive;
mod rendezvous;
mod request;
mod send;
mod stalls;
mod table;
mod task;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub use at_once::Miss;
pub use calls::Call;
pub use eager_limit::Lane;
use hashbrown::HashMap;
pub use liveness::Checks;
pub use op::OpId;
pub(crate) use progress::Bed;
pub use receive::Claimed;
pub use request::Status;
use table::OpTable;
pub use task::{Advance, Port, Task};
pub(crate) use task::{Callout, contain_panic};

use crate::bell::Bell;
use crate::endpoint::{Access, Endpoint};
use crate::matching::{Body, Posted, Unexpected};
use crate::memory::{RegionTable, Stash, Tracked};
use crate::net::NetLane;
use crate::node::{Neighbours, NodeLane, SharedBlock};
use crate::queue::{Queue, Queues, Worklist};
use crate::{Failure, INITIAL_REQUESTS, Rank, ResourceError, Span};

/// Up to these lengths a message is eager whenever its lane and its budget allow. A longer one is only if it gains.
const NODE_EAGER_BYTES: usize = 32 << 10;
const NETWORK_EAGER_BYTES: usize = 16 << 10;

/// What an engine is made of.
pub struct Config {
    /// This rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: usize,
    /// The job's random secret. Packets without it are dropped.
    pub job_key: u64,
    /// The ranks that the node lane reaches.
    pub neighbours: Option<Neighbours>,
    /// What reaches all other ranks.
    pub endpoint: Option<Box<dyn Endpoint>>,
    /// The longest message that is sent without asking, as far as each lane can.
    pub eager_bytes: Option<usize>,
    /// Puts the signature of a collective's message into words.
    pub describe_signature: fn(u64) -> String,
    /// When to give up on a peer, or speak of a wait.
    pub checks: Checks,
}

impl Config {
    /// A rank with no lanes yet.
    pub fn new(rank: Rank, size: usize, job_key: u64) -> Self {
        let describe_signature = |signature| format!("{signature:#x}");
        Self {
            rank,
            size,
            job_key,
            neighbours: None,
            endpoint: None,
            eager_bytes: None,
            describe_signature,
            checks: Checks::default(),
        }
    }
}

/// Messages that this rank has started to send, and their payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// How many.
    pub messages: u64,
    /// Their bytes, without headers.
    pub bytes: u64,
}

/// What an engine has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// To other ranks through shared memory.
    pub node: Traffic,
    /// To other ranks through the endpoint.
    pub network: Traffic,
    /// Packets that were malformed or not this job's.
    pub dropped_packets: u64,
    /// Collectives started.
    pub collectives: u64,
    /// Time in waits that outlasted a brief spin.
    pub waited: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Own,
    /// With the peer's position in the node lane.
    Node(u32),
    Network,
}

/// What a peer has said of itself, in the order that it can happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    Running,
    /// It will start nothing more.
    Finished,
    /// It takes no more traffic.
    Gone,
}

struct Peer {
    route: Route,
    presence: Presence,
    eager_bytes: usize,
    /// How much more of this rank's eager data the peer will hold unmatched.
    budget: usize,
    /// Budget to give back to the peer.
    owed: usize,
    /// Records that the lane has had no room for.
    outbox: Queue,
    pieces: pieces::PeerState,
    rendezvous: rendezvous::PeerState,
    liveness: liveness::PeerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// The job has failed, and this rank is passing on the cause.
    Failing,
    /// The lanes touch no memory any more, and every request is done.
    Closed,
}

/// Work that must be done outside the engine's lock, because it runs the caller's code.
#[derive(Default)]
pub(crate) struct Deferred {
    pub wakers: Vec<Waker>,
    pub orphans: Vec<Box<dyn Send>>,
    pub callouts: Vec<Callout>,
    /// Lines for the user.
    pub reports: Vec<String>,
}

/// One rank's end of a job.
pub struct Engine {
    /// First, so that the endpoint closes before any memory goes.
    network: Option<NetLane>,
    pub(crate) node: Option<NodeLane>,
    rank: Rank,
    peers: Vec<Peer>,
    /// What each peer's budget starts at.
    budget: usize,
    describe_signature: fn(u64) -> String,

    ops: OpTable,
    serial: u64,
    /// How many operations have ended.
    ended: u64,
    /// Operations that are not done; those of them that receive; those that need the network polled.
    pending: usize,
    receiving: usize,
    remote: usize,
    wakers: HashMap<u32, Waker>,
    /// The memory of requests that were dropped in flight.
    orphans: HashMap<u32, Box<dyn Send>>,
    deliveries: HashMap<u32, request::Delivery>,
    deferred: Deferred,

    posted: Posted,
    unexpected: Unexpected,
    stash: Stash,
    regions: RegionTable,

    outgoing: Queues<send::Outgoing>,
    /// Peers whose outbox has entries.
    backlogged: Worklist,
    /// The entries of every queue of operations.
    op_queues: Queues<OpId>,
    /// Peers with large messages under way.
    streaming: Worklist,
    pieces: pieces::State,
    direct: Queue,
    rendezvous: rendezvous::State,
    tasks: task::State,

    phase: Phase,
    failure: Option<Arc<Failure>>,
    closing: closing::State,
    liveness: liveness::State,
    pub(crate) checks: Checks,
    stalls: stalls::State,
    forsaken: forsaken::State,
    calls: calls::Log,
    /// The time of the last tick.
    now: Duration,
    turns: u32,
    /// Ranks outnumber cores.
    pub(crate) crowded: bool,
    /// Grows whenever something happens that a waiting thread may care about.
    activity: u64,
    pub(crate) counters: Counters,
}

impl Engine {
    /// An engine for ranks that drive it themselves, as in a simulation. Programs use a [`Member`](crate::Member).
    pub fn new(config: Config) -> Result<Self, ResourceError> {
        let bell = config.neighbours.is_some().then(Bell::new).transpose()?;
        Self::with_bell(config, bell.map(Arc::new))
    }

    pub(crate) fn with_bell(config: Config, bell: Option<Arc<Bell>>) -> Result<Self, ResourceError> {
        let Config { rank, size, job_key, neighbours, endpoint, eager_bytes, describe_signature, checks } = config;
        let neighbours = neighbours.filter(|neighbours| neighbours.members.len() > 1).zip(bell);
        let node = neighbours.map(|(neighbours, bell)| NodeLane::new(rank, neighbours, job_key, bell)).transpose()?;
        let network = endpoint.map(|endpoint| NetLane::new(endpoint, rank, size, job_key)).transpose()?;

        let limit = |usual: usize, largest: usize| eager_bytes.unwrap_or(usual).max(Body::INLINE_BYTES).min(largest);
        let network_eager = network.as_ref().map_or(0, |lane| limit(usize::MAX, lane.largest_payload()));
        let mut routes = vec![(Route::Network, network_eager); size];
        routes[rank as usize] = (Route::Own, limit(NETWORK_EAGER_BYTES, 64 << 10));
        if let Some(lane) = &node {
            for peer in 0..lane.peer_count() {
                let eager_bytes = limit(usize::MAX, lane.largest_payload());
                routes[lane.rank_of(peer) as usize] = (Route::Node(peer as u32), eager_bytes);
            }
        }
        if let (None, Some(peer)) = (&network, routes.iter().position(|route| route.0 == Route::Network)) {
            return Err(ResourceError(format!("no lane reaches rank {peer}")));
        }
        let node_peers = node.as_ref().map_or(0, NodeLane::peer_count);
        let budget = ((64 << 20) / size).min(1 << 20);
        let peer = |(route, eager_bytes)| Peer {
            route,
            presence: Presence::Running,
            eager_bytes,
            budget,
            owed: 0,
            outbox: Queue::default(),
            pieces: Default::default(),
            rendezvous: Default::default(),
            liveness: Default::default(),
        };
        Ok(Self {
            network,
            node,
            rank,
            peers: routes.into_iter().map(peer).collect(),
            budget,
            describe_signature,
            ops: OpTable::new(),
            serial: 0,
            ended: 0,
            pending: 0,
            receiving: 0,
            remote: 0,
            wakers: HashMap::new(),
            orphans: HashMap::new(),
            deliveries: HashMap::new(),
            deferred: Deferred { callouts: Vec::with_capacity(64), ..Deferred::default() },
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            stash: Stash::new()?,
            regions: RegionTable::default(),
            outgoing: Queues::new(),
            backlogged: Worklist::new(size),
            op_queues: Queues::new(),
            streaming: Worklist::new(size),
            pieces: pieces::State::new(node_peers),
            direct: Queue::default(),
            rendezvous: rendezvous::State::new(),
            tasks: task::State::new(),
            phase: Phase::Running,
            failure: None,
            closing: Default::default(),
            liveness: Default::default(),
            checks,
            stalls: Default::default(),
            forsaken: Default::default(),
            calls: calls::Log::new(),
            now: Duration::ZERO,
            turns: 0,
            crowded: false,
            activity: 0,
            counters: Counters::default(),
        })
    }

    /// Says where a peer's endpoint is. Until then, what is sent to it over the network waits.
    pub fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), ResourceError> {
        match &mut self.network {
            Some(lane) if self.peers[peer as usize].route == Route::Network => lane.add_peer(peer, address),
            _ => Ok(()),
        }
    }

    /// Says whether ranks outnumber cores, in which case a waiting one gives way at once, and to which `cpu` this
    /// one is bound, if to one alone.
    pub fn set_crowded(&mut self, crowded: bool, cpu: Option<u32>) {
        self.crowded = crowded;
        if let Some(lane) = &self.node {
            lane.set_cpu(cpu);
        }
    }

    /// What this rank has sent so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Starts to count traffic afresh.
    pub fn forget_traffic(&mut self) {
        (self.counters.node, self.counters.network, self.counters.waited) = Default::default();
    }

    /// Makes room for this many requests at once, and as many early messages, beyond those of an ordinary job.
    pub(crate) fn reserve(&mut self, requests: usize) {
        let requests = requests + INITIAL_REQUESTS / 2;
        self.ops.reserve(requests);
        self.posted.reserve(requests, self.ops.capacity());
        self.unexpected.reserve(requests);
        self.outgoing.reserve(2 * requests);
        self.op_queues.reserve(2 * requests);
        self.pieces.reserve(requests);
        self.tasks.reserve(requests);
    }

    /// The lane that a [`Route::Node`] was made from.
    #[inline(always)]
    fn node(&mut self) -> &mut NodeLane {
        self.node.as_mut().expect("a node route has a node lane")
    }

    /// The lane of a [`Route::Network`], until the engine is closed.
    #[inline]
    fn network(&mut self) -> &mut NetLane {
        self.network.as_mut().expect("a network route has a network lane")
    }

    #[inline]
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        &mut self.peers[rank as usize]
    }

    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        self.node.as_mut().map_or(Ok(None), |lane| lane.allocate_shared(len))
    }

    /// Registers a contiguous region until it is untracked. False if there is no need.
    pub(crate) fn track(&mut self, span: Span, shared: Option<Arc<SharedBlock>>) -> Result<bool, ResourceError> {
        let Some(start) = span.contiguous().filter(|_| !span.is_empty() && !self.regions.covers(span)) else {
            return Ok(false);
        };
        let registration = self.network.as_mut().map(|lane| lane.register(span, Access::ReadWrite)).transpose()?;
        self.regions.insert(start, Tracked { len: span.len(), registration, shared });
        Ok(true)
    }

    pub(crate) fn untrack(&mut self, start: *mut u8) {
        let registration = self.regions.remove(start).and_then(|tracked| tracked.registration);
        if let (Some(lane), Some(registration)) = (&mut self.network, registration) {
            lane.deregister(registration);
        }
    }
}
