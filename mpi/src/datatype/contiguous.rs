//! The usual buffer: a predefined type without gaps, at an ordinary address.
//!
//! A small call is over in so few nanoseconds that a general description of its data would be a third of them. So the
//! commonest calls look for this first. Anything else, and every error, is left to their general form.

use selvedge::raw::{ElementType, Operation, Span};

use super::{Arithmetic, FIRST_PAGE, predefined};
use crate::ffi::Address;
use crate::handles::Handle;
use crate::operation;

/// Bytes that the C caller vouched for.
#[derive(Clone, Copy)]
pub struct Contiguous {
    pub start: Address,
    pub len: usize,
}

impl Contiguous {
    pub const NONE: Self = Self { start: Address(FIRST_PAGE), len: 0 };

    /// Less than 2 GiB, so that a row of them for any number of ranks still has a length.
    #[inline(always)]
    pub fn new(start: Address, count: i64, datatype: Handle) -> Option<Self> {
        let datatype = predefined::get(datatype).filter(|datatype| datatype.extent == datatype.size as i64)?;
        let len = usize::try_from(count).ok()?.checked_mul(datatype.size)?;
        (start.0 >= FIRST_PAGE && len <= i32::MAX as usize).then_some(Self { start, len })
    }

    /// A row of `blocks` such.
    #[inline(always)]
    pub fn times(self, blocks: usize) -> Self {
        Self { len: self.len * blocks, ..self }
    }

    #[inline(always)]
    pub fn bytes(self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start.pointer(), self.len)
    }

    #[inline(always)]
    pub fn span(self) -> Span {
        // SAFETY: MPI's rules keep the program off its buffer until the operation on it is done.
        unsafe { Span::new(self.start.pointer(), self.len) }
    }

    /// A predefined operation on a predefined type, if the core may have it.
    #[inline(always)]
    pub fn reduction(op: Handle, datatype: Handle) -> Option<(ElementType, Operation)> {
        let Arithmetic::Core(element) = predefined::get(datatype)?.arithmetic else { return None };
        Some((element, operation::predefined(op)?))
    }
}
