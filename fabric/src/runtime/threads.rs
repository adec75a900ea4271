//! Tells whether the program has one thread, among those that selvedge and its providers have started.

use std::ffi::OsString;
use std::path::Path;

use super::progress_thread::NAME;

/// Some of this process's threads.
#[derive(Debug, Default)]
pub struct Threads(Vec<OsString>);

impl Threads {
    /// All but the calling one, unless the system does not tell.
    pub fn others() -> Option<Self> {
        let own = std::fs::read_link("/proc/thread-self").ok()?;
        let names = std::fs::read_dir("/proc/self/task").ok()?.map(|entry| Some(entry.ok()?.file_name()));
        names.filter(|name| name.as_deref() != own.file_name()).collect::<Option<_>>().map(Self)
    }

    /// Whether the process has no threads but these and the calling one.
    pub fn are_the_only_others(&self) -> bool {
        Self::others().is_some_and(|others| others.0.iter().all(|thread| self.0.contains(thread)))
    }

    /// The same, but for progress threads too.
    pub(super) fn are_the_only_others_that_call(&self) -> bool {
        let name = |thread: &OsString| std::fs::read_to_string(Path::new("/proc/self/task").join(thread).join("comm"));
        let never_calls =
            |thread: &OsString| self.0.contains(thread) || name(thread).is_ok_and(|name| name.trim_end() == NAME);
        Self::others().is_some_and(|others| others.0.iter().all(never_calls))
    }
}
