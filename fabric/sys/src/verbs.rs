//! Asks libibverbs for a device's limits, which libfabric does not pass on. It too is loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

/// `struct ibv_device_attr`, whose layout is fixed, with room to spare.
#[repr(C)]
struct DeviceAttributes {
    identity: [u32; 27],
    max_qp: c_int,
    max_qp_wr_to_max_cq: [c_int; 5],
    max_cqe: c_int,
    max_mr: c_int,
    rest: [u64; 32],
}

/// What `ibv_query_device` and `ibv_query_port` say.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Queried {
    pub max_qp: c_int,
    pub max_cqe: c_int,
    pub max_mr: c_int,
    /// That of port 1, as `enum ibv_mtu`: 1 is 256 bytes, and each step doubles.
    pub active_mtu: c_int,
}

/// `None` without libibverbs, the device's driver or the right to open it.
pub fn query_device(name: &str) -> Option<Queried> {
    type Handle = *mut c_void;
    // SAFETY: each function has the type that verbs.h gives it, and is called as its manual says. The structures are
    // integers. The library is never unloaded, since its drivers keep pointers into it.
    unsafe {
        let library = std::mem::ManuallyDrop::new(Library::open(Some("libibverbs.so.1"), RTLD_NOW | RTLD_LOCAL).ok()?);
        let list = library.get::<unsafe extern "C" fn(*mut c_int) -> *mut Handle>(b"ibv_get_device_list").ok()?;
        let free_list = library.get::<unsafe extern "C" fn(*mut Handle)>(b"ibv_free_device_list").ok()?;
        let name_of = library.get::<unsafe extern "C" fn(Handle) -> *const c_char>(b"ibv_get_device_name").ok()?;
        let open = library.get::<unsafe extern "C" fn(Handle) -> Handle>(b"ibv_open_device").ok()?;
        let close = library.get::<unsafe extern "C" fn(Handle) -> c_int>(b"ibv_close_device").ok()?;
        let query =
            library.get::<unsafe extern "C" fn(Handle, *mut DeviceAttributes) -> c_int>(b"ibv_query_device").ok()?;
        let query_port =
            library.get::<unsafe extern "C" fn(Handle, u8, *mut [c_int; 32]) -> c_int>(b"ibv_query_port").ok()?;

        let mut count = 0;
        let devices = Some(list(&mut count)).filter(|devices| !devices.is_null())?;
        let is_named = |&device: &Handle| {
            let found = name_of(device);
            !found.is_null() && CStr::from_ptr(found).to_bytes() == name.as_bytes()
        };
        let context = (0..count).map(|at| *devices.offset(at as isize)).find(is_named).map(|device| open(device));
        free_list(devices);
        let context = context.filter(|context| !context.is_null())?;
        let (mut device, mut port): (DeviceAttributes, _) = (std::mem::zeroed(), [0; 32]);
        let answered = query(context, &mut device) == 0 && query_port(context, 1, &mut port) == 0;
        close(context);
        let DeviceAttributes { max_qp, max_cqe, max_mr, .. } = device;
        // The port's attributes start with its state, its largest MTU and the active one.
        answered.then_some(Queried { max_qp, max_cqe, max_mr, active_mtu: port[2] })
    }
}
