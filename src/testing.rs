//! Running a `#[test]` on several real ranks.
//!
//! ```no_run
//! use selvedge::testing::{Path, ranks};
//!
//! // In a #[test]:
//! for size in 1..=4 {
//!     for path in Path::ALL {
//!         ranks(size).path(path).run(|job| {
//!             let mut total = [1];
//!             job.world().allreduce_in_place(&mut total, selvedge::Sum).unwrap();
//!             assert_eq!(total, [size]);
//!         });
//!     }
//! }
//! ```
//!
//! Each rank is the test binary again, running only the calling test, under `cargo test` or nextest. A rank skips the
//! test's earlier jobs, runs the body of its own, and exits. So all the code before that job also runs in every rank:
//! keep it free of side effects, pass the ranks anything random (a temporary directory, say) with [`Ranks::env`], and
//! check what they leave behind in [`Ranks::inspect`].
//!
//! A job whose [`Path`] needs a provider that is not installed is reported as skipped, unless `SELVEDGE_REQUIRE_ALL=1`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe, Location};
use std::process::{self, ExitCode, ExitStatus, Termination};
use std::time::{Duration, Instant};

use selvedge_fabric::ofi::{job_environment, survey};
use selvedge_job::launch::{App, JobFailure, JobOutcome, Launch, OutputMode};

use crate::{Job, Options};

/// Tells a rank which of its test's jobs it belongs to.
const JOB_VARIABLE: &str = "SELVEDGE_TEST_JOB";

/// What a rank prints on reaching its body. The test harness's own output comes before it.
const STARTED: &str = "selvedge::testing: the body starts here\n";

/// How long stuck ranks need to find out who waits for whom, beyond the time at which they start to ask.
const REPORTING: Duration = Duration::from_secs(7);

/// A way for data to travel between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Path {
    /// Shared memory.
    NodeLane,
    /// libfabric's tcp provider.
    Tcp,
    /// libfabric's sockets provider.
    Sockets,
    /// Two pretended nodes, with shared memory inside each and libfabric between them.
    TwoNodes,
}

impl Path {
    /// Every path.
    pub const ALL: &[Self] = &[Self::NodeLane, Self::Tcp, Self::Sockets, Self::TwoNodes];

    /// Whether a test should pass over this path, because its provider is not installed. It then says so.
    ///
    /// [`Ranks`] asks this by itself. It is never true under `SELVEDGE_REQUIRE_ALL=1`.
    pub fn is_skipped(self) -> bool {
        let required = std::env::var("SELVEDGE_REQUIRE_ALL").is_ok_and(|all| all.trim() == "1");
        let lack = if required { None } else { self.lack() };
        // Written past the test harness's capture, which would hide it from a test that passes.
        lack.inspect(|lack| drop(writeln!(std::io::stderr(), "skipped: the path {self:?}: {lack}"))).is_some()
    }

    fn lack(self) -> Option<String> {
        let providers: &[&str] = match self {
            Self::NodeLane => return None,
            Self::Tcp => &["tcp"],
            Self::Sockets => &["sockets"],
            Self::TwoNodes => &["tcp", "sockets"],
        };
        match survey(Options::from_env().ok()?.libfabric.as_deref()) {
            Ok(library) => {
                let found = library.available.keys().any(|name| name.split(';').any(|core| providers.contains(&core)));
                (!found).then(|| format!("{} offers no {} provider", library.path, providers.join(" or ")))
            }
            Err(error) => Some(error.to_string()),
        }
    }

    fn variables<'a>(self) -> [(&'a str, Option<&'a str>); 4] {
        let (provider, nodes) = match self {
            Self::NodeLane => (None, None),
            Self::Tcp => (Some("tcp"), None),
            Self::Sockets => (Some("sockets"), None),
            Self::TwoNodes => (None, Some("2")),
        };
        [("SELVEDGE_PROVIDER", provider), ("SELVEDGE_NODES", nodes), ("SELVEDGE_SHM", None), ("FI_PROVIDER", None)]
    }
}

