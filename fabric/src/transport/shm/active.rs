//! Which of a rank's rings it polls: one bit for each, which a sender sets and the rank clears once the ring falls silent.
//!
//! So a poll costs what the peers that are talking do, and a ring that nobody uses is never touched.

use super::handshake;
use crate::sync::{AtomicU64, Ordering};

/// The positions of the bits that are set in the `word`th word of a set.
#[inline(always)]
pub(super) fn positions(word: usize, mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = std::num::NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(word * 64 + lowest as usize)
    })
}

/// Follows publishing a record, and [`handshake::after_publishing`]. A bit that is set is only read, by any number.
#[inline]
pub(super) fn activate(word: &AtomicU64, bit: u64) {
    if word.load(Ordering::Relaxed) & bit == 0 {
        word.fetch_or(bit, Ordering::Relaxed);
        handshake::after_publishing();
    }
}

/// Stops polling a ring, unless it has a record after all.
pub(super) fn deactivate(word: &AtomicU64, bit: u64, has_record: impl FnOnce() -> bool) {
    if word.load(Ordering::Relaxed) & bit == 0 {
        return;
    }
    word.fetch_and(!bit, Ordering::Relaxed);
    handshake::after_publishing();
    if has_record() {
        word.fetch_or(bit, Ordering::Relaxed);
    }
}

#[cfg(all(test, loom))]
mod tests {
    use loom::sync::Arc;

    use super::*;

    #[test]
    fn loom_a_ring_with_a_record_stays_active() {
        loom::model(|| {
            let shared = Arc::new((AtomicU64::new(1), AtomicU64::new(0)));
            let senders = shared.clone();
            let sender = loom::thread::spawn(move || {
                senders.1.store(1, Ordering::Release);
                handshake::after_publishing();
                activate(&senders.0, 1);
            });
            deactivate(&shared.0, 1, || shared.1.load(Ordering::Acquire) == 1);
            sender.join().unwrap();
            assert_eq!(shared.0.load(Ordering::Relaxed), 1);
        });
    }
}
