//! A communicator: a group of ranks, with a space of tags and an order of collective calls of its own.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use selvedge_coll::exec::CommCore;
use selvedge_fabric::{Rank, Worker};

use crate::Error;
use crate::error::Cause;
use crate::raw::RawComm;

struct Shared {
    raw: RawComm,
    /// This communicator's rank for each of the job's, unless they are the same.
    ranks: Option<HashMap<Rank, usize>>,
}

/// Ranks that exchange messages and make collective calls together.
///
/// Any thread may send and receive. All ranks must make one communicator's collective calls in one order, so threads
/// that make them concurrently each need a duplicate. A clone is only another handle on the same communicator.
///
/// ```
/// # let job = selvedge::init()?;
/// let world = job.world();
/// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
/// let receive = world.irecv(vec![0], previous, 7)?;
/// world.send(&[world.rank()], next, 7)?;
/// let (data, status) = receive.wait()?;
/// assert_eq!((data[0], status.source), (previous, previous));
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// # Errors
/// Each call names the [`ErrorKind`]s that are its own, and links here for the rest.
///
/// Once the job has failed, every call that communicates returns the cause, for which [`Error::is_fatal`] is true:
/// [`PeerDied`], [`Aborted`], [`TimedOut`], [`Disagreement`], [`PeerFinished`] or [`Resource`]. Once this rank's
/// [`Job`](crate::Job) has been finished or dropped, such a call returns [`Closed`].
///
/// A nonblocking call returns a refusal at once, and any other error from its `wait`. Both give the memory back, in a
/// [`Failed`](crate::Failed).
///
/// ## Errors of messages
/// These leave the job running.
///
/// - [`InvalidArgument`] if the communicator has no such rank, or the tag is over [`MAX_TAG`](crate::MAX_TAG).
/// - [`PeerFinished`] if the call waits for a rank that has finished or dropped its job. What that rank sent before
///   still arrives. In a program with one thread, a blocking wait for any source gives it once all other ranks have.
///
/// ## Errors of collectives
/// - [`InvalidArgument`] if this rank's arguments do not fit together, a size in bytes overflows, or an algorithm that
///   was chosen by name cannot serve the call. [`Blocks`](crate::Blocks#errors) has the rules for lists of counts.
/// - [`Resource`] if there is no memory for scratch.
/// - [`Disagreement`] if ranks differ in the call, its lengths, its root or its operation. The job fails.
/// - [`PeerFinished`] or [`Disagreement`] if a rank finishes without making the call. The job fails.
///
/// After either of the first two, this rank has sent nothing and has skipped the call. The job goes on if all ranks
/// have, and fails if one waits for its part. A call that waits for nothing, as a broadcast's root does, may return
/// before a disagreement is found; a later call or [`finish`](crate::Job::finish) then fails.
///
/// A nonblocking form refuses what its blocking form does. So does making a plan, except that the buffers are checked
/// at each [start](crate::Plan::start).
///
/// [`ErrorKind`]: crate::ErrorKind
/// [`Aborted`]: crate::ErrorKind::Aborted
/// [`Closed`]: crate::ErrorKind::Closed
/// [`Disagreement`]: crate::ErrorKind::Disagreement
/// [`InvalidArgument`]: crate::ErrorKind::InvalidArgument
/// [`PeerDied`]: crate::ErrorKind::PeerDied
/// [`PeerFinished`]: crate::ErrorKind::PeerFinished
/// [`Resource`]: crate::ErrorKind::Resource
/// [`TimedOut`]: crate::ErrorKind::TimedOut
#[doc(alias = "MPI_Comm")]
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

impl Comm {
    pub(crate) fn new(core: CommCore) -> Self {
        let ranks = || core.members().iter().enumerate().map(|(rank, &member)| (member, rank));
        let ranks = ranks().any(|(member, rank)| member as usize != rank).then(|| ranks().collect());
        Self(Arc::new(Shared { raw: RawComm(core), ranks }))
    }

    /// This process's number here, from 0.
    #[doc(alias = "MPI_Comm_rank")]
    #[inline]
    pub fn rank(&self) -> usize {
        self.core().rank()
    }

    /// How many ranks there are.
    #[doc(alias = "MPI_Comm_size")]
    #[inline]
    pub fn size(&self) -> usize {
        self.core().members().len()
    }

    /// Moves everything in flight on a little, without waiting. False if nothing could move.
    ///
    /// Calling this now and then during a long computation speeds up the nonblocking calls that it overlaps.
    pub fn progress(&self) -> bool {
        self.worker().lock().progress()
    }

    #[inline]
    pub(crate) fn core(&self) -> &CommCore {
        &self.raw().0
    }

    #[inline]
    pub(crate) fn raw(&self) -> &RawComm {
        &self.0.raw
    }

    #[inline]
    pub(crate) fn worker(&self) -> &Worker {
        self.core().worker()
    }

    /// The job's rank for `rank` here.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> Result<Rank, Cause> {
        let outside =
            || Cause::invalid(format_args!("there is no rank {rank}; ranks go from 0 to {}", self.size() - 1));
        self.core().members().get(rank).copied().ok_or_else(outside)
    }

    /// The rank here of a member.
    #[inline]
    pub(crate) fn rank_of(&self, member: Rank) -> usize {
        self.0.ranks.as_ref().and_then(|ranks| ranks.get(&member).copied()).unwrap_or(member as usize)
    }

    #[cold]
    pub(crate) fn error(&self, call: &'static str, cause: impl Into<Cause>) -> Error {
        cause.into().of(call, Some(self.core().members()[self.rank()] as usize))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
