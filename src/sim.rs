//! Joining and finishing for the ranks of a simulation, which have no launcher.

use selvedge_coll::exec::CommCore;
use selvedge_coll::select::Settings;
use selvedge_fabric::{Member, Rank};
use selvedge_topo::Layout;

use crate::{Comm, Result};

/// The communicator of all ranks.
pub fn world(member: &Member, rank: usize, layout: Layout, settings: Settings) -> Comm {
    let members = (0..layout.size() as Rank).collect();
    Comm::new(CommCore::new(member.worker().clone(), 0, rank, members, layout, settings))
}

/// Does what [`Job::finish`](crate::Job::finish) does, with `barrier` for the launcher's fence.
pub fn finish(member: Member, world: &Comm, barrier: impl FnMut() -> Option<bool>) -> Result<()> {
    member.drain().and_then(|()| member.finish(barrier)).map_err(|error| world.error("finish", error))
}

/// The engine under a communicator.
///
/// # Safety
/// The engine stays in its place, and the caller lets go of no request but its own.
pub unsafe fn worker(comm: &Comm) -> &selvedge_fabric::Worker {
    comm.worker()
}
