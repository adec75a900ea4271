//! The moves on any processor.

/// Copies `len` bytes. Up to 16 need no call.
///
/// # Safety
/// `from` is valid to read and `into` to write. They may overlap.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    /// For a `len` of one to two `T`s.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, into: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both ends lie within `len`, and are read before either is written.
        unsafe {
            let (head, tail) = (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
            into.cast::<T>().write_unaligned(head);
            into.add(last).cast::<T>().write_unaligned(tail);
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            17.. => std::ptr::copy(from, into, len),
            8.. => ends::<u64>(from, into, len),
            4.. => ends::<u32>(from, into, len),
            2.. => ends::<u16>(from, into, len),
            1 => *into = *from,
            0 => {}
        }
    }
}

/// Copies `len` bytes to where another core will read them. The kind of `stores` is only a wish.
///
/// # Safety
/// `from` is valid to read and `into` to write, and they are disjoint.
pub(crate) unsafe fn copy_for_peer(from: *const u8, into: *mut u8, len: usize, _stores: super::Stores) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from, into, len) }
}

/// Trades `len` bytes.
///
/// # Safety
/// Both are valid to read and write, and disjoint.
#[inline(always)]
pub(crate) unsafe fn swap(a: *mut u8, b: *mut u8, len: usize) {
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

/// Hints that this core will soon write the cache line at `line`.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn claim_line(_line: *const u8) {}

/// Hints that it will soon read it.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn fetch_line(_line: *const u8) {}
