//! The table of requests. The engine's lock guards it, since every use of a request holds that anyway.

use std::cell::UnsafeCell;

use selvedge::raw::InFlight;

use super::Request;
use crate::constants::{ERR_NO_MEM, REQUEST_NULL};
use crate::error::{Result, ensure};
use crate::handles::{Handle, Kind};

pub(super) struct Requests {
    /// Not a slab, which would build each entry elsewhere first.
    entries: Vec<(Handle, Option<Request>)>,
    free: Vec<u32>,
    generation: u32,
}

struct UnderEngineLock(UnsafeCell<Requests>);

// SAFETY: `with_requests` lets only the thread that has the engine reach it.
unsafe impl Sync for UnderEngineLock {}

static REQUESTS: UnderEngineLock =
    UnderEngineLock(UnsafeCell::new(Requests { entries: Vec::new(), free: Vec::new(), generation: 0 }));

/// `work` must not call this again, nor wait or make progress, which let other threads have the engine.
#[inline(always)]
pub(super) fn with_requests<R>(flight: &mut InFlight, work: impl FnOnce(&mut InFlight, &mut Requests) -> R) -> R {
    // SAFETY: the process has one engine, whose other methods keep its lock and do not call back into this module.
    work(flight, unsafe { &mut *REQUESTS.0.get() })
}

impl Requests {
    #[inline(always)]
    pub(super) fn get(&mut self, handle: Handle) -> Result<&mut Request> {
        self.find(handle).ok_or_else(|| Kind::Request.invalid(handle))
    }

    #[inline(always)]
    pub(super) fn find(&mut self, handle: Handle) -> Option<&mut Request> {
        self.entries.get_mut(handle.index()).filter(|entry| entry.0 == handle)?.1.as_mut()
    }

    /// Takes out a request that [`get`](Self::get) has found.
    #[inline(always)]
    pub(super) fn remove(&mut self, handle: Handle) -> Request {
        self.free.push(handle.index() as u32);
        self.entries[handle.index()].1.take().expect("the request has been found")
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push((REQUEST_NULL, None));
        // So that freeing a request allocates nothing.
        self.free.reserve(self.entries.capacity());
        self.entries.len() as u32 - 1
    }
}

/// Fails if another request would have no handle. To be asked before its operation starts.
#[inline(always)]
pub(super) fn check_room(flight: &mut InFlight) -> Result {
    let live = with_requests(flight, |_, requests| requests.entries.len() - requests.free.len());
    ensure!(live < Handle::INDEXES - 1, ERR_NO_MEM, "{live} requests exist already; complete or free some");
    Ok(())
}

#[inline(always)]
pub(super) fn insert(flight: &mut InFlight, request: Request) -> Handle {
    with_requests(
        flight,
        #[inline(always)]
        |_, requests| {
            requests.generation = requests.generation.wrapping_add(1);
            let index = requests.free.pop().unwrap_or_else(|| requests.grow()) as usize;
            let handle = Handle::new(Kind::Request, index, requests.generation);
            // A vacant entry has nothing to drop.
            std::mem::forget(std::mem::replace(&mut requests.entries[index], (handle, Some(request))));
            handle
        },
    )
}

/// The live handle with the index of this one.
pub fn current(handle: Handle) -> Option<Handle> {
    with_requests(&mut super::lock().ok()?, |_, requests| {
        requests.entries.get(handle.index()).filter(|entry| entry.1.is_some()).map(|entry| entry.0)
    })
}
