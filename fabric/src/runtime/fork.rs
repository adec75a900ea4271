//! Tells a forked child from its parent without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Gives this process's generation, and makes that of its children differ.
pub(crate) fn watch() -> u32 {
    static REGISTERED: Once = Once::new();
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only changes an atomic, which a forked child may.
    REGISTERED.call_once(|| _ = unsafe { nix::libc::pthread_atfork(None, None, Some(in_child)) });
    generation()
}

#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}
