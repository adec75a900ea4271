//! The store, fence and load with which two ranks make sure that at least one sees the other.
//!
//! A sleeper raises a flag and then looks for work; a sender publishes work and then looks at the flag.
//! A direct writer raises a flag and then looks at the owner's status; a failing owner does the reverse.

use crate::sync::{AtomicU32, Ordering, fence};

/// Stores `value` so that a peer's later [`after_publishing`] sees it, or this rank's later loads see the peer's.
#[inline]
pub(super) fn announce(flag: &AtomicU32, value: u32) {
    flag.store(value, Ordering::Release);
    fence(Ordering::SeqCst);
}

/// Comes between publishing work and [`take_sleeper`].
#[inline]
pub(super) fn after_publishing() {
    fence(Ordering::SeqCst);
}

/// Whether the flag's owner must be woken. Only one caller is told so for each sleep.
#[inline]
pub(super) fn take_sleeper(flag: &AtomicU32) -> bool {
    flag.load(Ordering::Relaxed) != 0 && flag.swap(0, Ordering::Acquire) != 0
}

#[cfg(all(test, loom))]
mod tests {
    use loom::sync::Arc;

    use super::*;

    #[test]
    fn loom_a_sleeper_sees_the_work_or_is_woken() {
        loom::model(|| {
            let shared = Arc::new((AtomicU32::new(0), AtomicU32::new(0)));
            let senders = shared.clone();
            let sender = loom::thread::spawn(move || {
                senders.0.store(1, Ordering::Release);
                after_publishing();
                take_sleeper(&senders.1)
            });
            announce(&shared.1, 1);
            let saw_work = shared.0.load(Ordering::Acquire) == 1;
            assert!(sender.join().unwrap() || saw_work);
        });
    }
}
