//! The one job of this process, from `MPI_Init` to `MPI_Finalize` or the exit.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use selvedge::raw;
use selvedge::{Comm, Job};

use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Error, Result, ensure, error};

pub struct Runtime {
    /// The Rust library's view of all ranks, from which communicators are cut.
    pub everyone: Comm,
    pub world: Communicator,
    pub alone: Communicator,
    pub thread_level: i32,
    pub main_thread: nix::unistd::Pid,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);
static JOB: Mutex<Option<Job>> = Mutex::new(None);

impl Runtime {
    /// Whose handler gets an error that concerns no communicator. Programs from before MPI 4 set only the world's.
    pub fn fallback(&self) -> &Communicator {
        if self.alone.handler.lock().is_some() { &self.alone } else { &self.world }
    }
}

#[inline]
pub fn get() -> Result<&'static Runtime> {
    RUNTIME.get().filter(|_| RUNNING.load(Ordering::Relaxed)).ok_or_else(not_running)
}

#[cold]
fn not_running() -> Error {
    let when = if has_started() { "after MPI_Finalize" } else { "before MPI_Init" };
    error!(ERR_OTHER, "this call was made {when}; move it between MPI_Init and MPI_Finalize")
}

pub fn has_started() -> bool {
    RUNTIME.get().is_some()
}

/// This process's rank in the job, once it has one.
pub fn rank() -> Option<usize> {
    RUNTIME.get().map(|runtime| runtime.everyone.rank())
}

pub fn start(thread_level: i32) -> Result {
    ensure!(!has_started(), ERR_OTHER, "MPI has been initialised before; ask MPI_Initialized first");
    let job = selvedge::init()?;
    let everyone = job.world().clone();
    let (world, alone) = Communicator::predefined(raw::core(&everyone));
    let main_thread = nix::unistd::gettid();
    if thread_level != THREAD_MULTIPLE {
        world.all.set_serial_caller();
    }
    *JOB.lock() = Some(job);
    RUNNING.store(true, Ordering::Relaxed);
    RUNTIME.get_or_init(|| Runtime { everyone, world, alone, thread_level, main_thread });
    Ok(())
}

pub fn finish() -> Result {
    let job = JOB.lock().take();
    let finished = job.map_or(Ok(()), Job::finish);
    RUNNING.store(false, Ordering::Relaxed);
    Ok(finished?)
}

/// Ends every rank with `code`.
pub fn abort(code: i32) -> ! {
    match &*JOB.lock() {
        Some(job) if !raw::core(job.world()).is_forked() => job.abort(code),
        _ => exit(code),
    }
}

/// Ends every rank because of a fatal error, which may be that the rank `finished` took no part in a call.
pub fn fail(code: i32, text: &str, finished: Option<usize>) -> ! {
    match &*JOB.lock() {
        Some(job) if !raw::core(job.world()).is_forked() => job.abort_for(code, text, finished),
        _ => _ = std::io::stderr().write_all(format!("selvedge: {text}\n").as_bytes()),
    }
    exit(code)
}

/// Which of the launcher's programs this rank runs, if the launcher says.
pub fn app_number() -> Option<&'static i32> {
    static NUMBER: OnceLock<Option<i32>> = OnceLock::new();
    NUMBER.get_or_init(|| JOB.lock().as_ref()?.app_number()?.try_into().ok()).as_ref()
}

/// Ends this rank with the code that another has aborted with, since a launcher may report whichever ends first.
pub fn follow_abort(code: i32) -> ! {
    leave();
    exit(code)
}

fn exit(code: i32) -> ! {
    // SAFETY: a null stream means all of C's. `_exit` runs no destructors under providers' threads.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(if code != 0 && code % 256 == 0 { 1 } else { code })
    }
}

/// Leaves the job, so that what a program sent before exiting without `MPI_Finalize` still arrives.
extern "C" fn leave() {
    let job = JOB.try_lock().and_then(|mut job| job.take());
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(job)));
}

/// Unlike `atexit`, this runs after the program's own exit handlers and destructors, which may yet call MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = leave;
