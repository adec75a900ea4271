//! What the engine leaves to be done outside its lock, because it is the program's code or may block.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level};

use super::task::Callout;

/// Events past this many, behind a subscriber that blocks, are dropped.
const MOST_EVENTS: usize = 1024;

/// Runs the program's code, whose panic must not unwind a call while its memory is in flight.
pub(crate) fn contain_panic<R>(code: impl FnOnce() -> R) -> Option<R> {
    // Dropping the payload could panic too.
    catch_unwind(AssertUnwindSafe(code)).map_err(std::mem::forget).ok()
}

/// A `tracing` event, with the subscriber of the thread that it happened on.
pub(crate) struct Event(Dispatch, Level, String);

/// One thing to do. Each is done by itself, so that one which panics or blocks costs no other its turn.
pub(crate) enum Errand {
    /// A line for the user.
    Report(String),
    Wake(Waker),
    Drop(Box<dyn Send>),
    CallOut(Callout),
    Log(Event),
}

impl Errand {
    /// Whether it runs code of the program's.
    pub(crate) fn is_foreign(&self) -> bool {
        match self {
            Self::Report(_) => false,
            Self::CallOut(callout) => callout.calls_caller(),
            Self::Wake(_) | Self::Drop(_) | Self::Log(_) => true,
        }
    }

    /// A callout comes back with its outcome. That of a job which has `failed` is not run: the job only needs to close.
    pub(crate) fn run(self, failed: bool) -> Option<(Callout, Result<(), String>)> {
        match self {
            Self::Report(line) => crate::runtime::os::report(&line),
            Self::Wake(waker) => _ = contain_panic(|| waker.wake()),
            Self::Drop(memory) => _ = contain_panic(|| drop(memory)),
            Self::CallOut(mut callout) => {
                let outcome = if failed { Ok(()) } else { callout.run() };
                return Some((callout, outcome));
            }
            Self::Log(Event(subscriber, level, text)) => {
                let emit = || match level {
                    Level::WARN => tracing::warn!(target: "selvedge", "{text}"),
                    _ => tracing::debug!(target: "selvedge", "{text}"),
                };
                contain_panic(move || tracing::dispatcher::with_default(&{ subscriber }, emit));
            }
        }
        None
    }
}

pub(crate) struct Deferred {
    errands: VecDeque<Errand>,
    /// Only a thread of the library's own logs, so that no subscriber holds up a call.
    events: VecDeque<Event>,
}

impl Deferred {
    pub(super) fn new() -> Self {
        Self { errands: VecDeque::with_capacity(64), events: VecDeque::new() }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.errands.is_empty()
    }

    pub(super) fn push(&mut self, errand: impl Into<Option<Errand>>) {
        self.errands.extend(errand.into());
    }

    pub(crate) fn report(&mut self, line: String) {
        self.log(Level::WARN, format_args!("{line}"));
        self.errands.push_back(Errand::Report(line));
    }

    /// What to use under the lock in place of `tracing`'s macros, at the level `WARN` or `DEBUG`.
    pub(crate) fn log(&mut self, level: Level, text: fmt::Arguments) {
        if level <= LevelFilter::current() && self.events.len() < MOST_EVENTS {
            self.events.push_back(Event(tracing::dispatcher::get_default(Dispatch::clone), level, text.to_string()));
        }
    }

    /// The oldest errand that is `allowed`.
    pub(crate) fn next(&mut self, allowed: impl FnMut(&Errand) -> bool) -> Option<Errand> {
        self.errands.iter().position(allowed).and_then(|at| self.errands.remove(at))
    }

    pub(crate) fn next_event(&mut self) -> Option<Errand> {
        self.events.pop_front().map(Errand::Log)
    }
}
