//! The thread that looks after an engine, and answers for its rank, while the rank computes.
//!
//! It also runs wakers, destructors, operations and log subscribers, any of which may block. So before it first does, it
//! starts a *standby*, which takes over if it finds it away. A thread that was relieved becomes a standby in its turn.

use std::cell::Cell;
use std::sync::{Arc, Barrier};
use std::thread::{self, Thread};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::runtime::worker::{Backoff, Locked};
use crate::{ResourceError, Worker};

pub(super) const NAME: &str = "selvedge-watch";
/// How long it stays away: usually, and while small messages wait to leave or large ones move only by its visits.
const DOZE: Duration = Duration::from_millis(100);
const ALERT: Duration = Duration::from_micros(400);
/// It stays alert for this many visits after the last such message, since waking it costs the sender a system call.
const ALERT_VISITS: u32 = 16;
/// The most turns of one visit.
const VISIT_TURNS: usize = 4096;
/// It may share a core with the computation.
const BACKOFF: Backoff = Backoff { spins: 0, yields: 256 };
/// With all but one of these blocked in the program's code, more of that waits for them or for a call.
const MOST_THREADS: usize = 8;

thread_local! {
    /// This thread's place among its engine's [`ProgressThreads`], if it is one of them.
    static NUMBER: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn is_this_thread() -> bool {
    NUMBER.get().is_some()
}

/// An engine's progress thread and its standbys.
#[derive(Default)]
pub(super) struct ProgressThreads {
    all: Vec<Thread>,
    on_duty: usize,
    /// Bits, by number, for those that are in the program's code, and for those that have ended.
    away: u8,
    ended: u8,
    /// One of them is in a subscriber. Events keep their order, and one that blocks takes only one thread.
    pub logging: bool,
    /// The one on duty will not look in for a while unless it is woken.
    pub dozes: bool,
}

impl ProgressThreads {
    pub(super) fn on_duty(&self) -> Option<Thread> {
        self.all.get(self.on_duty).cloned()
    }

    pub(super) fn is_on_duty(&self) -> bool {
        NUMBER.get() == Some(self.on_duty)
    }

    /// Whether this one of them may enter the program's code, for which another must be there to take over.
    pub(super) fn may_leave(&self) -> bool {
        self.is_on_duty() && self.away.count_ones() as usize + 1 < MOST_THREADS
    }

    /// Where no standby can be started, it goes all the same: futures would hang otherwise.
    pub(super) fn leave(&mut self, worker: &Worker) {
        self.away |= 1 << self.on_duty;
        if self.away.count_ones() as usize == self.all.len() {
            let _ = self.spawn(worker);
        }
    }

    pub(super) fn come_back(&mut self) {
        self.away &= !NUMBER.get().map_or(0, |number| 1 << number);
    }

    /// Wakes them all, to find the engine closed. True once all but the calling one have ended.
    pub(super) fn dismiss(&self) -> bool {
        self.all.iter().for_each(Thread::unpark);
        (self.ended | NUMBER.get().map_or(0, |number| 1 << number)).count_ones() as usize >= self.all.len()
    }

    pub(super) fn spawn(&mut self, worker: &Worker) -> Result<(), ResourceError> {
        let refused = |errno| ResourceError::new("start the progress thread", errno);
        let (watched, number, started) = (worker.clone(), self.all.len(), Arc::new(Barrier::new(2)));
        let starting = started.clone();
        // It inherits this mask, so the program's signals go to the program's threads. A fault in one of their
        // buffers is this thread's own, though, and if blocked would kill the process without running its handler.
        let faults = [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL, Signal::SIGTRAP, Signal::SIGSYS];
        let mut blocked = SigSet::all();
        faults.into_iter().for_each(|fault| blocked.remove(fault));
        let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(refused)?;
        let spawned = thread::Builder::new().name(NAME.into()).spawn(move || {
            NUMBER.set(Some(number));
            starting.wait();
            watch(&watched, number);
        });
        mask.thread_set_mask().map_err(refused)?;
        let handle = spawned.map_err(|error| refused(Errno::from_raw(error.raw_os_error().unwrap_or_default())))?;
        // A thread allocates as it starts, which must be over before a persistent request can be.
        started.wait();
        self.all.push(handle.thread().clone());
        Ok(())
    }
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

fn watch(worker: &Worker, number: usize) {
    ask_to_wake_promptly();
    let (mut alert, mut left_at) = (0u32, 0);
    loop {
        // While alert it leaves a busy engine to the thread that has it.
        let Some(mut engine) = (if alert > 1 { worker.try_lock() } else { Some(worker.lock()) }) else {
            alert -= 1;
            thread::park_timeout(ALERT);
            continue;
        };
        let threads = engine.threads();
        if threads.away & 1 << threads.on_duty != 0 {
            threads.on_duty = number;
        }
        if threads.is_on_duty() {
            let woken = !std::mem::take(&mut threads.dozes) && alert == 0;
            let (is_holding_back, is_alone) = (engine.is_holding_back(), engine.activity() == left_at);
            let moves_bulk = visit(&mut engine) && is_alone && engine.has_pending();
            alert = if woken || is_holding_back || moves_bulk { ALERT_VISITS } else { alert.saturating_sub(1) };
            engine.drive(BACKOFF, None, |engine| !engine.needs_driver() || !engine.threads().is_on_duty());
            engine.log_events();
        }
        if engine.is_closed() {
            // Another may have taken over, and gone, while this one was away.
            engine.threads().on_duty = number;
            engine.log_events();
            return engine.threads().ended |= 1 << number;
        }
        if engine.threads().is_on_duty() {
            (engine.threads().dozes, left_at) = (alert == 0, engine.activity());
        } else {
            alert = 0;
        }
        drop(engine);
        thread::park_timeout(if alert == 0 { DOZE } else { ALERT });
    }
}

/// Does what can be done now, without waiting for more. False if that was nothing.
pub(crate) fn visit(engine: &mut Locked<'_>) -> bool {
    let now = engine.elapsed();
    engine.handle_timeout(now);
    (0..VISIT_TURNS).take_while(|_| engine.progress()).count() > 0
}
