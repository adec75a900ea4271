//! The thread that looks after an engine while its rank computes.

use std::cell::Cell;
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::runtime::worker::{Backoff, Locked};
use crate::{ResourceError, Worker};

/// How long it stays away: usually, and while small messages wait to leave.
const DOZE: Duration = Duration::from_millis(100);
const ALERT: Duration = Duration::from_micros(400);
/// It stays alert for this many visits after the last such message, since waking it costs the sender a system call.
const ALERT_VISITS: u32 = 16;
/// The most turns of one visit.
const VISIT_TURNS: usize = 4096;
/// It may share a core with the computation.
const BACKOFF: Backoff = Backoff { spins: 0, yields: 256 };

thread_local! {
    static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_this_thread() -> bool {
    IS_PROGRESS_THREAD.get()
}

/// Starts the progress thread, which ends once the engine is closed and it is unparked.
pub(crate) fn spawn(worker: &Worker) -> Result<JoinHandle<()>, ResourceError> {
    let refused = |errno| ResourceError::new("start the progress thread", errno);
    let (watched, started) = (worker.clone(), Arc::new(Barrier::new(2)));
    let starting = started.clone();
    // It inherits this mask, so the program's signals go to the program's threads.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(refused)?;
    let spawned = thread::Builder::new().name("selvedge-watch".into()).spawn(move || {
        starting.wait();
        watch(&watched);
    });
    mask.thread_set_mask().map_err(refused)?;
    let handle = spawned.map_err(|error| refused(Errno::from_raw(error.raw_os_error().unwrap_or_default())))?;
    // A thread allocates as it starts, which must be over before a persistent request can be.
    started.wait();
    let _ = worker.0.progress_thread.set(handle.thread().clone());
    Ok(handle)
}

/// Asks for the shortest time slice, with which Linux 6.12 and later let a waking thread interrupt the computation
/// on its core. Otherwise it waits some milliseconds for that one's slice to end. Older kernels ignore the request.
fn ask_to_wake_promptly() {
    // SAFETY: the structure is integers, and each call reads or writes no more of it than its size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size_of_val(&settings), 0) == 0;
        if known && settings.sched_policy == libc::SCHED_OTHER as u32 {
            settings.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

fn watch(worker: &Worker) {
    IS_PROGRESS_THREAD.set(true);
    ask_to_wake_promptly();
    let mut alert = 0u32;
    loop {
        // While alert it leaves a busy engine to the thread that has it.
        let Some(mut engine) = (if alert > 1 { worker.try_lock() } else { Some(worker.lock()) }) else {
            alert -= 1;
            thread::park_timeout(ALERT);
            continue;
        };
        let woken = !std::mem::take(&mut engine.guard.progress_thread_dozes) && alert == 0;
        alert = if woken || engine.is_holding_back() { ALERT_VISITS } else { alert.saturating_sub(1) };
        visit(&mut engine);
        engine.drive(BACKOFF, None, |engine| !worker.0.needs_driver(engine));
        if engine.is_closed() {
            return;
        }
        engine.guard.progress_thread_dozes = alert == 0;
        drop(engine);
        thread::park_timeout(if alert == 0 { DOZE } else { ALERT });
    }
}

/// Does what can be done now, without waiting for more.
pub(crate) fn visit(engine: &mut Locked<'_>) {
    let now = engine.elapsed();
    engine.handle_timeout(now);
    for _ in 0..VISIT_TURNS {
        if !engine.progress() {
            break;
        }
    }
}
