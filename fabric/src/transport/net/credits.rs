//! How much each peer may send without asking: packets that have not been read, and eager bytes that are unmatched.
//!
//! Every peer has a base of each, which shrinks as the job grows. The receiver lends more, from one bounded pool, to
//! the peers that use theirs up. When the pool runs low it holds back what is over a fair share, and recalls the loans
//! of idle peers. Credits go back in the header of whatever packet goes next, and in one of their own only when over
//! half are due.

use std::ops::{Index, IndexMut};

use crate::Rank;

/// What the bases of all peers add up to at most, and what is lent beyond them.
const BASES: Amount = Amount { packets: 4096, bytes: 64 << 20 };
const POOL: Amount = Amount { packets: 4096, bytes: 32 << 20 };
const MOST_BYTES: u32 = 1 << 20;
/// A limit that is half used up grows by this factor.
const GROWTH: u32 = 4;

/// Credits of both kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub packets: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy)]
enum Kind {
    Packets,
    Bytes,
}

const KINDS: [Kind; 2] = [Kind::Packets, Kind::Bytes];

impl Index<Kind> for Amount {
    type Output = u32;

    #[inline(always)]
    fn index(&self, kind: Kind) -> &u32 {
        match kind {
            Kind::Packets => &self.packets,
            Kind::Bytes => &self.bytes,
        }
    }
}

impl IndexMut<Kind> for Amount {
    #[inline(always)]
    fn index_mut(&mut self, kind: Kind) -> &mut u32 {
        match kind {
            Kind::Packets => &mut self.packets,
            Kind::Bytes => &mut self.bytes,
        }
    }
}

/// The credits between this rank and one peer.
#[derive(Default)]
pub(super) struct Credits {
    /// What this rank may still send.
    pub held: Amount,
    /// All that the peer has of this rank's: held, in use or due.
    limit: Amount,
    /// What the peer has yet to be told that it has again.
    pub due: Amount,
    /// That is worth a packet of its own.
    pub is_pressing: bool,
    is_borrower: bool,
    /// It has sent something since the last round.
    is_active: bool,
}

impl Credits {
    /// Notes that what was due has gone.
    #[inline]
    pub(super) fn settle(&mut self) {
        (self.due, self.is_pressing) = (Amount::default(), false);
    }
}

pub(super) struct Lender {
    base: Amount,
    /// The highest limit.
    pub most: Amount,
    free: Amount,
    /// The peers that have a loan, or have asked for one.
    borrowers: Vec<Rank>,
    /// One of them has had less than it wanted since the last round.
    is_short: bool,
}

impl Lender {
    pub(super) fn new(size: usize, packet_window: u32) -> Self {
        let size = size as u32;
        let most = Amount { packets: packet_window, bytes: MOST_BYTES };
        let base = Amount {
            packets: (BASES.packets / size).clamp(2, most.packets),
            bytes: (BASES.bytes / size).min(most.bytes),
        };
        Self { base, most, free: POOL, borrowers: Vec::with_capacity(256), is_short: false }
    }

    /// Those of a peer that nothing has passed to or from.
    pub(super) fn first_credits(&self) -> Credits {
        Credits { held: self.base, limit: self.base, ..Credits::default() }
    }

    /// The highest limit that anybody may have now.
    #[inline]
    fn ceiling(&self, kind: Kind) -> u32 {
        let is_scarce = self.free[kind] < POOL[kind] / 4;
        if is_scarce { self.base[kind] + POOL[kind] / self.borrowers.len().max(1) as u32 } else { self.most[kind] }
    }

    /// Notes that the peer's packets have been read, or its eager bytes matched.
    #[inline]
    pub(super) fn release(&mut self, peer: Rank, credits: &mut Credits, used: Amount) {
        credits.is_active = true;
        for kind in KINDS.into_iter().filter(|&kind| used[kind] > 0) {
            credits.due[kind] = credits.due[kind].saturating_add(used[kind]).min(credits.limit[kind]);
            if credits.is_borrower {
                self.hold_back(credits, kind, self.ceiling(kind));
            }
            if !credits.is_pressing && credits.due[kind] > credits.limit[kind] / 2 {
                credits.is_pressing = true;
                self.raise(peer, credits, kind, GROWTH * credits.limit[kind].max(1));
            }
        }
    }

