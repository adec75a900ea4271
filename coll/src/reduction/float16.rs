//! Conversion of `f16` and `bf16` to and from `f32`, rounding to nearest with ties to even.
//!
//! `f16` uses F16C where the machine has it. The rest is integer arithmetic without branches, which the
//! compiler vectorises for any instruction set. The only NaN that is ever narrowed is the canonical one.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::{bf16, f16};

use super::kernel::Holds;

/// Bits of mantissa that `f32` has beyond `f16`'s.
const EXTRA_BITS: u32 = 13;
/// The difference of the two exponent biases, in `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// An `f32` whose last place is worth the smallest `f16`, so that adding to it counts and rounds in those units.
const SUBNORMAL_SCALE: f32 = 0.5;
const F16_SMALLEST_NORMAL: u32 = 0x0400;
const F16_INFINITY: u32 = 0x7c00;

/// `array::map`, but sure to be inlined into a loop of another instruction set.
#[inline(always)]
fn each<T: Copy, U: Copy + Default, const N: usize>(from: [T; N], change: impl Fn(T) -> U) -> [U; N] {
    let mut into = [U::default(); N];
    for i in 0..N {
        into[i] = change(from[i]);
    }
    into
}

#[inline(always)]
fn drop_bits_rounding(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

#[inline(always)]
fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let magnitude = bits & 0x7fff;
    let subnormal = (f32::from_bits(SUBNORMAL_SCALE.to_bits() | magnitude) - SUBNORMAL_SCALE).to_bits();
    let normal = (magnitude << EXTRA_BITS) + if magnitude < F16_INFINITY { REBIAS } else { 2 * REBIAS };
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < F16_SMALLEST_NORMAL { subnormal } else { normal })
}

#[inline(always)]
fn narrow_f16(value: f32) -> f16 {
    let magnitude = value.abs().to_bits();
    let subnormal = (value.abs() + SUBNORMAL_SCALE).to_bits().wrapping_sub(SUBNORMAL_SCALE.to_bits());
    let normal = drop_bits_rounding(magnitude.wrapping_sub(REBIAS), EXTRA_BITS).min(F16_INFINITY);
    let rounded = if magnitude < (F16_SMALLEST_NORMAL << EXTRA_BITS) + REBIAS { subnormal } else { normal };
    let quiet = if value.is_nan() { 0x0200 } else { 0 };
    f16::from_bits((value.to_bits() >> 16 & 0x8000 | rounded | quiet) as u16)
}

#[inline(always)]
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
fn narrow_bf16(value: f32) -> bf16 {
    bf16::from_bits(drop_bits_rounding(value.to_bits(), 16) as u16)
}

impl Holds<f32> for f16 {
    #[inline(always)]
    unsafe fn widen<const N: usize, const AVX2: bool>(held: [Self; N]) -> [f32; N] {
        #[cfg(target_arch = "x86_64")]
        if AVX2 && N.is_multiple_of(8) {
            let mut values = [0.0; N];
            for i in 0..N / 8 {
                // SAFETY: the caller promises AVX2 and F16C, and both arrays hold 8 values from `8 * i`.
                unsafe {
                    let eight = _mm256_cvtph_ps(_mm_loadu_si128(held.as_ptr().add(8 * i).cast()));
                    _mm256_storeu_ps(values.as_mut_ptr().add(8 * i), eight);
                }
            }
            return values;
        }
        each(held, widen_f16)
    }

    #[inline(always)]
    unsafe fn narrow<const N: usize, const AVX2: bool>(values: [f32; N]) -> [Self; N] {
        #[cfg(target_arch = "x86_64")]
        if AVX2 && N.is_multiple_of(8) {
            let mut held = [Self::ZERO; N];
            for i in 0..N / 8 {
                // SAFETY: the caller promises AVX2 and F16C, and both arrays hold 8 values from `8 * i`.
                unsafe {
                    let eight = _mm256_loadu_ps(values.as_ptr().add(8 * i));
                    let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(eight);
                    _mm_storeu_si128(held.as_mut_ptr().add(8 * i).cast(), rounded);
                }
            }
            return held;
        }
        each(values, narrow_f16)
    }
}

impl Holds<f32> for bf16 {
    #[inline(always)]
    unsafe fn widen<const N: usize, const AVX2: bool>(held: [Self; N]) -> [f32; N] {
        each(held, widen_bf16)
    }

    #[inline(always)]
    unsafe fn narrow<const N: usize, const AVX2: bool>(values: [f32; N]) -> [Self; N] {
        each(values, narrow_bf16)
    }
}

/// A `bf16` in a kernel whose operands and result are all of this type, so that a batch may be held in any order.
/// The two halves of each 32-bit word are then widened where they lie, with no shuffle.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct PairedBf16(bf16);

impl Holds<f32> for PairedBf16 {
    #[inline(always)]
    unsafe fn widen<const N: usize, const AVX2: bool>(held: [Self; N]) -> [f32; N] {
        let mut values = [widen_bf16(held[N - 1].0); N];
        for i in 0..N / 2 {
            // SAFETY: the array holds `N / 2` words.
            let word = unsafe { held.as_ptr().cast::<u32>().add(i).read_unaligned() };
            (values[i], values[N / 2 + i]) = (f32::from_bits(word << 16), f32::from_bits(word & 0xffff_0000));
        }
        values
    }

    #[inline(always)]
    unsafe fn narrow<const N: usize, const AVX2: bool>(values: [f32; N]) -> [Self; N] {
        let mut held = [Self(narrow_bf16(values[N - 1])); N];
        for i in 0..N / 2 {
            let low = drop_bits_rounding(values[i].to_bits(), 16);
            let high = drop_bits_rounding(values[N / 2 + i].to_bits(), 16);
            // SAFETY: the array holds `N / 2` words.
            unsafe { held.as_mut_ptr().cast::<u32>().add(i).write_unaligned(low | high << 16) };
        }
        held
    }
}
