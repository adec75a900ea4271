//! Tells whether a peer's core is *far*: whether a line comes about as soon from memory as from its cache.
//!
//! A topology does not say, least of all in a virtual machine, where it also changes. So now and then the sender
//! writes a spare line before a large record, and the receiver times its load and tells the sender its verdict.

use super::segment::Channel;
use crate::copy::load_ticks;
use crate::sync::Ordering;

/// Both ends count the large records, and one in this many carries a probe.
const PROBE_EVERY: u32 = 16;
/// The verdict changes when this many more probes have spoken against it than for it.
const PATIENCE: u8 = 3;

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
        if !self.received.is_multiple_of(PROBE_EVERY) {
            return;
        }
        // Bypassing the cache also spares the writer, so it pays well before the two loads are equal.
        let agrees = (load_ticks(&inbound.probe) > memory_ticks / 4 * 3) == self.far;
        self.doubts = if agrees { self.doubts.saturating_sub(1) } else { self.doubts + 1 };
        if self.doubts == PATIENCE {
            (self.far, self.doubts) = (!self.far, 0);
            inbound.far.store(self.far.into(), Ordering::Relaxed);
        }
    }
}
