//! Loads libfabric on first use, once, and never unloads it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};
use std::{fmt, mem};

use libloading::os::unix;
use nix::libc;

use crate::bindings::{FI_PROV_ATTR_ONLY, fi_fabric_attr, fi_info, fid_fabric};

/// A release of libfabric, as `FI_VERSION` packs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    /// `FI_VERSION(major, minor)`.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self((major as u32) << 16 | minor as u32)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

/// The API that the bindings describe. Asked for a newer one, `fi_cq_readerr` would write past its entry.
pub const API_VERSION: Version = Version::new(1, 15);

/// Why there is no library to call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// The file is missing, unreadable or not libfabric.
    #[error(
        "cannot load libfabric ({0}); install libfabric 1.15 or later (`apt install libfabric1`, \
         `dnf install libfabric` or `module load libfabric`), or name its file in SELVEDGE_LIBFABRIC"
    )]
    Missing(String),
    /// The library predates [`API_VERSION`].
    #[error("{0} is libfabric {1}; install 1.15 or later, and name its file in SELVEDGE_LIBFABRIC")]
    TooOld(PathBuf, Version),
    /// Two copies in one process would fight over the allocator's hooks and the providers' plug-ins.
    #[error("this process has loaded libfabric from {0}, and cannot also load {1}")]
    Second(PathBuf, PathBuf),
}

/// The functions that libfabric exports, at the symbol versions whose structures match the bindings.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Library {
    /// The file, as the loader found it.
    pub path: PathBuf,
    pub version: Version,
    /// The providers built or plugged in. Most are listed even with no device here.
    pub providers: Vec<String>,
    pub fi_getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    fi_strerror: extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// The library at `path`, or with none the one already loaded, or else the system's.
    ///
    /// The program's signal handlers are as they were afterwards. A failure may be tried again.
    pub fn load(path: Option<&Path>) -> Result<&'static Self, LoadError> {
        static LOADED: Mutex<Option<(PathBuf, &'static Library)>> = Mutex::new(None);

        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        match (&*loaded, path.filter(|path| !path.as_os_str().is_empty())) {
            (Some((asked, library)), Some(path)) if path != asked && path != library.path => {
                Err(LoadError::Second(library.path.clone(), path.to_owned()))
            }
            (Some((_, library)), _) => Ok(library),
            (None, path) => {
                let path = path.unwrap_or(Path::new("libfabric.so.1"));
                let library = Box::leak(Box::new(keeping_signals(|| Self::open(path))?));
                Ok(loaded.insert((path.to_owned(), library)).1)
            }
        }
    }

    /// What an error code means, whichever its sign.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: `fi_strerror` returns a terminated string for every code.
        unsafe { CStr::from_ptr((self.fi_strerror)(code.saturating_abs())) }.to_string_lossy().into_owned()
    }

    fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: running the initialisers of the library that the user named is the purpose of this call.
        let library = unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL) };
        let handle = library.map_err(|error| LoadError::Missing(error.to_string()))?.into_raw();
        let symbols = Symbols { handle, path };

        // SAFETY: this is the function's type in every release.
        let fi_version: extern "C" fn() -> u32 = unsafe { symbols.function(c"fi_version", c"FABRIC_1.0")? };
        let version = Version(fi_version());
        let found_at = file_holding(fi_version as *const c_void).unwrap_or_else(|| path.to_owned());
        if version < API_VERSION {
            return Err(LoadError::TooOld(found_at, version));
        }
        // SAFETY: each field has the type that the 1.15 headers give its function at this symbol version.
        let mut library = unsafe {
            Self {
                path: found_at,
                version,
                providers: Vec::new(),
                fi_getinfo: symbols.function(c"fi_getinfo", c"FABRIC_1.3")?,
                fi_dupinfo: symbols.function(c"fi_dupinfo", c"FABRIC_1.3")?,
                fi_freeinfo: symbols.function(c"fi_freeinfo", c"FABRIC_1.3")?,
                fi_fabric: symbols.function(c"fi_fabric", c"FABRIC_1.1")?,
                fi_strerror: symbols.function(c"fi_strerror", c"FABRIC_1.0")?,
            }
        };
        library.providers = library.list_providers();
        Ok(library)
    }

    /// This first call also loads the plug-ins, whose initialisers may take signals too.
    fn list_providers(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut list = null_mut();
        // SAFETY: the list is read only if the call succeeds, each entry of it names its provider, and it is freed once.
        unsafe {
            if (self.fi_getinfo)(API_VERSION.0, null(), null(), FI_PROV_ATTR_ONLY, null(), &mut list) == 0 {
                let mut entry = list;
                while let Some(info) = entry.as_ref() {
                    names.push(CStr::from_ptr((*info.fabric_attr).prov_name).to_string_lossy().into_owned());
                    entry = info.next;
                }
                (self.fi_freeinfo)(list);
            }
        }
        names
    }
}

struct Symbols<'a> {
    handle: *mut c_void,
    path: &'a Path,
}

impl Symbols<'_> {
    /// # Safety
    /// `F` is the type of that function.
    unsafe fn function<F>(&self, name: &CStr, version: &CStr) -> Result<F, LoadError> {
        // SAFETY: the handle is never closed, and both strings are terminated.
        let address = unsafe { libc::dlvsym(self.handle, name.as_ptr(), version.as_ptr()) };
        if address.is_null() {
            return Err(LoadError::Missing(format!("{} lacks the function {name:?}", self.path.display())));
        }
        // SAFETY: the caller vouches that `F` is a pointer to this function.
        Ok(unsafe { mem::transmute_copy(&address) })
    }
}

fn file_holding(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: the structure is plain pointers, and the name is read only once `dladdr` has filled it in.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned().into())
    }
}

/// libinfinipath, which Debian's libfabric links, takes six signals as it loads, and turns SIGTERM into exit status 1.
fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    let saved = [libc::SIGINT, libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT].map(|signal| {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            (signal, action)
        }
    });
    let result = load();
    for (signal, action) in saved {
        // SAFETY: this is the action that the program had installed.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
    result
}
