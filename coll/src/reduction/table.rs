//! Which kernel serves each built-in type, operation and choice of forms.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use selvedge_fabric::Combine;

use super::arithmetic::{Apply, Indexed, LogicalAnd, LogicalOr, LogicalXor};
use super::float16::PairedBf16;
use super::kernel::{self, Convert, Holds, Instructions};
use super::typed::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
use super::{ElementType, Operation};
use crate::schedule::{Form, Forms};

/// The kernel of a pair that is defined.
pub(super) fn combine(element: ElementType, operation: Operation, forms: Forms, set: Instructions) -> Combine {
    use ElementType::*;

    // Picks among the kernels of one operation: those for the listed types, and then for unsigned integers.
    macro_rules! by_type {
        ($apply:ty $(, $pattern:pat => $kernel:expr)*) => {
            match element {
                $($pattern => $kernel,)*
                U8 | I8 => uniform::<$apply, u8>(set),
                U16 | I16 => uniform::<$apply, u16>(set),
                U32 | I32 => uniform::<$apply, u32>(set),
                _ => uniform::<$apply, u64>(set),
            }
        };
    }
    macro_rules! arithmetic {
        ($apply:ty) => {
            by_type!($apply,
                F16 => widened::<$apply, f16, f16>(forms, set),
                Bf16 => widened::<$apply, bf16, PairedBf16>(forms, set),
                F32 => uniform::<$apply, f32>(set),
                F64 => uniform::<$apply, f64>(set),
                ComplexF32 => uniform::<$apply, Complex32>(set),
                ComplexF64 => uniform::<$apply, Complex64>(set)
            )
        };
    }
    macro_rules! extreme {
        ($apply:ty) => {
            match element {
                I8 => uniform::<$apply, i8>(set),
                I16 => uniform::<$apply, i16>(set),
                I32 => uniform::<$apply, i32>(set),
                I64 => uniform::<$apply, i64>(set),
                F16 => uniform::<$apply, f16>(set),
                Bf16 => uniform::<$apply, bf16>(set),
                F32 => uniform::<$apply, f32>(set),
                F64 => uniform::<$apply, f64>(set),
                IndexedI16 => kernel::scalar::<$apply, Indexed<i16, 2, 0>>(),
                IndexedI32 => kernel::scalar::<$apply, Indexed<i32, 0, 0>>(),
                IndexedI64 => kernel::scalar::<$apply, Indexed<i64, 0, 4>>(),
                IndexedF32 => kernel::scalar::<$apply, Indexed<f32, 0, 0>>(),
                IndexedF64 => kernel::scalar::<$apply, Indexed<f64, 0, 4>>(),
                _ => by_type!($apply),
            }
        };
    }

    match operation {
        Operation::Sum | Operation::Average => arithmetic!(Sum),
        Operation::Product => arithmetic!(Product),
        Operation::Min | Operation::MinLocation => extreme!(Min),
        Operation::Max | Operation::MaxLocation => extreme!(Max),
        Operation::BitAnd => by_type!(BitAnd),
        Operation::BitOr => by_type!(BitOr),
        Operation::BitXor => by_type!(BitXor),
        Operation::LogicalAnd => by_type!(LogicalAnd),
        Operation::LogicalOr => by_type!(LogicalOr),
        Operation::LogicalXor => by_type!(LogicalXor),
    }
}

fn uniform<A: Apply<V>, V: Copy>(set: Instructions) -> Combine {
    kernel::combine::<A, V, V, V, V>(set)
}

/// The kernel on a type held as `H`, or as `Same` where operands and result are all elements.
fn widened<A: Apply<f32>, H: Holds<f32>, Same: Holds<f32>>(forms: Forms, set: Instructions) -> Combine {
    use Form::{Element, Partial};
    match (forms.left, forms.right, forms.into) {
        (Element, Element, Element) => kernel::combine::<A, f32, Same, Same, Same>(set),
        (Element, Element, Partial) => kernel::combine::<A, f32, H, H, f32>(set),
        (Element, Partial, Element) => kernel::combine::<A, f32, H, f32, H>(set),
        (Element, Partial, Partial) => kernel::combine::<A, f32, H, f32, f32>(set),
        (Partial, Element, Element) => kernel::combine::<A, f32, f32, H, H>(set),
        (Partial, Element, Partial) => kernel::combine::<A, f32, f32, H, f32>(set),
        (Partial, Partial, Element) => kernel::combine::<A, f32, f32, f32, H>(set),
        (Partial, Partial, Partial) => uniform::<A, f32>(set),
    }
}

/// The kernel that divides and converts, for the types that can be averaged.
pub(super) fn convert(element: ElementType, from: Form, into: Form, set: Instructions) -> Option<Convert> {
    Some(match element {
        ElementType::F16 => convert_widened::<f16>(from, into, set),
        ElementType::Bf16 => convert_widened::<bf16>(from, into, set),
        ElementType::F32 => kernel::convert::<f32, f32, f32>(set),
        ElementType::F64 => kernel::convert::<f64, f64, f64>(set),
        ElementType::ComplexF32 => kernel::convert::<Complex32, Complex32, Complex32>(set),
        ElementType::ComplexF64 => kernel::convert::<Complex64, Complex64, Complex64>(set),
        _ => return None,
    })
}

fn convert_widened<H: Holds<f32>>(from: Form, into: Form, set: Instructions) -> Convert {
    match (from, into) {
        (Form::Element, Form::Element) => kernel::convert::<f32, H, H>(set),
        (Form::Element, Form::Partial) => kernel::convert::<f32, H, f32>(set),
        (Form::Partial, Form::Element) => kernel::convert::<f32, f32, H>(set),
        (Form::Partial, Form::Partial) => kernel::convert::<f32, f32, f32>(set),
    }
}
