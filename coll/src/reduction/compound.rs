//! The built-in operations on elements that are made of several numbers: arrays, and values with an index.

use std::cmp::Ordering;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use num_complex::{Complex32, Complex64};

use super::Reduction;
use super::own::OwnOperation;
use super::typed::sealed::Sealed;
use super::typed::{BitAnd, BitOr, BitXor, Custom, Max, Min, Op, Product, Sum};
use crate::schedule::{Form, Forms};

/// `operation` on each of the `N` lanes of an array, by the kernel for one lane.
fn lanewise<T: Pod, const N: usize>(operation: impl Op<T>) -> Reduction {
    const { assert!(N > 0, "elements of no size cannot be reduced") };
    let (lane, forms) =
        (operation.reduction(), Forms { left: Form::Element, right: Form::Element, into: Form::Element });
    let apply = Box::new(move |left: &[u8], right: &mut [u8]| {
        let (count, right) = (left.len().min(right.len()) / size_of::<T>(), right.as_mut_ptr());
        // SAFETY: both slices hold `count` lanes, and the result replaces one operand.
        unsafe { lane.reduce(forms, right, left.as_ptr(), right, count) }
    });
    OwnOperation { element_bytes: size_of::<[T; N]>(), align_bytes: align_of::<T>(), commutative: true, apply }.into()
}

// An average, and sums of 16-bit floats, need partial results that an array has no room for.
macro_rules! on_arrays {
    ($operations:tt on $($type:ty),*) => {
        $(on_arrays!(@type $operations, $type);)*
    };
    (@type [$($operation:ident),*], $type:ty) => {$(
        impl<const N: usize> Sealed<[$type; N]> for $operation {}

        impl<const N: usize> Op<[$type; N]> for $operation
        where
            [$type; N]: Pod,
        {
            fn reduction(&self) -> Reduction {
                lanewise::<$type, N>(*self)
            }
        }
    )*};
}

on_arrays!([Sum, Product, Min, Max, BitAnd, BitOr, BitXor] on u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
on_arrays!([Sum, Product, Min, Max] on f32, f64);
on_arrays!([Sum, Product] on Complex32, Complex64);

/// A value with where it came from. [`Min`] and [`Max`] keep the extreme value, and among equals the lowest index.
///
/// `T` is `f64`, `i64`, `u64`, `isize` or `usize`, which leave no padding. A NaN counts as the most extreme.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[doc(alias("MPI_MINLOC", "MPI_MAXLOC", "argmin", "argmax"))]
pub struct Indexed<T> {
    /// What is compared.
    pub value: T,
    /// Any number of the caller's, such as a rank or a position.
    pub index: usize,
}

/// The operation that keeps the value which compares to the other as `wanted`.
fn extreme<T: PartialOrd>(wanted: Ordering) -> Reduction
where
    Indexed<T>: Pod,
{
    let keep = move |a: Indexed<T>, b: Indexed<T>| {
        let is_nan = |it: &Indexed<T>| it.value.partial_cmp(&it.value).is_none();
        let by_value = a.value.partial_cmp(&b.value).map(|order| if wanted.is_lt() { order } else { order.reverse() });
        if by_value.unwrap_or(is_nan(&b).cmp(&is_nan(&a))).then(a.index.cmp(&b.index)).is_le() { a } else { b }
    };
    Custom::commutative(keep).reduction()
}

macro_rules! on_indexed {
    (@ $type:ty, $operation:ident, $wanted:ident) => {
        impl Sealed<Indexed<$type>> for $operation {}

        impl Op<Indexed<$type>> for $operation {
            fn reduction(&self) -> Reduction {
                static REDUCTION: LazyLock<Reduction> = LazyLock::new(|| extreme::<$type>(Ordering::$wanted));
                REDUCTION.clone()
            }
        }
    };
    ($($type:ty),*) => {$(
        const _: () = assert!(size_of::<Indexed<$type>>() == size_of::<$type>() + size_of::<usize>());
        // SAFETY: both fields are `Pod`, and the assertion shows that there is no padding.
        unsafe impl Zeroable for Indexed<$type> {}
        // SAFETY: as above.
        unsafe impl Pod for Indexed<$type> {}
        on_indexed!(@ $type, Min, Less);
        on_indexed!(@ $type, Max, Greater);
    )*};
}

on_indexed!(f64, i64, u64, isize, usize);
