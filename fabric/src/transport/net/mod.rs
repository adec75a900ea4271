//! A network transport: ordered packets of records and bulk transfers, over any [`Endpoint`].

mod blocks;
mod credits;
mod early;
pub mod endpoint;
mod links;
mod packets;
mod parts;
mod pinning;
mod rendezvous;
mod transfers;

use std::collections::VecDeque;

use blocks::BlockPool;
use credits::Lender;
use early::Early;
use hashbrown::HashMap;
use links::Links;
pub(crate) use packets::Packet;
use packets::Unsent;
pub(crate) use parts::{Assembly, Destination};
use pinning::Pinning;
use rendezvous::Rendezvous;
use slab::Slab;
use transfers::{Stage, Transfer};

use super::Fault;
use crate::endpoint::{Access, Completion, Endpoint, EndpointError, Limits, Registration, Sleep};
use crate::engine::Deferred;
use crate::memory::{Buffered, UnexpectedBuffer};
use crate::queue::{Queues, Worklist};
use crate::{Rank, ResourceError, Span};

/// The most receives kept posted for packets from anyone.
const RING_SLOTS: usize = 64;
/// Halving a transfer costs a network little; smaller cuts cost a lot.
const STAGING_BYTES: usize = 512 << 10;

impl Fault {
    /// That of an operation with `peer`, or with none.
    fn new(peer: Option<Rank>, error: EndpointError) -> Self {
        match (peer, error) {
            (Some(peer), EndpointError::Connection(cause)) => Self::Lost(peer, cause),
            (_, EndpointError::Connection(cause) | EndpointError::Local(cause)) => Self::Local(cause),
        }
    }
}

/// What an operation on the endpoint was for.
enum Posting {
    RingSlot(u32),
    Packet { block: u32, peer: Rank },
    Transfer(u32),
    Read(u32),
}

impl Posting {
    fn pack(self) -> u64 {
        match self {
            Self::RingSlot(slot) => u64::from(slot) << 2,
            Self::Packet { block, peer } => u64::from(peer) << 32 | u64::from(block) << 2 | 1,
            Self::Transfer(transfer) => u64::from(transfer) << 2 | 2,
            Self::Read(transfer) => u64::from(transfer) << 2 | 3,
        }
    }

    fn unpack(token: u64) -> Self {
        let index = token as u32 >> 2;
        match token & 3 {
            0 => Self::RingSlot(index),
            1 => Self::Packet { block: index, peer: (token >> 32) as Rank },
            2 => Self::Transfer(index),
            _ => Self::Read(index),
        }
    }
}

/// What the engine must act on.
pub(crate) enum Event {
    /// To be passed to [`NetTransport::repost`] once read.
    Packet {
        slot: u32,
        bytes: Span,
    },
    Transferred(u32),
    /// A write that nobody was asked for.
    Stray,
    Fault(Fault),
    Nothing,
}

pub(crate) struct NetTransport {
    /// First, so that it closes before the memory below goes.
    endpoint: Box<dyn Endpoint>,
    limits: Limits,
    rank: Rank,
    job_key: u64,
    completions: Vec<Completion>,
    ring: BlockPool,
    /// Ring slots that the endpoint has yet to take.
    unposted: VecDeque<u32>,
    packets: BlockPool,
    packets_in_flight: usize,
    lender: Lender,
    links: Links,
    sealed: Queues<Unsent>,
    /// Peers with unsent packets, or pressing credits.
    unflushed: Worklist,
    /// Packets that overtook earlier ones, by source and sequence number.
    early: HashMap<(Rank, u32), Buffered>,
    early_bytes: UnexpectedBuffer,
    rendezvous: Rendezvous,
    early_cts: Early,
    pinning: Pinning,
    /// For the tags of segments.
    random: fastrand::Rng,
    staging: BlockPool,
    transfers: Slab<Transfer>,
    /// Counts polls, to tell whether the caller has waited since its last send.
    polls: u64,
}

