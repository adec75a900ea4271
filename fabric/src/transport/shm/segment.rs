//! The layout of the one block of memory that a node's ranks share.
//!
//! Each rank has a part: a page of flags, a few lines for each peer, a ring from each peer, its pool and its board.
//! Beyond all the parts, the same sparse file holds each rank's shared buffers.

use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;

use super::board::board_bytes;
use super::pool::POOL_BYTES;
use super::records::SMALL_BYTES;
use super::ring::{LINE_BYTES, largest_record};
use super::way::Class;
use crate::memory::Mapping;
use crate::sync::{AtomicU32, AtomicU64};
use crate::{Failure, ResourceError, Span};

const FLAGS_BYTES: usize = 4096;
const ACTIVE_BYTES: usize = MOST_RANKS / 8;
pub(super) const MOST_RANKS: usize = 4096;
/// Processors fetch lines in pairs.
const APART: usize = 2 * LINE_BYTES;
/// Each channel starts within this much of a page, so that a pair which says little touches only one. Rings move in
/// step, and at one place in their pages they would compete for one set of the cache.
const MOST_SKEW_BYTES: usize = 8 * APART;
/// A multiple of every page size.
const ALIGNMENT: usize = 64 << 10;

/// An atomic in the segment. The transport that holds it also holds the segment.
pub(super) struct Word<A>(NonNull<A>);

// SAFETY: it is a reference to an atomic.
unsafe impl<A: Sync> Send for Word<A> {}

impl<A> Word<A> {
    #[inline(always)]
    pub(super) fn at(span: Span, offset: usize) -> Self {
        let start = span.part(offset, 8).contiguous().and_then(NonNull::new);
        Self(start.expect("the segment is mapped").cast())
    }
}

impl<A> Deref for Word<A> {
    type Target = A;

    #[inline]
    fn deref(&self) -> &A {
        // SAFETY: every word is aligned, lies in the live segment, and is valid as zeros.
        unsafe { self.0.as_ref() }
    }
}

/// What one rank shows to all the others.
pub(super) struct ControlBlock {
    pub status: Word<AtomicU32>,
    pub sleeping: Word<AtomicU32>,
    pub doorbell: Word<AtomicU64>,
    /// One more than the CPU that it is bound to, or 0 if it may run on several.
    pub cpu: Word<AtomicU32>,
    /// Where its [`Canary`](super::cross_memory::Canary) is.
    pub canary: Word<AtomicU64>,
    /// A bit for each peer whose ring it polls.
    active: Word<AtomicU64>,
    /// A bit for each slot of `pool` that its reader is done with.
    pub released: Word<AtomicU64>,
    /// Once `status` says so: a length, and that many bytes of a [`Failure`].
    pub failure: Span,
    pub pool: Span,
}

impl ControlBlock {
    /// The word that has the bit of the peer at `position`.
    #[inline(always)]
    pub(super) fn active(&self, position: usize) -> Word<AtomicU64> {
        // SAFETY: the words lie in the segment, and there are `MOST_RANKS` bits of them.
        Word(unsafe { self.active.0.add(position % MOST_RANKS / 64) })
    }
}

/// One direction between two ranks.
pub(super) struct Channel {
    pub ring: Span,
    start: Word<AtomicU64>,
    /// The bits that the offset of a line in the ring can have.
    lines: usize,
    /// How far the receiver has read.
    pub read: Word<AtomicU64>,
    /// The same for the sender's board.
    pub board_read: Word<AtomicU64>,
    /// Raised while the sender writes straight into a shared buffer of the receiver.
    pub writing: Word<AtomicU32>,
    /// For each class of message, the way that the receiver asks for.
    pub ways: Span,
}

impl Channel {
    #[inline(always)]
    pub(super) fn way(&self, class: Class) -> Word<AtomicU8> {
        Word::at(self.ways, class.index())
    }

