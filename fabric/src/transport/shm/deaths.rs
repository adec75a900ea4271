//! Learns at once that a process on the node has ended.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::unistd::Pid;

use crate::ResourceError;

pub(super) struct Deaths {
    ready: Epoll,
    _pidfds: Vec<OwnedFd>,
    /// Peers with no pidfd (before Linux 5.3, under valgrind, or already gone), which are asked after instead.
    unwatched: Vec<(usize, Pid)>,
}

fn pidfd_open(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    // SAFETY: the descriptor is new, and close-on-exec.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as _) })
}

/// Whether a process is known to have ended.
pub(crate) fn has_ended(pid: i32) -> bool {
    Deaths::new(std::iter::once(pid)).is_ok_and(|mut deaths| deaths.next().is_some())
}

impl Deaths {
    pub(super) fn new(pids: impl Iterator<Item = i32>) -> Result<Self, ResourceError> {
        let refused = |errno| ResourceError::new("watch the node's other ranks", errno);
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(refused)?;
        let (mut pidfds, mut unwatched) = (Vec::new(), Vec::new());
        for (peer, pid) in pids.map(Pid::from_raw).enumerate() {
            match pidfd_open(pid) {
                Ok(pidfd) => {
                    let once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, peer as u64);
                    ready.add(&pidfd, once).map_err(refused)?;
                    pidfds.push(pidfd);
                }
                Err(Errno::ENOSYS | Errno::EPERM | Errno::ESRCH) => unwatched.push((peer, pid)),
                Err(errno) => return Err(refused(errno)),
            }
        }
        Ok(Self { ready, _pidfds: pidfds, unwatched })
    }

    /// A peer whose process has ended. Each is told once.
    pub(super) fn next(&mut self) -> Option<usize> {
        let mut events = [EpollEvent::empty()];
        if self.ready.wait(&mut events, 0u8) == Ok(1) {
            return Some(events[0].data() as usize);
        }
        let gone = |&(_, pid): &(usize, Pid)| nix::sys::signal::kill(pid, None) == Err(Errno::ESRCH);
        self.unwatched.iter().position(gone).map(|at| self.unwatched.swap_remove(at).0)
    }
}

impl AsFd for Deaths {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.0.as_fd()
    }
}
