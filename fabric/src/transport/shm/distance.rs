//! Tells whether a peer's core is *far*: whether a line comes about as soon from memory as from its cache.
//!
//! A topology does not say, least of all in a virtual machine, where it also changes. So now and then the sender
//! writes a spare line before a large record, and the receiver times its load and tells the sender its verdict.

use super::segment::Channel;
use crate::sync::Ordering;
use crate::transport::shm::copy::load_ticks;

/// Both ends count the large records, and one in this many carries a probe.
const PROBE_EVERY: u32 = 16;
/// The verdict changes when this many more probes have spoken against it than for it.
const MOST_DOUBTS: u8 = 3;

#[derive(Default)]
pub(super) struct Gauge {
    sent: u32,
    received: u32,
    far: bool,
    doubts: u8,
}

impl Gauge {
    /// Before publishing a large record.
    #[inline]
    pub(super) fn before_sending(&mut self, outbound: &Channel) {
        self.sent = self.sent.wrapping_add(1);
        if self.sent.is_multiple_of(PROBE_EVERY) {
            outbound.probe.store(self.sent.into(), Ordering::Relaxed);
        }
    }

    /// After reading one.
    #[inline]
    pub(super) fn after_receiving(&mut self, inbound: &Channel, memory_ticks: u64) {
        self.received = self.received.wrapping_add(1);
        if self.received.is_multiple_of(PROBE_EVERY) && self.weigh(load_ticks(&inbound.probe), memory_ticks) {
            inbound.far.store(self.far.into(), Ordering::Relaxed);
        }
    }

    /// Whether a probe that took `ticks` changes the verdict.
    fn weigh(&mut self, ticks: u64, memory_ticks: u64) -> bool {
        // Bypassing the cache also spares the writer, so it pays well before the two loads are equal.
        let agrees = (ticks > memory_ticks / 4 * 3) == self.far;
        self.doubts = if agrees { self.doubts.saturating_sub(1) } else { self.doubts + 1 };
        let changes = self.doubts == MOST_DOUBTS;
        if changes {
            (self.far, self.doubts) = (!self.far, 0);
        }
        changes
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// The times are an AMD EPYC's, within a core complex and between two.
    #[test]
    fn a_core_as_slow_to_reach_as_memory_is_far_and_one_odd_probe_changes_nothing() {
        for memory_ticks in [318, 441] {
            let mut gauge = Gauge::default();
            for (probes, far) in [([147, 2000, 172, 221], false), ([392, 368, 417, 147], true), ([172; 4], false)] {
                probes.into_iter().for_each(|ticks| _ = gauge.weigh(ticks, memory_ticks));
                assert_eq!(gauge.far, far, "{probes:?} against {memory_ticks}");
            }
        }
    }
}
