//! The few types and calls of `libpmix.so.2` that joining needs, laid out as in PMIx 2 to 6 and loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::Error;

pub type PmixStatus = c_int;

pub const SUCCESS: PmixStatus = 0;
pub const ERR_TIMEOUT: PmixStatus = -24;
pub const ERR_NOT_FOUND: PmixStatus = -46;
/// A nonblocking call finished at once, and will not call back.
pub const OPERATION_SUCCEEDED: PmixStatus = -157;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const SCOPE_GLOBAL: u8 = 3;
pub const TYPE_BOOL: u16 = 1;
pub const TYPE_UINT32: u16 = 14;
pub const TYPE_BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PmixProc {
    pub namespace: [c_char; 256],
    pub rank: u32,
}

/// `pmix_byte_object_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

#[repr(C)]
pub union PmixData {
    pub flag: bool,
    pub uint32: u32,
    pub bytes: Bytes,
    largest: [usize; 3],
}

/// `pmix_value_t`.
#[repr(C)]
pub struct PmixValue {
    pub kind: u16,
    pub data: PmixData,
}

/// `pmix_info_t`.
#[repr(C)]
pub struct PmixInfo {
    key: [u8; 512],
    directives: u32,
    value: PmixValue,
}

impl PmixInfo {
    /// The attribute `name`, set to true.
    pub fn flag(name: &str) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, directives: 0, value: PmixValue { kind: TYPE_BOOL, data: PmixData { flag: true } } }
    }
}

pub type Callback = extern "C" fn(PmixStatus, *mut c_void);

pub struct PmixApi {
    pub init: unsafe extern "C" fn(*mut PmixProc, *const PmixInfo, usize) -> PmixStatus,
    pub finalize: unsafe extern "C" fn(*const PmixInfo, usize) -> PmixStatus,
    pub abort: unsafe extern "C" fn(c_int, *const c_char, *const PmixProc, usize) -> PmixStatus,
    pub put: unsafe extern "C" fn(u8, *const c_char, *const PmixValue) -> PmixStatus,
    pub commit: unsafe extern "C" fn() -> PmixStatus,
    pub fence_nb:
        unsafe extern "C" fn(*const PmixProc, usize, *const PmixInfo, usize, Callback, *mut c_void) -> PmixStatus,
    pub get:
        unsafe extern "C" fn(*const PmixProc, *const c_char, *const PmixInfo, usize, *mut *mut PmixValue) -> PmixStatus,
    error_string: unsafe extern "C" fn(PmixStatus) -> *const c_char,
}

impl PmixApi {
    /// Loads the library that `SELVEDGE_LIBPMIX` names, or else the system's, for good.
    pub fn load() -> Result<Self, Error> {
        let file = std::env::var_os("SELVEDGE_LIBPMIX").filter(|file| !file.is_empty());
        Self::load_file(file.as_deref().unwrap_or("libpmix.so.2".as_ref())).map_err(|error| {
            Error::Invalid(format!(
                "the launcher offers PMIx, but its library does not load ({error}); install it (Debian: libpmix2), \
                 name the launcher's own copy in SELVEDGE_LIBPMIX, or use srun --mpi=pmi2"
            ))
        })
    }

    fn load_file(file: &std::ffi::OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the file is libpmix, whose functions have these signatures, and it is never unloaded. Its symbols
        // are made global because the plug-ins of PMIx 2 and 3 expect to find them so.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    /// Turns the `status` of `call` into a result.
    pub fn check(&self, action: &'static str, call: &str, status: PmixStatus) -> Result<(), Error> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: the call returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error::launcher(action, format!("{call} returned {} ({status})", name.to_string_lossy())))
    }
}
