//! Boards: on a wide node, each rank has one ring that only it writes and that all the others read.
//!
//! A *posting* stands for an eager message to each of them, all with one envelope. Its writer copies once and raises
//! one flag, and each reader takes its own part. Every reader passes every posting, in order, so a board has room
//! when its slowest reader has. A writer never waits for that: it sends ordinary messages instead.

use bytemuck::{Pod, Zeroable};

use super::ShmTransport;
use super::records::FLAG_BYTES;
use super::ring::{LINE_BYTES, Reader, Writer, largest_record};
use super::segment::{Segment, Word};
use crate::Span;
use crate::memory::FixedSpan;
use crate::sync::{AtomicU64, Ordering};

/// A node with fewer ranks has no boards: it gains little, and a reader fetches two lines where a message takes one.
pub const BOARD_RANKS: usize = 16;
/// The most that one posting holds, with its table if it has one.
pub const POSTING_BYTES: usize = 16 << 10;
const CAPACITY: usize = 4 * POSTING_BYTES;
const PAYLOAD_OFFSET: usize = FLAG_BYTES + size_of::<Heading>();

/// In place of a stride: the payload starts with an [`Entry`] for each rank of the node.
const TABLE: u32 = u32::MAX;
/// The offset and the length of a part.
type Entry = [u16; 2];
/// That of a rank for which a posting has no message.
const ABSENT: Entry = [0, u16::MAX];

pub(super) const fn board_bytes() -> usize {
    CAPACITY + largest_record(CAPACITY)
}

/// What all the messages of a posting have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Subject {
    /// Their context.
    pub context: u64,
    /// Their tag.
    pub tag: u64,
    /// Their signature.
    pub signature: u64,
}

/// The bytes of a buffer that go to one rank of the node, or come from it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The rank's [seat](crate::Engine::seat_of).
    pub seat: usize,
    /// Where they start.
    pub offset: usize,
    /// How many there are. `None` if there is no message at all.
    pub len: Option<usize>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    subject: Subject,
    /// From the part of one rank of the node to the next's, or [`TABLE`].
    stride: u32,
    part_bytes: u16,
    /// The whole posting, in whole lines.
    record_bytes: u16,
}

/// One rank's board, as this rank reads it.
struct Source {
    board: FixedSpan<{ board_bytes() }>,
    reader: Reader,
    read: Word<AtomicU64>,
}

impl Source {
    /// The room of the next posting.
    #[inline(always)]
    fn next(&self) -> Span {
        self.board.part(self.reader.position() as usize % CAPACITY, largest_record(CAPACITY))
    }

    #[inline(always)]
    fn has_posting(&self) -> bool {
        self.reader.is_ready(&Word::at(self.next(), 0))
    }
}

/// The next posting on a board.
pub(crate) struct Posting {
    heading: Heading,
    /// This rank's message, if it has one.
    pub part: Option<Span>,
}

impl Posting {
    #[inline(always)]
    pub(crate) fn subject(&self) -> Subject {
        self.heading.subject
    }

    /// Whether its heading alone says where each part is.
    #[inline(always)]
    pub(crate) fn is_even(&self) -> bool {
        self.heading.stride != TABLE
    }
}

/// Ranks are known here by their *seats*: their positions among all the node's ranks.
pub(crate) struct Boards {
    pub seat: usize,
    /// By seat. This rank's own is only written.
    sources: Box<[Source]>,
    writer: Writer,
    /// How far each of the others has read this rank's.
    readers: Box<[Word<AtomicU64>]>,
    /// A rank has finished, and a message to it needs a closer look.
    pub closed: bool,
}

impl Boards {
    pub(super) fn new(segment: &Segment, [seat, seats]: [usize; 2], key: u64) -> Option<Self> {
        let source = |other| Source {
            board: FixedSpan::new(segment.board(other)),
            reader: Reader::new(CAPACITY, key),
            read: segment.channel(other, seat).board_read,
        };
        (seats >= BOARD_RANKS).then(|| Self {
            seat,
            sources: (0..seats).map(source).collect(),
            writer: Writer::new(CAPACITY, key),
            readers: (0..seats)
                .filter(|&other| other != seat)
                .map(|other| segment.channel(seat, other).board_read)
                .collect(),
            closed: false,
        })
    }

    pub(crate) fn seats(&self) -> usize {
        self.sources.len()
    }

    /// Has `fill` write a payload of `len` bytes, and publishes it. False if there is no room.
    #[inline]
    fn post(&mut self, subject: Subject, [stride, part_bytes]: [u32; 2], len: usize, fill: impl FnOnce(Span)) -> bool {
        if len > POSTING_BYTES || self.closed {
            return false;
        }
        let record_bytes = (PAYLOAD_OFFSET + len).next_multiple_of(LINE_BYTES);
        let slowest = || self.readers.iter().map(|read| read.load(Ordering::Acquire)).min().unwrap_or(0);
        let Some(offset) = self.writer.reserve_behind(record_bytes, slowest) else { return false };
        let board = self.sources[self.seat].board.part(0, board_bytes());
        fill(board.part(offset + PAYLOAD_OFFSET, len));
        board.set(
            offset + FLAG_BYTES,
            Heading { subject, stride, part_bytes: part_bytes as u16, record_bytes: record_bytes as u16 },
        );
        self.writer.publish(record_bytes, &Word::at(board, offset));
        true
    }

