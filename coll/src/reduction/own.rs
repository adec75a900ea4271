//! Runs the caller's own operation, which sees only aligned slices that do not overlap.

use std::mem::MaybeUninit;
use std::{fmt, ptr, slice};

/// Room on the stack for operands that cannot be passed where they lie.
const STAGE_BYTES: usize = 8192;

/// Sets each element of its second argument to that of the first, reduced with it.
type Apply = dyn Fn(&[u8], &mut [u8]) + Send + Sync;

pub(super) struct OwnOperation {
    /// A positive multiple of `align_bytes`.
    pub element_bytes: usize,
    /// A power of two.
    pub align_bytes: usize,
    pub commutative: bool,
    pub apply: Box<Apply>,
}

impl OwnOperation {
    /// # Safety
    /// As for [`super::Reduction::reduce`].
    pub(super) unsafe fn reduce(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        let len = count * self.element_bytes;
        if len == 0 {
            return;
        }
        if !ptr::eq(out, left) && (out.addr() | left.addr()).is_multiple_of(self.align_bytes) {
            // SAFETY: the caller's promise, by which `out` is disjoint from `left` since they start apart.
            return unsafe { self.apply_in(out, left, right, len) };
        }

        let mut on_stack = [MaybeUninit::<u8>::uninit(); STAGE_BYTES];
        let mut on_heap;
        let least_bytes = 2 * self.element_bytes + self.align_bytes;
        let room: &mut [MaybeUninit<u8>] = if least_bytes <= STAGE_BYTES {
            &mut on_stack
        } else {
            on_heap = Box::new_uninit_slice(least_bytes);
            &mut on_heap
        };
        let piece_bytes = (room.len() - self.align_bytes) / 2 / self.element_bytes * self.element_bytes;
        let padding = room.as_ptr().addr().wrapping_neg() % self.align_bytes;
        let (left_stage, out_stage) = room[padding..].split_at_mut(piece_bytes);
        let (left_stage, out_stage) = (left_stage.as_mut_ptr().cast::<u8>(), out_stage.as_mut_ptr().cast::<u8>());
        for at in (0..len).step_by(piece_bytes) {
            let piece = piece_bytes.min(len - at);
            // SAFETY: the stages are aligned, disjoint and ours, and hold a piece each. The piece lies below `len`.
            unsafe {
                ptr::copy_nonoverlapping(left.add(at), left_stage, piece);
                self.apply_in(out_stage, left_stage, right.add(at), piece);
                ptr::copy_nonoverlapping(out_stage, out.add(at), piece);
            }
        }
    }

    /// # Safety
    /// All are valid for `len` bytes, the operands are initialised, and `out` is disjoint from `left`.
    unsafe fn apply_in(&self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: the caller's promise. `out` is initialised before it becomes a slice.
        unsafe {
            if !ptr::eq(out, right) {
                ptr::copy(right, out, len);
            }
            (self.apply)(slice::from_raw_parts(left, len), slice::from_raw_parts_mut(out, len));
        }
    }
}

impl fmt::Debug for OwnOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnOperation")
            .field("element_bytes", &self.element_bytes)
            .field("commutative", &self.commutative)
            .finish_non_exhaustive()
    }
}
