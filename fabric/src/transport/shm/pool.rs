//! Which slots of a sender's pool are in use, and who may take the next.
//!
//! A fragment is *ready* if its receiver will consume it on sight. Other fragments may lie in the pool for ever, so they
//! never take the last slots; ready fragments therefore always flow.
//!
//! A few *wide* slots go to whichever pairs use them, for long eager messages and for trading. Nothing waits for one.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::sync::{AtomicU64, Ordering};

const SLOTS: u32 = 32;
pub(super) const FRAGMENT_BYTES: usize = 32 << 10;
pub(super) const WIDE_SLOTS: u32 = 10;
pub(super) const WIDE_BYTES: usize = 96 << 10;
pub(super) const POOL_BYTES: usize = SLOTS as usize * FRAGMENT_BYTES + WIDE_SLOTS as usize * WIDE_BYTES;
const NARROW: u64 = (1 << SLOTS) - 1;
const WIDE: u64 = ((1 << WIDE_SLOTS) - 1) << SLOTS;
/// The slots that only ready fragments take.
const RESERVED: u32 = 8;
/// The slots in use for one peer. By the time that one is used again, it has left its reader's own cache, which makes
/// it quicker to write, but is still in the cache that they share. While other peers have some, theirs do that too.
pub(super) const WINDOW: u32 = 16;
/// The ready fragments that a peer may have even so.
const READY_ALLOWANCE: u32 = 2;
/// The wide slots that a rank trades with one peer.
pub(super) const MOST_LENT: u32 = 2;
pub(super) const MOST_SLOTS_FOR_A_PEER: usize = (WINDOW + READY_ALLOWANCE + WIDE_SLOTS + MOST_LENT) as usize;

/// A slot of this rank's pool, or of the peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Slot(u8);

impl Slot {
    pub(super) const NONE: Self = Self(u8::MAX);
    const PEERS: u8 = 0x80;

    pub(super) fn is_own(self) -> bool {
        self.0 & Self::PEERS == 0
    }

    pub(super) fn as_the_peer_names_it(self) -> Self {
        Self(self.0 ^ Self::PEERS)
    }

    fn number(self) -> u32 {
        (self.0 & !Self::PEERS).into()
    }

    pub(super) fn is_wide(self) -> bool {
        self.number() >= SLOTS
    }

    /// Its bytes in its pool, if there is such a slot.
    pub(super) fn place(self) -> Option<Range<usize>> {
        let (narrow, wide) = (self.number().min(SLOTS) as usize, self.number().saturating_sub(SLOTS) as usize);
        let start = narrow * FRAGMENT_BYTES + wide * WIDE_BYTES;
        (start < POOL_BYTES).then(|| start..start + if self.is_wide() { WIDE_BYTES } else { FRAGMENT_BYTES })
    }
}

/// The slots that a rank has read from one peer, and keeps in order to answer in. The latest is on top.
#[derive(Default)]
pub(super) struct Hand {
    slots: [Slot; 2 * MOST_LENT as usize],
    len: u8,
}

impl Hand {
    /// False if it is full.
    pub(super) fn push(&mut self, slot: Slot) -> bool {
        self.slots.get_mut(usize::from(self.len)).map(|place| (*place = slot, self.len += 1)).is_some()
    }

    pub(super) fn pop(&mut self) -> Option<Slot> {
        self.len = self.len.checked_sub(1)?;
        Some(self.slots[usize::from(self.len)])
    }
}

/// Sets of slots, a bit for each.
pub(super) struct Pool {
    used: u64,
    unready: u64,
    /// By peer. May include slots that are no longer used.
    given: Vec<u64>,
    /// The peer that last had each slot.
    holders: [usize; (SLOTS + WIDE_SLOTS) as usize],
}

impl Pool {
    pub(super) fn new(peers: usize) -> Self {
        Self { used: 0, unready: 0, given: vec![0; peers], holders: [0; _] }
    }

