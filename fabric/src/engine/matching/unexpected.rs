//! The messages that wait for a receive.

use slab::Slab;

use super::MatchKey;
use super::chains::Chains;
use crate::Rank;
use crate::memory::Buffered;
use crate::wire::{Envelope, Rts};

/// Where the bytes of a waiting message are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    Inline([u8; Body::INLINE_BYTES]),
    Buffered(Buffered),
    WithSender(Rts),
    /// A receive had matched it, and was dropped.
    Kept(u32),
}

impl Body {
    /// A message this short takes no more room than its announcement would.
    pub(crate) const INLINE_BYTES: usize = 16;
}

/// A message that has arrived, or been announced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub source: Rank,
    pub envelope: Envelope,
    pub body: Body,
    /// From [`Unexpected::next_order`].
    pub order: u64,
}

impl Arrival {
    #[inline]
    pub(crate) fn key(&self) -> MatchKey {
        MatchKey { context: self.envelope.context, tag: self.envelope.tag, peer: self.source }
    }
}

pub(crate) struct Unexpected {
    arrivals: Slab<Arrival>,
    arrived: u64,
    /// How many of them are collectives'.
    signed: usize,
    /// By class of key. A wildcard's are built when it is first used.
    chains: [Option<Chains>; MatchKey::CLASSES],
}

impl Unexpected {
    pub(crate) fn new() -> Self {
        let mut table =
            Self { arrivals: Slab::new(), arrived: 0, signed: 0, chains: [Some(Chains::default()), None, None, None] };
        table.reserve(crate::INITIAL_REQUESTS);
        table
    }

    pub(crate) fn reserve(&mut self, messages: usize) {
        self.arrivals.reserve(messages);
        for chains in self.chains.iter_mut().flatten() {
            chains.reserve(messages, self.arrivals.capacity());
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }

    /// A new message's place in the order of arrival, whether or not it is expected.
    #[inline(always)]
    pub(crate) fn next_order(&mut self) -> u64 {
        self.arrived += 1;
        self.arrived
    }

    pub(crate) fn push(&mut self, arrival: Arrival) {
        self.signed += usize::from(arrival.envelope.signature != 0);
        let id = self.arrivals.insert(arrival) as u32;
        for (class, chains) in self.chains.iter_mut().enumerate() {
            if let Some(chains) = chains {
                let key_of = |id| self.arrivals[id as usize].key().widened(class);
                chains.insert(id, key_of, |other| self.arrivals[other as usize].order < arrival.order);
            }
        }
    }

    /// The messages of collectives.
    pub(crate) fn signed(&self) -> impl Iterator<Item = Arrival> {
        let all = self.arrivals.iter().map(|(_, &arrival)| arrival);
        all.filter(|arrival| arrival.envelope.signature != 0).take(self.signed)
    }

    pub(crate) fn oldest_and_count(&self) -> Option<(Arrival, usize)> {
        self.arrivals.iter().min_by_key(|(_, entry)| entry.order).map(|(_, &entry)| (entry, self.arrivals.len()))
    }

    /// Starts to keep the chains that `wanted` needs.
    pub(crate) fn prepare(&mut self, wanted: MatchKey) {
        let class = wanted.class();
        self.chains[class].get_or_insert_with(|| {
            let mut ids: Vec<u32> = self.arrivals.iter().map(|(id, _)| id as u32).collect();
            ids.sort_unstable_by_key(|&id| self.arrivals[id as usize].order);
            let key_of = |id| self.arrivals[id as usize].key().widened(class);
            let mut chains = Chains::default();
            chains.reserve(crate::INITIAL_REQUESTS, self.arrivals.capacity());
            ids.into_iter().for_each(|id| chains.insert(id, key_of, |_| true));
            chains
        });
    }

    #[inline]
    fn oldest(&mut self, wanted: MatchKey) -> Option<u32> {
        if self.arrivals.is_empty() {
            return None;
        }
        self.prepare(wanted);
        let class = wanted.class();
        self.chains[class].as_ref()?.oldest(wanted, |id| self.arrivals[id as usize].key().widened(class))
    }

    /// The oldest message that `wanted` matches.
    pub(crate) fn peek(&mut self, wanted: MatchKey) -> Option<Arrival> {
        self.oldest(wanted).map(|id| self.arrivals[id as usize])
    }

    /// Removes the oldest message that `wanted` matches.
    #[inline]
    pub(crate) fn take(&mut self, wanted: MatchKey) -> Option<Arrival> {
        let id = self.oldest(wanted)?;
        let arrival = self.arrivals.remove(id as usize);
        self.signed -= usize::from(arrival.envelope.signature != 0);
        for (class, chains) in self.chains.iter_mut().enumerate() {
            if let Some(chains) = chains {
                chains.remove(arrival.key().widened(class), id);
            }
        }
        Some(arrival)
    }
}
