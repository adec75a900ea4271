//! What each built-in operation does to one pair of values, without branches, so that loops over it vectorise.
//!
//! Every NaN that comes out is the one quiet, positive NaN. Hardware keeps the payload of its first operand, and the
//! compiler may order operands differently in vector and scalar code, so the bits would otherwise depend on where
//! a message was cut.

use half::{bf16, f16};
use num_complex::Complex;

use super::typed::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};

/// An operation on values of type `V`.
pub(super) trait Apply<V> {
    fn apply(left: V, right: V) -> V;
}

/// A value that can be averaged.
pub(super) trait Divide {
    fn divide(self, divisor: u32) -> Self;
}

pub(super) struct LogicalAnd;
pub(super) struct LogicalOr;
pub(super) struct LogicalXor;

/// MPI's pair for `MPI_MINLOC` and `MPI_MAXLOC`. Its padding is spelt out, so that results hold no stray bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Indexed<V, const GAP: usize, const TAIL: usize> {
    value: V,
    gap: [u8; GAP],
    index: i32,
    tail: [u8; TAIL],
}

macro_rules! define {
    ($value:ty, |$left:ident, $right:ident| $($operation:ident => $result:expr,)*) => {$(
        impl Apply<$value> for $operation {
            #[inline(always)]
            fn apply($left: $value, $right: $value) -> $value {
                $result
            }
        }
    )*};
}

// Signed integers share the kernels of unsigned ones wherever the bits come out the same.
macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        define!($unsigned, |a, b|
            Sum => a.wrapping_add(b),
            Product => a.wrapping_mul(b),
            Min => a.min(b),
            Max => a.max(b),
            BitAnd => a & b,
            BitOr => a | b,
            BitXor => a ^ b,
            LogicalAnd => ((a != 0) & (b != 0)).into(),
            LogicalOr => (a | b != 0).into(),
            LogicalXor => ((a != 0) ^ (b != 0)).into(),
        );
        define!($signed, |a, b| Min => a.min(b), Max => a.max(b),);
    )*};
}
integers!(u8, i8; u16, i16; u32, i32; u64, i64;);

trait Float: Sized {
    fn nan_if(self, condition: bool) -> Self;
    fn canonical(self) -> Self;
}

macro_rules! floats {
    ($($float:ident, $nan:literal;)*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn nan_if(self, condition: bool) -> Self {
                if condition { Self::from_bits($nan) } else { self }
            }

            #[inline(always)]
            fn canonical(self) -> Self {
                self.nan_if(self.is_nan())
            }
        }

        // Choosing both ways round and merging the bits puts -0 below +0.
        define!($float, |a, b|
            Sum => (a + b).canonical(),
            Product => (a * b).canonical(),
            Min => $float::from_bits((if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits())
                .nan_if(a.is_nan() | b.is_nan()),
            Max => $float::from_bits((if a > b { a } else { b }).to_bits() & (if b > a { b } else { a }).to_bits())
                .nan_if(a.is_nan() | b.is_nan()),
        );
        define!(Complex<$float>, |a, b|
            Sum => Complex::new((a.re + b.re).canonical(), (a.im + b.im).canonical()),
            Product => Complex::new((a.re * b.re - a.im * b.im).canonical(), (a.re * b.im + a.im * b.re).canonical()),
        );

        impl Divide for $float {
            #[inline(always)]
            fn divide(self, divisor: u32) -> Self {
                (self / divisor as Self).canonical()
            }
        }

        impl Divide for Complex<$float> {
            #[inline(always)]
            fn divide(self, divisor: u32) -> Self {
                Self::new(self.re.divide(divisor), self.im.divide(divisor))
            }
        }
    )*};
}
floats!(f32, 0x7fc0_0000; f64, 0x7ff8_0000_0000_0000;);

/// Turns the bits of a 16-bit float into an integer of the same order, and back.
#[inline(always)]
fn flip_negative(bits: i16) -> i16 {
    bits ^ (bits >> 15 & i16::MAX)
}

macro_rules! floats16 {
    ($($float:ident),*) => {$(
        define!($float, |a, b| Min => floats16!($float: a, min, b), Max => floats16!($float: a, max, b),);
    )*};
    ($float:ident: $a:ident, $pick:ident, $b:ident) => {{
        let (a, b) = ($a.to_bits().cast_signed(), $b.to_bits().cast_signed());
        let any_nan = (a & i16::MAX).max(b & i16::MAX) > $float::INFINITY.to_bits().cast_signed();
        let picked = flip_negative(flip_negative(a).$pick(flip_negative(b))).cast_unsigned();
        $float::from_bits(if any_nan { $float::NAN.to_bits() } else { picked })
    }};
}
floats16!(f16, bf16);

impl<V: Copy + PartialOrd, const GAP: usize, const TAIL: usize> Indexed<V, GAP, TAIL> {
    /// Pairs `value`, the extreme of the two, with the lowest index that holds it. A NaN holds a NaN.
    #[inline(always)]
    fn locate(value: V, left: Self, right: Self) -> Self {
        let index_if_held = |pair: Self| {
            let is_nan = pair.value.partial_cmp(&pair.value).is_none();
            if pair.value == value || is_nan { pair.index } else { i32::MAX }
        };
        Self { value, gap: [0; GAP], index: index_if_held(left).min(index_if_held(right)), tail: [0; TAIL] }
    }
}

macro_rules! indexed {
    ($($pair:ty),*) => {$(
        define!($pair, |a, b|
            Min => Indexed::locate(Min::apply(a.value, b.value), a, b),
            Max => Indexed::locate(Max::apply(a.value, b.value), a, b),
        );
    )*};
}
indexed!(Indexed<i16, 2, 0>, Indexed<i32, 0, 0>, Indexed<i64, 0, 4>, Indexed<f32, 0, 0>, Indexed<f64, 0, 4>);