    /// Lends what the peer needs to send messages that cost this much, although half of its credits are due.
    #[inline]
    pub(super) fn expect(&mut self, peer: Rank, credits: &mut Credits, cost: Amount) {
        credits.is_active = true;
        KINDS.into_iter().for_each(|kind| self.raise(peer, credits, kind, 2 * cost[kind]));
    }

    #[inline]
    fn raise(&mut self, peer: Rank, credits: &mut Credits, kind: Kind, wanted: u32) {
        let wanted = wanted.min(self.most[kind]);
        if wanted <= credits.limit[kind] {
            return;
        }
        if !std::mem::replace(&mut credits.is_borrower, true) {
            self.borrowers.push(peer);
        }
        let lent = wanted.min(self.ceiling(kind)).saturating_sub(credits.limit[kind]).min(self.free[kind]);
        self.free[kind] -= lent;
        credits.limit[kind] += lent;
        credits.due[kind] += lent;
        credits.is_pressing |= lent > 0;
        self.is_short |= credits.limit[kind] < wanted;
    }

    /// Keeps of what is due as much as the limit is over `ceiling`.
    #[inline]
    fn hold_back(&mut self, credits: &mut Credits, kind: Kind, ceiling: u32) {
        let kept = credits.limit[kind].saturating_sub(ceiling).min(credits.due[kind]);
        credits.limit[kind] -= kept;
        credits.due[kind] -= kept;
        self.free[kind] += kept;
    }

    /// Starts a round. The borrowers must each be [reviewed](Self::review), and the flag says whether the pool is short.
    pub(super) fn start_round(&mut self) -> (usize, bool) {
        (self.borrowers.len(), std::mem::take(&mut self.is_short))
    }

    pub(super) fn borrower(&self, position: usize) -> Rank {
        self.borrowers[position]
    }

    /// Whether the borrower at `position` has a loan, and has been idle for a whole round. One that has repaid is
    /// struck off, which gives the position to one from further back.
    pub(super) fn review(&mut self, position: usize, credits: &mut Credits) -> bool {
        let is_idle = !std::mem::take(&mut credits.is_active);
        if is_idle && credits.limit == self.base {
            credits.is_borrower = false;
            self.borrowers.swap_remove(position);
        }
        is_idle && credits.is_borrower
    }

    /// Takes in what the peer gives back. False if that is more than it was lent.
    pub(super) fn on_repay(&mut self, credits: &mut Credits, repaid: Amount) -> bool {
        if KINDS.into_iter().any(|kind| repaid[kind] > credits.limit[kind] - credits.due[kind]) {
            return false;
        }
        for kind in KINDS {
            // Some may have been held back meanwhile. What would leave it under the base is due to it again.
            let loan = repaid[kind].min(credits.limit[kind] - self.base[kind]);
            credits.limit[kind] -= loan;
            credits.due[kind] += repaid[kind] - loan;
            self.free[kind] += loan;
            self.hold_back(credits, kind, self.base[kind]);
            credits.is_pressing |= credits.due[kind] > credits.limit[kind] / 2;
        }
        true
    }

    /// The sender's side of a recall: gives up all that it holds over the base.
    pub(super) fn give_up(&self, credits: &mut Credits) -> Amount {
        let mut spare = Amount::default();
        for kind in KINDS {
            spare[kind] = credits.held[kind].saturating_sub(self.base[kind]);
            credits.held[kind] -= spare[kind];
        }
        spare
    }

    /// The sender's side of a header. False if that would be more than any peer is given.
    #[inline]
    pub(super) fn receive(&self, credits: &mut Credits, given: Amount) -> bool {
        let fits = KINDS.into_iter().all(|kind| given[kind] <= self.most[kind] - credits.held[kind]);
        if fits {
            KINDS.into_iter().for_each(|kind| credits.held[kind] += given[kind]);
        }
        fits
    }
}
