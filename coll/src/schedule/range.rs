//! Making and cutting ranges, and listing those that a step touches.

use super::{Buffer, Form, Range, Step};
use crate::call::ReductionTraits;

impl Range {
    /// No bytes, for a message that only signals.
    pub const EMPTY: Self = Self::new(Buffer::Scratch, 0, 0);

    /// `len` contiguous bytes from `offset`.
    pub const fn new(buffer: Buffer, offset: usize, len: usize) -> Self {
        Self { buffer, offset, len, shape: None }
    }

    /// The `len` bytes that start `offset` into this contiguous range.
    pub fn part(self, offset: usize, len: usize) -> Self {
        debug_assert!(self.shape.is_none() && offset + len <= self.len);
        Self::new(self.buffer, self.offset + offset, len)
    }

    /// Whether both are contiguous, and `next` starts where this one ends.
    pub fn is_followed_by(self, next: Self) -> bool {
        self.shape.is_none() && next == Self::new(self.buffer, self.offset + self.len, next.len)
    }

    /// The `index`th of this contiguous range's blocks of `len` bytes.
    pub fn block(self, index: usize, len: usize) -> Self {
        self.part(index * len, len)
    }
}

impl Step {
    /// Calls `visit` with each range that the step touches, and whether it writes there.
    pub fn for_each_range(&self, mut visit: impl FnMut(Range, bool)) {
        match *self {
            Self::Send { from, .. } => visit(from, false),
            Self::Recv { into, .. } | Self::Swap { range: into, .. } => visit(into, true),
            Self::RecvReduce { with: from, into, .. }
            | Self::Copy { from, into }
            | Self::Convert { from, into, .. } => {
                visit(from, false);
                visit(into, true);
            }
            Self::Reduce { left, right, into, .. } => {
                visit(left, false);
                visit(right, false);
                visit(into, true);
            }
            Self::Join => {}
        }
    }
}

impl ReductionTraits {
    /// Bytes in one value of `form`.
    pub fn width(&self, form: Form) -> usize {
        match form {
            Form::Element => self.element_bytes,
            Form::Partial => self.partial_bytes,
        }
    }
}
