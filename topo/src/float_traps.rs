//! Keeps a program's floating-point traps from firing inside the C libraries that selvedge calls.

use std::ffi::c_int;

/// Room for C's `fenv_t`, which has at most 32 bytes on Linux.
#[repr(C, align(16))]
struct Environment([u8; 64]);

#[link(name = "m")]
unsafe extern "C" {
    fn feholdexcept(saved: *mut Environment) -> c_int;
    fn fesetenv(saved: *const Environment) -> c_int;
}

impl Drop for Environment {
    fn drop(&mut self) {
        // SAFETY: `feholdexcept` has filled it in, on this thread.
        unsafe { fesetenv(self) };
    }
}

/// Runs `body` with no trap enabled, and then puts the thread's traps and exception flags back as they were.
///
/// hwloc and its XML parser compute with infinities and NaNs on purpose.
pub fn without_float_traps<R>(body: impl FnOnce() -> R) -> R {
    let mut saved = Environment([0; 64]);
    // SAFETY: `saved` is larger and more aligned than a `fenv_t`.
    unsafe { feholdexcept(&raw mut saved) };
    body()
}
