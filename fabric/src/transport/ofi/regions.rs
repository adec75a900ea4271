//! Registers memory as the provider's `mr_mode` demands.
//!
//! Nothing is cached by address: a region lives exactly as long as its registration.

use std::ffi::c_void;
use std::ptr::null_mut;

use selvedge_libfabric_sys::*;
use slab::Slab;

use super::OpenOptions;
use super::fault::Faults;
use super::objects::{Object, Objects};
use crate::endpoint::{Access, EndpointError, Registered, Registration, Remote};

/// The handle of memory that needs no region.
const NO_REGION: usize = usize::MAX;

pub(super) struct Regions {
    open: Slab<Object<fid_mr>>,
    mr_mode: i32,
    remote_access: bool,
    strict: bool,
    /// Where the provider lets the caller choose keys, they are drawn from here, so that no other job can guess one.
    random: fastrand::Rng,
    key_mask: u64,
}

impl Regions {
    pub fn new(domain: &fi_domain_attr, remote_access: bool, request: &OpenOptions) -> Self {
        Self {
            open: Slab::with_capacity(1024),
            mr_mode: domain.mr_mode,
            remote_access,
            strict: request.strict,
            random: fastrand::Rng::with_seed((request.job_key >> 64) as u64 ^ u64::from(request.rank)),
            // All ones is no key.
            key_mask: u64::MAX >> (65 - 8 * domain.mr_key_size.clamp(2, 8)),
        }
    }

    /// # Safety
    /// The bytes stay mapped until the region is closed.
    pub unsafe fn register(
        &mut self,
        objects: &Objects,
        faults: &Faults,
        (base, len): (*mut u8, usize),
        access: Access,
    ) -> Result<Registration, EndpointError> {
        let remote = self.remote_access && access != Access::Packets;
        if !remote && !self.strict && self.mr_mode & FI_MR_LOCAL == 0 {
            return Ok(Registration::new(base, len, NO_REGION, Remote::default()));
        }
        let (out, into) = match remote {
            true => (FI_SEND | FI_WRITE | FI_REMOTE_READ, FI_RECV | FI_READ | FI_REMOTE_WRITE),
            false => (FI_SEND, FI_RECV),
        };
        let flags = if access == Access::Read { out } else { out | into };
        let open = |region| {
            let codes = std::iter::repeat_with(|| self.random.u64(..) & self.key_mask).map(|key| {
                // SAFETY: the domain is open, and the caller keeps the bytes mapped.
                unsafe { fi_mr_reg(objects.domain.as_ptr(), base.cast(), len, flags, key, region) }
            });
            codes.take(16).find(|&code| code != -FI_ENOKEY).unwrap_or(-FI_ENOKEY)
        };
        // SAFETY: `open` returns 0 only from a call that made a region.
        let object = unsafe { Object::open(faults, "fi_mr_reg", open) }?;
        let bound = self.mr_mode & FI_MR_ENDPOINT != 0;
        if bound || self.strict {
            // A provider that did not ask for these calls may lack them.
            let check = |call, code| if bound { faults.check(call, code) } else { Ok(()) };
            // SAFETY: the region and the endpoint are open.
            check("fi_mr_bind", unsafe { fi_mr_bind(object.as_ptr(), objects.endpoint.fid()) })?;
            // SAFETY: the region is open.
            check("fi_mr_enable", unsafe { fi_mr_enable(object.as_ptr()) })?;
        }
        let address = if self.mr_mode & FI_MR_VIRT_ADDR != 0 { base.addr() as u64 } else { 0 };
        // SAFETY: the region is open, and enabled if it must be, which is when its key is set.
        let key = unsafe { (*object.as_ptr()).key };
        Ok(Registration::new(base, len, self.open.insert(object), Remote { address, key }))
    }

    pub fn deregister(&mut self, handle: usize) {
        self.open.try_remove(handle);
    }

    /// What to give the provider with a transfer of `memory`.
    #[inline]
    pub fn descriptor(&self, memory: Registered) -> Result<*mut c_void, EndpointError> {
        match self.open.get(memory.handle()) {
            // SAFETY: the region is open.
            Some(region) => Ok(unsafe { (*region.as_ptr()).mem_desc }),
            None if memory.handle() == NO_REGION => Ok(null_mut()),
            None => Err(EndpointError::Local("a transfer named memory that is not registered".to_owned())),
        }
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }
}
