//! Tagged messages between two ranks: how they are addressed, and what a receive tells of one.
//!
//! Messages from one rank that match the same receive arrive in the order sent, and receives are matched in the
//! order posted, as in MPI.

mod blocking;
mod inbox;
mod nonblocking;
mod persistent;

pub use inbox::Inbox;
pub(crate) use nonblocking::Action;
pub use nonblocking::Receive;
pub use persistent::{Persistent, start_all};
use selvedge_fabric::MatchKey;

use crate::error::Cause;
use crate::{Comm, ErrorKind};

/// The largest tag.
#[doc(alias = "MPI_TAG_UB")]
pub const MAX_TAG: u32 = i32::MAX as u32;

/// Whom a receive accepts a message from. A plain rank converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// This rank only.
    Rank(usize),
    /// Any rank of the communicator.
    #[doc(alias = "MPI_ANY_SOURCE")]
    Any,
}

impl From<usize> for Source {
    #[inline(always)]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

/// Which tag a receive accepts. A plain tag converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tag {
    /// This tag only.
    Is(u32),
    /// Any tag.
    #[doc(alias = "MPI_ANY_TAG")]
    Any,
}

impl From<u32> for Tag {
    #[inline(always)]
    fn from(tag: u32) -> Self {
        Self::Is(tag)
    }
}

/// A message that was received or probed.
#[doc(alias = "MPI_Status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its sender's rank in the communicator.
    #[doc(alias = "MPI_SOURCE")]
    pub source: usize,
    /// Its tag.
    #[doc(alias = "MPI_TAG")]
    pub tag: u32,
    /// Its length.
    pub len_bytes: usize,
}

impl Status {
    /// Its length in elements of `T`. A received message is always a whole number of them.
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T>(&self) -> usize {
        self.len_bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

impl Comm {
    #[inline(always)]
    fn key(&self, source: impl Into<Source>, tag: impl Into<Tag>) -> Result<MatchKey, Cause> {
        let peer = match source.into() {
            Source::Rank(rank) => self.member(rank)?,
            Source::Any => MatchKey::ANY_PEER,
        };
        let tag = match tag.into() {
            Tag::Is(tag @ ..=MAX_TAG) => tag.into(),
            Tag::Is(tag) => return Err(Cause::invalid(format_args!("tag {tag} is over the largest, {MAX_TAG}"))),
            Tag::Any => MatchKey::ANY_TAG,
        };
        Ok(MatchKey { context: self.core().context(), tag, peer })
    }

    /// The status of a message that is to be elements of `element_bytes`.
    #[inline(always)]
    pub(crate) fn status(&self, found: selvedge_fabric::Status, element_bytes: usize) -> Result<Status, Cause> {
        let selvedge_fabric::Status { peer, tag, len } = found;
        if !len.is_multiple_of(element_bytes) {
            let message = format_args!(
                "rank {peer} sent {len} bytes, which is not a whole number of {element_bytes}-byte elements; \
                 send and receive the same type"
            );
            return Err(Cause::new(ErrorKind::Truncated, message).blaming(peer));
        }
        Ok(Status { source: self.rank_of(peer), tag: tag as u32, len_bytes: len })
    }
}
