//! Generalised requests. Each is a receive from this rank itself, so every wait and test treats it as any other.

use std::sync::atomic::{AtomicU64, Ordering};

use selvedge::raw::MatchKey;

use super::table::with_requests;
use super::{Progress, Work, lock};
use crate::callbacks::Generalized;
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::Memory;
use crate::error::{Result, error};
use crate::handles::Handle;
use crate::status::Status;

/// Above the program's tags, which `MPI_Intercomm_create` may use under the same context.
static NEXT_TAG: AtomicU64 = AtomicU64::new(1 << 32);

pub fn start(functions: Generalized) -> Result<Handle> {
    let (comm, tag) = (Communicator::of(COMM_SELF)?, NEXT_TAG.fetch_add(1, Ordering::Relaxed));
    let key = MatchKey { context: comm.private_context, tag, peer: comm.local.ranks[0] };
    super::submit(comm, Work::Generalized(functions, key), false)
}

/// If the request is a generalised one, its functions and whether it is complete.
pub(super) fn find(handle: Handle) -> Result<Option<(Generalized, bool)>> {
    Ok(with_requests(&mut lock()?, |flight, requests| {
        let request = requests.find(handle)?;
        Some((request.generalized()?.0, !matches!(request.poll(flight), Progress::Running(_))))
    }))
}

pub fn complete(handle: Handle) -> Result {
    let freed = with_requests(&mut lock()?, |flight, requests| {
        let request = requests.get(handle)?;
        let running = request.generalized().filter(|_| matches!(request.poll(flight), Progress::Running(_)));
        let (_, key) = running.ok_or_else(|| error!(ERR_REQUEST, "the request is not generalised, or is complete"))?;
        // SAFETY: it has no bytes. A message to this rank itself meets its receive at once.
        let send = unsafe { flight.send(key, Memory::NONE.bytes(), false) };
        send.into_iter().for_each(|id| flight.abandon(id, Box::new(())));
        Result::Ok(request.unwanted)
    })?;
    if freed { free(handle) } else { Ok(()) }
}

/// Frees it now if it is complete, and otherwise once it is.
pub(super) fn free(handle: Handle) -> Result {
    let freed = with_requests(&mut lock()?, |flight, requests| {
        let request = requests.get(handle)?;
        request.unwanted = true;
        Result::Ok((!matches!(request.poll(flight), Progress::Running(_))).then(|| requests.remove(handle)))
    })?;
    freed.and_then(|request| request.generalized()).map_or(Ok(()), |(functions, _)| functions.free())
}

#[cold]
pub(super) fn conclude(functions: Generalized, status: &mut Status, release: bool) -> Result {
    *status = Status::OF_NO_REQUEST;
    let queried = functions.query(status);
    status.error = Status::EMPTY.error;
    queried.and(if release { functions.free() } else { Ok(()) })
}
