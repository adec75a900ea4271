//! The protocol: one rank's requests, match tables and transports, as a state machine that reads no clock and never waits.
//!
//! A message that is small and within its receiver's credits travels *eagerly*. Any other is *announced*, and its
//! bytes follow by fragments or direct on a node, and by rendezvous on a network.

mod completion;
mod eager;
mod eager_limit;
pub(crate) mod matching;
mod progress;
mod receive;
pub(crate) mod request;
pub(crate) mod send;
mod table;
mod task;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub use crate::health::liveness::Checks;
pub use crate::health::mismatches::CallId;
pub use completion::Status;
pub use eager::Miss;
pub use eager_limit::Transport;
use hashbrown::HashMap;
pub(crate) use progress::WaitSet;
pub use receive::Claimed;
pub use request::RequestId;
use table::RequestTable;
pub use task::{Advance, Task, TaskContext};
pub(crate) use task::{Callout, contain_panic};

use crate::endpoint::{Access, Endpoint};
use crate::engine::matching::{Body, Posted, Unexpected};
use crate::health::{liveness, mismatches, shutdown, stalls, unmatchable};
use crate::memory::{RegionEntry, RegionTable, UnexpectedBuffer};
use crate::queue::{Queue, Queues, Worklist};
use crate::transport::net::NetTransport;
use crate::transport::shm::doorbell::Doorbell;
use crate::transport::shm::{SharedBlock, ShmConfig, ShmTransport};
use crate::transport::{net::rendezvous, shm::fragments};
use crate::{Failure, INITIAL_REQUESTS, Rank, ResourceError, Span};

/// Up to these lengths a message is eager whenever its transport and its credits allow. A longer one is only if it gains.
pub(crate) const SHM_EAGER_BYTES: usize = 32 << 10;
pub(crate) const NETWORK_EAGER_BYTES: usize = 16 << 10;

/// What an engine is made of.
pub struct Config {
    /// This rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: usize,
    /// The job's random secret. Packets without it are dropped.
    pub job_key: u64,
    /// The ranks that the shared-memory transport reaches.
    pub neighbours: Option<ShmConfig>,
    /// What reaches all other ranks.
    pub endpoint: Option<Box<dyn Endpoint>>,
    /// The longest message that is sent without asking, as far as each transport can.
    pub eager_bytes: Option<usize>,
    /// Puts the signature of a collective's message into words.
    pub describe_signature: fn(u64) -> String,
    /// When to give up on a peer, or speak of a wait.
    pub checks: Checks,
}

impl Config {
    /// A rank with no transports yet.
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
pub(crate) enum Route {
    Loopback,
    /// With the peer's position in the shared-memory transport.
    Shm(u32),
    Network,
}

/// What a peer has said of itself, in the order that it can happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    Running,
    /// It will start nothing more.
    Finished,
    /// It takes no more traffic.
    Gone,
}

pub(crate) struct Peer {
    pub(crate) route: Route,
    pub(crate) presence: Presence,
    pub(crate) eager_bytes: usize,
    /// How much more of this rank's eager data the peer will hold unmatched.
    pub(crate) credits: usize,
    /// Credit to give back to the peer.
    pub(crate) credits_due: usize,
    /// Records that the transport has had no room for.
    pub(crate) outbox: Queue,
    pub(crate) fragments: fragments::PeerState,
    pub(crate) rendezvous: rendezvous::PeerState,
    pub(crate) liveness: liveness::PeerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    /// The job has failed, and this rank is passing on the cause.
    Failing,
    /// The transports touch no memory any more, and every request is done.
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
    pub(crate) network: Option<NetTransport>,
    pub(crate) shm: Option<ShmTransport>,
    pub(crate) rank: Rank,
    pub(crate) peers: Vec<Peer>,
    /// What each peer's credits starts at.
    pub(crate) credits: usize,
    pub(crate) describe_signature: fn(u64) -> String,

    pub(crate) ops: RequestTable,
    pub(crate) serial: u64,
    /// How many operations have ended.
    pub(crate) ended: u64,
    /// Operations that are not done; those of them that receive; those that need the network polled.
    pub(crate) pending: usize,
    pub(crate) receiving: usize,
    pub(crate) remote: usize,
    pub(crate) wakers: HashMap<u32, Waker>,
    /// The memory of requests that were dropped in flight.
    pub(crate) orphans: HashMap<u32, Box<dyn Send>>,
    pub(crate) deliveries: HashMap<u32, completion::Delivery>,
    pub(crate) deferred: Deferred,

    pub(crate) posted: Posted,
    pub(crate) unexpected: Unexpected,
    pub(crate) unexpected_buffer: UnexpectedBuffer,
    pub(crate) regions: RegionTable,

    pub(crate) outgoing: Queues<send::Outgoing>,
    /// Peers whose outbox has entries.
    pub(crate) backlogged: Worklist,
    /// The entries of every queue of operations.
    pub(crate) op_queues: Queues<RequestId>,
    /// Peers with large messages under way.
    pub(crate) streaming: Worklist,
    pub(crate) fragments: fragments::State,
    pub(crate) direct: Queue,
    pub(crate) rendezvous: rendezvous::State,
    pub(crate) tasks: task::State,

    pub(crate) phase: Phase,
    pub(crate) failure: Option<Arc<Failure>>,
    pub(crate) closing: shutdown::State,
    pub(crate) liveness: liveness::State,
    pub(crate) checks: Checks,
    pub(crate) stalls: stalls::State,
    pub(crate) unmatchable: unmatchable::State,
    pub(crate) calls: mismatches::Log,
    /// The time of the last tick.
    pub(crate) now: Duration,
    pub(crate) turns: u32,
    /// Ranks outnumber cores.
    pub(crate) oversubscribed: bool,
    /// Grows whenever something happens that a waiting thread may care about.
    pub(crate) activity: u64,
    pub(crate) counters: Counters,
}

