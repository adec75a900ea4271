//! A program's buffer, count and datatype, checked, and the packing of what they cover.

use std::ops::ControlFlow;
use std::ptr;

use selvedge::raw::Shape;

use super::{Datatype, repeated};
use crate::constants::*;
use crate::error::{Error, Result, ensure, error};
use crate::ffi::{Address, natural};
use crate::handles::{Handle, Ref};

/// No data lies below this address, but null, `MPI_IN_PLACE` and their fields do.
pub const FIRST_PAGE: usize = 4096;

/// A buffer, its count and its datatype, as C passes them.
pub type Buffer = (Address, i64, Handle);

/// `count` items at `start`. The C caller vouches for their memory.
#[derive(Clone)]
pub struct Data {
    pub start: Address,
    count: usize,
    pub datatype: Ref<Datatype>,
    /// The bytes of data.
    pub len: usize,
}

#[cold]
fn no_buffer(start: Address, count: usize) -> Error {
    match start {
        IN_PLACE => {
            error!(ERR_BUFFER, "MPI_IN_PLACE cannot stand for this buffer on this rank; pass the buffer itself")
        }
        _ => error!(ERR_BUFFER, "the buffer is null, but its count is {count}; check its allocation"),
    }
}

impl Data {
    pub fn new((start, count, datatype): Buffer) -> Result<Self> {
        Self::typed(start, natural(count)?, Datatype::committed(datatype)?)
    }

    pub fn typed(start: Address, count: usize, datatype: Ref<Datatype>) -> Result<Self> {
        let widest = datatype.size.max(datatype.extent.unsigned_abs() as usize);
        let fits = count.checked_mul(widest).is_some_and(|bytes| bytes <= i64::MAX as usize);
        ensure!(fits, ERR_COUNT, "{count} items of this datatype are more than memory can hold");
        let len = count * datatype.size;
        if len > 0 && start.0 < FIRST_PAGE && datatype.true_lower < FIRST_PAGE as i64 {
            return Err(no_buffer(start, count));
        }
        Ok(Self { start, count, datatype, len })
    }

    pub fn bytes(start: Address, len: usize) -> Result<Self> {
        Self::new((start, len as i64, BYTE))
    }

    /// One item in memory of the library's own.
    pub fn item(start: Address, datatype: &Ref<Datatype>) -> Self {
        Self { start, count: 1, datatype: datatype.clone(), len: datatype.size }
    }

    /// As many again, `items` further on.
    pub fn shifted(self, items: i64) -> Self {
        Self { start: self.start.plus(items.wrapping_mul(self.datatype.extent)), ..self }
    }

    /// A row of `blocks` such blocks.
    pub fn times(&self, blocks: usize) -> Result<Self> {
        Self::typed(self.start, self.count.saturating_mul(blocks), self.datatype.clone())
    }

    /// The lowest byte of the first item's data.
    pub fn first_byte(&self) -> Address {
        self.start.plus(self.datatype.true_lower)
    }

    pub fn is_contiguous(&self) -> bool {
        self.datatype.is_one_run(self.count) || self.len == 0
    }

    /// Where the data lies from the first byte, if the core can walk that.
    pub fn shape(&self) -> Option<Shape> {
        repeated(self.datatype.shape?, self.count, self.datatype.extent)
    }

    /// Calls `copy(run, done, len)` for the runs that hold the first `limit` bytes, of which `done` came before.
    #[inline(always)]
    fn for_runs(&self, limit: usize, copy: impl Fn(*mut u8, usize, usize)) {
        let (mut done, limit) = (0, limit.min(self.len));
        let _ = (limit > 0).then(|| {
            self.datatype.walk(self.start, self.count, &mut |run, len| {
                let len = len.min(limit - done);
                copy(run.pointer(), done, len);
                done += len;
                if done == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        });
    }

    /// Copies all the data to `packed`, which has room for it.
    pub fn pack(&self, packed: Address) {
        // SAFETY: the C caller vouched for the runs, and this one for `packed`.
        self.for_runs(self.len, |run, done, len| unsafe { copy_run(run, packed.pointer::<u8>().add(done), len) });
    }

    /// Fills in the data from the `len` bytes at `packed`, as far as either goes.
    pub fn unpack(&self, packed: Address, len: usize) {
        // SAFETY: as in `pack`.
        self.for_runs(len, |run, done, len| unsafe { copy_run(packed.pointer::<u8>().add(done), run, len) });
    }
}

/// A copy that makes no call for a run of one number.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
unsafe fn copy_run(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            4 => ptr::copy(from, into, 4),
            8 => ptr::copy(from, into, 8),
            _ => ptr::copy(from, into, len),
        }
    }
}

impl Datatype {
    #[inline(always)]
    fn is_one_run(&self, count: usize) -> bool {
        self.dense && (self.extent == self.size as i64 || count == 1)
    }

    /// Visits the runs of `count` items at `start`, in the order of the type's map.
    fn walk(
        &self,
        start: Address,
        count: usize,
        visit: &mut impl FnMut(Address, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if self.is_one_run(count) {
            return visit(start.plus(self.true_lower), count * self.size);
        }
        for item in (0..count as i64).map(|item| start.plus(item.wrapping_mul(self.extent))) {
            if self.dense {
                visit(item.plus(self.true_lower), self.size)?;
                continue;
            }
            for part in &self.parts {
                let of = &*part.of;
                let mut blocks = (0..part.blocks as i64).map(|block| item.plus(part.offset).plus(block * part.stride));
                if of.is_one_run(part.items) {
                    blocks.try_for_each(|block| visit(block.plus(of.true_lower), part.items * of.size))?;
                } else {
                    blocks.try_for_each(|block| of.walk(block, part.items, visit))?;
                }
            }
        }
        ControlFlow::Continue(())
    }
}
