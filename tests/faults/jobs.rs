//! Runs a test's jobs side by side, and reads what their ranks said.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use selvedge::Comm;
use selvedge::testing::{Exit, Ranks};

use crate::support::Transport;

/// Tells a rank which case it belongs to.
const CASE_VARIABLE: &str = "SELVEDGE_TEST_CASE";
const AT_ONCE: usize = 10;

/// Both transports, each alone.
pub const TRANSPORTS: [Transport; 2] = [Transport("node"), Transport("tcp")];

/// One case's right to start a job.
pub struct Slot(usize);

impl Slot {
    pub fn ranks<'i>(self, transport: Transport, size: usize) -> Ranks<'i> {
        transport.ranks(size).env(CASE_VARIABLE, self.0.to_string())
    }
}

/// Runs every case, and fails with the list of those that did.
pub fn side_by_side<C: Debug + Sync>(cases: impl IntoIterator<Item = C>, run: impl Fn(&C, Slot) + Sync) {
    let cases: Vec<C> = cases.into_iter().collect();
    if let Ok(index) = std::env::var(CASE_VARIABLE) {
        let index: usize = index.parse().unwrap();
        return run(&cases[index], Slot(index));
    }
    let (test, next) = (thread::current().name().unwrap().to_owned(), AtomicUsize::new(0));
    // The harness knows a test by its thread's name, and counts the jobs of each thread.
    let fails = |&index: &usize| {
        let (named, job) = (thread::Builder::new().name(test.clone()), || run(&cases[index], Slot(index)));
        thread::scope(|scope| named.spawn_scoped(scope, job).unwrap().join().is_err())
    };
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < cases.len());
    let work = || std::iter::from_fn(take).filter(fails).map(|index| &cases[index]).collect::<Vec<_>>();
    let failed: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

/// Each of `cases` over each transport.
pub fn on_both_transports<C: Copy>(cases: &[C]) -> impl Iterator<Item = (Transport<'static>, C)> {
    cases.iter().flat_map(|&case| TRANSPORTS.map(|transport| (transport, case)))
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "not all of {words:?} are in: {text}");
}

/// The lines that selvedge itself printed in a job whose ranks all succeeded.
#[track_caller]
pub fn reports(exits: &[Exit]) -> Vec<&str> {
    assert!(exits.iter().all(|exit| exit.status.success()), "a rank failed");
    exits.iter().flat_map(|exit| exit.stderr.lines()).filter(|line| line.starts_with("selvedge: ")).collect()
}

/// Stays away from selvedge, as a rank that computes does.
pub fn compute(seconds: u64) {
    thread::sleep(Duration::from_secs(seconds));
}

/// The process of `rank`. It is a collective call.
pub fn process_of(world: &Comm, rank: usize) -> Pid {
    let mut pids = vec![0; world.size()];
    world.allgather(&[Pid::this().as_raw()], &mut pids).unwrap();
    Pid::from_raw(pids[rank])
}

/// Waits until a process has stopped, and lets it go on when this is dropped.
pub struct Stopped(Pid);

impl Stopped {
    pub fn wait_for(pid: Pid) -> Self {
        while state_of(pid) != Some('T') {
            assert!(!has_ended(pid), "it never stopped");
            thread::sleep(Duration::from_millis(10));
        }
        Self(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

fn state_of(pid: Pid) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn has_ended(pid: Pid) -> bool {
    state_of(pid).is_none_or(|state| state == 'Z')
}

/// This process's open descriptors, with what each leads to.
pub fn descriptors() -> Vec<(i32, String)> {
    let entries: Vec<_> = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()).collect();
    let describe = |path: std::path::PathBuf| {
        Some((path.file_name()?.to_str()?.parse().ok()?, path.read_link().ok()?.display().to_string()))
    };
    entries.into_iter().filter_map(describe).collect()
}
