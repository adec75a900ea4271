//! Writes and reads the bytes of long eager messages and of fragments, in the way that their receiver asks for.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use super::chooser::{Eligible, Sample, TIMED_EVERY};
use super::pool::{self, FRAGMENT_BYTES, Slot};
use super::records::{PREFIX_BYTES, record_bytes};
use super::way::{Class, Stores, Way};
use super::{LINE_BYTES, ShmPeer, ShmTransport};
use crate::Span;
use crate::memory::RegionTable;
use crate::runtime::os;
use crate::wire::{Envelope, Record};

/// In a byte of [`Channel::ways`](super::segment::Channel::ways): no trial is on.
const RESTING: u8 = 0x80;
/// Shorter messages lose more by a single copy's FIN than they save. Through the kernel it also costs a system call.
pub(super) const LEAST_MAPPED_BYTES: usize = 16 << 10;
const LEAST_KERNEL_BYTES: usize = 64 << 10;
/// A call whose results are longer than this may be past the cache.
const LEAST_STREAMED_BYTES: usize = 1 << 20;

/// What a record says of its bulk. It lies in the record's first line, where a short payload would.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    /// 0 if it was not timed.
    write_nanos: u32,
    /// [`Slot::NONE`] if the bytes follow in the ring.
    pub slot: Slot,
    pub class: Class,
    way: u16,
}

impl Note {
    /// When its reading begins, if that is to be timed.
    #[inline(always)]
    pub(super) fn start_reading(&self) -> Option<Instant> {
        (self.write_nanos != 0).then(os::now)
    }
}

/// The time since `began`, with that of the stores that are still under way.
pub(super) fn nanos_since(began: Instant) -> u32 {
    fence(Ordering::SeqCst);
    (os::now() - began).as_nanos().clamp(1, u32::MAX.into()) as u32
}

impl ShmTransport {
    #[inline(always)]
    pub(super) fn class_of(regions: &RegionTable, span: Span, signature: u64) -> Class {
        Class::new(span.len(), signature != 0, span.len() > LEAST_MAPPED_BYTES && regions.shared(span).is_some())
    }

    /// The way that `peer` asks for, and whether it is on trial.
    #[inline(always)]
    pub(super) fn way_to(&self, peer: usize, class: Class) -> (Way, bool) {
        let asked = self.peers[peer].outbound.way(class).load(Ordering::Relaxed);
        self.forced.map_or((Way::decode(asked), asked & RESTING == 0), |forced| (forced, false))
    }

    /// The way that this rank asks of `peer`.
    #[inline]
    pub(super) fn way_from(&self, peer: usize, class: Class) -> Way {
        self.forced.unwrap_or_else(|| self.choosers[peer * Class::COUNT + class.index()].way())
    }

    /// How this rank writes what it gets of `class` from `peer`, if not as any other copy.
    #[inline]
    pub(super) fn result_stores(&self, peer: usize, class: Class) -> Option<Stores> {
        match self.way_from(peer, class) {
            Way { streams_result: true, .. } => Some(Stores::NonTemporal),
            Way { stores, .. } => (stores == Stores::String).then_some(stores),
        }
    }

    /// Sends an eager message that is too long to be small. False if there is no room.
    #[inline(never)]
    pub(crate) fn try_send_bulk(
        &mut self,
        regions: &RegionTable,
        peer: usize,
        envelope: Envelope,
        payload: Span,
    ) -> bool {
        let class = Self::class_of(regions, payload, envelope.signature);
        let (way, on_trial) = self.way_to(peer, class);
        if self.peers[peer].reserve(LINE_BYTES).is_none() {
            return false;
        }
        let fits_ring = payload.len() <= self.largest_in_ring;
        let lend_once = |shm: &mut Self| shm.pool.take_wide(peer, pool::WIDE_SLOTS, &shm.control.released);
        let slot = self.traded_slot(peer, way).or_else(|| if fits_ring { None } else { lend_once(self) });
        let bytes = record_bytes(if slot.is_some() { 0 } else { payload.len() });
        let to = &mut self.peers[peer];
        let Some(start) = (slot.is_some() || fits_ring).then(|| to.reserve(bytes)).flatten() else { return false };
        let in_ring =
            || self.peers[peer].outbound.ring.part(self.peers[peer].writer.offset() + LINE_BYTES, payload.len());
        let room = slot.and_then(|slot| self.slot_span(peer, slot, payload.len())).unwrap_or_else(in_ring);
        let note = self.write(peer, (payload, 0), (slot.unwrap_or(Slot::NONE), room), (class, way, on_trial));
        start.set(PREFIX_BYTES, note);
        self.peers[peer].publish((start, bytes), Record::Eager(envelope), payload);
        self.note_news(peer);
        true
    }

