//! Why a call cannot be planned.

use super::Collective;

/// A fault in a call's arguments or settings, found before any of the caller's data has moved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum PlanError {
    #[error("the {side} {list} have {len} entries where {expected} are needed; give every rank its own, even if empty")]
    ListLength { side: &'static str, list: &'static str, len: usize, expected: usize },
    #[error("a size or offset in bytes overflows usize; check the counts and displacements")]
    Overflow,
    #[error("the receive blocks of ranks {first} and {second} overlap; check the counts and displacements")]
    Overlap { first: usize, second: usize },
    #[error("send block {sent} overlaps receive block {received}; in one buffer, keep them apart")]
    SentAndReceived { sent: usize, received: usize },
    #[error("neighbor {neighbor} is not one of the {ranks} ranks")]
    Neighbor { neighbor: usize, ranks: usize },
    #[error("the shape for rank {peer} covers {shape_bytes} bytes, but its count makes {block_bytes}")]
    ShapeLength { peer: usize, shape_bytes: usize, block_bytes: usize },
    #[error("this rank sends itself {sent_bytes} bytes but expects {expected_bytes}; make the two counts agree")]
    OwnBlock { sent_bytes: usize, expected_bytes: usize },
    #[error(
        "the block for rank {peer} has {bytes} bytes, over the stated largest of {largest_bytes}; raise that bound"
    )]
    OverBound { peer: usize, bytes: usize, largest_bytes: usize },
    #[error("root {root} is not one of the {ranks} ranks")]
    Root { root: usize, ranks: usize },
    #[error("the send counts make {needed_bytes} bytes, but the send buffer has {send_bytes}")]
    ShortInput { needed_bytes: usize, send_bytes: usize },
    #[error(
        "rank {rank} needs room for {needed_bytes} bytes but has {capacity_bytes}; nothing has moved and the job goes on, so enlarge its buffer and call again"
    )]
    NoRoom { rank: usize, needed_bytes: usize, capacity_bytes: usize },
    #[error(
        "rank {rank} has a budget of {budget_bytes} bytes but needs {needed_bytes}; nothing has moved and the job goes on, so raise it and call again"
    )]
    Budget { rank: usize, needed_bytes: usize, budget_bytes: usize },
    #[error(
        "rank {peer} sends elements or rows of {theirs} bytes, unlike rank {rank}; nothing has moved and the job goes on, so give all ranks the same width"
    )]
    Width { rank: usize, peer: usize, theirs: usize },
    /// Any other misuse, as a whole sentence with its remedy.
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the {collective} algorithm `{algorithm}` {why}; choose another, or leave the choice open")]
    Unfit { collective: Collective, algorithm: &'static str, why: &'static str },
}

/// `a * b`, unless it overflows.
pub(crate) fn product(a: usize, b: usize) -> Result<usize, PlanError> {
    a.checked_mul(b).ok_or(PlanError::Overflow)
}

/// `a + b`, unless it overflows.
pub(crate) fn sum(a: usize, b: usize) -> Result<usize, PlanError> {
    a.checked_add(b).ok_or(PlanError::Overflow)
}

/// Fails unless a list has the `expected` length.
pub(crate) fn one_each(side: &'static str, list: &'static str, len: usize, expected: usize) -> Result<(), PlanError> {
    if len == expected { Ok(()) } else { Err(PlanError::ListLength { side, list, len, expected }) }
}
