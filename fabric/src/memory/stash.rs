//! Room for small messages that arrive before they are wanted, reused so that steady traffic allocates nothing.

use super::Mapping;
use crate::{ResourceError, Span};

const CHUNK_SHIFT: u32 = 22;
const SMALLEST_BLOCK: usize = 32;

/// A copy held in a [`Stash`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stashed {
    at: u64,
    len: u32,
}

/// Blocks of each power of two, cut from large mappings. A free block holds the place of the next.
pub(crate) struct Stash {
    chunks: Vec<Mapping>,
    /// Where uncut room starts.
    end: u64,
    free: [u64; CHUNK_SHIFT as usize + 1],
}

impl Stash {
    const NONE: u64 = u64::MAX;

    pub(crate) fn new() -> Result<Self, ResourceError> {
        let mut chunks = Vec::with_capacity(256);
        chunks.push(Mapping::private(1 << CHUNK_SHIFT)?);
        Ok(Self { chunks, end: 0, free: [Self::NONE; _] })
    }

    /// The room that `len` bytes take.
    #[inline]
    pub(crate) fn block_bytes(len: usize) -> usize {
        len.next_power_of_two().max(SMALLEST_BLOCK)
    }

    /// Copies `data`, which is at most a packet.
    pub(crate) fn put(&mut self, data: Span) -> Result<Stashed, ResourceError> {
        let bytes = Self::block_bytes(data.len());
        let class = bytes.trailing_zeros() as usize;
        let mut at = self.free[class];
        if at == Self::NONE {
            at = self.end.next_multiple_of(bytes as u64);
            if (at >> CHUNK_SHIFT) as usize == self.chunks.len() {
                self.chunks.push(Mapping::private(1 << CHUNK_SHIFT)?);
            }
            self.end = at + bytes as u64;
        } else {
            self.free[class] = self.span(Stashed { at, len: 8 }).get(0);
        }
        let stashed = Stashed { at, len: data.len() as u32 };
        data.copy_to(0, self.span(stashed), 0, data.len());
        Ok(stashed)
    }

    /// The copy, which stays where it is until it is freed.
    pub(crate) fn span(&self, Stashed { at, len }: Stashed) -> Span {
        self.chunks[(at >> CHUNK_SHIFT) as usize].span(at as usize % (1 << CHUNK_SHIFT), len as usize)
    }

    pub(crate) fn free(&mut self, stashed: Stashed) {
        let class = Self::block_bytes(stashed.len as usize).trailing_zeros() as usize;
        self.span(Stashed { len: 8, ..stashed }).set(0, self.free[class]);
        self.free[class] = stashed.at;
    }
}
