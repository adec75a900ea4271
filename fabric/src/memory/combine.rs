//! A reduction with its types erased, which the engine applies to data as it arrives.

/// Computes `out[i] = left[i] op right[i]`. The three may differ in width, as where `f16` is summed into `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Combine {
    /// Combines `count` elements, and never panics.
    ///
    /// # Safety
    /// Each pointer is valid for `count` elements of its width, at any alignment. `out` either is
    /// disjoint from an operand, or starts at the same address and has the same width.
    pub run: unsafe fn(out: *mut u8, left: *const u8, right: *const u8, count: usize),
    /// Bytes in an element of `left`. All three widths are powers of two, at most 64.
    pub left_bytes: u8,
    /// Bytes in an element of `right`.
    pub right_bytes: u8,
    /// Bytes in an element of `out`.
    pub out_bytes: u8,
}
