//! Registers memory as the provider's `mr_mode` demands.
//!
//! Nothing is cached by address: a region lives exactly as long as its registration.

use std::ffi::c_void;
use std::ptr::null_mut;

use selvedge_libfabric_sys::*;
use slab::Slab;

use super::contexts::Direction;
use super::fault::Faults;
use super::objects::{Object, Objects};
use crate::endpoint::{Access, EndpointError, Registered};

/// What to give the provider for a transfer.
pub(super) struct Located {
    pub start: *mut c_void,
    pub descriptor: *mut c_void,
}

struct Region {
    /// First, so that it closes before its stand-in is freed.
    object: Object<fid_mr>,
    base: *mut u8,
    /// The registration cache of verbs (1.15 to 2.6) asks to write to every region, so it cannot take constants or a
    /// file mapped for reading. This room is registered instead, and each send is copied into it.
    stand_in: Option<Vec<u8>>,
}

pub(super) struct Regions {
    open: Slab<Region>,
    /// Whether transfers need a descriptor. Nothing here is the target of RMA, so otherwise no region is made.
    local: bool,
    /// Whether regions must be bound to the endpoint.
    bound: bool,
    strict: bool,
}

impl Regions {
    pub fn new(mr_mode: i32, strict: bool) -> Self {
        let (local, bound) = (mr_mode & FI_MR_LOCAL != 0, mr_mode & FI_MR_ENDPOINT != 0);
        Self { open: Slab::with_capacity(1024), local: local || strict, bound, strict }
    }

    /// Returns the region's handle.
    ///
    /// # Safety
    /// The bytes stay mapped until the region is closed.
    pub unsafe fn register(
        &mut self,
        objects: &Objects,
        faults: &Faults,
        (base, len): (*mut u8, usize),
        access: Access,
    ) -> Result<usize, EndpointError> {
        if !self.local {
            return Ok(0);
        }
        let flags = if access == Access::Read { FI_SEND } else { FI_SEND | FI_RECV };
        // Without FI_MR_PROV_KEY the key must be unique, and short enough for any provider; with it, it is ignored.
        let key = self.open.vacant_key() as u64 + 1;
        let mut stand_in = None;
        let open = |out| {
            // SAFETY: the domain is open; the caller keeps the bytes mapped, and the region keeps its stand-in.
            let register =
                |base: *mut u8| unsafe { fi_mr_reg(objects.domain.as_ptr(), base.cast(), len, flags, key, out) };
            let code = register(base);
            if code != -FI_EFAULT || access != Access::Read {
                return code;
            }
            let room = stand_in.insert(Vec::new());
            room.try_reserve_exact(len).map_or(-FI_ENOMEM, |()| register(room.as_mut_ptr()))
        };
        // SAFETY: `open` returns 0 only from a call that made a region.
        let object = unsafe { Object::open(faults, "fi_mr_reg", open) }?;
        if self.bound || self.strict {
            // A provider that did not ask for these calls may lack them.
            let check = |call, code| if self.bound { faults.check(call, code) } else { Ok(()) };
            // SAFETY: the region and the endpoint are open.
            check("fi_mr_bind", unsafe { fi_mr_bind(object.as_ptr(), objects.endpoint.fid()) })?;
            // SAFETY: the region is open.
            check("fi_mr_enable", unsafe { fi_mr_enable(object.as_ptr()) })?;
        }
        Ok(self.open.insert(Region { object, base, stand_in }))
    }

    pub fn deregister(&mut self, handle: usize) {
        self.open.try_remove(handle);
    }

    /// # Safety
    /// `memory` is still registered.
    pub unsafe fn locate(&mut self, memory: Registered, direction: Direction) -> Result<Located, EndpointError> {
        let mut start = memory.start();
        if !self.local {
            return Ok(Located { start: start.cast(), descriptor: null_mut() });
        }
        let region = self.open.get_mut(memory.handle());
        let region = region
            .filter(|region| region.stand_in.is_none() || direction == Direction::Send)
            .ok_or_else(|| EndpointError::Local("a transfer named memory that is not registered for it".to_owned()))?;
        if let Some(room) = &mut region.stand_in {
            // SAFETY: `memory` lies in the region, which is as long as the room. Bytes that an earlier send is still
            // reading may not change meanwhile, so they are rewritten as they are.
            unsafe {
                start = room.as_mut_ptr().add(start.offset_from_unsigned(region.base));
                start.copy_from_nonoverlapping(memory.start(), memory.len_bytes());
            }
        }
        // SAFETY: the region is open.
        Ok(Located { start: start.cast(), descriptor: unsafe { (*region.object.as_ptr()).mem_desc } })
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }
}
