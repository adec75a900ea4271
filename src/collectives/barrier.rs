//! The barrier, which no rank leaves before all have come.

use selvedge_coll::call::Call;

use super::styles::Holding;
use crate::{BarrierPlan, Comm, Request, Result};

impl Comm {
    /// Returns once every rank has called it.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let receive = world.irecv(vec![0usize], previous, 7)?;
    /// world.send_synchronous(&[world.rank()], next, 7)?;
    /// world.barrier()?;
    /// // Every rank's message has been matched, so it is too late to withdraw the receive.
    /// assert!(receive.cancel()?.1.is_some());
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.blocking::<u8>("barrier", (Ok(Call::Barrier), None), &[], &mut [])
    }

    /// Starts a [`barrier`](Self::barrier).
    #[doc(alias = "MPI_Ibarrier")]
    pub fn ibarrier(&self) -> Result<Request<()>> {
        Ok(self.nonblocking("ibarrier", (Ok(Call::Barrier), None), Holding::nothing())?)
    }

    /// Plans a [`barrier`](Self::barrier).
    #[doc(alias = "MPI_Barrier_init")]
    pub fn barrier_plan(&self) -> Result<BarrierPlan> {
        self.planned("barrier_plan", (Ok(Call::Barrier), None))
    }
}
