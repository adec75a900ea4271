//! A rank's place in a job, from starting its engine to closing it.

use std::sync::Arc;
use std::time::Duration;

use super::{os, progress_thread};
use crate::runtime::worker::{Backoff, Locked};
use crate::transport::Fault;
use crate::transport::shm::doorbell::Doorbell;
use crate::{Config, Engine, Error, Failure, FailureKind, MatchKey, Rank, ResourceError, Worker};

/// How long a rank that leaves waits for the requests that it has dropped. What it has completed is never given up.
const LEAVING_DRAIN: Duration = Duration::from_secs(2);

/// How long a rank that cannot close, being inside the caller's own operation, passes on why it ends. And how
/// long one that has closed waits for its last events to be logged.
const TELLING: Duration = Duration::from_millis(500);

/// Owns a running engine. Dropping it leaves the job, or in a panic fails it.
pub struct Member {
    worker: Worker,
    rank: Rank,
}

impl Member {
    /// Starts an engine and its progress thread, which if `continuous` drives whatever is in flight while the caller computes.
    pub fn start(config: Config, continuous: bool) -> Result<Self, ResourceError> {
        let (rank, doorbell) = (config.rank, Arc::new(Doorbell::new()?));
        let worker = Worker::new(Engine::with_doorbell(config, doorbell.clone())?, doorbell, continuous);
        if !os::is_simulated() {
            worker.lock().threads().spawn(&worker)?;
        }
        Ok(Self { worker, rank })
    }

    /// The engine.
    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// Waits for every request, and for all that they sent to leave this rank.
    pub fn drain(&self) -> Result<(), Error> {
        let mut engine = self.worker.lock();
        engine.drain();
        engine.wait_until(|engine| engine.is_drained() || engine.failure().is_some());
        engine.failure().cloned().map_or(Ok(()), |failure| Err(Error::Failed(failure)))
    }

    /// Waits, once drained, for a number that a peer sends before it drains. `None` if it ends without that.
    pub fn final_message(&self, key: MatchKey) -> Option<u64> {
        let mut word = None;
        self.worker.lock().wait_until(|engine| {
            word = engine.take_final_message(key);
            word.is_some()
        });
        word.flatten()
    }

    /// Closes a drained engine once all ranks have drained theirs.
    ///
    /// `barrier` waits for that for a moment, and says whether it has happened, or `None` if it never will.
    /// Then, or if a rank has left, this one leaves.
    pub fn finish(self, mut barrier: impl FnMut() -> Option<bool>) -> Result<(), Error> {
        let began = os::now();
        loop {
            let passed = barrier();
            let mut engine = self.worker.lock();
            progress_thread::visit(&mut engine);
            let over = engine.is_finished(passed != Some(false));
            if let Some(timeout) = engine.timeout().filter(|&timeout| !over && os::now() - began > timeout) {
                engine.time_out(timeout);
            }
            if let Some(failure) = engine.failure() {
                return Err(Error::Failed(failure.clone()));
            }
            if passed == Some(true) {
                engine.close();
            }
            if over {
                return Ok(());
            }
        }
    }

    /// Fails the whole job, and returns once the peers have been told why.
    pub fn abort(&self, abort_code: Option<i32>, message: String) {
        self.worker.abort(self.rank, abort_code, message);
    }

    fn wait_at_most(&self, limit: Duration, done: impl Fn(&Engine) -> bool) {
        let began = os::now();
        self.worker.lock().drive(Backoff { spins: 0, yields: 256 }, None, |engine| {
            engine.is_closed() || (engine.failure().is_none() && (done(engine) || os::now() - began > limit))
        });
    }
}

impl Worker {
    /// [`Member::abort`], for whoever has only the engine of this `rank`.
    pub fn abort(&self, rank: Rank, abort_code: Option<i32>, message: String) {
        if self.can_lock() {
            let failure = Failure { kind: FailureKind::Aborted, culprit: rank, message, abort_code };
            self.lock().fail_with(Fault::Failed(failure));
            let (began, may_close) = (os::now(), !self.is_called_out());
            let told = |engine: &mut Locked<'_>| engine.is_closed() || (!may_close && os::now() - began > TELLING);
            self.lock().drive(Backoff { spins: 0, yields: 256 }, None, told);
            self.dismiss_threads();
        }
    }

    /// Lets the progress threads of a closed engine log their last events and end, unless the program's code holds them up.
    fn dismiss_threads(&self) {
        let began = os::now();
        while !self.lock().threads().dismiss() && os::now() - began < TELLING {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// The rank to blame, if the job has failed. It may be asked from a signal's handler.
    pub fn culprit(&self) -> Option<Rank> {
        self.can_lock().then(|| self.lock().failure().map(|failure| failure.culprit))?
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.worker.is_forked() || !self.worker.can_lock() {
            // The thread does not exist here, or cannot be stopped. The process is about to end, which peers notice.
            return;
        }
        if self.worker.is_called_out() {
            return self
                .abort(None, format!("rank {} left the job from inside a reduction; see its output", self.rank));
        }
        if std::thread::panicking() {
            self.worker.lock().fail_for_panic();
        }
        self.worker.lock().drain();
        self.wait_at_most(LEAVING_DRAIN, Engine::is_drained);
        self.worker.lock().leave();
        let timeout = self.worker.lock().timeout();
        self.wait_at_most(timeout.unwrap_or(Duration::MAX), Engine::may_leave);
        self.worker.lock().drive(Backoff { spins: 0, yields: 256 }, None, |engine| engine.close());
        self.worker.dismiss_threads();
    }
}
