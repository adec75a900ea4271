//! Writes records into a peer's ring, and reads them out of its own.

use super::bulk::Note;
use super::pool::Slot;
use super::ring::LINE_BYTES;
use super::segment::flag_of;
use super::{ShmPeer, ShmTransport, copy};
use crate::Span;
use crate::sync::Ordering;
use crate::wire::{Envelope, Header, Record};

/// A payload up to this length is simply copied into the ring. A longer one is [bulk](super::bulk).
pub(crate) const SMALL_BYTES: usize = 1 << 10;
pub(super) const FLAG_BYTES: usize = 8;
/// Only a payload that fits after this shares the first line, since the reader polls that line while the rest is written.
pub(super) const PREFIX_BYTES: usize = FLAG_BYTES + Header::BYTES;
const SHORT_BYTES: usize = LINE_BYTES - PREFIX_BYTES;
/// In a stream of small records, a line takes as long to come as about this many bytes of them take to handle.
const LOOK_AHEAD_BYTES: usize = 4 * LINE_BYTES;

/// On a node of more ranks than this, a pair that says little keeps to the *front* of its ring, which lies in one page.
pub(super) const NARROW_NODE_RANKS: usize = 32;
pub(super) const FRONT_BYTES: u64 = 2560;
/// The reader then says how far it is this often, and the writer wraps if it is at most twice as far behind.
pub(super) const FRONT_TELL_BYTES: u64 = 512;

/// The length of a record with so much payload in the ring.
#[inline(always)]
pub(super) fn record_bytes(payload_bytes: usize) -> usize {
    if payload_bytes <= SHORT_BYTES { LINE_BYTES } else { LINE_BYTES + payload_bytes.next_multiple_of(LINE_BYTES) }
}

impl ShmPeer {
    /// The start of the next record to it, if its ring has room for `record_bytes`.
    #[inline(always)]
    pub(super) fn reserve(&mut self, record_bytes: usize) -> Option<Span> {
        if self.writer.position() >= self.end_of_front {
            self.leave_front();
        }
        self.writer.reserve(record_bytes, &self.outbound.read).map(|offset| self.outbound.record(offset))
    }

    /// Wraps early if the reader has kept up. A pair that is busier uses the whole ring.
    #[cold]
    fn leave_front(&mut self) {
        let (position, lap) = (self.writer.position(), self.writer.lap());
        let has_kept_up = self.outbound.read.load(Ordering::Relaxed) + 2 * FRONT_TELL_BYTES >= position;
        let is_at_end = position == lap.start + FRONT_BYTES;
        self.end_of_front = FRONT_BYTES + if position < lap.start + FRONT_BYTES { lap.start } else { lap.end };
        if is_at_end
            && has_kept_up
            && let Some(start) = self.reserve(LINE_BYTES)
        {
            self.publish((start, LINE_BYTES), Record::Wrap, Span::EMPTY);
            self.writer.wrap();
        }
    }

    #[inline(always)]
    pub(super) fn publish(&mut self, (start, record_bytes): (Span, usize), record: Record, payload: Span) {
        Header::new(record, payload).write(start, FLAG_BYTES);
        self.writer.publish(record_bytes, &flag_of(start));
        // The next records need then not wait for their lines.
        let claim = |ahead| self.writer.free_offset(ahead).and_then(|offset| self.outbound.record(offset).contiguous());
        claim(0).inspect(|&line| copy::claim_line(line));
        if record_bytes == LINE_BYTES {
            claim(LOOK_AHEAD_BYTES).inspect(|&line| copy::claim_line(line));
        }
    }

    /// The start of the next record from it, whether or not that has come.
    #[inline(always)]
    fn next(&self) -> Span {
        self.inbound.record(self.reader.offset())
    }
}

impl ShmTransport {
    /// Sends a record with a small payload. False if the peer's ring is full.
    #[inline(always)]
    pub(crate) fn try_send(&mut self, peer: usize, record: Record, payload: Span) -> bool {
        let (to, bytes) = (&mut self.peers[peer], record_bytes(payload.len()));
        let Some(start) = to.reserve(bytes) else { return false };
        if payload.len() <= SHORT_BYTES {
            payload.copy_to(0, start, PREFIX_BYTES, payload.len());
            to.publish((start, LINE_BYTES), record, payload);
        } else {
            payload.copy_to(0, start, LINE_BYTES, payload.len());
            to.publish((start, bytes), record, payload);
        }
        self.note_news(peer);
        true
    }

