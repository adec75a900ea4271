//! The state of the traffic with each peer, which is made when the first packet goes to it or comes from it.

use std::ops::{Index, IndexMut};

use super::credits::{Credits, Lender};
use super::packets::Unsent;
use super::parts::Assembly;
use super::rendezvous::Segments;
use crate::Rank;
use crate::queue::Queue;

#[derive(Default)]
pub(super) struct Link {
    /// Something has gone to it or come from it.
    pub contacted: bool,
    /// A ping has gone to it ahead of the first packet, and something has come from it.
    pub greeted: bool,
    pub answered: bool,
    /// Nothing more is sent to it.
    pub abandoned: bool,
    /// The endpoint has refused a packet, and taken or brought none since.
    pub refused: bool,
    /// Full packets that wait for a credit or for the endpoint, and the one after them that still takes records.
    pub sealed: Queue,
    pub open: Option<Unsent>,
    /// Packets whose sends have not completed.
    pub in_flight: usize,
    /// The poll after which a packet last went out.
    pub flushed_after: u64,
    pub next_out: u32,
    pub next_in: u32,
    pub credits: Credits,
    pub assembly: Option<Assembly>,
    pub segments: Segments,
}

impl Link {
    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.sealed.len() + usize::from(self.open.is_some())
    }
}

pub(super) struct Links {
    /// By rank: the place in `made`, or else `u32::MAX`.
    places: Vec<u32>,
    /// By rank: its address has been given.
    known: Vec<bool>,
    made: Vec<Link>,
}

impl Links {
    pub(super) fn new(size: usize) -> Self {
        Self { places: vec![u32::MAX; size], known: vec![false; size], made: Vec::with_capacity(size.min(256)) }
    }

    pub(super) fn size(&self) -> usize {
        self.places.len()
    }

    pub(super) fn reserve(&mut self, peers: usize) {
        self.made.reserve(peers.min(self.places.len() - self.made.len()));
    }

    pub(super) fn note_known(&mut self, peer: Rank) {
        self.known[peer as usize] = true;
    }

    #[inline]
    pub(super) fn is_known(&self, peer: Rank) -> bool {
        self.known[peer as usize]
    }

    #[inline]
    pub(super) fn get(&self, peer: Rank) -> Option<&Link> {
        self.made.get(self.places[peer as usize] as usize)
    }

    #[inline]
    pub(super) fn make(&mut self, peer: Rank, lender: &Lender) -> &mut Link {
        if self.places[peer as usize] == u32::MAX {
            self.add(peer, lender);
        }
        &mut self[peer]
    }

    #[cold]
    fn add(&mut self, peer: Rank, lender: &Lender) {
        self.places[peer as usize] = self.made.len() as u32;
        self.made.push(Link { credits: lender.first_credits(), ..Link::default() });
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Link> {
        self.made.iter()
    }
}

impl Index<Rank> for Links {
    type Output = Link;

    #[inline(always)]
    fn index(&self, peer: Rank) -> &Link {
        &self.made[self.places[peer as usize] as usize]
    }
}

impl IndexMut<Rank> for Links {
    #[inline(always)]
    fn index_mut(&mut self, peer: Rank) -> &mut Link {
        &mut self.made[self.places[peer as usize] as usize]
    }
}
