//! The protocol: one rank's requests, match tables and transports, as a state machine that reads no clock and never waits.
//!
//! A message that is small and within its receiver's credits travels *eagerly*. Any other goes by *rendezvous*: an RTS
//! is matched in its place, and its transport then moves the bytes.

mod board;
mod completion;
mod deferred;
mod eager;
mod kept;
pub(crate) mod matching;
mod network;
mod progress;
mod receive;
mod request;
mod request_table;
mod requests;
mod send;
mod supervision;
mod task;

use std::sync::Arc;
use std::time::Duration;

pub use crate::transport::shm::board::Part;
pub use completion::Status;
pub(crate) use deferred::{Deferred, Errand, contain_panic};
pub use eager::Miss;
pub(crate) use eager::credits_for;
use matching::{Body, Unexpected};
pub(crate) use progress::WaitSet;
pub use receive::Claimed;
pub use request::RequestId;
pub(crate) use request::{End, Owner, Receiving, Request, Sending};
pub(crate) use requests::Requests;
pub use task::{Advance, Task, TaskContext};

use crate::endpoint::{Access, Endpoint};
use crate::health::{CallLog, Desertion, Dispute, Liveness, Shutdown, Stalls, Unmatchable};
use crate::memory::RegionEntry;
use crate::transport::net::NetTransport;
use crate::transport::shm::doorbell::Doorbell;
use crate::transport::shm::{SharedBlock, ShmConfig, ShmTransport};
use crate::transport::{Peers, Route};
use crate::{Checks, INITIAL_REQUESTS, MatchKey, Rank, ResourceError, Span, Transport};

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
    pub shm: Option<ShmConfig>,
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
            shm: None,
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
    /// Postings on this rank's board, whose messages count in `node`.
    pub postings: u64,
    /// Collectives started.
    pub collectives: u64,
    /// Time in waits that outlasted a brief spin.
    pub waited: Duration,
}

/// One rank's end of a job.
pub struct Engine {
    /// First, so that the endpoint closes before any memory goes.
    network: Option<NetTransport>,
    shm: Option<ShmTransport>,
    peers: Peers,
    requests: Requests,
    unexpected: Unexpected,

    liveness: Liveness,
    stalls: Stalls,
    calls: CallLog,
    dispute: Option<Dispute>,
    unmatchable: Unmatchable,
    desertion: Desertion,
    /// Some request may be a [watch](Self::watch).
    has_watched: bool,
    shutdown: Shutdown,

    /// The time that it was last told.
    now: Duration,
    /// How many more turns pass over a network that has nothing outstanding.
    idle_turns: u32,
    /// Inline runs since pending requests last had a turn.
    inline_runs: u32,
    /// Ranks outnumber cores.
    oversubscribed: bool,
    counters: Counters,
}

impl Engine {
    /// An engine for a simulation, which drives it itself. Programs use a [`Member`](crate::Member).
    #[cfg(feature = "sim")]
    pub fn new(config: Config) -> Result<Self, ResourceError> {
        Self::with_doorbell(config, Arc::new(Doorbell::new()?))
    }

    pub(crate) fn with_doorbell(config: Config, doorbell: Arc<Doorbell>) -> Result<Self, ResourceError> {
        let Config { rank, size, job_key, shm, endpoint, eager_bytes, describe_signature, checks } = config;
        let shm = shm.filter(|shm| shm.members.len() > 1);
        let shm = shm.map(|shm| ShmTransport::new(rank, shm, job_key, doorbell)).transpose()?;
        let network = endpoint.map(|endpoint| NetTransport::new(endpoint, rank, size, job_key)).transpose()?;
        let mut routes = vec![Route::Network; size];
        routes[rank as usize] = Route::Loopback;
        if let Some(shm) = &shm {
            (0..shm.peer_count()).for_each(|at| routes[shm.rank_of(at) as usize] = Route::Shm(at as u32));
        }
        if let (None, Some(peer)) = (&network, routes.iter().position(|&route| route == Route::Network)) {
            return Err(ResourceError(format!("no transport reaches rank {peer}")));
        }
        let mut engine = Self {
            network,
            shm,
            peers: Peers::new(rank, routes),
            requests: Requests::new()?,
            unexpected: Unexpected::new(),
            liveness: Liveness::new(size, checks),
            stalls: Stalls::new(checks, describe_signature),
            calls: CallLog::new(rank, describe_signature),
            unmatchable: Unmatchable::default(),
            dispute: None,
            desertion: Desertion::default(),
            has_watched: false,
            shutdown: Shutdown::default(),
            now: Duration::ZERO,
            idle_turns: 0,
            inline_runs: 0,
            oversubscribed: false,
            counters: Counters::default(),
        };
        engine.peers[rank].eager_bytes = eager_bytes.unwrap_or(NETWORK_EAGER_BYTES).clamp(Body::INLINE_BYTES, 64 << 10);
        for transport in [Transport::Shm, Transport::Network] {
            engine.set_eager_limit(transport, eager_bytes.unwrap_or(usize::MAX));
        }
        Ok(engine)
    }