impl NetTransport {
    pub(crate) fn new(
        mut endpoint: Box<dyn Endpoint>,
        rank: Rank,
        size: usize,
        job_key: u64,
    ) -> Result<Self, ResourceError> {
        let limits = endpoint.limits();
        // Whole elements of any reduction fit a staging block.
        let staging_bytes = STAGING_BYTES.min(limits.message_bytes) / 64 * 64;
        // The slots fill in turn, so many large ones would never be in the cache. Only tcp has such, and it keeps what
        // finds no slot until there is one.
        let ring_slots = if limits.packet_bytes > 64 << 10 { RING_SLOTS.min(2 * size) } else { RING_SLOTS };
        let mut transport = Self {
            ring: BlockPool::new(&mut *endpoint, Access::Packets, limits.packet_bytes / 8 * 8, ring_slots)?,
            packets: BlockPool::new(&mut *endpoint, Access::Packets, limits.packet_bytes / 8 * 8, 32)?,
            staging: BlockPool::new(&mut *endpoint, Access::Staging, staging_bytes, 2)?,
            endpoint,
            limits,
            rank,
            job_key,
            completions: Vec::with_capacity(64),
            unposted: (0..ring_slots as u32).collect(),
            packets_in_flight: 0,
            lender: Lender::new(size, limits.packet_window),
            links: Links::new(size),
            sealed: Queues::new(),
            unflushed: Worklist::new(size),
            early: HashMap::with_capacity(4 * RING_SLOTS),
            early_bytes: UnexpectedBuffer::new()?,
            rendezvous: Rendezvous::new(size),
            early_cts: Early::new(),
            pinning: Pinning::new(),
            random: fastrand::Rng::with_seed(job_key.rotate_left(32) ^ u64::from(rank)),
            transfers: Slab::with_capacity(512),
            polls: 1,
        };
        transport.post_ring()?;
        Ok(transport)
    }

    pub(crate) fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), ResourceError> {
        self.endpoint.add_peer(peer, address)?;
        self.links.note_known(peer);
        Ok(())
    }

    pub(crate) fn reserve(&mut self, requests: usize) {
        self.links.reserve(requests);
        self.rendezvous.reserve(requests);
        self.early_cts.reserve(requests);
        self.pinning.reserve(requests);
    }

    /// The span stays mapped until it is deregistered or the transport is dropped.
    pub(crate) fn register(&mut self, span: Span, access: Access) -> Result<Registration, ResourceError> {
        let start = span.contiguous().expect("only contiguous memory is registered");
        // SAFETY: a span outlives its operation or region, which deregisters it before it ends.
        Ok(unsafe { self.endpoint.register(start, span.len(), access) }?)
    }

    pub(crate) fn deregister(&mut self, registration: Registration) {
        self.endpoint.deregister(registration);
    }

    /// Drives the endpoint once. [`next_event`](Self::next_event) tells what came of it.
    pub(crate) fn poll(&mut self, deferred: &mut Deferred) -> Result<(), Fault> {
        self.polls += 1;
        self.post_ring().map_err(|error| Fault::new(None, error))?;
        let polled = self.endpoint.poll(&mut self.completions);
        self.completions.reverse();
        match polled {
            // Nothing says which peer's it was; the probes of a stalled wait will.
            Err(EndpointError::Connection(cause)) => {
                deferred.log(tracing::Level::DEBUG, format_args!("rank {}: a connection broke: {cause}", self.rank));
            }
            polled => polled.map_err(|error| Fault::new(None, error))?,
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let Completion { token, incoming_write, outcome } = self.completions.pop()?;
        if incoming_write {
            return Some(self.written(token).map_or(Event::Stray, |id| self.end_of_transfer(id, Ok(None))));
        }
        Some(match (Posting::unpack(token), outcome) {
            (Posting::RingSlot(slot), Ok(len)) => {
                Event::Packet { slot, bytes: self.ring.span(slot, len.min(self.ring.block_bytes())) }
            }
            // A sender that died in mid-packet, or a stranger's oversized one. Neither names a rank.
            (Posting::RingSlot(slot), Err(_)) => Event::Packet { slot, bytes: Span::EMPTY },
            (Posting::Packet { block, peer }, outcome) => {
                self.packets.give_back(block);
                self.packets_in_flight -= 1;
                self.links[peer].in_flight -= 1;
                outcome.map_or_else(|error| Event::Fault(Fault::new(Some(peer), error)), |_| Event::Nothing)
            }
            (Posting::Transfer(id), outcome) => self.end_of_transfer(id, outcome.map(Some)),
            (Posting::Read(id), outcome) => self.end_of_transfer(id, outcome.map(|_| None)),
        })
    }

    fn end_of_transfer(&mut self, id: u32, outcome: Result<Option<usize>, EndpointError>) -> Event {
        let transfer = &mut self.transfers[id as usize];
        match outcome {
            Ok(_) if transfer.stage == Stage::Out => {}
            Ok(got) => transfer.stage = Stage::Landed(got),
            Err(error) => return Event::Fault(Fault::new(Some(transfer.peer), error)),
        }
        Event::Transferred(id)
    }

    /// Whether the endpoint still has something of this rank's to deliver or to fill.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.packets_in_flight > 0 || self.transfers.len() > self.early_cts.transfers
    }

    /// Whether so much is in flight that a refusal may only mean a full queue.
    pub(crate) fn is_congested(&self) -> bool {
        self.packets_in_flight + self.transfers.len() - self.early_cts.transfers > 128
    }

    pub(crate) fn prepare_sleep(&mut self) -> Sleep {
        self.endpoint.prepare_sleep()
    }
}