    #[inline(always)]
    pub(crate) fn has_record(&self, peer: usize) -> bool {
        self.peers[peer].reader.is_ready(&flag_of(self.peers[peer].next()))
    }

    /// Looks for a record up to `polls` times, with a pause after each if it is to be `gentle`.
    #[inline(always)]
    pub(crate) fn await_record(&self, peer: usize, polls: u32, gentle: bool) -> bool {
        let (reader, flag) = (self.peers[peer].reader.clone(), flag_of(self.peers[peer].next()));
        (0..polls).any(|_| reader.is_ready(&flag) || (gentle && (std::hint::spin_loop(), false).1))
    }

    /// The record that [`has_record`](Self::has_record) saw, until it is consumed. `None` if it is malformed.
    #[inline(always)]
    pub(crate) fn record(&mut self, peer: usize) -> Option<(Record, Span)> {
        let start = self.peers[peer].next();
        let header: Header = start.get(FLAG_BYTES);
        Some((header.record()?, self.payload(peer, start, header.payload_bytes as usize)?))
    }

    /// The same, if it is a whole message.
    #[inline(always)]
    pub(crate) fn eager_record(&mut self, peer: usize) -> Option<(Envelope, Span)> {
        let start = self.peers[peer].next();
        let envelope = start.get::<Header>(FLAG_BYTES).eager()?;
        let payload = self.payload(peer, start, envelope.len)?;
        // Said again, for the compiler, of what may have come from a call.
        Some((envelope, payload.part(0, envelope.len)))
    }

    #[inline(always)]
    fn payload(&mut self, peer: usize, start: Span, len: usize) -> Option<Span> {
        match len {
            ..=SHORT_BYTES => Some(start.part(PREFIX_BYTES, len)),
            _ if len <= SMALL_BYTES => Some(start.part(LINE_BYTES, len)),
            _ => self.bulk_payload(peer, len),
        }
    }

    pub(super) fn note(&self, peer: usize) -> Note {
        self.peers[peer].next().get(PREFIX_BYTES)
    }

    #[inline(never)]
    fn bulk_payload(&mut self, peer: usize, len: usize) -> Option<Span> {
        let (note, ShmPeer { inbound, reader, .. }) = (self.note(peer), &self.peers[peer]);
        self.reading_since = note.start_reading();
        match note.slot {
            Slot::NONE => (len <= self.largest_in_ring).then(|| inbound.ring.part(reader.offset() + LINE_BYTES, len)),
            slot => self.slot_span(peer, slot.as_the_peer_names_it(), len),
        }
    }

    /// Moves past the record whose `payload` has been read.
    #[inline(always)]
    pub(crate) fn consume(&mut self, peer: usize, payload: Span) {
        let in_ring = if payload.len() > SMALL_BYTES { self.end_bulk(peer, payload.len()) } else { payload.len() };
        let ShmPeer { inbound, reader, .. } = &mut self.peers[peer];
        if reader.consume(record_bytes(in_ring), &inbound.read) {
            self.note_news(peer);
        }
    }

    /// Gives how much of the payload was in the ring.
    #[inline(never)]
    fn end_bulk(&mut self, peer: usize, len: usize) -> usize {
        let note = self.note(peer);
        self.end_reading(peer, note, self.reading_since, [len; 2]);
        if note.slot == Slot::NONE { len } else { 0 }
    }

    /// Fetches a line some records past the next from `peer`, for a reader that is behind.
    #[inline(always)]
    pub(crate) fn read_ahead(&self, peer: usize) {
        self.peers[peer].next().contiguous().inspect(|line| copy::fetch_line(line.wrapping_add(LOOK_AHEAD_BYTES)));
    }

    /// The small messages that come next from `peer`.
    pub(crate) fn upcoming(&self, peer: usize) -> impl Iterator<Item = Envelope> {
        let (inbound, mut reader) = (&self.peers[peer].inbound, self.peers[peer].reader.clone());
        std::iter::from_fn(move || {
            let start = Some(inbound.record(reader.offset())).filter(|&start| reader.is_ready(&flag_of(start)))?;
            let small = start.get::<Header>(FLAG_BYTES).eager().filter(|envelope| envelope.len <= SMALL_BYTES);
            small.inspect(|envelope| reader.skip(record_bytes(envelope.len)))
        })
    }
}
