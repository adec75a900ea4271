//! This process's place in a job, from joining it to finishing.

use std::fmt;
use std::io::Write;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use selvedge_fabric::{FailureKind, Member, Worker};
use selvedge_job::{Blame, LauncherLink};
use selvedge_topo::Placement;

use crate::{Comm, Result, summary};

/// How long the closing barrier is waited for before the transports are served again.
const BARRIER_SLICE: Duration = Duration::from_millis(2);

/// How long a rank waits before it ends the job because of another, so that a launcher sees the culprit end first.
const DEFERENCE: Duration = Duration::from_secs(1);

/// What a rank has sent so far, its collectives' messages included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages to other ranks through shared memory.
    pub node_messages: u64,
    /// Their payload.
    pub node_bytes: u64,
    /// Messages to other ranks through libfabric.
    pub network_messages: u64,
    /// Their payload.
    pub network_bytes: u64,
    /// Packets received that were malformed or not this job's.
    pub dropped_packets: u64,
    /// Collectives started.
    pub collectives: u64,
    /// Time spent in waits of more than some tens of microseconds.
    pub waited: Duration,
}

/// The link of the one job that a process can join through its launcher.
static LINK: OnceLock<Weak<Mutex<LauncherLink>>> = OnceLock::new();

/// The connection to the launcher, which is told of any orderly exit: otherwise it would end the other ranks.
struct Launcher {
    link: Arc<Mutex<LauncherLink>>,
    world: Comm,
}

/// Tells the launcher, unless it has been cleared, that this rank goes without finishing.
struct LeavingNotice(Option<(Arc<Mutex<LauncherLink>>, Worker)>);

impl Drop for LeavingNotice {
    fn drop(&mut self) {
        if let Some((link, _)) = self.0.as_ref().filter(|(_, worker)| !worker.is_forked()) {
            link.lock().leave_early();
        }
    }
}

impl Launcher {
    /// The other rank that has failed the job, if one has.
    fn culprit(&self) -> Option<usize> {
        self.world.worker().culprit().map(|rank| rank as usize).filter(|&rank| rank != self.world.rank())
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if self.world.worker().is_forked() {
            return;
        }
        if let Some(culprit) = self.culprit() {
            self.link.lock().blame(&Blame { culprit, error: String::new() });
        }
        if !std::thread::panicking() {
            let _ = self.link.lock().finalize();
        }
    }
}

/// A rank's membership of its job. Made by [`init`](crate::init).
///
/// End it with [`finish`](Self::finish). A rank that drops it instead, say through `?`, leaves at once: what it sent
/// still arrives, and only a rank that waits for it gets an error. Dropping it in a panic fails the job.
pub struct Job {
    /// First, since leaving may take seconds, for which the launcher must wait to learn this rank's status.
    leaving: LeavingNotice,
    /// Next, so that the transports close before the launcher hears that this rank is done.
    member: Member,
    launcher: Launcher,
    hosts: Vec<String>,
    placement: Placement,
    provider: Option<String>,
    /// When it joined, if a summary is wanted.
    joined: Option<Instant>,
}

impl Job {
    pub(crate) fn new(
        member: Member,
        link: LauncherLink,
        world: Comm,
        hosts: Vec<String>,
        placement: Placement,
        provider: Option<String>,
        summary: bool,
    ) -> Self {
        let link = Arc::new(Mutex::new(link));
        if link.lock().has_launcher() {
            LINK.get_or_init(|| Arc::downgrade(&link));
        }
        Self {
            leaving: LeavingNotice(Some((link.clone(), world.worker().clone()))),
            member,
            launcher: Launcher { link, world },
            hosts,
            placement,
            provider,
            joined: summary.then(Instant::now),
        }
    }

    /// The communicator of all ranks.
    #[doc(alias = "MPI_COMM_WORLD")]
    #[inline]
    pub fn world(&self) -> &Comm {
        &self.launcher.world
    }

    /// This rank's node. Nodes are numbered from 0, in the order of their lowest ranks.
    pub fn node(&self) -> usize {
        self.world().core().layout().node_of(self.world().rank())
    }

    /// How many nodes the job has.
    pub fn node_count(&self) -> usize {
        self.world().core().layout().node_count()
    }

    /// This rank's position among its node's ranks.
    pub fn local_rank(&self) -> usize {
        self.world().core().layout().local_rank(self.world().rank())
    }

    /// How many ranks this rank's node has.
    pub fn local_size(&self) -> usize {
        self.world().core().layout().ranks_on(self.node()).len()
    }

    /// The operating system's numbers of the CPUs that this rank runs on, ascending.
    pub fn cpus(&self) -> Vec<usize> {
        self.placement.cpus.iter().map(|cpu| cpu as usize).collect()
    }

    /// The operating system's number of the NUMA node that this rank's memory comes from.
    pub fn numa_node(&self) -> usize {
        self.placement.numa as usize
    }

