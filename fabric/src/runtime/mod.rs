//! An engine in a real process: its lock, its wait loop and its progress thread.

mod fork;
pub(crate) mod member;
pub(crate) mod os;
pub(crate) mod progress_thread;
pub(crate) mod threads;
pub(crate) mod worker;
