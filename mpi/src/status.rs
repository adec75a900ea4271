//! `MPI_Status`, and how the end of an operation becomes one.

use selvedge::raw;

use crate::communicator::Communicator;
use crate::constants::*;
use crate::ffi::Ptr;

/// How the engine ended an operation. There is no status if it was never asked: the peer was `MPI_PROC_NULL`, or a
/// send was done at once.
pub type Outcome = Result<Option<raw::Status>, raw::Error>;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    pub cancelled: i32,
    /// In bytes, since the struct is aligned only as an `int` is.
    len: [u8; 8],
    spare: [i32; 2],
}

impl Status {
    /// That of anything but a receive. [`report`](Self::report) leaves its error alone.
    pub const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, error: UNDEFINED, cancelled: 0, len: [0; 8], spare: [0; 2] };
    /// That of a request which is null or inactive.
    pub const OF_NO_REQUEST: Self = Self { error: SUCCESS, ..Self::EMPTY };
    pub const OF_NO_PROCESS: Self = Self { source: PROC_NULL, ..Self::EMPTY };
    pub const CANCELLED: Self = Self { cancelled: 1, ..Self::EMPTY };

    #[inline(always)]
    pub fn new(source: i32, tag: i32, len_bytes: usize) -> Self {
        Self { source, tag, len: len_bytes.to_ne_bytes(), ..Self::EMPTY }
    }

    #[inline(always)]
    pub fn of_message(comm: &Communicator, raw::Status { peer, tag, len }: raw::Status) -> Self {
        let source = comm.peers.position(peer).map_or(UNDEFINED, |rank| rank as i32);
        Self::new(source, tag as i32, len)
    }

    #[inline(always)]
    pub fn of_receive(comm: &Communicator, outcome: &Outcome) -> Self {
        match *outcome {
            Ok(Some(message)) => Self::of_message(comm, message),
            Ok(None) => Self::OF_NO_PROCESS,
            Err(raw::Error::Truncated { sender, tag, buffer_bytes, .. }) => {
                Self::of_message(comm, raw::Status { peer: sender, tag, len: buffer_bytes })
            }
            Err(_) => Self::EMPTY,
        }
    }

    #[inline(always)]
    pub fn len_bytes(&self) -> usize {
        usize::from_ne_bytes(self.len)
    }

    pub fn set_len_bytes(&mut self, len: usize) {
        self.len = len.to_ne_bytes();
    }

    /// Gives it to a caller that wants it. MPI leaves the error field to the calls that complete several requests.
    #[inline(always)]
    pub fn report(self, into: Ptr<Self>) {
        into.update(|into| {
            (into.source, into.tag, into.cancelled, into.len) = (self.source, self.tag, self.cancelled, self.len);
            if self.error != UNDEFINED {
                into.error = self.error;
            }
        });
    }
}
