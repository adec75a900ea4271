//! The one lock around an engine, and how a thread waits for the engine while other threads use it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::progress_thread::{self, ProgressThreads};
use super::{fork, os};
use crate::engine::{Errand, WaitSet, contain_panic};
use crate::transport::shm::doorbell::Doorbell;
use crate::{Engine, Error, Miss, RequestId, Status, Threads};

/// Another thread is let in once in this many turns of a wait, and the clock is read once in this many.
const SHARE_EVERY: u32 = 64;
const CLOCK_EVERY: u32 = 4096;
/// How many idle turns a rank with a core of its own spins for.
const SPINS: u32 = 2048;
/// How often a rank that shares its core gives way while it still hopes to finish a collective without requests.
const INLINE_YIELDS: u32 = 32;

/// How many idle turns a wait with a deadline yields for, before it sleeps.
const TIMED_YIELDS: u32 = 1024;
/// No wait yields for much longer than this, by a clock that it reads once in so many yields.
const LONGEST_YIELDING: Duration = Duration::from_millis(10);
const YIELDS_A_READING: u32 = 8;

/// Nobody holds the engine this long, unless a signal's handler has interrupted the very thread that has it.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

thread_local! {
    /// This thread is running the caller's own code for a collective.
    static CALLED_OUT: Cell<bool> = const { Cell::new(false) };
    /// This thread is running an errand. One that takes the lock leaves the next to the loop outside it, or they would
    /// nest as deep as they are many.
    static IN_ERRAND: Cell<bool> = const { Cell::new(false) };
}

/// How many idle turns spin, and how many more yield, before a thread sleeps.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub spins: u32,
    pub yields: u32,
}

struct Guarded {
    engine: Engine,
    /// One thread at a time sleeps on the descriptors. The rest are parked until it wakes.
    has_sleeper: bool,
    /// The engine's activity when they last looked.
    seen: u64,
    threads: ProgressThreads,
    /// The caller makes one call at a time, so its own operations must not run on the progress thread.
    serial_caller: bool,
    /// Those that never make a call.
    own_threads: Threads,
}

struct WorkerState {
    guarded: Mutex<Guarded>,
    doorbell: Arc<Doorbell>,
    parked: Condvar,
    /// The progress thread drives whatever is in flight while the caller computes.
    continuous: bool,
    epoch: Instant,
    forks: u32,
    /// How many requests the persistent ones among them could have in flight at once.
    standing: AtomicUsize,
    /// Moves another library on, for which a peer may be waiting.
    foreign_poll: OnceLock<fn()>,
}

/// A handle on one rank's engine, for any thread.
#[derive(Clone)]
pub struct Worker(Arc<WorkerState>);

impl Worker {
    pub(crate) fn new(engine: Engine, doorbell: Arc<Doorbell>, continuous: bool) -> Self {
        let guarded = Mutex::new(Guarded {
            engine,
            has_sleeper: false,
            seen: 0,
            threads: ProgressThreads::default(),
            serial_caller: false,
            own_threads: Threads::default(),
        });
        let (parked, epoch, forks) = (Condvar::new(), os::now(), fork::watch());
        // parking_lot allocates its table of sleepers for the first of them, which must not be a persistent request.
        parked.wait_for(&mut guarded.lock(), Duration::ZERO);
        Self(Arc::new(WorkerState {
            guarded,
            doorbell,
            parked,
            continuous,
            epoch,
            forks,
            standing: AtomicUsize::new(0),
            foreign_poll: OnceLock::new(),
        }))
    }

    /// Takes the engine. Hold it for one call: nothing else moves meanwhile.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        Locked { guard: self.0.guarded.lock(), worker: self, was_panicking: std::thread::panicking() }
    }

    pub(crate) fn try_lock(&self) -> Option<Locked<'_>> {
        self.0.guarded.try_lock().map(|guard| Locked { guard, worker: self, was_panicking: std::thread::panicking() })
    }

    /// Makes room for something persistent that has up to `requests` in flight, so that starting it allocates nothing.
    pub fn stand_by(&self, requests: usize) -> Standing {
        let all = self.0.standing.fetch_add(requests, Ordering::Relaxed) + requests;
        self.lock().reserve(all);
        Standing { worker: self.clone(), requests }
    }

    /// Whether the engine can be had at all, which it cannot from a signal's handler that interrupted its holder.
    pub(crate) fn can_lock(&self) -> bool {
        self.0.guarded.try_lock_for(LONGEST_HOLD).is_some()
    }

    /// Whether this thread is inside the caller's own operation. The engine cannot close until that returns.
    pub(crate) fn is_called_out(&self) -> bool {
        CALLED_OUT.get()
    }

    /// Has the callers' threads run `poll` often while they wait, outside the lock, and never sleep. It is set once.
    pub fn poll_while_waiting(&self, poll: fn()) {
        self.0.foreign_poll.get_or_init(|| poll);
    }

    /// Whether both are handles on one engine.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether this process is a forked child of the rank. It must then leave the engine alone.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.0.forks != fork::generation()
    }
}

