//! The type-erased core, for shells such as the MPI library. It may change in any release.
//!
//! The engine stays out of reach. Only an `unsafe` call can start a request or lend memory, so safe code that uses this
//! module can at worst make a job fail.
//!
//! ```compile_fail,E0599
//! # let job = selvedge::init().unwrap();
//! selvedge::raw::core(job.world()).worker().lock();
//! ```

/// Methods that only call their namesakes on the one field.
macro_rules! forward {
    ($($(#[$doc:meta])+ fn $name:ident(self: $this:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)+) => {$(
        $(#[$doc])+
        #[inline(always)]
        pub fn $name(self: $this $(, $argument: $kind)*) $(-> $result)? {
            self.0.$name($($argument),*)
        }
    )+};
}

mod blocking;
mod in_flight;

use std::sync::Arc;

pub use in_flight::{InFlight, RequestId};
pub use selvedge_coll::call::{BlockLayout as Blocks, Call, Neighbors, Shares};
use selvedge_coll::exec::CommCore;
pub use selvedge_coll::exec::{Buffers, ExecError, Prepared};
pub use selvedge_coll::reduction::{ElementType, Operation, Reduction};
pub use selvedge_coll::schedule::{Form, Forms};
use selvedge_coll::select::Settings;
pub use selvedge_fabric::{Axis, Claimed, Error, FailureKind, MatchKey, Rank, Region, Shape, Status};
use selvedge_fabric::{ResourceError, Transport};
use selvedge_topo::Layout;
pub use selvedge_topo::{Resource, own_resource};

pub use crate::grid::complete_dimensions;

/// A communicator without types. Ranks in keys and statuses are those of the whole job.
pub struct RawComm(pub(crate) CommCore);

/// What runs a communicator's calls.
pub fn core(comm: &crate::Comm) -> &RawComm {
    comm.raw()
}

/// An error's text without its call and its rank.
pub fn cause(error: &crate::Error) -> &str {
    error.message()
}

/// Whether `SELVEDGE_SUMMARY` or the like asks for a summary.
pub fn wants_summary(options: &crate::Options) -> bool {
    options.summary
}

impl RawComm {
    forward! {
        /// What users' messages here are matched under.
        fn context(self: &Self) -> u64;
        /// This process's rank here.
        fn rank(self: &Self) -> usize;
        /// The job's rank for each rank here.
        fn members(self: &Self) -> &Arc<[Rank]>;
        /// Where the members run.
        fn layout(self: &Self) -> &Layout;
        /// What selection goes by.
        fn settings(self: &Self) -> &Settings;
        /// Uses up the number of a collective call that was refused.
        fn skip(self: &Self);
        /// A context that all ranks arrive at without talking. It counts as a collective call.
        fn new_context(self: &Self) -> u64;
        /// The same among `ranks` alone.
        fn context_among(self: &Self, ranks: &[usize]) -> u64;
        /// Numbers a call, to be started once.
        fn prepare(self: &Self, call: &Call, reduction: Option<&Reduction>) -> Result<Prepared, ExecError>;
        /// Numbers a call, to be started any number of times.
        fn plan(self: &Self, call: &Call, reduction: Option<&Reduction>) -> Result<Prepared, ExecError>;
        /// Keeps what [`prepare`](Self::prepare) gave for the next call of its shape.
        fn recycle(self: &Self, prepared: Prepared);
    }

    /// The communicator of these distinct `ranks` of this one, if this process is among them.
    pub fn subgroup(&self, context: u64, ranks: &[usize]) -> Option<Self> {
        self.0.subgroup(context, ranks).map(Self)
    }

    /// Zeroed memory that is registered, and that the node's other ranks can map.
    pub fn allocate(&self, len_bytes: usize) -> Result<Region, ResourceError> {
        Region::zeroed(self.0.worker(), len_bytes, true)
    }

    /// Says that the process makes one call at a time. Its own operations then run only inside those calls.
    pub fn set_serial_caller(&self) {
        self.0.worker().lock().set_serial_caller();
    }

    /// Has every wait in this job call `poll` every few microseconds, on the thread that waits, and never sleep.
    pub fn poll_while_waiting(&self, poll: fn()) {
        self.0.worker().poll_while_waiting(poll);
    }

    /// Fails the job because of this rank, and returns once the others have been given `message`.
    pub fn fail_job(&self, message: String) {
        self.0.worker().abort(self.members()[self.rank()], None, message);
    }

    /// Whether this process is a forked child of the rank.
    pub fn is_forked(&self) -> bool {
        self.0.worker().is_forked()
    }

    /// Changes a transport's eager limit as far as it can, and gives the last one, if the transport reaches any rank.
    pub fn replace_eager_limit(&self, transport: Transport, len_bytes: usize) -> Option<usize> {
        let mut engine = self.0.worker().lock();
        engine.eager_limit(transport).inspect(|_| engine.set_eager_limit(transport, len_bytes))
    }
}