    /// Sends the next fragment of `span` from `start`, and gives its length. `None` if there is no room.
    pub(super) fn try_send_fragment(
        &mut self,
        peer: usize,
        (sender, class, ready): (crate::RequestId, Class, bool),
        (span, start): (Span, usize),
    ) -> Option<usize> {
        let (record, (way, on_trial)) = (self.peers[peer].reserve(LINE_BYTES)?, self.way_to(peer, class));
        let slot = self.traded_slot(peer, way).or_else(|| self.pool.take(peer, ready, &self.control.released))?;
        let len = FRAGMENT_BYTES.min(span.len() - start);
        let note = self.write(peer, (span, start), (slot, self.slot_span(peer, slot, len)?), (class, way, on_trial));
        record.set(PREFIX_BYTES, note);
        self.peers[peer].publish((record, LINE_BYTES), Record::Fragment { sender, offset: start, len }, Span::EMPTY);
        self.note_news(peer);
        Some(len)
    }

    /// A slot in hand, or one to start trading with.
    #[inline]
    fn traded_slot(&mut self, peer: usize, way: Way) -> Option<Slot> {
        let in_hand = if way.stores == Stores::NonTemporal { None } else { self.peers[peer].hand.pop() };
        let lend = || self.pool.take_wide(peer, pool::MOST_LENT, &self.control.released);
        in_hand.or_else(|| (way.stores == Stores::Traded).then(lend).flatten())
    }

    /// The first `len` bytes of a slot, as this rank names it, if there are such.
    #[inline]
    pub(super) fn slot_span(&self, peer: usize, slot: Slot, len: usize) -> Option<Span> {
        let pool = if slot.is_own() { self.control.pool } else { self.peers[peer].control.pool };
        slot.place().filter(|place| len <= place.len()).map(|place| pool.part(place.start, len))
    }

    /// Fills `room` with the bytes of `span` from `start`.
    #[inline]
    fn write(
        &mut self,
        peer: usize,
        (span, start): (Span, usize),
        (slot, room): (Slot, Span),
        (class, way, on_trial): (Class, Way, bool),
    ) -> Note {
        let writes = &mut self.peers[peer].writes;
        // A step that shares no factor with short periods, so that no class is always passed over.
        *writes = writes.wrapping_add(0x9e37_79b9);
        let is_timed = self.forced.is_none() && (on_trial || *writes < u32::MAX / TIMED_EVERY);
        let began = is_timed.then(os::now);
        span.copy_for_peer(start, room, room.len(), way.stores);
        let way = Way { single_copy: false, ..way }.encode().into();
        Note { write_nanos: began.map_or(0, nanos_since), slot, class, way }
    }

    /// Follows the reading of `bytes` of a message of `message_bytes`, which `began` then if it was timed.
    #[inline]
    pub(super) fn end_reading(
        &mut self,
        peer: usize,
        note: Note,
        began: Option<Instant>,
        [bytes, message_bytes]: [usize; 2],
    ) {
        let (way, slot) = (Way::decode(note.way as u8), note.slot.as_the_peer_names_it());
        // The last fragment may be too short to tell anything.
        if let Some(began) = began.filter(|_| bytes >= FRAGMENT_BYTES.min(message_bytes).max(1)) {
            let sample =
                Sample { way, bytes, message_bytes, write_nanos: note.write_nanos, read_nanos: nanos_since(began) };
            self.note_sample(peer, note.class, sample);
        }
        if note.slot != Slot::NONE
            && !(way.stores == Stores::Traded && slot.is_wide() && self.peers[peer].hand.push(slot))
        {
            self.release_slot(peer, slot);
        }
    }

    pub(super) fn release_slot(&mut self, peer: usize, slot: Slot) {
        if slot.is_own() {
            return self.pool.free(slot);
        }
        pool::release(&self.peers[peer].control.released, slot);
        self.note_news(peer);
    }

    #[inline(never)]
    pub(super) fn note_sample(&mut self, peer: usize, class: Class, sample: Sample) {
        let ShmPeer { inbound, kernel_refuses, .. } = &self.peers[peer];
        let least_single = if class.is_shared() { LEAST_MAPPED_BYTES } else { LEAST_KERNEL_BYTES };
        let results = class.least_bytes() * if class.is_collective() { self.peers.len() } else { 1 };
        let eligible = Eligible {
            single_copy: class.least_bytes() >= least_single && (class.is_shared() || !kernel_refuses),
            streamed_result: class.least_bytes() >= LEAST_KERNEL_BYTES && results >= LEAST_STREAMED_BYTES,
        };
        let chooser = &mut self.choosers[peer * Class::COUNT + class.index()];
        if chooser.note(class, sample, eligible) {
            let asked = chooser.way().encode() | if chooser.is_resting() { RESTING } else { 0 };
            inbound.way(class).store(asked, Ordering::Relaxed);
        }
        if eligible.streamed_result && chooser.is_resting() {
            self.streams_results = chooser.way().streams_result;
        }
    }

    /// Whether a local copy of `len` bytes into a result had better be non-temporal, as what peers send now is.
    pub(crate) fn streams_local_copy(&self, len: usize) -> bool {
        self.forced.map_or(self.streams_results && len > LEAST_STREAMED_BYTES, |forced| forced.streams_result)
    }
}
