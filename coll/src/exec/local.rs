//! Turns a schedule's ranges into memory, and does the steps that involve no peer.

use selvedge_fabric::Span;

use crate::reduction::Reduction;
use crate::schedule::{Form, Forms, Range, Schedule, Step};

/// Where each of a schedule's buffers starts.
#[derive(Clone, Copy)]
pub(super) struct Bases([*mut u8; 3]);

// SAFETY: the constructor's contract holds whichever thread runs the schedule.
unsafe impl Send for Bases {}
// SAFETY: as above.
unsafe impl Sync for Bases {}

impl Bases {
    pub(super) const NONE: Self = Self([std::ptr::null_mut(); 3]);

    /// # Safety
    /// While a schedule runs on them, each is initialised and as long as its extent there, they are disjoint,
    /// nothing else writes any of them, and nothing else reads `recv` or `scratch`.
    #[inline(always)]
    pub(super) unsafe fn new(send: *const u8, recv: *mut u8, scratch: *mut u8) -> Self {
        Self([send.cast_mut(), recv, scratch])
    }

    #[inline(always)]
    pub(super) fn start(&self, range: &Range) -> *mut u8 {
        self.0[range.buffer as usize].wrapping_add(range.offset)
    }

    #[inline(always)]
    pub(super) fn span(&self, range: &Range, schedule: &Schedule) -> Span {
        // SAFETY: a range that is not empty lies within its buffer's extent, the schedule's edges keep apart the steps
        // that would race, and the schedule stays put while it runs.
        unsafe {
            match range.shape {
                _ if range.len == 0 => Span::EMPTY,
                None => Span::new(self.start(range), range.len),
                Some(shape) => Span::strided(self.start(range), schedule.shape(shape)),
            }
        }
    }
}

/// The bytes that a local step writes.
#[inline(always)]
pub(super) fn bytes(step: &Step) -> usize {
    match step {
        Step::Copy { into, .. } | Step::Reduce { into, .. } | Step::Convert { into, .. } => into.len,
        _ => 0,
    }
}

/// Writes about `most` more bytes of a local step's result, of which `done` are written. Returns the new `done`.
#[inline(always)]
pub(super) fn advance(
    step: &Step,
    bases: &Bases,
    schedule: &Schedule,
    reduction: Option<&Reduction>,
    done: usize,
    most: usize,
) -> usize {
    let len = most.min(bytes(step) - done);
    let Step::Copy { from, into } = step else {
        return done + compute(step, bases, reduction.expect("a schedule that reduces has a reduction"), done, len);
    };
    // Bytes that move up within a buffer go from the back, or a part would overwrite the next.
    let at = if from.buffer == into.buffer && into.offset > from.offset { into.len - done - len } else { done };
    bases.span(from, schedule).copy_to(at, bases.span(into, schedule), at, len);
    done + len
}

/// Reduces or converts the whole values that hold the `len` bytes of the result after `done`. Returns their bytes.
fn compute(step: &Step, bases: &Bases, reduction: &Reduction, done: usize, len: usize) -> usize {
    let width = |form: Form| reduction.traits().width(form);
    let (Step::Reduce { forms: Forms { into: form, .. }, into, .. } | Step::Convert { into_form: form, into, .. }) =
        step
    else {
        return len;
    };
    let (first, count) = (done / width(*form), len.div_ceil(width(*form)));
    let at = |range: &Range, form: Form| bases.start(range).wrapping_add(first * width(form));
    // SAFETY: the ranges hold equally many values and lie within their buffers, the result is an operand of its own
    // width or disjoint from it, and the schedule's edges keep other steps away.
    unsafe {
        match *step {
            Step::Reduce { ref left, ref right, forms, .. } => {
                reduction.reduce(forms, at(into, *form), at(left, forms.left), at(right, forms.right), count);
            }
            Step::Convert { ref from, from_form, divisor, .. } => {
                reduction.convert(from_form, *form, divisor, at(into, *form), at(from, from_form), count);
            }
            _ => {}
        }
    }
    count * width(*form)
}
