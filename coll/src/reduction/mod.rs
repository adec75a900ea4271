//! A reduction with its types erased: a built-in operation on a built-in type, or the caller's own.

mod arithmetic;
mod compound;
mod float16;
mod kernel;
mod names;
mod own;
mod table;
#[cfg(test)]
mod tests;
pub mod typed;

use std::sync::Arc;

use selvedge_fabric::Combine;

pub use self::compound::Indexed;
use self::kernel::Instructions;
pub use self::names::{ElementType, Operation};
use self::own::OwnOperation;
use crate::call::ReductionTraits;
use crate::schedule::{Form, Forms};

/// Why a reduction cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReductionError {
    /// The operation has no meaning on the type.
    #[error("{0} is not defined on {1}; choose another operation or type, or supply an operation of your own")]
    Undefined(Operation, ElementType),
    /// No array can hold such elements.
    #[error(
        "cannot reduce elements of {0} bytes aligned to {1}: the alignment must be a power of two, \
         and the size a positive multiple of it"
    )]
    Layout(usize, usize),
}

/// An operation and the type that it works on. Cloning allocates nothing.
#[derive(Clone, Debug)]
pub struct Reduction {
    kind: Kind,
    reproducible: bool,
}

#[derive(Clone, Debug)]
enum Kind {
    /// Always a pair that is defined.
    BuiltIn(ElementType, Operation),
    Own(Arc<OwnOperation>),
}

// The low bits of a code are a built-in type and operation, or the element size of the caller's own.
const OPERATION_SHIFT: u16 = 5;
const REPRODUCIBLE: u16 = 1 << 9;
const COMMUTATIVE: u16 = 1 << 10;
const OWN: u16 = 1 << 11;

impl Reduction {
    /// A built-in operation, or an error if it has no meaning on `element`.
    #[inline(always)]
    pub fn built_in(element: ElementType, operation: Operation) -> Result<Self, ReductionError> {
        if !operation.is_defined_on(element) {
            return Err(ReductionError::Undefined(operation, element));
        }
        Ok(Self { kind: Kind::BuiltIn(element, operation), reproducible: false })
    }

    /// The caller's own associative operation, or an error if no array can hold its elements.
    ///
    /// `apply(left, right)` sets each `right[i]` to `left[i] op right[i]`, as MPI's user functions do.
    /// Both slices hold the same whole number of elements, and are aligned to `align_bytes`.
    pub fn own(
        element_bytes: usize,
        align_bytes: usize,
        commutative: bool,
        apply: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Result<Self, ReductionError> {
        if element_bytes == 0 || !align_bytes.is_power_of_two() || !element_bytes.is_multiple_of(align_bytes) {
            return Err(ReductionError::Layout(element_bytes, align_bytes));
        }
        Ok(OwnOperation { element_bytes, align_bytes, commutative, apply: Box::new(apply) }.into())
    }

    /// The same reduction, with results that depend on the number of ranks and their data alone.
    #[inline]
    #[must_use]
    pub fn reproducible(self) -> Self {
        Self { reproducible: true, ..self }
    }

    /// What schedules must know of it.
    #[inline(always)]
    pub fn traits(&self) -> ReductionTraits {
        match self.kind {
            Kind::BuiltIn(element, operation) => ReductionTraits {
                element_bytes: element.bytes(),
                partial_bytes: operation.partial_bytes(element),
                // An exact operation gives the same bits in any order.
                ordered: self.reproducible && operation.rounds(element),
                fused: true,
                average: operation == Operation::Average,
            },
            Kind::Own(ref own) => ReductionTraits {
                element_bytes: own.element_bytes,
                partial_bytes: own.element_bytes,
                ordered: self.reproducible || !own.commutative,
                fused: false,
                average: false,
            },
        }
    }

    /// The kernel that the engine may apply to arriving data. The caller's own operations have none.
    #[inline]
    pub fn combine(&self, forms: Forms) -> Option<Combine> {
        match self.kind {
            Kind::BuiltIn(element, operation) => Some(table::combine(element, operation, forms, Instructions::best())),
            Kind::Own(_) => None,
        }
    }

    /// Computes `out[i] = left[i] op right[i]`. It panics only if the caller's own operation does.
    ///
    /// # Safety
    /// Each pointer is valid for `count` values of its form, at any alignment, and the operands are initialised.
    /// `out` either is disjoint from an operand, or starts at the same address and has the same width.
    pub unsafe fn reduce(&self, forms: Forms, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        match self.kind {
            Kind::BuiltIn(element, operation) => {
                let run = table::combine(element, operation, forms, Instructions::best()).run;
                // SAFETY: the caller's promise is the one that `Combine::run` asks for.
                unsafe { run(out, left, right, count) }
            }
            // SAFETY: the caller's promise, where both forms are the caller's elements.
            Kind::Own(ref own) => unsafe { own.reduce(out, left, right, count) },
        }
    }

    /// Changes the form of `count` values, after dividing them by `divisor`, which is 1 but for an average.
    ///
    /// # Safety
    /// As for [`Self::reduce`], with `from` as the one operand.
    pub unsafe fn convert(
        &self,
        from_form: Form,
        into_form: Form,
        divisor: u32,
        out: *mut u8,
        from: *const u8,
        count: usize,
    ) {
        let traits = self.traits();
        let wide = traits.partial_bytes != traits.element_bytes;
        if let Kind::BuiltIn(element, _) = self.kind
            && (divisor != 1 || wide && from_form != into_form)
            && let Some(run) = table::convert(element, from_form, into_form, Instructions::best())
        {
            // SAFETY: the caller's promise, and the kernel is the one for these forms.
            return unsafe { run(out, from, divisor, count) };
        }
        let width = if from_form == Form::Element { traits.element_bytes } else { traits.partial_bytes };
        // SAFETY: both forms have this width here, and the caller promises `count` values of each.
        unsafe { std::ptr::copy(from, out, count * width) }
    }

    /// A number below 2^12 on which ranks that reduce alike agree, for the signatures of messages.
    #[inline]
    pub fn code(&self) -> u16 {
        let code = match self.kind {
            Kind::BuiltIn(element, operation) => element as u16 | (operation as u16) << OPERATION_SHIFT,
            Kind::Own(ref own) => {
                let size = own.element_bytes.min(usize::from(REPRODUCIBLE - 1)) as u16;
                OWN | size | if own.commutative { COMMUTATIVE } else { 0 }
            }
        };
        code | if self.reproducible { REPRODUCIBLE } else { 0 }
    }

    /// Puts a [`code`](Self::code), which may have come from a peer, into words such as "sum of f32".
    pub fn describe(code: u16) -> String {
        let reproducible = if code & REPRODUCIBLE == 0 { "" } else { "reproducible " };
        let low = usize::from(code % REPRODUCIBLE);
        if code & OWN != 0 {
            let order = if code & COMMUTATIVE == 0 { "non-commutative" } else { "commutative" };
            let more = if low == usize::from(REPRODUCIBLE - 1) { " or more" } else { "" };
            return format!("the caller's own {reproducible}{order} operation on elements of {low} bytes{more}");
        }
        match (Operation::ALL.get(low >> OPERATION_SHIFT), ElementType::ALL.get(low % (1 << OPERATION_SHIFT))) {
            (Some(operation), Some(element)) => format!("{reproducible}{operation} of {element}"),
            _ => format!("unknown reduction {code:#x}"),
        }
    }
}

impl From<OwnOperation> for Reduction {
    fn from(own: OwnOperation) -> Self {
        Self { kind: Kind::Own(Arc::new(own)), reproducible: false }
    }
}
