//! Wakes a rank that sleeps on its descriptors, from another thread or another process on the node.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};

use crate::ResourceError;

/// A datagram socket under a name that the kernel chose. One descriptor serves any number of peers.
pub(crate) struct Doorbell {
    socket: OwnedFd,
    name: u64,
}

impl Doorbell {
    /// The kernel's names are five hex digits.
    const NAME_BYTES: usize = 5;

    pub(crate) fn new() -> Result<Self, ResourceError> {
        let open = || {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket::socket(AddressFamily::Unix, SockType::Datagram, flags, None)?;
            socket::bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
            let address: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
            let name = address.as_abstract().unwrap_or_default();
            Ok(Self { socket, name: name.iter().rev().fold(0, |packed, &byte| packed << 8 | u64::from(byte)) })
        };
        open().map_err(|errno| ResourceError::new("open a socket for wake-ups", errno))
    }

    pub(crate) fn name(&self) -> u64 {
        self.name
    }

    /// Rings the doorbell called `name`. A refusal means that it is already ringing, or gone.
    pub(crate) fn ring(&self, name: u64) {
        if let Ok(address) = UnixAddr::new_abstract(&name.to_le_bytes()[..Self::NAME_BYTES]) {
            let _ = socket::sendto(self.socket.as_raw_fd(), &[0], &address, MsgFlags::MSG_NOSIGNAL);
        }
    }

    pub(crate) fn silence(&self) {
        for _ in 0..64 {
            if socket::recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::empty()).is_err() {
                break;
            }
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
