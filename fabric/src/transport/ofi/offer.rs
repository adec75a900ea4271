//! Asks libfabric what a provider offers for reliable tagged messages, and for remote access.

use std::ffi::{CStr, CString, c_char};
use std::mem;
use std::ptr::{NonNull, null, null_mut};

use nix::libc;
use selvedge_libfabric_sys::*;

use super::provider::Provider;

/// One `fi_info`, owned: a provider on one domain and address.
pub(super) struct Info {
    pub library: &'static Library,
    info: NonNull<fi_info>,
    /// Remote access was asked for, and granted.
    pub remote_access: bool,
}

/// The local address to ask for: `fi_getinfo`'s node and service.
#[derive(Default)]
pub(super) struct Source {
    pub node: Option<String>,
    pub service: Option<String>,
}

/// What `provider` offers at `source`, with `remote_access` if that is wanted and it has it. Empty if nothing fits.
pub(super) fn offers(
    library: &'static Library,
    provider: &Provider,
    source: &Source,
    remote_access: bool,
) -> Vec<Info> {
    // Order saves the engine from parking early packets, but opx does not promise it.
    let wishes = [(true, FI_ORDER_SAS), (true, 0), (false, FI_ORDER_SAS), (false, 0)];
    for (remote, order) in wishes.into_iter().filter(|wish| remote_access || !wish.0) {
        let mut found = query(library, Some(provider), source, order, remote).unwrap_or_default();
        // Asking for a core also returns the layers over it.
        found.retain(|offer| offer.provider() == *provider);
        if !found.is_empty() {
            return found;
        }
    }
    Vec::new()
}

/// What every provider offers on every domain.
pub(super) fn all_offers(library: &'static Library) -> Vec<Info> {
    query(library, None, &Source::default(), 0, false).unwrap_or_default()
}

fn query(
    library: &'static Library,
    provider: Option<&Provider>,
    source: &Source,
    order: u64,
    remote_access: bool,
) -> Option<Vec<Info>> {
    let c_string = |text: Option<&String>| text.map(|text| CString::new(text.as_str())).transpose().ok();
    let pointer = |text: &Option<CString>| text.as_deref().map_or(null(), CStr::as_ptr);
    let (node, service) = (c_string(source.node.as_ref())?, c_string(source.service.as_ref())?);
    let name = c_string(provider.map(|provider| &provider.0))?;
    let flags = if node.is_some() || service.is_some() { FI_SOURCE } else { 0 };

    // SAFETY: with null, `fi_dupinfo` makes a zeroed structure with all its parts.
    let hints = Info { library, info: NonNull::new(unsafe { (library.fi_dupinfo)(null()) })?, remote_access };
    // SAFETY: nothing else refers to the hints, and `fi_freeinfo` will free the name with `free`.
    // Queue sizes stay zero, because a size that a provider cannot meet hides the provider.
    unsafe {
        let info = &mut *hints.as_ptr();
        info.caps = FI_TAGGED | FI_SEND | FI_RECV;
        // No call here takes an iovec, so FI_ASYNC_IOV costs nothing.
        info.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
        (*info.ep_attr).type_ = FI_EP_RDM;
        (*info.tx_attr).msg_order = order;
        (*info.rx_attr).msg_order = order;
        let domain = &mut *info.domain_attr;
        domain.threading = FI_THREAD_DOMAIN;
        domain.data_progress = FI_PROGRESS_MANUAL;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        // efa turns its registration cache off for a caller that offers to register.
        if provider.is_some_and(|provider| provider.core() == "efa") {
            domain.mr_mode &= !FI_MR_LOCAL;
        }
        if remote_access {
            info.caps |= FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
            domain.cq_data_size = size_of::<u32>();
        }
        if let Some(name) = &name {
            (*info.fabric_attr).prov_name = libc::strdup(name.as_ptr());
        }
    }

    let mut list = null_mut();
    // SAFETY: the strings and hints outlive the call.
    let code = unsafe {
        (library.fi_getinfo)(API_VERSION.0, pointer(&node), pointer(&service), flags, hints.as_ptr(), &mut list)
    };
    let mut found = Vec::new();
    while let Some(info) = NonNull::new(list).filter(|_| code == 0) {
        // SAFETY: the list is ours. Unlinked, each entry is freed alone; a copy would lose the fields newer than 1.15.
        list = unsafe { mem::take(&mut (*info.as_ptr()).next) };
        found.push(Info { library, info, remote_access });
    }
    Some(found)
}

impl Info {
    pub fn as_ptr(&self) -> *mut fi_info {
        self.info.as_ptr()
    }

    pub fn info(&self) -> &fi_info {
        // SAFETY: it lives until `drop`.
        unsafe { self.info.as_ref() }
    }

    pub fn domain(&self) -> &fi_domain_attr {
        // SAFETY: libfabric fills in every part of an `fi_info`.
        unsafe { &*self.info().domain_attr }
    }

    pub fn endpoint(&self) -> &fi_ep_attr {
        // SAFETY: as in `domain`.
        unsafe { &*self.info().ep_attr }
    }

    pub fn inject_bytes(&self) -> usize {
        // SAFETY: as in `domain`.
        unsafe { (*self.info().tx_attr).inject_size }
    }

    pub fn receive_queue_size(&self) -> usize {
        // SAFETY: as in `domain`.
        unsafe { (*self.info().rx_attr).size }
    }

    pub fn provider(&self) -> Provider {
        // SAFETY: as in `domain`; the name is null or terminated.
        Provider(unsafe { text((*self.info().fabric_attr).prov_name) })
    }

    pub fn domain_name(&self) -> String {
        // SAFETY: the name is null or terminated.
        unsafe { text(self.domain().name) }
    }

    /// The link's largest packet, if the provider tells.
    pub fn link_mtu(&self) -> Option<usize> {
        // SAFETY: each pointer is null or valid.
        let link = unsafe { self.info().nic.as_ref()?.link_attr.as_ref()? };
        (link.mtu > 0).then_some(link.mtu)
    }

    /// Whether the domain is that RDMA device's. efa, and verbs for XRC, add a suffix to the device's name.
    pub fn is_on_device(&self, device: &str) -> bool {
        self.domain_name().strip_prefix(device).is_some_and(|rest| matches!(rest, "" | "-rdm" | "-xrc"))
    }

    /// Makes `key` the `auth_key` of the domain and the endpoint.
    pub fn set_job_key(&mut self, key: u128) {
        let key = key.to_be_bytes();
        // SAFETY: the structure is ours alone, and libfabric allocates and frees these fields with `malloc` and `free`.
        unsafe {
            let (domain, endpoint) = (&mut *self.info().domain_attr, &mut *self.info().ep_attr);
            for (field, size) in [
                (&mut domain.auth_key, &mut domain.auth_key_size),
                (&mut endpoint.auth_key, &mut endpoint.auth_key_size),
            ] {
                let copy = libc::malloc(key.len()).cast::<[u8; 16]>();
                if copy.is_null() {
                    std::alloc::handle_alloc_error(std::alloc::Layout::for_value(&key));
                }
                copy.write(key);
                libc::free(mem::replace(field, copy.cast()).cast());
                *size = key.len();
            }
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: it came from this library, and is freed once.
        unsafe { (self.library.fi_freeinfo)(self.as_ptr()) }
    }
}

/// # Safety
/// `pointer` is null or a terminated string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}
