//! Operations as types, so that one which has no meaning on an element type does not compile.

use std::marker::PhantomData;

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::own::OwnOperation;
use super::{ElementType, Kind, Operation, Reduction};

/// An operation that can reduce elements of type `T`. It cannot be implemented elsewhere: use [`Custom`].
///
/// ```compile_fail,E0277
/// use selvedge_coll::reduction::typed::{BitXor, Op};
/// Op::<f32>::reduction(&BitXor);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "`Custom` makes an operation of your own on any `Pod` type"
)]
pub trait Op<T: Pod>: Sealed<T> {
    /// The operation with its types erased. Its elements have the size of `T`.
    #[doc(hidden)]
    fn reduction(&self) -> Reduction;
}

// Safe callers pass slices of `T` with the reduction, so no other crate may pair `T` with one of another width.
pub(super) mod sealed {
    pub trait Sealed<T> {}
}
use sealed::Sealed;

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name;
    )*};
}

operations! {
    /// Adds. Integers wrap, and `f16` and `bf16` are added as `f32` and rounded once.
    #[doc(alias = "MPI_SUM")]
    Sum,
    /// Multiplies. Integers wrap, and `f16` and `bf16` are multiplied as `f32` and rounded once.
    #[doc(alias = "MPI_PROD")]
    Product,
    /// Adds floats or complex numbers as [`Sum`] does, and divides by the number of ranks.
    Average,
    /// Takes the least. Among floats any NaN gives NaN, and -0 is below +0.
    #[doc(alias = "MPI_MIN")]
    Min,
    /// Takes the greatest. Among floats any NaN gives NaN, and +0 is above -0.
    #[doc(alias = "MPI_MAX")]
    Max,
    /// Keeps the bits of integers that are set on every rank.
    #[doc(alias = "MPI_BAND")]
    BitAnd,
    /// Keeps the bits of integers that are set on any rank.
    #[doc(alias = "MPI_BOR")]
    BitOr,
    /// Keeps the bits of integers that are set on an odd number of ranks.
    #[doc(alias = "MPI_BXOR")]
    BitXor,
}

macro_rules! define {
    ($operations:tt on $($type:ty: $element:expr),*) => {
        $(define!(@type $operations, $type, $element);)*
    };
    (@type [$($operation:ident),*], $type:ty, $element:expr) => {$(
        impl Sealed<$type> for $operation {}

        impl Op<$type> for $operation {
            #[inline]
            fn reduction(&self) -> Reduction {
                use ElementType::*;
                const { assert!($element.bytes() == size_of::<$type>()) };
                Reduction { kind: Kind::BuiltIn($element, Operation::$operation), reproducible: false }
            }
        }
    )*};
}

define!([Sum, Product, Min, Max, BitAnd, BitOr, BitXor] on
    u8: U8, u16: U16, u32: U32, u64: U64, usize: if usize::BITS == 64 { U64 } else { U32 },
    i8: I8, i16: I16, i32: I32, i64: I64, isize: if isize::BITS == 64 { I64 } else { I32 }
);
define!([Sum, Product, Average, Min, Max] on f16: F16, bf16: Bf16, f32: F32, f64: F64);
define!([Sum, Product, Average] on Complex32: ComplexF32, Complex64: ComplexF64);

/// Makes an operation follow one tree in rank order, so that it gives the same bits on any placement and provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reproducible<O>(pub O);

impl<T, O: Sealed<T>> Sealed<T> for Reproducible<O> {}

impl<T: Pod, O: Op<T>> Op<T> for Reproducible<O> {
    #[inline]
    fn reduction(&self) -> Reduction {
        self.0.reduction().reproducible()
    }
}

impl<T, O: Sealed<T>> Sealed<T> for &O {}

impl<T: Pod, O: Op<T>> Op<T> for &O {
    #[inline]
    fn reduction(&self) -> Reduction {
        O::reduction(self)
    }
}

impl<T: Pod> Sealed<T> for &dyn Op<T> {}

/// An operation that is chosen while the program runs.
impl<T: Pod> Op<T> for &dyn Op<T> {
    #[inline]
    fn reduction(&self) -> Reduction {
        (**self).reduction()
    }
}

/// An associative operation of the caller's own. Make it once, and pass it by reference.
#[derive(Clone, Debug)]
#[doc(alias = "MPI_Op_create")]
pub struct Custom<T> {
    reduction: Reduction,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Custom<T> {
    /// An operation whose operands may be taken in any order.
    pub fn commutative(apply: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(true, apply)
    }

    /// An operation whose left operand always comes from lower ranks than its right.
    pub fn non_commutative(apply: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(false, apply)
    }

    fn new(commutative: bool, apply: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        const { assert!(size_of::<T>() > 0, "elements of no size cannot be reduced") };
        let apply = Box::new(move |left: &[u8], right: &mut [u8]| {
            for (left, right) in bytemuck::cast_slice(left).iter().zip(bytemuck::cast_slice_mut(right)) {
                *right = apply(*left, *right);
            }
        });
        let own = OwnOperation { element_bytes: size_of::<T>(), align_bytes: align_of::<T>(), commutative, apply };
        Self { reduction: own.into(), element: PhantomData }
    }
}

impl<T> Sealed<T> for Custom<T> {}

impl<T: Pod> Op<T> for Custom<T> {
    #[inline]
    fn reduction(&self) -> Reduction {
        self.reduction.clone()
    }
}
