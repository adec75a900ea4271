//! Opens the libfabric objects behind an endpoint, and closes them in the right order.

use std::ffi::c_int;
use std::mem;
use std::os::fd::RawFd;
use std::ptr::null_mut;

use selvedge_libfabric_sys::*;

use super::fault::Faults;
use super::offer::Info;
use super::provider::Waking;
use crate::endpoint::{EndpointError, Sleep};

/// The entries that an address vector starts with. It grows, and most ranks of a large job are never entered.
const FIRST_PEERS: usize = 1024;

/// An open libfabric object, whose first field is its `fid`.
pub(super) struct Object<T>(*mut T);

impl<T> Object<T> {
    /// Runs `open`, which is the libfabric function `call`.
    ///
    /// # Safety
    /// If `open` returns 0, it has stored an open object that nothing else will close.
    pub unsafe fn open(
        faults: &Faults,
        call: &str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self, EndpointError> {
        let mut object = null_mut();
        faults.check(call, open(&mut object))?;
        Ok(Self(object))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    /// Closes it now, if the provider lets it. After that only dropping it is allowed.
    pub fn close(&mut self) {
        // SAFETY: it is open unless null.
        if !self.0.is_null() && unsafe { fi_close(self.fid()) } == 0 {
            self.0 = null_mut();
        }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// An enabled endpoint with all it stands on. Fields close from first to last.
pub(super) struct Objects {
    pub endpoint: Object<fid_ep>,
    pub queue: Object<fid_cq>,
    wait_set: Option<Object<fid_wait>>,
    pub addresses: Object<fid_av>,
    pub domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    /// Some providers keep pointers into it.
    pub offer: Info,
    /// Readable when the queue has news.
    wait_fd: Option<RawFd>,
}

impl Objects {
    pub fn open(offer: Info, peers: usize, faults: &Faults) -> Result<Self, EndpointError> {
        let (library, info) = (offer.library, offer.as_ptr());
        let waking = faults.provider.waking();
        // SAFETY: each call gets open objects and attributes for which zero means the default, and each object is
        // wrapped at once. On an early return they close in the reverse of this order, children first.
        unsafe {
            let fabric =
                Object::open(faults, "fi_fabric", |out| (library.fi_fabric)((*info).fabric_attr, out, null_mut()))?;
            let domain = Object::open(faults, "fi_domain", |out| fi_domain(fabric.as_ptr(), info, out))?;
            let count = if faults.provider.core() == "opx" { peers } else { peers.min(FIRST_PEERS) };
            let mut attr = Padded::new(fi_av_attr { type_: offer.domain().av_type, count, ..mem::zeroed() });
            let addresses = Object::open(faults, "fi_av_open", |out| fi_av_open(domain.as_ptr(), attr.as_ptr(), out))?;

            let mut attr = Padded::new(fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 });
            let open_set =
                || Object::open(faults, "fi_wait_open", |out| fi_wait_open(fabric.as_ptr(), attr.as_ptr(), out));
            let wait_set = (waking == Waking::WaitSet).then(open_set).transpose()?;
            let mut attr = Padded::new(fi_cq_attr {
                format: FI_CQ_FORMAT_TAGGED,
                wait_obj: match waking {
                    Waking::Queue => FI_WAIT_FD,
                    Waking::WaitSet => FI_WAIT_SET,
                    Waking::Never => FI_WAIT_NONE,
                },
                wait_set: wait_set.as_ref().map_or(null_mut(), Object::as_ptr),
                ..mem::zeroed()
            });
            let queue = Object::open(faults, "fi_cq_open", |out| fi_cq_open(domain.as_ptr(), attr.as_ptr(), out))?;
            let mut fd: RawFd = -1;
            let owner = wait_set.as_ref().map_or(queue.fid(), Object::fid);
            let granted = waking != Waking::Never && fi_control(owner, FI_GETWAIT, (&raw mut fd).cast()) == 0;
            let wait_fd = granted.then_some(fd);

            let endpoint = Object::open(faults, "fi_endpoint", |out| fi_endpoint(domain.as_ptr(), info, out))?;
            faults.check("fi_ep_bind", fi_ep_bind(endpoint.as_ptr(), addresses.fid(), 0))?;
            faults.check("fi_ep_bind", fi_ep_bind(endpoint.as_ptr(), queue.fid(), FI_SEND | FI_RECV))?;
            faults.check("fi_enable", fi_enable(endpoint.as_ptr()))?;
            Ok(Self { endpoint, queue, wait_set, addresses, domain, fabric, offer, wait_fd })
        }
    }

    /// Clears the descriptor and arms it, unless there is work already.
    pub fn prepare_sleep(&self) -> Sleep {
        let Some(fd) = self.wait_fd else { return Sleep::Nap };
        let (code, idle, busy) = match &self.wait_set {
            // SAFETY: the set is open.
            Some(set) => (unsafe { fi_wait(set.as_ptr(), 0) }, -FI_ETIMEDOUT, 0),
            // SAFETY: the fabric and the queue are open.
            None => (unsafe { fi_trywait(self.fabric.as_ptr(), &mut self.queue.fid(), 1) }, 0, -FI_EAGAIN),
        };
        match code {
            _ if code == idle => Sleep::On(fd),
            _ if code == busy => Sleep::Busy,
            _ => Sleep::Nap,
        }
    }

    /// The endpoint's address, in the provider's own format.
    pub fn name(&self, faults: &Faults) -> Result<Vec<u8>, EndpointError> {
        let (mut name, mut len) = (Vec::new(), 512);
        let mut code = -FI_ETOOSMALL;
        // A provider that lacks room says how much it needs.
        while code == -FI_ETOOSMALL && name.len() < usize::from(u16::MAX) {
            len = len.max(2 * name.len());
            name.resize(len, 0);
            // SAFETY: the endpoint is open, and `len` bounds what is written.
            code = unsafe { fi_getname(self.endpoint.as_ptr(), name.as_mut_ptr().cast(), &mut len) };
        }
        faults.check("fi_getname", code)?;
        name.truncate(len);
        Ok(name)
    }
}