    /// The longest message that `transport` sends without asking, if it reaches any rank.
    pub fn eager_limit(&self, transport: Transport) -> Option<usize> {
        let mut peers = (0..self.peers.len() as Rank).map(|rank| &self.peers[rank]);
        peers.find(|peer| peer.route.is(transport)).map(|peer| peer.eager_bytes)
    }

    /// Changes that, as far as the transport can. The ends of a message need not agree on it.
    pub fn set_eager_limit(&mut self, transport: Transport, len_bytes: usize) {
        let largest = match transport {
            Transport::Shm => self.shm.as_ref().map_or(0, ShmTransport::largest_payload),
            Transport::Network => self.network.as_ref().map_or(0, NetTransport::largest_payload),
        };
        for peer in self.peers.iter_mut().filter(|peer| peer.route.is(transport)) {
            peer.eager_bytes = len_bytes.max(Body::INLINE_BYTES).min(largest);
        }
    }

    /// Says where a peer's endpoint is. Until then, what is sent to it over the network waits.
    pub fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), ResourceError> {
        match &mut self.network {
            Some(transport) if self.peers[peer].route == Route::Network => transport.add_peer(peer, address),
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
        Counters { collectives: self.calls.count(), ..self.counters }
    }

    pub(crate) fn note_waited(&mut self, time: Duration) {
        self.counters.waited += time;
    }

    #[inline(always)]
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// How long a wait may last.
    #[inline(always)]
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.stalls.timeout()
    }

    /// Starts to count traffic afresh.
    pub fn forget_traffic(&mut self) {
        (self.counters.node, self.counters.network, self.counters.waited) = Default::default();
        self.shm.iter_mut().for_each(ShmTransport::forget_traffic);
    }

    /// Makes room for this many requests at once, and as many early messages, beyond those of an ordinary job.
    pub(crate) fn reserve(&mut self, requests: usize) {
        let requests = requests + INITIAL_REQUESTS / 2;
        self.requests.reserve(requests);
        self.unexpected.reserve(requests);
        self.peers.reserve(2 * requests);
        self.shm.iter_mut().for_each(|shm| shm.reserve(requests));
        self.network.iter_mut().for_each(|network| network.reserve(requests));
    }

    /// Whether `owner` may start a request. A task goes on while its rank finishes.
    #[inline]
    fn accepts(&self, owner: Owner) -> bool {
        self.is_running() && (owner != Owner::Caller || !self.requests.draining)
    }

    /// A new send or receive.
    #[inline(always)]
    fn insert(&mut self, key: MatchKey, signature: u64, span: Span, owner: Owner, receiving: Receiving) -> RequestId {
        let remote = self.network.is_some() && self.peers.get(key.peer).is_none_or(|peer| peer.route == Route::Network);
        self.requests.insert((key, signature, span), owner, receiving, remote)
    }

    /// One that [`accepts`](Self::accepts) refused.
    #[cold]
    fn refuse(&mut self, key: MatchKey, owner: Owner) -> RequestId {
        self.requests.insert_ended(key, owner, End::Closed)
    }

    #[cfg(feature = "sim")]
    pub(crate) fn shm_transport(&mut self) -> Option<&mut ShmTransport> {
        self.shm.as_mut()
    }

    /// The transport that a [`Route::Shm`] was made from.
    #[inline(always)]
    fn shm(&mut self) -> &mut ShmTransport {
        self.shm.as_mut().expect("a node route has a shared-memory transport")
    }

    /// The transport of a [`Route::Network`], until the engine is closed.
    #[inline]
    fn network(&mut self) -> &mut NetTransport {
        self.network.as_mut().expect("a network route has a network transport")
    }

    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        self.shm.as_mut().map_or(Ok(None), |transport| transport.allocate_shared(len))
    }

    /// Registers a contiguous region until it is untracked. False if there is no need.
    pub(crate) fn track(&mut self, span: Span, shared: Option<Arc<SharedBlock>>) -> Result<bool, ResourceError> {
        let Some(start) = span.contiguous().filter(|_| !span.is_empty() && !self.requests.regions.covers(span)) else {
            return Ok(false);
        };
        let registration =
            self.network.as_mut().map(|transport| transport.register(span, Access::ReadWrite)).transpose()?;
        self.requests.regions.insert(start, RegionEntry { len: span.len(), registration, shared });
        Ok(true)
    }

    pub(crate) fn untrack(&mut self, start: *mut u8) {
        let registration = self.requests.regions.remove(start).and_then(|tracked| tracked.registration);
        if let (Some(transport), Some(registration)) = (&mut self.network, registration) {
            transport.deregister(registration);
        }
    }
}
