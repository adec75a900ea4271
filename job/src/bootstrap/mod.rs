//! Joining a job: one store of values and one fence, over whichever protocol the launcher speaks.

mod gathered;
mod identity;
mod pmi1;
mod pmix;
mod pmix_library;
mod withdrawal;

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::libc;

use crate::{AllgatherError, Error};
use gathered::Gathered;
use identity::check_rank;
pub use identity::{Identity, Protocol};

/// PMI-1's keys hold 64 bytes, of which a rank and a fragment's number take some.
const MAX_KEY_BYTES: usize = 32;

/// In hexadecimal, this much of an error fits a line.
const MAX_BLAME_BYTES: usize = 2048;

/// What a launcher "failed to" do when a fence fails.
const FENCE_ACTION: &str = "bring all ranks together";

/// Whose value a key names.
#[derive(Clone, Copy)]
enum KeyOwner {
    Rank(usize),
    /// Any one of the ranks that put it.
    Anyone,
}

/// A connection to a launcher.
trait Client: Send {
    /// Whether a key can be [`KeyOwner::Anyone`]'s.
    fn shares_keys(&self) -> bool;
    fn put(&mut self, owner: KeyOwner, key: &str, value: &[u8]) -> Result<(), Error>;
    fn get(&mut self, owner: KeyOwner, key: &str) -> Result<Option<Vec<u8>>, Error>;
    fn start_fence(&mut self) -> Result<(), Error>;
    /// Whether the fence ended before `deadline`.
    fn wait_fence(&mut self, deadline: Option<Instant>) -> Result<bool, Error>;
    fn finalize(&mut self) -> Result<(), Error>;
    fn abort(&mut self, code: i32, message: &str);
    fn app_number(&mut self) -> Option<usize>;
    /// Sends a line that only selvedge's launcher understands, and does not answer. False under any other.
    fn notify(&mut self, _line: &str) -> bool {
        false
    }
}

/// Says that a rank ends because of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blame {
    /// That other rank.
    pub culprit: usize,
    /// The error that this one met, if nobody has printed it.
    pub error: String,
}

/// When a fence speaks of its wait, and when it gives up.
#[derive(Clone, Copy, Default)]
struct Limits {
    report: Option<Duration>,
    timeout: Option<Duration>,
}

enum Store<'a> {
    Launcher(Box<dyn Client>),
    Gathered(Gathered<'a>),
}

impl Store<'_> {
    fn put(&mut self, owner: KeyOwner, key: &str, value: &[u8]) -> Result<(), Error> {
        match self {
            Self::Launcher(client) => client.put(owner, key, value),
            Self::Gathered(gathered) => {
                gathered.put(key, value);
                Ok(())
            }
        }
    }

    fn get(&mut self, owner: KeyOwner, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Launcher(client) => client.get(owner, key),
            Self::Gathered(gathered) => Ok(gathered.get(owner, key)),
        }
    }

    fn fence(&mut self, rank: usize, Limits { report, timeout }: Limits) -> Result<(), Error> {
        let client = match self {
            Self::Launcher(client) => client,
            Self::Gathered(gathered) => return gathered.fence(),
        };
        let began = Instant::now();
        let after = |time: Option<Duration>| began.checked_add(time?);
        client.start_fence()?;
        let first = report.into_iter().chain(timeout).min();
        if client.wait_fence(after(first))? {
            return Ok(());
        }
        // Only selvedge's launcher tells who is missing. Under another, a few ranks speak for all.
        if !client.notify("cmd=selvedge_stalled") && first != timeout && (rank == 0 || rank.is_power_of_two()) {
            let report = format!(
                "selvedge: stall: rank {rank} has waited {:?} for the other ranks to join the job; check that all have \
                 started, and call init or MPI_Init\n",
                first.unwrap_or_default()
            );
            let _ = io::stderr().write_all(report.as_bytes());
        }
        if client.wait_fence(after(timeout))? { Ok(()) } else { Err(Error::Timeout(timeout.unwrap_or_default())) }
    }
}

/// A rank that is joining its job. Values that it [`put`](Self::put)s can be read by every rank after a
/// [`fence`](Self::fence).
pub struct Bootstrap<'a> {
    rank: usize,
    size: usize,
    limits: Limits,
    /// How many fences it has passed. `None` once one has failed, since the others then come to no more.
    fences: Option<usize>,
    /// A fence has carried the notice that a rank gives up.
    all_have_heard: bool,
    store: Store<'a>,
}

