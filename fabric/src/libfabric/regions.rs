//! Registers memory as the provider's `mr_mode` demands.
//!
//! Nothing is cached by address: a region lives exactly as long as its registration.

use std::ffi::c_void;
use std::ptr::null_mut;

use selvedge_libfabric_sys::*;
use slab::Slab;

use super::fault::Faults;
use super::objects::{Object, Objects};
use crate::endpoint::{Access, EndpointError};

pub(super) struct Regions {
    open: Slab<Object<fid_mr>>,
    /// Whether transfers need a descriptor. Nothing here is the target of RMA, so otherwise no region is made.
    local: bool,
    /// Whether regions must be bound to the endpoint.
    bound: bool,
    strict: bool,
}

impl Regions {
    pub fn new(mr_mode: i32, strict: bool) -> Self {
        let (local, bound) = (mr_mode & FI_MR_LOCAL != 0, mr_mode & FI_MR_ENDPOINT != 0);
        Self { open: Slab::new(), local: local || strict, bound, strict }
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
        let access = if access == Access::Read { FI_SEND } else { FI_SEND | FI_RECV };
        // Without FI_MR_PROV_KEY the key must be unique, and short enough for any provider; with it, it is ignored.
        let key = self.open.vacant_key() as u64 + 1;
        let domain = objects.domain.as_ptr();
        // SAFETY: the domain is open, and the caller keeps the bytes mapped.
        let region =
            unsafe { Object::open(faults, "fi_mr_reg", |out| fi_mr_reg(domain, base.cast(), len, access, key, out)) }?;
        if self.bound || self.strict {
            // A provider that did not ask for these calls may lack them.
            let check = |call, code| if self.bound { faults.check(call, code) } else { Ok(()) };
            // SAFETY: the region and the endpoint are open.
            check("fi_mr_bind", unsafe { fi_mr_bind(region.as_ptr(), objects.endpoint.fid()) })?;
            // SAFETY: the region is open.
            check("fi_mr_enable", unsafe { fi_mr_enable(region.as_ptr()) })?;
        }
        Ok(self.open.insert(region))
    }

    pub fn deregister(&mut self, handle: usize) {
        self.open.try_remove(handle);
    }

    pub fn descriptor(&self, handle: usize) -> Result<*mut c_void, EndpointError> {
        match self.open.get(handle) {
            // SAFETY: the region is open.
            Some(region) => Ok(unsafe { (*region.as_ptr()).mem_desc }),
            None if !self.local => Ok(null_mut()),
            None => Err(EndpointError::Local("a transfer named memory that is not registered".to_owned())),
        }
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }
}
