//! The bytes that the core is given: the program's own if they are contiguous, or else a packed copy.
//!
//! `accelerate` compiles this file too.

use crate::constants::ERR_NO_MEM;
use crate::datatype::{Buffer, Data, FIRST_PAGE, contiguous_size};
use crate::error::{Result, error};
use crate::ffi::Address;
use crate::handles::Handle;

pub struct Memory {
    pub start: Address,
    pub len: usize,
    staging: Option<Box<Staging>>,
}

struct Staging {
    _bytes: Vec<u8>,
    /// What the bytes stand for, in order.
    pieces: Vec<Data>,
}

impl Staging {
    /// Visits each piece, with its place in the bytes at `start` and how many come before it.
    #[cold]
    #[inline(never)]
    fn for_pieces(&self, start: Address, visit: impl Fn(&Data, Address, usize)) {
        let mut before = 0;
        for piece in &self.pieces {
            visit(piece, start.plus(before as i64), before);
            before += piece.len;
        }
    }
}

impl Memory {
    pub const NONE: Self = Self::direct(Address(0), 0);

    /// Bytes that the C caller vouched for.
    #[inline(always)]
    pub const fn direct(start: Address, len: usize) -> Self {
        Self { start, len, staging: None }
    }

    /// `count` items of `size` bytes at `start`, if they need no further check. A row of them cannot overflow.
    #[inline(always)]
    pub fn if_usual(start: Address, count: usize, size: usize) -> Option<Self> {
        (start.0 >= FIRST_PAGE && count <= 1 << 26).then(|| Self::direct(start, count * size))
    }

    #[inline(always)]
    pub fn new(buffer: Buffer) -> Result<Self> {
        Ok(Self::row(buffer, 1)?.0)
    }

    /// What is to hold `blocks` such buffers in a row, and the bytes of each. This decodes the data of every call. A
    /// small call is so short that a [`Data`] would be a third of it, so the usual buffer does without one.
    #[inline(always)]
    pub fn row((start, count, datatype): Buffer, blocks: usize) -> Result<(Self, usize)> {
        if let Some(block) = contiguous_size(datatype).and_then(|size| Self::if_usual(start, count as usize, size)) {
            return Ok((Self::direct(start, block.len * blocks), block.len));
        }
        Self::row_of_data(start, count, datatype, blocks).map(|(row, block_bytes)| (row.rebuilt(), block_bytes))
    }

    #[cold]
    #[inline(never)]
    fn row_of_data(start: Address, count: i64, datatype: Handle, blocks: usize) -> Result<(Self, usize)> {
        let block = Data::new((start, count, datatype))?;
        Ok((Self::of(block.times(blocks)?)?, block.len))
    }

    /// The same, field by field, so that the usual case beside a call that returns one stays in registers.
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        Self { start: self.start, len: self.len, staging: self.staging }
    }

    /// What is to hold `data`. It does not, until it is packed.
    pub fn of(data: Data) -> Result<Self> {
        if data.is_contiguous() { Ok(Self::direct(data.first_byte(), data.len)) } else { Self::staged(vec![data]) }
    }

    /// Room of the library's own for `pieces`, one after another.
    #[inline(never)]
    pub fn staged(pieces: Vec<Data>) -> Result<Self> {
        Self::allocate(pieces.iter().fold(0, |len: usize, piece| len.saturating_add(piece.len)), pieces)
    }

    /// Room of the library's own that stands for `len` of the program's bytes.
    #[cold]
    pub fn staged_bytes(start: Address, len: usize) -> Result<Self> {
        Self::staged(vec![Data::bytes(start, len)?])
    }

    #[inline(always)]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start.0.max(other.start.0) < (self.start.0 + self.len).min(other.start.0 + other.len)
    }

    pub fn scratch(len: usize) -> Result<Self> {
        Self::allocate(len, Vec::new())
    }

    /// A copy of what it holds now.
    pub fn copied(&self) -> Result<Self> {
        let copy = Self::scratch(self.len)?;
        // SAFETY: the copy is new, and as long as these bytes, which are the library's or vouched for.
        unsafe { copy.bytes().cast::<u8>().copy_from_nonoverlapping(self.bytes().cast(), self.len) };
        Ok(copy)
    }

    fn allocate(len: usize, pieces: Vec<Data>) -> Result<Self> {
        let mut bytes = selvedge::bytemuck::allocation::try_zeroed_vec(len)
            .map_err(|()| error!(ERR_NO_MEM, "no memory for a packed copy of {len} bytes; move less in one call"))?;
        let start = Address::of::<u8>(bytes.as_mut_ptr());
        Ok(Self { start, len, staging: Some(Box::new(Staging { _bytes: bytes, pieces })) })
    }

    #[inline(always)]
    pub fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// Makes it hold what the program's buffer does.
    #[inline(always)]
    pub fn pack(&self) {
        if let Some(staging) = &self.staging {
            staging.for_pieces(self.start, |piece, packed, _| piece.pack(packed));
        }
    }

    /// Makes the program's buffer hold its first `len` bytes.
    #[inline(always)]
    pub fn unpack(&self, len: usize) {
        if let Some(staging) = &self.staging {
            staging
                .for_pieces(self.start, move |piece, packed, before| piece.unpack(packed, len.saturating_sub(before)));
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            if self.len == 0 { std::ptr::dangling_mut() } else { self.start.pointer() },
            self.len,
        )
    }
}
