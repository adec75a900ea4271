//! A rank's place in a job, from starting its engine to closing it.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::bell::Bell;
use crate::lock::Patience;
use crate::{Config, Engine, Error, Fabric, FailureKind, Key, Rank, ResourceError, os, watcher};

/// How long a rank that leaves waits for the operations that it has dropped. What it has completed is never given up.
const LEAVING_DRAIN: Duration = Duration::from_secs(2);

/// How long a rank that cannot close, being inside the caller's own operation, passes on why it ends.
const TELLING: Duration = Duration::from_millis(500);

/// Owns a running engine. Dropping it leaves the job, or in a panic fails it.
pub struct Member {
    fabric: Fabric,
    rank: Rank,
    watcher: Option<JoinHandle<()>>,
}

impl Member {
    /// Starts an engine and its watcher, which if `continuous` drives whatever is in flight while the caller computes.
    pub fn start(config: Config, continuous: bool) -> Result<Self, ResourceError> {
        let (rank, bell) = (config.rank, Arc::new(Bell::new()?));
        let fabric = Fabric::new(Engine::with_bell(config, Some(bell.clone()))?, bell, continuous);
        Ok(Self { watcher: (!os::is_simulated()).then(|| watcher::spawn(&fabric)).transpose()?, fabric, rank })
    }

    /// The engine.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Waits for every operation, and for all that they sent to leave this rank.
    pub fn drain(&self) -> Result<(), Error> {
        let mut engine = self.fabric.lock();
        engine.drain();
        engine.wait_until(|engine| engine.is_drained() || engine.failure().is_some());
        engine.failure().cloned().map_or(Ok(()), |failure| Err(Error::Failed(failure)))
    }

    /// Waits, once drained, for a number that a peer sends before it drains. `None` if it ends without that.
    pub fn last_word(&self, key: Key) -> Option<u64> {
        let mut word = None;
        self.fabric.lock().wait_until(|engine| {
            word = engine.take_last_word(key);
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
            let mut engine = self.fabric.lock();
            watcher::visit(&mut engine);
            let over = passed != Some(false) || engine.has_anyone_left();
            if over {
                engine.review_leftovers();
            } else if let Some(timeout) = engine.checks.timeout.filter(|&timeout| os::now() - began > timeout) {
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
            engine.note_finishing();
        }
    }

    /// Fails the whole job, and returns once the peers have been told why.
    pub fn abort(&self, message: String) {
        if self.fabric.can_lock() {
            self.fabric.lock().fail(FailureKind::Aborted, self.rank, message);
            let (began, may_close) = (os::now(), !self.fabric.is_called_out());
            let told = |engine: &mut Engine| engine.is_closed() || (!may_close && os::now() - began > TELLING);
            self.fabric.lock().drive(Patience { spins: 0, yields: 256 }, None, told);
        }
    }

    fn wait_at_most(&self, limit: Duration, done: impl Fn(&Engine) -> bool) {
        let began = os::now();
        self.fabric.lock().drive(Patience { spins: 0, yields: 256 }, None, |engine| {
            engine.is_closed() || (engine.failure().is_none() && (done(engine) || os::now() - began > limit))
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.fabric.is_forked() || !self.fabric.can_lock() {
            // The thread does not exist here, or cannot be stopped. The process is about to end, which peers notice.
            return std::mem::forget(self.watcher.take());
        }
        if self.fabric.is_called_out() {
            return self.abort(format!("rank {} left the job from inside a reduction; see its output", self.rank));
        }
        if std::thread::panicking() {
            self.fabric.lock().fail_for_panic();
        }
        self.fabric.lock().drain();
        self.wait_at_most(LEAVING_DRAIN, Engine::is_drained);
        self.fabric.lock().leave();
        let timeout = self.fabric.lock().checks.timeout;
        self.wait_at_most(timeout.unwrap_or(Duration::MAX), Engine::may_leave);
        self.fabric.lock().drive(Patience { spins: 0, yields: 256 }, None, Engine::close);
        if let Some(watcher) = self.watcher.take() {
            watcher.thread().unpark();
            if watcher.thread().id() != std::thread::current().id() {
                let _ = watcher.join();
            }
        }
    }
}
