//! What both transports and the engine know of each rank: the way to it, its eager credits and its outbox.

use std::ops::{Index, IndexMut};

use crate::queue::{Queue, Queues, Worklist};
use crate::wire::Record;
use crate::{Rank, RequestId};

/// One of the two ways to another rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Shared memory.
    Shm,
    /// libfabric.
    Network,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Loopback,
    /// With the peer's position in the shared-memory transport.
    Shm(u32),
    Network,
}

impl Route {
    pub(crate) fn is(self, transport: Transport) -> bool {
        matches!((transport, self), (Transport::Shm, Self::Shm(_)) | (Transport::Network, Self::Network))
    }
}

/// What a peer has said of itself, in the order that it can happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    Running,
    /// It will start nothing more, but a receive that it [detached](crate::Engine::detach) is still posted.
    Listening,
    /// It will start nothing more.
    Finished,
    /// It takes no more traffic.
    Gone,
}

/// An entry of an outbox.
#[derive(Clone, Copy)]
pub(crate) enum Outgoing {
    /// A message, to go eagerly or as an RTS, as the credits then allow.
    Message(RequestId),
    /// The answer to a fetch.
    Data {
        sender: RequestId,
        receiver: RequestId,
        len: usize,
    },
    /// The answer to a question, as things stand when there is room for it.
    Answer {
        about: RequestId,
        context: u64,
        tag: u64,
        following: bool,
    },
    Control(Record),
}

pub(crate) struct Peer {
    pub route: Route,
    presence: Presence,
    pub eager_bytes: usize,
    /// How much more of this rank's eager data the peer will hold unmatched.
    pub credits: usize,
    pub credits_due: usize,
    /// Records that the transport has had no room for.
    outbox: Queue,
}

impl Peer {
    #[inline(always)]
    pub(crate) fn presence(&self) -> Presence {
        self.presence
    }

    #[inline(always)]
    pub(crate) fn is_backlogged(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Whether a record may go to the transport now, without overtaking another.
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.outbox.is_empty() && self.presence != Presence::Gone
    }
}

pub(crate) struct Peers {
    own: Rank,
    all: Vec<Peer>,
    full_credits: usize,
    outgoing: Queues<Outgoing>,
    backlogged: Worklist,
    departures: u64,
}

impl Peers {
    pub(crate) fn new(own: Rank, routes: Vec<Route>) -> Self {
        let (credits, backlogged) = (((64 << 20) / routes.len()).min(1 << 20), Worklist::new(routes.len()));
        let (presence, eager_bytes, credits_due) = (Presence::Running, 0, 0);
        let peer = |route| Peer { route, presence, eager_bytes, credits, credits_due, outbox: Queue::default() };
        let all = routes.into_iter().map(peer).collect();
        Self { own, all, full_credits: credits, outgoing: Queues::new(), backlogged, departures: 0 }
    }

    pub(crate) fn reserve(&mut self, records: usize) {
        self.outgoing.reserve(records);
    }

    /// This rank.
    #[inline(always)]
    pub(crate) fn own(&self) -> Rank {
        self.own
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// `None` for the wildcard.
    #[inline(always)]
    pub(crate) fn get(&self, rank: Rank) -> Option<&Peer> {
        self.all.get(rank as usize)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.all.iter_mut()
    }

    /// What each peer's credits start at.
    #[inline(always)]
    pub(crate) fn full_credits(&self) -> usize {
        self.full_credits
    }

    pub(crate) fn note_presence(&mut self, rank: Rank, presence: Presence) {
        self.departures += u64::from(presence > self[rank].presence);
        self[rank].presence = self[rank].presence.max(presence);
    }

    /// Grows whenever a peer finishes or goes.
    #[inline]
    pub(crate) fn departures(&self) -> u64 {
        self.departures
    }

    /// Sends `outgoing` at a later turn, after all that was said to `rank` before.
    pub(crate) fn queue(&mut self, rank: Rank, outgoing: Outgoing) {
        self.outgoing.push(&mut self.all[rank as usize].outbox, outgoing);
        self.backlogged.add(rank);
    }

    pub(crate) fn queue_record(&mut self, rank: Rank, record: Record) {
        self.queue(rank, Outgoing::Control(record));
    }

    /// How many outboxes have entries.
    #[inline(always)]
    pub(crate) fn backlogged(&self) -> usize {
        self.backlogged.len()
    }

    /// The peer at `position` among those, and its first entry.
    pub(crate) fn next_outgoing(&self, position: usize) -> (Rank, Outgoing) {
        let rank = self.backlogged.get(position);
        (rank, self.outgoing.front(&self[rank].outbox).expect("a listed outbox has an entry"))
    }

    /// Removes that entry. False if it was the last, which gives the position to a peer from further back.
    pub(crate) fn pop_outgoing(&mut self, position: usize) -> bool {
        let outbox = &mut self.all[self.backlogged.get(position) as usize].outbox;
        self.outgoing.pop(outbox);
        !outbox.is_empty() || (self.backlogged.take(position), false).1
    }
}

impl Index<Rank> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, rank: Rank) -> &Peer {
        &self.all[rank as usize]
    }
}

impl IndexMut<Rank> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, rank: Rank) -> &mut Peer {
        &mut self.all[rank as usize]
    }
}
