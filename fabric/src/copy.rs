//! Bulk memory moves that use the processor's vector instructions.

/// Trades `len` bytes.
///
/// # Safety
/// Both are valid to read and write, and disjoint.
pub(crate) unsafe fn swap(a: *mut u8, b: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn wide(a: *mut u8, b: *mut u8, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { swap_lines(a, b, len) }
        }
        // SAFETY: the caller's promise, and the processor has AVX2.
        return unsafe { wide(a, b, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { swap_lines(a, b, len) }
}

#[inline(always)]
unsafe fn swap_lines(a: *mut u8, b: *mut u8, len: usize) {
    let whole = len - len % 64;
    // SAFETY: every access is within the first `len` bytes of each.
    unsafe {
        for at in (0..whole).step_by(64) {
            let (a, b) = (a.add(at).cast::<[u64; 8]>(), b.add(at).cast::<[u64; 8]>());
            let (from_a, from_b) = (a.read_unaligned(), b.read_unaligned());
            a.write_unaligned(from_b);
            b.write_unaligned(from_a);
        }
        std::ptr::swap_nonoverlapping(a.add(whole), b.add(whole), len - whole);
    }
}
