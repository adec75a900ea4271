//! The calls that libfabric's headers define inline, which the library therefore does not export.
//!
//! Each has the contract of its manual page, less the arguments that selvedge leaves null or zero.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};

use crate::bindings::*;

/// Defines a call through an object's table of operations. An empty entry gives `-FI_ENOSYS`.
macro_rules! calls {
    ($(fn $name:ident($object:ident: $type:ty $(, $arg:ident: $arg_type:ty)*) -> $result:ty
        = $($table:ident).+ => $entry:ident($($value:expr),*);)*) => {$(
        #[doc = concat!("`", stringify!($name), "` of libfabric.")]
        ///
        /// # Safety
        /// The first argument is an open object, and the others are as libfabric's manual demands.
        #[inline]
        #[allow(clippy::too_many_arguments, reason = "the signatures are libfabric's")]
        pub unsafe fn $name($object: *mut $type $(, $arg: $arg_type)*) -> $result {
            // SAFETY: an open object has its tables, and the caller vouches for the arguments.
            unsafe {
                match (*(*$object).$($table).+).$entry {
                    Some(call) => call($($value),*),
                    None => -FI_ENOSYS as $result,
                }
            }
        }
    )*};
}

calls! {
    fn fi_close(object: fid) -> c_int = ops => close(object);
    fn fi_control(object: fid, command: c_int, argument: *mut c_void) -> c_int
        = ops => control(object, command, argument);
    fn fi_domain(fabric: fid_fabric, info: *mut fi_info, domain: *mut *mut fid_domain) -> c_int
        = ops => domain(fabric, info, domain, null_mut());
    fn fi_trywait(fabric: fid_fabric, objects: *mut *mut fid, count: c_int) -> c_int
        = ops => trywait(fabric, objects, count);
    fn fi_wait_open(fabric: fid_fabric, attr: *mut fi_wait_attr, set: *mut *mut fid_wait) -> c_int
        = ops => wait_open(fabric, attr, set);
    fn fi_wait(set: fid_wait, timeout_ms: c_int) -> c_int = ops => wait(set, timeout_ms);
    fn fi_av_open(domain: fid_domain, attr: *mut fi_av_attr, av: *mut *mut fid_av) -> c_int
        = ops => av_open(domain, attr, av, null_mut());
    fn fi_cq_open(domain: fid_domain, attr: *mut fi_cq_attr, cq: *mut *mut fid_cq) -> c_int
        = ops => cq_open(domain, attr, cq, null_mut());
    fn fi_endpoint(domain: fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep) -> c_int
        = ops => endpoint(domain, info, ep, null_mut());
    fn fi_ep_bind(ep: fid_ep, object: *mut fid, flags: u64) -> c_int = fid.ops => bind(ep.cast(), object, flags);
    fn fi_enable(ep: fid_ep) -> c_int = fid.ops => control(ep.cast(), FI_ENABLE, null_mut());
    fn fi_getname(ep: fid_ep, address: *mut c_void, len: *mut usize) -> c_int = cm => getname(ep.cast(), address, len);
    fn fi_av_insert(av: fid_av, addresses: *const c_void, count: usize, handles: *mut fi_addr_t) -> c_int
        = ops => insert(av, addresses, count, handles, 0, null_mut());
    fn fi_mr_reg(domain: fid_domain, base: *const c_void, len: usize, access: u64, key: u64, mr: *mut *mut fid_mr)
        -> c_int = mr => reg(domain.cast(), base, len, access, 0, key, 0, mr, null_mut());
    fn fi_mr_bind(mr: fid_mr, object: *mut fid) -> c_int = fid.ops => bind(mr.cast(), object, 0);
    fn fi_mr_enable(mr: fid_mr) -> c_int = fid.ops => control(mr.cast(), FI_ENABLE, null_mut());
    fn fi_tinject(ep: fid_ep, data: *const c_void, len: usize, to: fi_addr_t, tag: u64) -> isize
        = tagged => inject(ep, data, len, to, tag);
    fn fi_tsend(ep: fid_ep, data: *const c_void, len: usize, desc: *mut c_void, to: fi_addr_t, tag: u64,
        context: *mut c_void) -> isize = tagged => send(ep, data, len, desc, to, tag, context);
    fn fi_trecv(ep: fid_ep, into: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, tag: u64,
        context: *mut c_void) -> isize = tagged => recv(ep, into, len, desc, from, tag, 0, context);
    fn fi_read(ep: fid_ep, into: *mut c_void, len: usize, desc: *mut c_void, from: fi_addr_t, address: u64, key: u64,
        context: *mut c_void) -> isize = rma => read(ep, into, len, desc, from, address, key, context);
    fn fi_writedata(ep: fid_ep, data: *const c_void, len: usize, desc: *mut c_void, note: u64, to: fi_addr_t,
        address: u64, key: u64, context: *mut c_void) -> isize
        = rma => writedata(ep, data, len, desc, note, to, address, key, context);
    fn fi_cq_read(cq: fid_cq, entries: *mut c_void, count: usize) -> isize = ops => read(cq, entries, count);
    fn fi_cq_readerr(cq: fid_cq, entry: *mut fi_cq_err_entry) -> isize = ops => readerr(cq, entry, 0);
}

/// `fi_cq_strerror` of libfabric; null if the provider has none.
///
/// # Safety
/// `cq` is open, `entry` is the last one read from it, and `text` has room for `len` bytes.
pub unsafe fn fi_cq_strerror(cq: *mut fid_cq, entry: &fi_cq_err_entry, text: *mut c_char, len: usize) -> *const c_char {
    // SAFETY: an open queue has its table, and the caller vouches for the arguments.
    unsafe { (*(*cq).ops).strerror.map_or(null(), |call| call(cq, entry.prov_errno, entry.err_data, text, len)) }
}