impl<'a> Bootstrap<'a> {
    /// Connects to the launcher that started this process; with none, the process is rank 0 of 1.
    ///
    /// Works once in a process. PMIx starts threads here, so set any environment variables first.
    pub fn detect() -> Result<Self, Error> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let Identity { protocol, rank, size, .. } = Identity::peek()?;
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(Error::AlreadyJoined);
        }
        let (client, size): (Box<dyn Client>, _) = match protocol {
            Protocol::Alone => return Ok(Self::alone()),
            Protocol::Pmi1 => (Box::new(pmi1::Pmi1::connect()?), size.unwrap_or(1)),
            Protocol::Pmix => {
                let mut client = pmix::Pmix::connect()?;
                let size = client.job_size()?;
                (Box::new(client), size)
            }
        };
        check_rank(rank, size)?;
        Ok(Self {
            rank,
            size,
            limits: Limits::default(),
            fences: Some(0),
            all_have_heard: false,
            store: Store::Launcher(client),
        })
    }

    /// Joins through the caller's own collective. `allgather(mine, all)` gets a block of the same length on every
    /// rank, and fills `all` with the `size` blocks in rank order. It is called at most twice for each fence.
    pub fn from_allgather(
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), AllgatherError> + 'a,
    ) -> Result<Self, Error> {
        check_rank(rank, size)?;
        Ok(Self::gathered(rank, size, Box::new(allgather)))
    }

    fn gathered(rank: usize, size: usize, allgather: gathered::AllgatherFn<'a>) -> Self {
        Self {
            rank,
            size,
            limits: Limits::default(),
            fences: Some(0),
            all_have_heard: false,
            store: Store::Gathered(Gathered::new(rank, size, allgather)),
        }
    }

    fn alone() -> Self {
        let copy = |mine: &[u8], all: &mut [u8]| {
            all.copy_from_slice(mine);
            Ok(())
        };
        Self::gathered(0, 1, Box::new(copy))
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether a launcher started this rank, and it joins through that.
    pub fn has_launcher(&self) -> bool {
        matches!(self.store, Store::Launcher(_))
    }

    /// Says when a launcher's fence is reported as stalled, and when it fails. By default it is neither.
    pub fn set_limits(&mut self, report: Option<Duration>, timeout: Option<Duration>) {
        self.limits = Limits { report, timeout };
    }

    /// Publishes a value of any length. A key is up to 32 letters, digits and hyphens, and is used once on each rank.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        check_key(key)?;
        self.store.put(KeyOwner::Rank(self.rank), key, value)
    }

    /// The value that `rank` put under `key` before the last fence.
    pub fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        check_rank(rank, self.size)?;
        check_key(key)?;
        self.store.get(KeyOwner::Rank(rank), key)?.ok_or_else(|| Error::Missing { rank, key: key.to_owned() })
    }

    /// Ends the joining, and with it any borrow by the caller's allgather. What is left serves to end the job.
    pub fn joined(self) -> LauncherLink {
        match self.store {
            Store::Launcher(client) => LauncherLink { client: Some(client) },
            Store::Gathered(_) => LauncherLink { client: None },
        }
    }
}

fn check_key(key: &str) -> Result<(), Error> {
    if key.len() <= MAX_KEY_BYTES && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(());
    }
    Err(Error::Invalid(format!("the key {key:?} is not up to {MAX_KEY_BYTES} letters, digits and hyphens")))
}

/// A running rank's link to its launcher, if it has one.
///
/// Most launchers take a rank that exits without [`finalize`](Self::finalize) for a failure, and end the job.
#[derive(Default)]
pub struct LauncherLink {
    client: Option<Box<dyn Client>>,
}

impl LauncherLink {
    /// Whether there is a launcher. Without one (alone, or joined by an allgather) a fence waits for nobody.
    pub fn has_launcher(&self) -> bool {
        self.client.is_some()
    }

    /// Enters a fence without waiting for it. To abandon it, stop waiting and finalize.
    pub fn start_fence(&mut self) -> Result<(), Error> {
        self.client.as_mut().map_or(Ok(()), |client| client.start_fence())
    }

    /// Waits up to `timeout`, which may be zero, and says whether every rank has entered the fence.
    pub fn wait_fence(&mut self, timeout: Duration) -> Result<bool, Error> {
        self.client.as_mut().map_or(Ok(true), |client| client.wait_fence(Instant::now().checked_add(timeout)))
    }

    /// Tells the launcher that this rank is done with the job. It waits for no other rank.
    pub fn finalize(&mut self) -> Result<(), Error> {
        self.client.take().map_or(Ok(()), |mut client| client.finalize())
    }

    /// Which of the launcher's programs this rank runs, from 0, if the launcher says.
    pub fn app_number(&mut self) -> Option<usize> {
        self.client.as_mut()?.app_number()
    }

    /// Tells the launcher that this rank is about to end because of another. False if it does not take such news.
    pub fn blame(&mut self, Blame { culprit, error }: &Blame) -> bool {
        let error = hex::encode(&error.as_bytes()[..error.len().min(MAX_BLAME_BYTES)]);
        self.client
            .as_mut()
            .is_some_and(|client| client.notify(&format!("cmd=selvedge_blame rank={culprit} error={error}")))
    }

    /// Tells the launcher, if it takes such news, that this rank goes without finishing the job.
    pub fn leave_early(&mut self) {
        self.client.iter_mut().for_each(|client| _ = client.notify("cmd=selvedge_left"));
    }

    /// Asks the launcher to end every rank, giving it `message`, and exits with `code`.
    pub fn abort(&mut self, code: i32, message: &str) -> ! {
        // There is nobody left to tell if writing fails.
        let _ = io::stdout().flush();
        // SAFETY: a null stream asks for all of C's streams to be flushed.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        if let Some(client) = &mut self.client {
            let deadline = Instant::now() + Duration::from_secs(2);
            // MPICH's launcher drops the output that it has not read when it is told to abort.
            while (is_unread(io::stdout()) || is_unread(io::stderr())) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
            client.abort(code, message);
        }
        // SAFETY: `_exit` has no preconditions. `exit` would run providers' destructors under their running threads.
        unsafe { libc::_exit(abort_status(code).into()) }
    }
}

/// Whether `stream` is a pipe that holds bytes.
fn is_unread(stream: impl AsFd) -> bool {
    let is_pipe = nix::sys::stat::fstat(&stream).is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO);
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    is_pipe && unsafe { libc::ioctl(stream.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut bytes) } == 0 && bytes > 0
}

/// The exit status for an abort's code, which must not turn into success by losing its high bits.
pub(crate) fn abort_status(code: i32) -> u8 {
    if code == 0 { 0 } else { (code as u8).max(1) }
}