    /// The record at `offset` of the ring, as far as a small one goes. Its length is a constant, which spares the
    /// small messages every check of their bounds.
    #[inline(always)]
    pub(super) fn record(&self, offset: usize) -> Span {
        // SAFETY: `lines` keeps the offset within the ring's capacity, after which there is slack for a small record.
        unsafe { Span::new(self.start.0.cast::<u8>().add(offset & self.lines).as_ptr(), LINE_BYTES + SMALL_BYTES) }
    }
}

/// The sequence flag of a record that [`Channel::record`] gave.
#[inline(always)]
pub(super) fn flag_of(record: Span) -> Word<AtomicU64> {
    Word::at(record, 0)
}

/// The sizes that follow from the number of ranks.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub ranks: usize,
    pub ring_capacity: usize,
}

impl Geometry {
    /// A rank's rings take at most 2 MiB together, up to 512 ranks. Where ranks are few, each ring is longer.
    pub(super) fn new(ranks: usize) -> Self {
        let share = |total: usize| total / ranks.next_power_of_two();
        Self { ranks, ring_capacity: share(2 << 20).clamp(4 * SMALL_BYTES, 64 << 10).max(share(512 << 10)) }
    }

    fn ring_bytes(&self) -> usize {
        (self.ring_capacity + largest_record(self.ring_capacity)).next_multiple_of(APART)
    }

    fn channel_offset(&self, sender: usize) -> usize {
        FLAGS_BYTES + sender * (MOST_SKEW_BYTES + 3 * APART + self.ring_bytes()).next_multiple_of(FLAGS_BYTES)
    }

    fn pool_offset(&self) -> usize {
        self.channel_offset(self.ranks).next_multiple_of(ALIGNMENT)
    }

    fn board_offset(&self) -> usize {
        self.pool_offset() + POOL_BYTES.next_multiple_of(ALIGNMENT)
    }

    fn part_bytes(&self) -> usize {
        self.board_offset() + board_bytes().next_multiple_of(ALIGNMENT)
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.ranks * self.part_bytes()
    }
}

pub(super) struct Segment {
    mapping: Mapping,
    geometry: Geometry,
}

impl Segment {
    /// `file` is at least as long as the geometry.
    pub(super) fn map(file: BorrowedFd<'_>, geometry: Geometry) -> Result<Self, ResourceError> {
        Ok(Self { mapping: Mapping::shared(file, 0, geometry.total_bytes())?.undumped(), geometry })
    }

    fn part(&self, rank: usize) -> Span {
        self.mapping.span(rank * self.geometry.part_bytes(), self.geometry.part_bytes())
    }

    pub(super) fn control(&self, rank: usize) -> ControlBlock {
        let part = self.part(rank);
        ControlBlock {
            status: Word::at(part, 0),
            sleeping: Word::at(part, APART),
            doorbell: Word::at(part, APART + 8),
            cpu: Word::at(part, APART + 16),
            canary: Word::at(part, APART + 24),
            active: Word::at(part, FLAGS_BYTES - ACTIVE_BYTES),
            released: Word::at(part, 2 * APART),
            failure: part.part(3 * APART, 8 + Failure::MAX_BYTES),
            pool: part.part(self.geometry.pool_offset(), POOL_BYTES),
        }
    }

    pub(super) fn board(&self, rank: usize) -> Span {
        self.part(rank).part(self.geometry.board_offset(), board_bytes())
    }

    pub(super) fn channel(&self, sender: usize, receiver: usize) -> Channel {
        let (part, offset) = (self.part(receiver), self.geometry.channel_offset(sender));
        let offset = offset + (5 * sender + receiver) * APART % MOST_SKEW_BYTES;
        Channel {
            read: Word::at(part, offset),
            board_read: Word::at(part, offset + 8),
            writing: Word::at(part, offset + APART),
            ways: part.part(offset + 2 * APART, APART),
            start: Word::at(part, offset + 3 * APART),
            lines: self.geometry.ring_capacity - LINE_BYTES,
            ring: part.part(offset + 3 * APART, self.geometry.ring_bytes()),
        }
    }
}
