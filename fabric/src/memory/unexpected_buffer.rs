//! Room for small messages that arrive before they are wanted, reused so that steady traffic allocates nothing.

use super::Mapping;
use crate::{ResourceError, Span};

const CHUNK_SHIFT: u32 = 22;
const SMALLEST_BLOCK: usize = 32;

/// A copy held in a [`UnexpectedBuffer`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffered {
    at: u64,
    len: u32,
}

/// Blocks of each power of two, cut from large mappings. A free block holds the place of the next.
pub(crate) struct UnexpectedBuffer {
    chunks: Vec<Mapping>,
    /// Where uncut room starts.
    end: u64,
    free: [u64; CHUNK_SHIFT as usize + 1],
}

impl UnexpectedBuffer {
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
    pub(crate) fn put(&mut self, data: Span) -> Result<Buffered, ResourceError> {
        let buffered = self.take(data.len())?;
        data.copy_to(0, self.span(buffered), 0, data.len());
        Ok(buffered)
    }

    /// Room for an eager message, for the caller to fill.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<Buffered, ResourceError> {
        let bytes = Self::block_bytes(len);
        let class = bytes.trailing_zeros() as usize;
        let mut at = self.free[class];
        if at == Self::NONE {
            at = self.end.next_multiple_of(bytes as u64);
            if (at >> CHUNK_SHIFT) as usize == self.chunks.len() {
                self.chunks.push(Mapping::private(1 << CHUNK_SHIFT)?);
            }
            self.end = at + bytes as u64;
        } else {
            self.free[class] = self.span(Buffered { at, len: 8 }).get(0);
        }
        Ok(Buffered { at, len: len as u32 })
    }

    /// The copy, which stays where it is until it is freed.
    pub(crate) fn span(&self, Buffered { at, len }: Buffered) -> Span {
        self.chunks[(at >> CHUNK_SHIFT) as usize].span(at as usize % (1 << CHUNK_SHIFT), len as usize)
    }

    pub(crate) fn free(&mut self, buffered: Buffered) {
        let class = Self::block_bytes(buffered.len as usize).trailing_zeros() as usize;
        self.span(Buffered { len: 8, ..buffered }).set(0, self.free[class]);
        self.free[class] = buffered.at;
    }
}
