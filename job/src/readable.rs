//! Waiting, with a deadline, for descriptors to become readable.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

/// The position of the first of `descriptors` that has data or has been closed, or `None` once `deadline` has passed.
pub(crate) fn first_readable<const N: usize>(
    descriptors: [BorrowedFd; N],
    deadline: Option<Instant>,
) -> io::Result<Option<usize>> {
    let mut polled = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut polled, left, None) {
            Ok(_) => return Ok(polled.iter().position(|descriptor| descriptor.any() != Some(false))),
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
