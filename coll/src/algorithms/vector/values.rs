//! A run of a vector's values, and where it is held.

use super::Interval;
use crate::call::{PlanError, ReductionTraits, product};
use crate::schedule::{Buffer, Form, Range};

/// The values at some positions of the vector. Runs are always named by those positions, wherever they lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Values {
    pub range: Range,
    pub form: Form,
    first: usize,
    width: usize,
}

impl Values {
    /// The values at `positions`, held in `form` from the start of `room`, which is long enough.
    pub fn within(room: Range, positions: Interval, form: Form, traits: ReductionTraits) -> Self {
        let width = traits.width(form);
        Self { range: room.part(0, positions.len() * width), form, first: positions.start, width }
    }

    /// The caller's elements at `positions`, held from the start of `buffer`.
    pub fn callers(buffer: Buffer, positions: Interval, traits: ReductionTraits) -> Result<Self, PlanError> {
        if traits.element_bytes == 0 {
            return Err(PlanError::Invalid("elements of no size cannot be reduced"));
        }
        let room = Range::new(buffer, 0, product(positions.len(), traits.element_bytes)?);
        Ok(Self::within(room, positions, Form::Element, traits))
    }

    /// A whole vector of `count` elements as the caller's input, and as the output.
    pub fn input_and_output(count: usize, in_place: bool, traits: ReductionTraits) -> Result<[Self; 2], PlanError> {
        let input = if in_place { Buffer::Recv } else { Buffer::Send };
        Ok([Self::callers(input, 0..count, traits)?, Self::callers(Buffer::Recv, 0..count, traits)?])
    }

    pub fn positions(self) -> Interval {
        self.first..self.first + self.range.len / self.width
    }

    /// Those of these values that are at `positions`.
    pub fn at(self, positions: Interval) -> Self {
        let offset = if positions.is_empty() { 0 } else { (positions.start - self.first) * self.width };
        Self { range: self.range.part(offset, positions.len() * self.width), first: positions.start, ..self }
    }

    /// The same bytes as a place for values in `form`, if that has the same width.
    pub fn recast(self, form: Form, traits: ReductionTraits) -> Option<Self> {
        (traits.width(form) == self.width).then_some(Self { form, ..self })
    }
}