/// How one rank ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// Success if the body returned `()` or `Ok`, 1 for `Err`, and 101 for a panic.
    pub status: ExitStatus,
    /// What the body wrote to standard output.
    pub stdout: String,
    /// What the rank wrote to standard error.
    pub stderr: String,
}

/// A job of `size` ranks, to be run by the calling test.
///
/// ```no_run
/// // In a #[test]:
/// selvedge::testing::ranks(3).run(|job| {
///     assert_eq!(job.world().allreduce_one(job.world().rank(), selvedge::Sum).unwrap(), 3);
/// });
/// ```
pub fn ranks<'a>(size: usize) -> Ranks<'a> {
    Ranks { size, path: None, variables: Vec::new(), deadline: Duration::from_secs(120), inspector: None }
}

type Inspector<'a> = Box<dyn FnOnce(&[Exit]) + 'a>;

/// A job that a test is about to run. Made by [`ranks`].
#[must_use = "nothing happens until the job is run"]
pub struct Ranks<'a> {
    size: usize,
    path: Option<Path>,
    variables: Vec<(OsString, Option<OsString>)>,
    deadline: Duration,
    inspector: Option<Inspector<'a>>,
}

impl<'a> Ranks<'a> {
    /// Sends the data this way. By default the environment decides.
    pub fn path(self, path: impl std::borrow::Borrow<Path>) -> Self {
        Self { path: Some(*path.borrow()), ..self }
    }

