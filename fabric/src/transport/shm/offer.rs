//! Reads and writes of a buffer that its owner has offered, and may withdraw at any moment by changing its status.

use super::{RankState, handshake};
use crate::sync::{AtomicU32, Ordering, fence};

fn stands(status: &AtomicU32) -> bool {
    matches!(RankState::load(status), RankState::Running | RankState::Listening | RankState::Finished)
}

/// False if the offer was withdrawn, so that what was read is void.
pub(super) fn read(status: &AtomicU32, read: impl FnOnce()) -> bool {
    read();
    fence(Ordering::Acquire);
    stands(status)
}

/// Writes only if the offer stands. False if it was withdrawn, before or meanwhile.
pub(super) fn write(status: &AtomicU32, writing: &AtomicU32, write: impl FnOnce()) -> bool {
    handshake::announce(writing, 1);
    if stands(status) {
        write();
    }
    handshake::announce(writing, 0);
    stands(status)
}

/// Once the owner has withdrawn its offers, false is final.
pub(super) fn is_being_written(writing: &AtomicU32) -> bool {
    writing.load(Ordering::Acquire) != 0
}

#[cfg(all(test, loom))]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;

    /// The bytes are an atomic here, since a void read does race with the owner's next write.
    #[test]
    fn loom_a_read_that_counts_saw_nothing_written_after_the_withdrawal() {
        loom::model(|| {
            let shared = Arc::new((AtomicU32::new(0), AtomicU32::new(1)));
            let owners = shared.clone();
            let owner = loom::thread::spawn(move || {
                RankState::Failed.store(&owners.0);
                owners.1.store(2, Ordering::Relaxed);
            });
            let mut seen = 0;
            let counts = read(&shared.0, || seen = shared.1.load(Ordering::Relaxed));
            assert!(!counts || seen == 1);
            owner.join().unwrap();
        });
    }

    #[test]
    fn loom_no_write_lands_in_memory_that_was_taken_back() {
        loom::model(|| {
            let shared = Arc::new((AtomicU32::new(0), AtomicU32::new(0), UnsafeCell::new(0)));
            let owners = shared.clone();
            let owner = loom::thread::spawn(move || {
                RankState::Left.store(&owners.0);
                if !is_being_written(&owners.1) {
                    // SAFETY: loom checks that nothing races with this.
                    owners.2.with_mut(|data| unsafe { *data = 2 });
                }
            });
            let mut wrote = false;
            let counts = write(&shared.0, &shared.1, || {
                // SAFETY: loom checks that nothing races with this.
                shared.2.with_mut(|data| unsafe { *data = 1 });
                wrote = true;
            });
            assert!(wrote || !counts);
            owner.join().unwrap();
            assert!(!is_being_written(&shared.1));
        });
    }
}