impl Engine {
    /// An engine for ranks that drive it themselves, as in a simulation. Programs use a [`Member`](crate::Member).
    pub fn new(config: Config) -> Result<Self, ResourceError> {
        let doorbell = config.neighbours.is_some().then(Doorbell::new).transpose()?;
        Self::with_doorbell(config, doorbell.map(Arc::new))
    }

    pub(crate) fn with_doorbell(config: Config, doorbell: Option<Arc<Doorbell>>) -> Result<Self, ResourceError> {
        let Config { rank, size, job_key, neighbours, endpoint, eager_bytes, describe_signature, checks } = config;
        let neighbours = neighbours.filter(|neighbours| neighbours.members.len() > 1).zip(doorbell);
        let node = neighbours
            .map(|(neighbours, doorbell)| ShmTransport::new(rank, neighbours, job_key, doorbell))
            .transpose()?;
        let network = endpoint.map(|endpoint| NetTransport::new(endpoint, rank, size, job_key)).transpose()?;

        let limit = |usual: usize, largest: usize| eager_bytes.unwrap_or(usual).max(Body::INLINE_BYTES).min(largest);
        let network_eager = network.as_ref().map_or(0, |transport| limit(usize::MAX, transport.largest_payload()));
        let mut routes = vec![(Route::Network, network_eager); size];
        routes[rank as usize] = (Route::Loopback, limit(NETWORK_EAGER_BYTES, 64 << 10));
        if let Some(transport) = &node {
            for peer in 0..transport.peer_count() {
                let eager_bytes = limit(usize::MAX, transport.largest_payload());
                routes[transport.rank_of(peer) as usize] = (Route::Shm(peer as u32), eager_bytes);
            }
        }
        if let (None, Some(peer)) = (&network, routes.iter().position(|route| route.0 == Route::Network)) {
            return Err(ResourceError(format!("no transport reaches rank {peer}")));
        }
        let node_peers = node.as_ref().map_or(0, ShmTransport::peer_count);
        let credits = ((64 << 20) / size).min(1 << 20);
        let peer = |(route, eager_bytes)| Peer {
            route,
            presence: Presence::Running,
            eager_bytes,
            credits,
            credits_due: 0,
            outbox: Queue::default(),
            fragments: Default::default(),
            rendezvous: Default::default(),
            liveness: Default::default(),
        };
        Ok(Self {
            network,
            shm: node,
            rank,
            peers: routes.into_iter().map(peer).collect(),
            credits,
            describe_signature,
            ops: RequestTable::new(),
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
            unexpected_buffer: UnexpectedBuffer::new()?,
            regions: RegionTable::default(),
            outgoing: Queues::new(),
            backlogged: Worklist::new(size),
            op_queues: Queues::new(),
            streaming: Worklist::new(size),
            fragments: fragments::State::new(node_peers),
            direct: Queue::default(),
            rendezvous: rendezvous::State::new(),
            tasks: task::State::new(),
            phase: Phase::Running,
            failure: None,
            closing: Default::default(),
            liveness: Default::default(),
            checks,
            stalls: Default::default(),
            unmatchable: Default::default(),
            calls: mismatches::Log::new(),
            now: Duration::ZERO,
            turns: 0,
            oversubscribed: false,
            activity: 0,
            counters: Counters::default(),
        })
    }

    /// Says where a peer's endpoint is. Until then, what is sent to it over the network waits.
    pub fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), ResourceError> {
        match &mut self.network {
            Some(transport) if self.peers[peer as usize].route == Route::Network => transport.add_peer(peer, address),
            _ => Ok(()),
        }
    }

    /// Says whether ranks outnumber cores, in which case a waiting one gives way at once, and to which `cpu` this
    /// one is bound, if to one alone.
    pub fn set_oversubscribed(&mut self, oversubscribed: bool, cpu: Option<u32>) {
        self.oversubscribed = oversubscribed;
        if let Some(transport) = &self.shm {
            transport.set_cpu(cpu);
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
        self.fragments.reserve(requests);
        self.tasks.reserve(requests);
    }

    /// The transport that a [`Route::Shm`] was made from.
    #[inline(always)]
    pub(crate) fn shm(&mut self) -> &mut ShmTransport {
        self.shm.as_mut().expect("a node route has a shared-memory transport")
    }

    /// The transport of a [`Route::Network`], until the engine is closed.
    #[inline]
    pub(crate) fn network(&mut self) -> &mut NetTransport {
        self.network.as_mut().expect("a network route has a network transport")
    }

    #[inline]
    pub(crate) fn peer(&mut self, rank: Rank) -> &mut Peer {
        &mut self.peers[rank as usize]
    }

    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        self.shm.as_mut().map_or(Ok(None), |transport| transport.allocate_shared(len))
    }

    /// Registers a contiguous region until it is untracked. False if there is no need.
    pub(crate) fn track(&mut self, span: Span, shared: Option<Arc<SharedBlock>>) -> Result<bool, ResourceError> {
        let Some(start) = span.contiguous().filter(|_| !span.is_empty() && !self.regions.covers(span)) else {
            return Ok(false);
        };
        let registration =
            self.network.as_mut().map(|transport| transport.register(span, Access::ReadWrite)).transpose()?;
        self.regions.insert(start, RegionEntry { len: span.len(), registration, shared });
        Ok(true)
    }

    pub(crate) fn untrack(&mut self, start: *mut u8) {
        let registration = self.regions.remove(start).and_then(|tracked| tracked.registration);
        if let (Some(transport), Some(registration)) = (&mut self.network, registration) {
            transport.deregister(registration);
        }
    }
}
