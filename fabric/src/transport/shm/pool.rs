//! Which slots of a sender's pool are in use, and who may take the next.
//!
//! A fragment is *ready* if its receiver will consume it on sight. Other fragments may lie in the pool for ever, so they
//! never take the last slots; ready fragments therefore always flow.

use crate::sync::{AtomicU64, Ordering};

pub(super) const SLOTS: usize = u64::BITS as usize;
pub(crate) const SLOT_BYTES: usize = 32 << 10;
/// The slots that only ready fragments take.
const RESERVED: u32 = 16;
/// The slots in use for one peer. By the time that one is used again, it has left its reader's own cache, which makes
/// it quicker to write, but is still in the cache that they share.
const WINDOW: u32 = 16;
/// With several peers, their slots together do that. More would only add to the memory that each rank has mapped.
const WINDOW_AMONG_SEVERAL: u32 = 8;
/// The ready fragments that a peer may have even so.
const READY_ALLOWANCE: u32 = 2;
pub(crate) const MOST_SLOTS_FOR_A_PEER: usize = (WINDOW + READY_ALLOWANCE) as usize;

/// Sets of slots, a bit for each.
pub(super) struct Pool {
    used: u64,
    unready: u64,
    window: u32,
    /// By peer. May include slots that are no longer used.
    given: Vec<u64>,
    /// The peer that last had each slot.
    holders: [usize; SLOTS],
}

impl Pool {
    pub(super) fn new(peers: usize) -> Self {
        let window = if peers == 1 { WINDOW } else { WINDOW_AMONG_SEVERAL };
        Self { used: 0, unready: 0, window, given: vec![0; peers], holders: [0; _] }
    }

    fn allows(&self, peer: usize, ready: bool) -> bool {
        let held = self.given[peer] & self.used;
        let in_window = held.count_ones() < self.window;
        self.used != u64::MAX
            && if ready {
                in_window || (held & !self.unready).count_ones() < READY_ALLOWANCE
            } else {
                in_window && self.unready.count_ones() < SLOTS as u32 - RESERVED
            }
    }

    /// A slot for a fragment to `peer`. Receivers set the bits of `released` as they finish with slots.
    pub(super) fn take(&mut self, peer: usize, ready: bool, released: &AtomicU64) -> Option<u32> {
        // The fewer slots are in play, the likelier they are in the cache.
        let many_in_use = self.used.count_ones() >= self.window || !self.allows(peer, ready);
        if many_in_use && released.load(Ordering::Relaxed) != 0 {
            self.used &= !released.swap(0, Ordering::Acquire);
            self.unready &= self.used;
        }
        if !self.allows(peer, ready) {
            return None;
        }
        let slot = self.used.trailing_ones();
        let bit = 1 << slot;
        self.given[std::mem::replace(&mut self.holders[slot as usize], peer)] &= !bit;
        self.given[peer] |= bit;
        self.used |= bit;
        self.unready |= if ready { 0 } else { bit };
        Some(slot)
    }
}

/// Tells a slot's owner that its reader is done with it.
pub(super) fn release(released: &AtomicU64, slot: u32) {
    released.fetch_or(1 << slot, Ordering::Release);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn fragments_that_nobody_waits_for_leave_room_for_those_that_somebody_does() {
        let (mut pool, released) = (Pool::new(20), AtomicU64::new(0));
        let taken = (0..1000).filter_map(|turn| pool.take(turn % 20, false, &released)).count();
        assert_eq!(taken, SLOTS - RESERVED as usize);
        for turn in 0..1000 {
            let slot = pool.take(turn % 20, true, &released).expect("a ready fragment flows");
            assert!(slot as usize >= taken);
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
                    release(&shared.0, slot as u32);
                })
            });
            let mut refill = || {
                let slot = pool.take(0, false, &shared.0);
                // SAFETY: loom checks that nothing races with this.
                slot.map(|slot| shared.1[slot as usize].with_mut(|data| unsafe { *data = 2 }))
            };
            let early = refill().iter().count();
            readers.into_iter().for_each(|reader| reader.join().unwrap());
            assert_eq!(early + std::iter::from_fn(refill).count(), 2);
        });
    }
}