    /// Sets a variable in the ranks.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), Some(value.into())));
        self
    }

    /// Fails the test if the job takes longer than this. The default is two minutes.
    ///
    /// The failure says who waits for whom, for which a stuck job may be left running some seconds more.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Lets `inspector` judge the job from each rank's exit. Ranks may then fail, and the others are left running.
    ///
    /// ```no_run
    /// // In a #[test]:
    /// selvedge::testing::ranks(2)
    ///     .inspect(|exits| assert_eq!(exits[1].stdout, "rank 1\n"))
    ///     .run(|job| println!("rank {}", job.world().rank()));
    /// ```
    pub fn inspect(self, inspector: impl FnOnce(&[Exit]) + 'a) -> Self {
        Self { inspector: Some(Box::new(inspector)), ..self }
    }

    /// Runs `body` in each rank, between joining the job and finishing it. It panics as [`launch`](Self::launch) does.
    #[track_caller]
    pub fn run<T: Termination>(self, body: impl FnOnce(&Job) -> T) {
        self.launch(|| {
            let job = crate::init()?;
            let code = body(&job).report();
            if code == ExitCode::SUCCESS {
                job.finish()?;
            }
            Ok::<_, crate::Error>(code)
        });
    }

    /// Runs `body` in each rank, which has not joined the job.
    ///
    /// # Panics
    /// If the job is overdue, if the body never ran, or if a rank fails and there is no inspector. It must be called
    /// on the test's own thread, whose name is the test's.
    #[track_caller]
    pub fn launch<T: Termination>(self, body: impl FnOnce() -> T) {
        let job = self.name(Location::caller());
        match std::env::var(JOB_VARIABLE) {
            Ok(wanted) if wanted == job => be_rank(body),
            Ok(_) => {}
            Err(_) => self.supervise(&job),
        }
    }

    /// A name that the test and its ranks both arrive at, and that no other job of the test has.
    fn name(&self, caller: &Location) -> String {
        thread_local!(static SEEN: RefCell<HashMap<String, usize>> = RefCell::default());
        let path = self.path.map(|path| format!(" over {path:?}")).unwrap_or_default();
        let kind = format!("{} ranks{path} at {caller}", self.size);
        let number = SEEN.with_borrow_mut(|seen| *seen.entry(kind.clone()).and_modify(|n| *n += 1).or_insert(1));
        format!("job {number} of {kind}")
    }

    #[track_caller]
    fn supervise(self, job: &str) {
        let began = Instant::now();
        let outcome = self.start(job).unwrap_or_else(|error| panic!("{job}: {error}"));
        let took = began.elapsed();
        // Asked only after a failure, since it loads libfabric into the test's own process.
        if !outcome.failures.is_empty() && self.path.is_some_and(Path::is_skipped) {
            return;
        }
        let mut started = Vec::new();
        let exits = outcome.ranks.iter().map(|rank| {
            let stdout = String::from_utf8_lossy(&rank.stdout);
            let body = stdout.split_once(STARTED).map(|(_, body)| body);
            started.push(body.is_some());
            let stderr = String::from_utf8_lossy(&rank.stderr).into();
            Exit { status: rank.status, stdout: body.unwrap_or(&stdout).into(), stderr }
        });
        let exits: Vec<_> = exits.collect();
        // The test harness shows this only on failure or with --nocapture.
        eprint!("{}", transcript(job, &exits));

        if took > self.deadline {
            let lines = exits.iter().flat_map(|exit| exit.stderr.lines());
            let reports =
                lines.filter_map(|line| line.strip_prefix("selvedge:")).map(|report| format!("\n{}", report.trim()));
            panic!("{job}: {}{}", JobFailure::Overdue(self.deadline), reports.collect::<String>());
        }
        if let Some(culprit) = outcome.failures.first().filter(|_| self.inspector.is_none()) {
            panic!("{job}: {culprit}");
        }
        // A rank that the launcher ended may not have got that far.
        if let Some(rank) = (0..self.size).find(|&rank| !started[rank] && exits[rank].status.code().is_some()) {
            panic!("{job}: rank {rank} never reached its body; the test must take the same course in every process");
        }
        if let Some(inspector) = self.inspector {
            inspector(&exits);
        }
    }

    fn start(&self, job: &str) -> Result<JobOutcome, Box<dyn std::error::Error>> {
        let thread = std::thread::current();
        let test = thread.name().filter(|name| *name != "main").ok_or("this is not the thread of a #[test]")?;
        let arguments = [test, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"];
        let mut launch =
            Launch::new(vec![App::new(self.size, std::env::current_exe()?, arguments.map(OsString::from))]);
        // Tests run side by side, so bound jobs would crowd onto the same cores.
        let own = [(JOB_VARIABLE, Some(job)), ("SELVEDGE_BIND", Some("none"))];
        let own = own.into_iter().chain(self.path.into_iter().flat_map(Path::variables));
        launch.variables.extend(own.map(|(name, value)| (name.into(), value.map(Into::into))));
        // The test harness has started threads by the time a rank could set these itself.
        let provider_settings = job_environment(&fastrand::u128(..).to_string(), self.size as u32);
        launch.variables.extend(provider_settings.into_iter().map(|(name, value)| (name.into(), Some(value.into()))));
        if self.deadline < Duration::from_secs(60) + REPORTING {
            // No sooner than the deadline, so that a job which meets it prints nothing.
            launch
                .variables
                .push(("SELVEDGE_STALL_REPORT".into(), Some(self.deadline.as_secs().max(1).to_string().into())));
            launch.deadline = Some(self.deadline + REPORTING);
        } else {
            launch.deadline = Some(self.deadline);
        }
        launch.variables.extend_from_slice(&self.variables);
        launch.output = OutputMode::Captured;
        launch.keep_going = self.inspector.is_some().then_some(|_| ());
        Ok(launch.run()?)
    }
}

fn be_rank<T: Termination>(body: impl FnOnce() -> T) -> ! {
    print!("{STARTED}");
    let ended = panic::catch_unwind(AssertUnwindSafe(|| body().report()));
    let _ = std::io::stdout().flush();
    process::exit(ended.map_or(101, |code| i32::from(code != ExitCode::SUCCESS)))
}

/// What the ranks that failed or wrote anything have to say.
fn transcript(job: &str, exits: &[Exit]) -> String {
    let notable = |exit: &Exit| !(exit.status.success() && exit.stdout.is_empty() && exit.stderr.is_empty());
    let entries = exits.iter().enumerate().filter(|(_, exit)| notable(exit));
    entries
        .map(|(rank, exit)| format!("-- {job}, rank {rank} ({})\n{}{}\n", exit.status, exit.stdout, exit.stderr))
        .collect()
}
