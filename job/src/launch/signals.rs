//! Receiving the launcher's signals as data, for as long as a job runs in the foreground.

use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// The signals that end a job.
pub(super) const FATAL: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGHUP];

/// The signals that are only passed on.
const OTHERS: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGTSTP, Signal::SIGCONT];

pub(super) struct SignalCatcher {
    descriptor: SignalFd,
    previous_mask: SigSet,
}

impl SignalCatcher {
    pub fn catch() -> nix::Result<Self> {
        let mut caught: SigSet = FATAL.into_iter().chain(OTHERS).collect();
        // SAFETY: zeroes are a valid `sigaction`, and a null new action changes nothing.
        let under_nohup = unsafe {
            let mut hangup: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut hangup);
            // An inherited "ignore" would make the kernel discard the ranks' exit statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            hangup.sa_sigaction == libc::SIG_IGN
        };
        if under_nohup {
            caught.remove(Signal::SIGHUP);
        }
        let descriptor = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, previous_mask: caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    /// The next signal that has arrived.
    pub fn take(&self) -> Option<Signal> {
        Signal::try_from(self.descriptor.read_signal().ok()??.ssi_signo as i32).ok()
    }
}

impl AsFd for SignalCatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for SignalCatcher {
    fn drop(&mut self) {
        let _ = self.previous_mask.thread_set_mask();
    }
}
