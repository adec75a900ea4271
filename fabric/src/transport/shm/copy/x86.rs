//! The moves on x86-64. Each keeps the contract of its twin in [`portable`].

use std::arch::asm;
use std::arch::x86_64::{
    __m256i, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_loadu_si256, _mm256_store_si256, _mm256_storeu_si256,
    _mm256_stream_si256,
};
use std::sync::atomic::Ordering;

use super::{Stores, portable};

const LINE: usize = 64;
/// How far ahead of its stores a copy asks for lines that the reader's cache still holds.
const CLAIM_AHEAD: usize = 1024;
/// The C library copies these lengths with `rep movsb`, which is slow to start, and slow on lines that another
/// core has just written.
const LOOPED_BYTES: std::ops::RangeInclusive<usize> = 2 << 10..=32 << 10;

#[inline]
pub(crate) fn claim_line(line: *const u8) {
    // SAFETY: a prefetch changes nothing and cannot fault, and processors without this one ignore it.
    unsafe { asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly)) }
}

#[inline]
pub(crate) fn fetch_line(line: *const u8) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    #[target_feature(enable = "avx2")]
    unsafe fn wide(from: *const u8, into: *mut u8, len: usize) {
        for at in (0..len - LINE).step_by(LINE).chain([len - LINE]) {
            // SAFETY: the line lies within both. The last overlaps the one before, which is harmless if they are apart.
            unsafe {
                let (from, into) = (from.add(at).cast::<__m256i>(), into.add(at).cast::<__m256i>());
                _mm256_storeu_si256(into, _mm256_loadu_si256(from));
                _mm256_storeu_si256(into.add(1), _mm256_loadu_si256(from.add(1)));
            }
            // Or the compiler would call the C library after all.
            std::sync::atomic::compiler_fence(Ordering::SeqCst);
        }
    }
    let by_loop = LOOPED_BYTES.contains(&len) && from.addr().abs_diff(into.addr()) >= len;
    // SAFETY: the caller's promise, and `wide` runs only with AVX2, on more than a line, and with no overlap.
    unsafe {
        if by_loop && is_x86_feature_detected!("avx2") {
            wide(from, into, len)
        } else {
            portable::copy(from, into, len)
        }
    }
}

pub(crate) unsafe fn copy_for_peer(from: *const u8, into: *mut u8, len: usize, stores: Stores) {
    let head = into.align_offset(LINE).min(len);
    let lines =
        if is_x86_feature_detected!("avx2") || stores == Stores::String { (len - head) / LINE * LINE } else { 0 };
    // SAFETY: the three parts make up the caller's `len` bytes, and the middle one is whole lines, given what they need.
    unsafe {
        if head > 0 {
            portable::copy_for_peer(from, into, head, stores);
        }
        match (lines, stores) {
            (0, _) => {}
            (_, Stores::Cached | Stores::Traded) => store_lines(from.add(head), into.add(head), lines),
            (_, Stores::String) => move_string(from.add(head), into.add(head), lines),
            (_, Stores::NonTemporal) => stream_lines(from.add(head), into.add(head), lines),
        }
        if head + lines < len {
            portable::copy_for_peer(from.add(head + lines), into.add(head + lines), len - head - lines, stores);
        }
    }
}

#[target_feature(enable = "avx2")]
unsafe fn store_lines(from: *const u8, into: *mut u8, len: usize) {
    (0..len.min(CLAIM_AHEAD)).step_by(LINE).for_each(|at| claim_line(into.wrapping_add(at)));
    for at in (0..len).step_by(LINE) {
        if at + CLAIM_AHEAD < len {
            claim_line(into.wrapping_add(at + CLAIM_AHEAD));
        }
        // SAFETY: the line lies within both, and `into` is aligned.
        unsafe {
            let (from, into) = (from.add(at).cast::<__m256i>(), into.add(at).cast::<__m256i>());
            _mm256_store_si256(into, _mm256_loadu_si256(from));
            _mm256_store_si256(into.add(1), _mm256_loadu_si256(from.add(1)));
        }
    }
}

/// The C library has its own ideas of when to use this, which differ by release and vendor.
unsafe fn move_string(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: the caller's promise. The direction flag is clear, and the move's stores are all ordered before later ones.
    unsafe {
        asm!("rep movsb", inout("rsi") from => _, inout("rdi") into => _, inout("rcx") len => _, options(nostack, preserves_flags))
    }
}

/// Writes to memory, past the caches.
#[target_feature(enable = "avx2")]
unsafe fn stream_lines(from: *const u8, into: *mut u8, len: usize) {
    for at in (0..len).step_by(LINE) {
        // SAFETY: the line lies within both, `into` is aligned, and the fence below comes before any other access.
        unsafe {
            let (from, into) = (from.add(at).cast::<__m256i>(), into.add(at).cast::<__m256i>());
            _mm256_stream_si256(into, _mm256_loadu_si256(from));
            _mm256_stream_si256(into.add(1), _mm256_loadu_si256(from.add(1)));
        }
    }
    _mm_sfence();
}

pub(crate) unsafe fn swap(a: *mut u8, b: *mut u8, len: usize) {
    #[target_feature(enable = "avx2")]
    unsafe fn wide(a: *mut u8, b: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { portable::swap(a, b, len) }
    }
    // SAFETY: the caller's promise, and `wide` runs only with AVX2.
    unsafe { if is_x86_feature_detected!("avx2") { wide(a, b, len) } else { portable::swap(a, b, len) } }
}
