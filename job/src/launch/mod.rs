//! Starting the ranks of a job on this machine, and supervising them until all have ended.

mod outcome;
mod output;
mod rank;
mod server;
mod signals;
mod supervisor;
mod sweeper;
mod terminal;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use selvedge_topo::Binding;

use crate::Error;
pub use outcome::{JobFailure, JobOutcome, RankOutcome};
pub use output::OutputMode;

/// The most ranks that one machine is asked to run.
const MAX_RANKS: usize = 16_384;

/// One program of a job, and the consecutive ranks that run it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct App {
    /// The number of ranks.
    pub ranks: usize,
    /// What each executes, looked up in `PATH`.
    pub program: OsString,
    /// The program's arguments.
    pub arguments: Vec<OsString>,
    /// Variables for these ranks alone, which override the job's.
    pub variables: Vec<(OsString, Option<OsString>)>,
    /// Where they start, if not where the launcher is.
    pub directory: Option<PathBuf>,
}

impl App {
    /// A program that inherits the job's variables and the launcher's directory.
    pub fn new(ranks: usize, program: impl Into<OsString>, arguments: impl IntoIterator<Item = OsString>) -> Self {
        let (program, arguments) = (program.into(), arguments.into_iter().collect());
        Self { ranks, program, arguments, variables: Vec::new(), directory: None }
    }
}

/// A job to start on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The programs, in the order of their ranks.
    pub apps: Vec<App>,
    /// More variables in which a rank finds its number.
    pub rank_variables: &'static [&'static str],
    /// Variables to set for the ranks, or with `None` to remove.
    pub variables: Vec<(OsString, Option<OsString>)>,
    /// Where each rank runs. A rank with no entry is not bound.
    pub bindings: Vec<Binding>,
    /// Where the ranks' output goes.
    pub output: OutputMode,
    /// Whether the job stands in for this process: the ranks get its signals.
    /// Any other threads of the process must have those signals blocked.
    pub foreground: bool,
    /// The rank that gets this process's standard input.
    pub input: Option<usize>,
    /// If set, the other ranks are left running when one fails, and this is told at once. An abort still ends them.
    pub keep_going: Option<fn(&JobFailure)>,
    /// How long ranks have to end by themselves after a failure, and again between a signal and `SIGKILL`.
    pub grace: Duration,
    /// How long the whole job may take.
    pub deadline: Option<Duration>,
}

impl Launch {
    /// An unbound job in the background, whose output is passed on.
    pub fn new(apps: Vec<App>) -> Self {
        Self {
            apps,
            rank_variables: &[],
            input: None,
            variables: Vec::new(),
            bindings: Vec::new(),
            output: OutputMode::Lines,
            foreground: false,
            keep_going: None,
            grace: Duration::from_secs(2),
            deadline: None,
        }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.apps.iter().fold(0, |ranks, app| ranks.saturating_add(app.ranks))
    }

    /// Each rank's position in `apps`.
    fn app_numbers(&self) -> impl Iterator<Item = usize> {
        self.apps.iter().enumerate().flat_map(|(number, app)| std::iter::repeat_n(number, app.ranks))
    }

    /// Runs the job to its end. An error means that it could not be run; how the ranks fared is in the outcome.
    ///
    /// However this returns, and even if this process is killed, the ranks and their process groups are ended.
    pub fn run(&self) -> Result<JobOutcome, Error> {
        if !(1..=MAX_RANKS).contains(&self.ranks()) {
            return Err(Error::Invalid(format!("a job has 1 to {MAX_RANKS} ranks on a machine, not {}", self.ranks())));
        }
        reserve_descriptors(self.ranks())?;
        supervisor::Supervisor::start(self)?.supervise()
    }
}

/// Raises the limit on open files if the job needs it. The ranks, which watch each other, inherit the new limit.
fn reserve_descriptors(ranks: usize) -> Result<(), Error> {
    let needed = (ranks * rank::DESCRIPTORS + 32) as u64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(Error::system("read the limit on open files"))?;
    if needed > hard {
        return Err(Error::Invalid(format!("{ranks} ranks need {needed} open files, but `ulimit -Hn` is {hard}")));
    }
    let wanted = hard.min(needed + 512);
    if wanted > soft {
        setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_err(Error::system("raise the limit on open files"))?;
    }
    Ok(())
}
