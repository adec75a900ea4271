//! The predefined operations on the types for which the core has none.

use selvedge::bytemuck::{Pod, bytes_of, pod_read_unaligned};
use selvedge::raw::Operation::{self, *};
use selvedge::raw::Reduction;
use selvedge::{Complex, f16};

use crate::datatype::Arithmetic::{self, *};

/// A function of `kernels.c`, on elements of so many bytes.
macro_rules! in_c {
    ($name:ident, $bytes:literal) => {{
        unsafe extern "C" {
            fn $name(left: *const u8, right: *mut u8, count: usize);
        }
        let apply = |left: &[u8], right: &mut [u8]| {
            // SAFETY: both slices are aligned, and hold that many of the function's elements.
            unsafe { $name(left.as_ptr(), right.as_mut_ptr(), left.len() / $bytes) }
        };
        Reduction::own($bytes, 16, true, apply).ok()
    }};
}

fn each<T: Pod>(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Option<Reduction> {
    let apply = move |left: &[u8], right: &mut [u8]| {
        for (left, right) in left.chunks_exact(size_of::<T>()).zip(right.chunks_exact_mut(size_of::<T>())) {
            right.copy_from_slice(bytes_of(&combine(pod_read_unaligned(left), pod_read_unaligned(right))));
        }
    };
    Reduction::own(size_of::<T>(), 1, true, apply).ok()
}

/// On Fortran's pairs, whose index has the type of the value.
fn location<T: Pod + PartialOrd>(operation: Operation) -> Option<Reduction> {
    each(move |a: [T; 2], b| {
        let beats = if operation == MinLocation { a[0] < b[0] } else { a[0] > b[0] };
        if beats || (a[0] == b[0] && a[1] < b[1]) { a } else { b }
    })
}

fn half_complex(combine: fn(Complex<f32>, Complex<f32>) -> Complex<f32>) -> Option<Reduction> {
    each(move |a: [f16; 2], b| {
        let result = combine(Complex::new(a[0].into(), a[1].into()), Complex::new(b[0].into(), b[1].into()));
        [result.re, result.im].map(f16::from_f32)
    })
}

pub fn find(arithmetic: Arithmetic, operation: Operation) -> Option<Reduction> {
    match (arithmetic, operation) {
        (LongDouble, Sum) => in_c!(selvedge_long_double_sum, 16),
        (LongDouble, Product) => in_c!(selvedge_long_double_product, 16),
        (LongDouble, Min) => in_c!(selvedge_long_double_min, 16),
        (LongDouble, Max) => in_c!(selvedge_long_double_max, 16),
        (LongComplex, Sum) => in_c!(selvedge_long_complex_sum, 32),
        (LongComplex, Product) => in_c!(selvedge_long_complex_product, 32),
        (LongIndexed, MinLocation) => in_c!(selvedge_long_min_location, 32),
        (LongIndexed, MaxLocation) => in_c!(selvedge_long_max_location, 32),
        (Quad, Sum) => in_c!(selvedge_quad_sum, 16),
        (Quad, Product) => in_c!(selvedge_quad_product, 16),
        (Quad, Min) => in_c!(selvedge_quad_min, 16),
        (Quad, Max) => in_c!(selvedge_quad_max, 16),
        (QuadComplex, Sum) => in_c!(selvedge_quad_complex_sum, 32),
        (QuadComplex, Product) => in_c!(selvedge_quad_complex_product, 32),
        (HalfComplex, Sum) => half_complex(|a, b| a + b),
        (HalfComplex, Product) => half_complex(|a, b| a * b),
        (FloatPair, MinLocation | MaxLocation) => location::<f32>(operation),
        (DoublePair, MinLocation | MaxLocation) => location::<f64>(operation),
        (Integer128, Sum) => each(i128::wrapping_add),
        (Integer128, Product) => each(i128::wrapping_mul),
        (Integer128, Min) => each(i128::min),
        (Integer128, Max) => each(i128::max),
        (Integer128, BitAnd) => each(|a: i128, b| a & b),
        (Integer128, BitOr) => each(|a: i128, b| a | b),
        (Integer128, BitXor) => each(|a: i128, b| a ^ b),
        (Integer128, LogicalAnd) => each(|a: i128, b| (a != 0 && b != 0).into()),
        (Integer128, LogicalOr) => each(|a: i128, b| (a != 0 || b != 0).into()),
        (Integer128, LogicalXor) => each(|a: i128, b| ((a != 0) != (b != 0)).into()),
        _ => Option::None,
    }
}