    fn allows(&self, peer: usize, ready: bool) -> bool {
        let (used, held) = (self.used & NARROW, self.given[peer] & self.used & NARROW);
        let in_window = held.count_ones() < if held == used { WINDOW } else { WINDOW / 2 };
        used != NARROW
            && if ready {
                in_window || (held & !self.unready).count_ones() < READY_ALLOWANCE
            } else {
                in_window && self.unready.count_ones() < SLOTS - RESERVED
            }
    }

    /// Readers set the bits of `released` as they finish with slots.
    fn reclaim(&mut self, released: &AtomicU64) {
        if released.load(Ordering::Relaxed) != 0 {
            self.used &= !released.swap(0, Ordering::Acquire);
            self.unready &= self.used;
        }
    }

    fn give(&mut self, peer: usize, among: u64) -> Slot {
        let slot = (among & !self.used).trailing_zeros();
        self.given[std::mem::replace(&mut self.holders[slot as usize], peer)] &= !(1 << slot);
        self.given[peer] |= 1 << slot;
        self.used |= 1 << slot;
        Slot(slot as u8)
    }

    /// A slot for a fragment to `peer`.
    pub(super) fn take(&mut self, peer: usize, ready: bool, released: &AtomicU64) -> Option<Slot> {
        // The fewer slots are in play, the likelier they are in the cache.
        if (self.used & NARROW).count_ones() >= WINDOW || !self.allows(peer, ready) {
            self.reclaim(released);
        }
        let slot = self.allows(peer, ready).then(|| self.give(peer, NARROW))?;
        self.unready |= u64::from(!ready) << slot.0;
        Some(slot)
    }

    /// A wide slot, if `peer` has fewer than `most`.
    pub(super) fn take_wide(&mut self, peer: usize, most: u32, released: &AtomicU64) -> Option<Slot> {
        let allows =
            |pool: &Self| pool.used & WIDE != WIDE && (pool.given[peer] & pool.used & WIDE).count_ones() < most;
        if !allows(self) {
            self.reclaim(released);
        }
        allows(self).then(|| self.give(peer, WIDE))
    }

    /// Takes back a slot of this pool that a peer has answered in.
    pub(super) fn free(&mut self, slot: Slot) {
        self.used &= !(1 << slot.number());
        self.unready &= self.used;
    }
}

/// Tells a slot's owner that its reader is done with it.
pub(super) fn release(released: &AtomicU64, slot: Slot) {
    released.fetch_or(1 << slot.number(), Ordering::Release);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn fragments_that_nobody_waits_for_leave_room_for_those_that_somebody_does() {
        let (mut pool, released) = (Pool::new(20), AtomicU64::new(0));
        let taken = (0..1000).filter_map(|turn| pool.take(turn % 20, false, &released)).count();
        assert_eq!(taken, (SLOTS - RESERVED) as usize);
        for turn in 0..1000 {
            let slot = pool.take(turn % 20, true, &released).expect("a ready fragment flows");
            assert!(usize::from(slot.0) >= taken);
            release(&released, slot);
        }
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;

    #[test]
    fn loom_a_slot_is_written_again_only_once_it_is_read_and_no_release_is_lost() {
        loom::model(|| {
            let shared = Arc::new((AtomicU64::new(0), [(); 2].map(|()| UnsafeCell::new(1))));
            let mut pool = Pool::new(1);
            while pool.take(0, false, &shared.0).is_some() {}
            let readers = [0, 1].map(|slot| {
                let shared = shared.clone();
                loom::thread::spawn(move || {
                    // SAFETY: loom checks that nothing races with this.
                    assert_eq!(shared.1[slot].with(|data| unsafe { *data }), 1);
                    release(&shared.0, Slot(slot as u8));
                })
            });
            let mut refill = || {
                let slot = pool.take(0, false, &shared.0);
                // SAFETY: loom checks that nothing races with this.
                slot.map(|slot| shared.1[usize::from(slot.0)].with_mut(|data| unsafe { *data = 2 }))
            };
            let early = refill().iter().count();
            readers.into_iter().for_each(|reader| reader.join().unwrap());
            assert_eq!(early + std::iter::from_fn(refill).count(), 2);
        });
    }
}