    /// Posts the parts of `all`, which start with that of `first_seat` and are `stride` apart.
    #[inline]
    pub(crate) fn post_evenly(
        &mut self,
        subject: Subject,
        all: Span,
        [first_seat, stride, part_bytes]: [usize; 3],
    ) -> bool {
        let (skipped, layout) = (first_seat * stride, [stride as u32, part_bytes as u32]);
        self.post(subject, layout, skipped + all.len(), |payload| all.copy_to(0, payload, skipped, all.len()))
    }

    /// Posts any `parts`, which have `total_bytes`, each for its seat.
    #[inline]
    pub(crate) fn post_parts(
        &mut self,
        subject: Subject,
        total_bytes: usize,
        parts: impl Iterator<Item = (usize, Span)>,
    ) -> bool {
        let seats = self.seats();
        let mut end = seats * size_of::<Entry>();
        self.post(subject, [TABLE, 0], end + total_bytes, |payload| {
            (0..seats).for_each(|seat| payload.set(seat * size_of::<Entry>(), ABSENT));
            for (seat, part) in parts {
                payload.set::<Entry>(seat * size_of::<Entry>(), [end as u16, part.len() as u16]);
                part.copy_to(0, payload, end, part.len());
                end += part.len();
            }
        })
    }

    #[inline(always)]
    pub(crate) fn has_posting(&self, seat: usize) -> bool {
        self.sources[seat].has_posting()
    }

    /// The posting that [`has_posting`](Self::has_posting) saw, until it is consumed. `None` if it is malformed.
    #[inline(always)]
    pub(crate) fn posting(&self, seat: usize) -> Option<Posting> {
        let record = self.sources[seat].next();
        let heading @ Heading { stride, part_bytes, record_bytes, .. } = record.get(FLAG_BYTES);
        let record_bytes = record_bytes as usize;
        if !(LINE_BYTES..=record.len()).contains(&record_bytes) || !record_bytes.is_multiple_of(LINE_BYTES) {
            return None;
        }
        let (offset, len) = match stride {
            TABLE => match record
                .get(PAYLOAD_OFFSET + self.seat % (POSTING_BYTES / size_of::<Entry>()) * size_of::<Entry>())
            {
                ABSENT => return Some(Posting { heading, part: None }),
                [offset, len] => (offset.into(), len.into()),
            },
            _ => (self.seat * stride as usize, part_bytes as usize),
        };
        let fits = PAYLOAD_OFFSET + offset + len <= record_bytes;
        fits.then(|| Posting { heading, part: Some(record.part(PAYLOAD_OFFSET + offset, len)) })
    }

    #[inline(always)]
    pub(crate) fn consume(&mut self, seat: usize, posting: &Posting) {
        let Source { reader, read, .. } = &mut self.sources[seat];
        reader.consume(posting.heading.record_bytes as usize, read);
    }

    /// Fills `parts` of `buffer` in turn, for as long as each is next on its board under the heading of `first`, which
    /// is even. That heading has been checked, so theirs need not be. Returns how many it has filled.
    #[inline(never)]
    pub(crate) fn take_alike(&mut self, first: &Posting, buffer: Span, parts: &[Part]) -> usize {
        // Each copy of the loop knows how it moves its parts, and the first two call nothing.
        match first.heading.part_bytes {
            len @ ..8 => self.take_alike_of(first, buffer, parts, len as usize),
            len @ 8..=16 => self.take_alike_of(first, buffer, parts, len as usize),
            len => self.take_alike_of(first, buffer, parts, len as usize),
        }
    }

    #[inline(always)]
    fn take_alike_of(&mut self, first: &Posting, buffer: Span, parts: &[Part], len: usize) -> usize {
        let (buffer, words) = (buffer.part(0, buffer.len()), bytemuck::cast::<_, [u64; 4]>(first.heading));
        let Heading { stride, record_bytes, .. } = first.heading;
        let from = PAYLOAD_OFFSET + self.seat * stride as usize;
        for (taken, part) in parts.iter().enumerate() {
            let source = &mut self.sources[part.seat];
            let record = source.next();
            // Word by word, since comparing the arrays calls the C library.
            let is_same = |(index, &word): (usize, &u64)| record.get::<u64>(FLAG_BYTES + 8 * index) == word;
            if part.len != Some(len) || !source.has_posting() || !words.iter().enumerate().all(is_same) {
                return taken;
            }
            record.copy_to(from, buffer, part.offset, len);
            source.reader.consume(record_bytes as usize, &source.read);
        }
        parts.len()
    }
}

impl ShmTransport {
    /// Inlined, its test may come before the caller's test for a transport, which valgrind takes for a fault.
    #[inline(never)]
    pub(crate) fn board_seats(&self) -> usize {
        self.boards.as_ref().map_or(0, Boards::seats)
    }

    /// The seat of `peer`, if the node has boards.
    #[inline(always)]
    pub(crate) fn seat_of(&self, peer: usize) -> Option<usize> {
        self.boards.as_ref().map(|boards| peer + usize::from(peer >= boards.seat))
    }

    pub(super) fn has_posting(&self, peer: usize) -> bool {
        self.boards.as_ref().zip(self.seat_of(peer)).is_some_and(|(boards, seat)| boards.has_posting(seat))
    }
}