    /// The fabric device that this rank opened, or else the nearest, such as `mlx5_0`, if its machine has one.
    pub fn nic(&self) -> Option<&str> {
        self.placement.nic.as_ref().map(|nic| nic.name.as_str())
    }

    /// The libfabric provider in use, or `None` if all ranks talk through shared memory.
    pub fn provider(&self) -> Option<&str> {
        self.provider.as_deref()
    }

    /// What this rank has sent so far.
    pub fn counters(&self) -> Counters {
        let selvedge_fabric::Counters { node, network, dropped_packets, collectives, waited, .. } =
            self.member.worker().lock().counters();
        Counters {
            node_messages: node.messages,
            node_bytes: node.bytes,
            network_messages: network.messages,
            network_bytes: network.bytes,
            dropped_packets,
            collectives,
            waited,
        }
    }

    /// Waits for this rank's sends and collectives, dropped ones included, and then for the other ranks to finish.
    ///
    /// Receives that no message has matched are withdrawn.
    ///
    /// ```
    /// let job = selvedge::init()?;
    /// let world = job.world().clone();
    /// job.finish()?;
    /// assert_eq!(world.send(&[1u8], 0, 0).unwrap_err().kind(), selvedge::ErrorKind::Closed);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// [The cause](Comm#errors), if the job has failed or fails meanwhile. That is `Disagreement` if a collective's
    /// message was never taken, and `TimedOut` if the other ranks take longer than the
    /// [timeout](crate::Options::timeout).
    #[doc(alias = "MPI_Finalize")]
    pub fn finish(self) -> Result<()> {
        let (rank, size) = (self.world().rank(), self.world().size());
        let summary = self.joined.map(|joined| (self.counters(), joined));
        if let Some((counters, _)) = summary.filter(|_| rank != 0) {
            summary::contribute(self.world(), counters);
        }
        let Self { member, launcher, mut leaving, .. } = self;
        leaving.0 = None;
        let mut link = launcher.link.lock();
        let finished = member.drain().and_then(move |()| {
            if let Some((counters, joined)) = summary.filter(|_| rank == 0) {
                summary::print(&member, size, counters, joined);
            }
            let fencing = link.has_launcher() && link.start_fence().is_ok();
            member.finish(|| if fencing { link.wait_fence(BARRIER_SLICE).ok() } else { None })
        });
        finished.map_err(|error| launcher.world.error("finish", error))
    }

    /// Fails the job on every rank, and exits with `code`, as the launcher then does.
    ///
    /// A call that fails on another rank because of it gives `Aborted`, with the [code](crate::Error::abort_code).
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let cells = 64 * world.size();
    /// if cells % world.size() != 0 {
    ///     eprintln!("{cells} cells do not divide among the ranks");
    ///     job.abort(2);
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: i32) -> ! {
        self.world().abort(code)
    }

    /// Ends the job because of a fatal `error`, which may be that the rank `finished` took no part in a call.
    ///
    /// If another rank is to blame, selvedge's launcher prints one such error for all, and exits with that rank's status.
    #[doc(hidden)]
    pub fn abort_for(&self, code: i32, error: &str, finished: Option<usize>) -> ! {
        if let Some(rank) = finished.filter(|&rank| rank != self.world().rank()) {
            self.member.worker().lock().fail(FailureKind::Finished, rank as _, error.into());
        }
        let Some(culprit) = self.launcher.culprit() else {
            print_line(&format!("selvedge: {error}"));
            self.abort(code)
        };
        let is_passed_on = self.launcher.link.lock().blame(&Blame { culprit, error: error.into() });
        if !is_passed_on {
            print_line(&format!("selvedge: {error}"));
        }
        self.member.abort(None, String::new());
        std::thread::sleep(if is_passed_on { Duration::ZERO } else { DEFERENCE });
        self.launcher.link.lock().abort(code, &format!("the job failed because of rank {culprit}"))
    }

    /// The name of each node's host.
    #[doc(hidden)]
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Which of the launcher's programs this rank runs, from 0, if the launcher says.
    #[doc(hidden)]
    pub fn app_number(&self) -> Option<usize> {
        self.launcher.link.lock().app_number()
    }
}

impl Comm {
    /// [`Job::abort`], for a library that has only a communicator. It ends the whole job, not only these ranks.
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: i32) -> ! {
        let rank = self.core().members()[self.rank()];
        let message = format!("rank {rank} aborted the job with code {code}; see its output");
        self.worker().abort(rank, Some(code), message.clone());
        print_line(&message);
        LINK.get().and_then(Weak::upgrade).unwrap_or_default().lock().abort(code, &message)
    }
}

/// Writes to standard error in one piece. There is nobody left to tell if that fails.
fn print_line(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("world", self.world()).field("provider", &self.provider).finish()
    }
}
