//! Reads another process's private memory through the kernel, where the system allows that.

use nix::libc::{self, iovec};

use crate::Span;

/// A word that a rank keeps in its private memory, so that a reader can tell it from a process that has got its id.
pub(super) struct Canary(Box<u64>);

impl Canary {
    pub(super) fn new(job_key: u64) -> Self {
        Self(Box::new(job_key))
    }

    pub(super) fn address(&self) -> u64 {
        std::ptr::from_ref(&*self.0).expose_provenance() as u64
    }

    /// Fills a contiguous `into` from `address` in a process whose own canary is at `canary`. False if the system
    /// refused, in which case `into` holds anything.
    pub(super) fn read(&self, (process, canary): (i32, u64), address: u64, into: Span) -> bool {
        let (Some(start), mut found) = (into.contiguous(), !*self.0) else { return false };
        let part = |base: *mut u8, iov_len| iovec { iov_base: base.cast(), iov_len };
        let ours = [part(start, into.len()), part((&raw mut found).cast(), 8)];
        let theirs = [part(address as *mut u8, into.len()), part(canary as *mut u8, 8)];
        // SAFETY: the call writes only `into`, whose maker vouched for it, and `found`. The kernel checks the rest.
        let read = unsafe { libc::process_vm_readv(process, ours.as_ptr(), 2, theirs.as_ptr(), 2, 0) };
        usize::try_from(read) == Ok(into.len() + 8) && found == *self.0
    }
}