/// Room in an engine, from [`Worker::stand_by`].
pub struct Standing {
    worker: Worker,
    requests: usize,
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.worker.0.standing.fetch_sub(self.requests, Ordering::Relaxed);
    }
}

/// The engine, while one thread has it.
pub struct Locked<'a> {
    guard: MutexGuard<'a, Guarded>,
    worker: &'a Worker,
    was_panicking: bool,
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.guard.engine
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.guard.engine
    }
}

impl Locked<'_> {
    pub(crate) fn elapsed(&self) -> Duration {
        os::now() - self.worker.0.epoch
    }

    pub(super) fn threads(&mut self) -> &mut ProgressThreads {
        &mut self.guard.threads
    }

    /// Whether the progress thread should drive the engine without a break.
    #[inline(always)]
    pub(super) fn needs_driver(&self) -> bool {
        self.has_wakers() || (self.worker.0.continuous && self.has_pending())
    }

    /// Says that the caller makes one call at a time. Its own operations then run only inside those calls.
    pub fn set_serial_caller(&mut self) {
        self.guard.serial_caller = true;
    }

    /// Names the threads that selvedge and its providers have started.
    pub fn set_own_threads(&mut self, threads: Threads) {
        self.guard.own_threads = threads;
    }

    /// One turn of the engine, and then whatever that left to do outside the lock.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let worked = self.guard.engine.progress();
        (self.has_deferred() && self.run_deferred_unlocked()) || worked
    }

    /// Whether a request is done, after one turn if it was not.
    #[inline(always)]
    pub fn test(&mut self, id: RequestId) -> bool {
        self.is_done(id) || {
            self.progress();
            self.is_done(id)
        }
    }

    /// Waits until a request is done, and takes its outcome.
    #[inline(always)]
    pub fn wait(&mut self, id: RequestId) -> Result<Status, Error> {
        if !self.is_done(id) {
            self.wait_for(id);
        }
        self.take(id)
    }

    /// Waits until a request is done.
    #[inline(never)]
    pub fn wait_for(&mut self, id: RequestId) {
        self.resume_inline(id);
        if !self.is_done(id) {
            self.note_blocked(id);
            self.wait_until(|engine| engine.is_done(id));
        }
    }

    /// Lets a suspended collective go on with its inline run, which the first turn of the engine would end.
    #[inline(always)]
    fn resume_inline(&mut self, id: RequestId) {
        let mut yields = if self.is_oversubscribed() { INLINE_YIELDS } else { 0 };
        while !self.is_done(id) && self.resume_task() == Err(Miss::NotYet) && yields > 0 {
            yields -= 1;
            MutexGuard::unlocked(&mut self.guard, os::yield_now);
        }
    }

    /// Drives the engine until `done`, which must hold at the latest once the engine is closed.
    #[inline]
    pub fn wait_until(&mut self, mut done: impl FnMut(&mut Engine) -> bool) {
        let backoff = match self.is_oversubscribed() {
            _ if os::is_simulated() => Backoff { spins: 0, yields: 16 },
            true => Backoff { spins: 0, yields: 256 },
            false => Backoff { spins: SPINS, yields: 4096 },
        };
        if let Some(began) = self.drive(backoff, self.timeout(), |engine| done(engine)) {
            let waited = self.elapsed() - began;
            self.note_waited(waited);
        }
    }

    /// Waits until a request is done, but no longer than `limit`, and says whether it is.
    ///
    /// Unless it `blocks`, the caller has something else to do then, so this is never taken for a wait that cannot end.
    pub fn wait_within(&mut self, id: RequestId, limit: Duration, blocks: bool) -> bool {
        if limit.is_zero() {
            return self.test(id);
        }
        self.resume_inline(id);
        let spins = if self.is_oversubscribed() || os::is_simulated() { 0 } else { SPINS };
        let (backoff, mut yielding_since) = (Backoff { spins, yields: TIMED_YIELDS }, Duration::ZERO);
        let (mut turns, mut idle, mut began) = (0u32, 0u32, None);
        while !self.is_done(id) {
            turns = turns.wrapping_add(1);
            idle = if self.progress() { 0 } else { self.count_idle_turn(idle, backoff, &mut yielding_since) };
            if idle <= spins && turns % SHARE_EVERY != 0 {
                continue;
            }
            let now = self.elapsed();
            let left = limit.saturating_sub(now - *began.get_or_insert(now));
            self.notify();
            if left.is_zero() {
                break;
            } else if idle > spins + TIMED_YIELDS && blocks {
                self.note_blocked(id);
                self.sleep(left);
            } else if idle > spins + TIMED_YIELDS {
                self.sleep_for(left);
            } else if idle > spins {
                MutexGuard::unlocked(&mut self.guard, os::yield_now);
            } else {
                MutexGuard::bump(&mut self.guard);
            }
        }
        self.is_done(id)
    }

    /// On a busy core each yield gives away a whole time slice, so those that are left may be counted as done. Until a
    /// thread sleeps, it is taken for one that only tests.
    #[inline(always)]
    fn count_idle_turn(&self, idle: u32, Backoff { spins, yields }: Backoff, yielding_since: &mut Duration) -> u32 {
        let idle = idle.saturating_add(1);
        if idle <= spins || !(idle - spins).is_multiple_of(YIELDS_A_READING) {
            return idle;
        }
        let now = self.elapsed();
        if idle - spins == YIELDS_A_READING {
            *yielding_since = now;
        }
        if now - *yielding_since > LONGEST_YIELDING { idle.max(spins + yields + 1) } else { idle }
    }

    /// Says when the wait outlasted its spinning, if it did.
    #[inline]
    pub(crate) fn drive(
        &mut self,
        backoff @ Backoff { spins, yields }: Backoff,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Option<Duration> {
        let (mut turns, mut idle, mut began, mut yielding_since) = (0u32, 0u32, None, Duration::ZERO);
        while !done(self) {
            turns = turns.wrapping_add(1);
            idle = if self.progress() { 0 } else { self.count_idle_turn(idle, backoff, &mut yielding_since) };
            let sleepy = idle > spins + yields;
            if sleepy || turns % CLOCK_EVERY == 0 || (idle > spins && began.is_none()) {
                let now = self.elapsed();
                let waited = now - *began.get_or_insert(now);
                if let Some(timeout) = timeout.filter(|&timeout| waited >= timeout) {
                    self.handle_timeout(now);
                    self.time_out(timeout);
                }
            }
            if (idle > spins || turns % SHARE_EVERY == 0)
                && let Some(poll) = self.foreign_poll()
            {
                self.notify();
                MutexGuard::unlocked(&mut self.guard, || contain_panic(poll));
                if done(self) {
                    break;
                }
            }
            if sleepy {
                self.sleep(Duration::MAX);
            } else if idle > spins {
                self.notify();
                MutexGuard::unlocked(&mut self.guard, os::yield_now);
            } else if turns % SHARE_EVERY == 0 {
                self.notify();
                MutexGuard::bump(&mut self.guard);
            }
        }
        began
    }

    fn foreign_poll(&self) -> Option<fn()> {
        self.worker.0.foreign_poll.get().copied().filter(|_| !progress_thread::is_this_thread())
    }

    /// Sleeps until something may have happened. The caller has just found nothing to do.
    #[cold]
    fn sleep(&mut self, limit: Duration) {
        let Guarded { engine, serial_caller, own_threads, .. } = &mut *self.guard;
        let is_alone = || *serial_caller || own_threads.are_the_only_others_that_call();
        if !progress_thread::is_this_thread() && engine.end_unmatchable_waits(is_alone) {
            return;
        }
        self.sleep_for(limit);
    }

    #[cold]
    fn sleep_for(&mut self, limit: Duration) {
        self.notify();
        self.guard.seen = self.activity();
        let polls = self.foreign_poll().is_some();
        if self.guard.has_sleeper && polls {
            return MutexGuard::unlocked(&mut self.guard, os::yield_now);
        }
        if self.guard.has_sleeper {
            self.worker.0.parked.wait_for(&mut self.guard, limit);
            return;
        }
        let now = self.elapsed();
        if let Some(WaitSet { descriptors, longest }) = self.arm(now) {
            self.guard.has_sleeper = true;
            let doorbell = &self.worker.0.doorbell;
            MutexGuard::unlocked(&mut self.guard, || {
                if polls || os::is_simulated() {
                    return os::yield_now();
                }
                // SAFETY: the descriptors are only polled. If another thread closes one, it also rings the doorbell.
                let [first, second] =
                    descriptors.map(|fd| fd.map_or(doorbell.as_fd(), |fd| unsafe { BorrowedFd::borrow_raw(fd) }));
                let mut polled = [doorbell.as_fd(), first, second].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                // An interruption is just an early wake-up.
                let _ = ppoll(&mut polled, Some(longest.min(limit).into()), None);
                if polled[0].any() == Some(true) {
                    doorbell.silence();
                }
            });
            self.guard.has_sleeper = false;
        }
        self.disarm();
        self.worker.0.parked.notify_all();
    }

    /// Wakes this rank's sleeping threads, if anything has happened since they looked.
    #[inline]
    fn notify(&mut self) {
        if self.guard.has_sleeper && self.guard.seen != self.activity() {
            self.guard.seen = self.activity();
            self.worker.0.doorbell.ring(self.worker.0.doorbell.name());
        }
    }

    /// False if there was nothing that this thread may do.
    #[cold]
    fn run_deferred_unlocked(&mut self) -> bool {
        let (is_own, mut worked) = (progress_thread::is_this_thread(), false);
        loop {
            let Guarded { engine, threads, serial_caller, .. } = &mut *self.guard;
            let failed = engine.failure().is_some();
            let allowed = |errand: &Errand| match errand {
                Errand::CallOut(_) if failed => true,
                _ if !is_own || !errand.is_foreign() => true,
                Errand::CallOut(_) if *serial_caller => false,
                _ => threads.may_leave(),
            };
            let Some(errand) = engine.deferred().next(allowed) else { return worked };
            self.run_unlocked(errand);
            worked = true;
        }
    }

    /// On the progress thread, gives the events so far to their subscribers.
    pub(super) fn log_events(&mut self) {
        while self.guard.threads.may_leave()
            && !self.guard.threads.logging
            && let Some(event) = self.deferred().next_event()
        {
            self.guard.threads.logging = true;
            self.run_unlocked(event);
            self.guard.threads.logging = false;
        }
    }

    fn run_unlocked(&mut self, errand: Errand) {
        self.wake_peers();
        self.notify();
        let (failed, is_callout) = (self.failure().is_some(), matches!(errand, Errand::CallOut(_)));
        let is_nested = IN_ERRAND.replace(true);
        let leaves = !is_nested && self.guard.threads.is_on_duty() && errand.is_foreign() && !(failed && is_callout);
        if leaves {
            self.guard.threads.leave(self.worker);
        }
        let outer = CALLED_OUT.replace(CALLED_OUT.get() || is_callout);
        let called = MutexGuard::unlocked(&mut self.guard, || errand.run(failed));
        CALLED_OUT.set(outer);
        IN_ERRAND.set(is_nested);
        if leaves {
            self.guard.threads.come_back();
        }
        if let Some((callout, outcome)) = called {
            self.end_callout(callout, outcome);
        }
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if std::thread::panicking() && !self.was_panicking {
            self.take_memory_back();
        }
        self.wake_peers();
        if self.has_deferred() || self.guard.has_sleeper || self.is_dozing_wrongly() {
            self.hand_on();
        }
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn is_dozing_wrongly(&self) -> bool {
        self.guard.threads.dozes && (self.is_holding_back() || self.needs_driver())
    }

    /// Does what this thread's turn with the engine has left to do, or wakes the thread that will.
    #[inline(never)]
    fn hand_on(&mut self) {
        if self.has_deferred() && !IN_ERRAND.get() {
            self.run_deferred_unlocked();
        }
        self.notify();
        if self.is_dozing_wrongly() {
            self.guard.threads.dozes = false;
            let progress_thread = self.guard.threads.on_duty();
            // It may take this core at once, and would give it up for a whole time slice if it found the lock held.
            MutexGuard::unlocked(&mut self.guard, || progress_thread.inspect(|thread| thread.unpark()));
        }
    }

    /// A panic is unwinding a call, whose buffers may be in flight and are about to be freed. So the job fails and the
    /// transports close first. If they cannot, only the end of the process keeps that memory safe.
    #[cold]
    fn take_memory_back(&mut self) {
        let closed = contain_panic(|| {
            self.fail_for_panic();
            self.drive(Backoff { spins: 0, yields: 256 }, None, |engine| engine.is_closed() || CALLED_OUT.get());
            self.is_closed()
        });
        if closed != Some(true) {
            std::process::abort();
        }
    }
}
