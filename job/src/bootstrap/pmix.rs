//! The client of PMIx, as served by Open MPI's `mpirun` and `srun --mpi=pmix`.

use std::ffi::{CStr, CString, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, ptr, slice};

use nix::libc;

use super::pmix_library::{self as pmix, Bytes, PmixApi, PmixData, PmixInfo, PmixProc, PmixStatus, PmixValue};
use super::{Client, FENCE_ACTION, KeyOwner};
use crate::Error;

pub(super) struct Pmix {
    calls: PmixApi,
    me: PmixProc,
    /// Receives the status of the fence under way.
    fence: Option<Receiver<PmixStatus>>,
    uncommitted: bool,
    _claim: UnixDatagram,
}

/// What a look-up found.
enum Found {
    Number(u32),
    Bytes(Vec<u8>),
}

impl Pmix {
    pub fn connect() -> Result<Self, Error> {
        let claim = claim_rank()?;
        let calls = PmixApi::load()?;
        let mut me = PmixProc { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and no attributes are passed.
        let status = unsafe { (calls.init)(&mut me, ptr::null(), 0) };
        calls.check("accept this rank", "PMIx_Init", status)?;
        Ok(Self { calls, me, fence: None, uncommitted: false, _claim: claim })
    }

    pub fn job_size(&mut self) -> Result<usize, Error> {
        match self.look_up(pmix::RANK_WILDCARD, c"pmix.job.size")? {
            Some(Found::Number(size)) => Ok(size as usize),
            _ => Err(Error::launcher("tell the job's size", "PMIx has no pmix.job.size")),
        }
    }

    fn look_up(&mut self, rank: u32, key: &CStr) -> Result<Option<Found>, Error> {
        // Fences collect all data, so the server need not wait for a value that it lacks.
        let immediate = PmixInfo::flag("pmix.immediate");
        let mut value = ptr::null_mut();
        // SAFETY: every pointer is valid for the length of this blocking call.
        let status =
            unsafe { (self.calls.get)(&PmixProc { rank, ..self.me }, key.as_ptr(), &immediate, 1, &mut value) };
        if matches!(status, pmix::ERR_NOT_FOUND | pmix::ERR_TIMEOUT) {
            return Ok(None);
        }
        self.calls.check("look up a value", "PMIx_Get", status)?;
        // SAFETY: on success `value` is ours, and it and its bytes came from `malloc`. `kind` says which field is set.
        unsafe {
            let found = match value.as_ref() {
                Some(PmixValue { kind: pmix::TYPE_UINT32, data }) => Some(Found::Number(data.uint32)),
                Some(PmixValue { kind: pmix::TYPE_BYTE_OBJECT, data }) if !data.bytes.start.is_null() => {
                    let bytes = slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
                    libc::free(data.bytes.start.cast());
                    Some(Found::Bytes(bytes))
                }
                _ => None,
            };
            libc::free(value.cast());
            Ok(found)
        }
    }
}

/// What a fence needs until it ends, which may be after it has been abandoned.
struct Fence {
    collect: PmixInfo,
    ended: Sender<PmixStatus>,
}

extern "C" fn fence_ended(status: PmixStatus, fence: *mut c_void) {
    // SAFETY: `start_fence` made this pointer from a box, and the callback comes once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    // Nobody listens to an abandoned fence.
    let _ = fence.ended.send(status);
}

impl Client for Pmix {
    /// With the shared-memory store of PMIx 4.2, a look-up for no rank in particular finds nothing and prints errors.
    fn shares_keys(&self) -> bool {
        false
    }

    fn put(&mut self, _: KeyOwner, key: &str, value: &[u8]) -> Result<(), Error> {
        // One byte is added, since PMIx does not keep empty values.
        let mut bytes = [value, &[0]].concat();
        let data = PmixData { bytes: Bytes { start: bytes.as_mut_ptr(), len: bytes.len() } };
        let value = PmixValue { kind: pmix::TYPE_BYTE_OBJECT, data };
        // SAFETY: the key and the value outlive the call, which copies them.
        let status = unsafe { (self.calls.put)(pmix::SCOPE_GLOBAL, full_key(key).as_ptr(), &value) };
        self.uncommitted = true;
        self.calls.check("store a value", "PMIx_Put", status)
    }

    fn get(&mut self, owner: KeyOwner, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let KeyOwner::Rank(rank) = owner else { return Ok(None) };
        let Some(Found::Bytes(mut bytes)) = self.look_up(rank as u32, &full_key(key))? else { return Ok(None) };
        bytes.pop();
        Ok(Some(bytes))
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        if self.fence.is_some() {
            return Ok(());
        }
        if std::mem::take(&mut self.uncommitted) {
            // SAFETY: the library is initialised.
            self.calls.check(FENCE_ACTION, "PMIx_Commit", unsafe { (self.calls.commit)() })?;
        }
        let (ended, receiver) = mpsc::channel();
        let fence = Box::into_raw(Box::new(Fence { collect: PmixInfo::flag("pmix.collect"), ended }));
        // SAFETY: no list of processes means all of the job's. `fence` lives until `fence_ended` frees it.
        let status =
            unsafe { (self.calls.fence_nb)(ptr::null(), 0, &raw const (*fence).collect, 1, fence_ended, fence.cast()) };
        match status {
            pmix::SUCCESS => {}
            pmix::OPERATION_SUCCEEDED => fence_ended(pmix::SUCCESS, fence.cast()),
            failure => fence_ended(failure, fence.cast()),
        }
        self.fence = Some(receiver);
        Ok(())
    }

    fn wait_fence(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        let Some(fence) = &self.fence else { return Ok(true) };
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let Ok(status) = fence.recv_timeout(left) else { return Ok(false) };
        self.fence = None;
        self.calls.check(FENCE_ACTION, "PMIx_Fence_nb", status).map(|()| true)
    }

    fn finalize(&mut self) -> Result<(), Error> {
        // SAFETY: the library is initialised, and `LauncherLink` makes no call after this one.
        self.calls.check("release this rank", "PMIx_Finalize", unsafe { (self.calls.finalize)(ptr::null(), 0) })
    }

    fn abort(&mut self, code: i32, message: &str) {
        let message = CString::new(message).unwrap_or_default();
        // SAFETY: the message outlives the call, and no list of processes means all of the job's.
        unsafe { (self.calls.abort)(code, message.as_ptr(), ptr::null(), 0) };
    }

    fn app_number(&mut self) -> Option<usize> {
        let Ok(Some(Found::Number(number))) = self.look_up(self.me.rank, c"pmix.appnum") else { return None };
        Some(number as usize)
    }
}

/// Keys have been checked, so they hold no NUL.
fn full_key(key: &str) -> CString {
    CString::new(format!("selvedge.{key}")).unwrap_or_default()
}

/// Holds a name that stands for this rank while the process lives.
///
/// PMIx would let a rank's child, which inherits its variables, connect as the same rank and enter its fences.
fn claim_rank() -> Result<UnixDatagram, Error> {
    let names_rank =
        |name: &str| ["PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_URI"].iter().any(|n| name.starts_with(n));
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| names_rank(&name.to_string_lossy())).collect();
    variables.sort();
    let mut hasher = DefaultHasher::new();
    variables.hash(&mut hasher);
    let name = SocketAddr::from_abstract_name(format!("selvedge-pmix-{:x}", hasher.finish()));
    name.and_then(|name| UnixDatagram::bind_addr(&name)).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::Inherited("another process has already joined as this PMIX_RANK".into()),
        _ => Error::system("make a socket")(error),
    })
}
