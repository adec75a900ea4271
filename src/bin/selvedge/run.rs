//! `selvedge run`: starts, binds and supervises the ranks of a job on this machine.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use selvedge_fabric::ofi::job_environment;
use selvedge_job::launch::{App, JobOutcome, Launch, OutputMode};
use selvedge_topo::{Bind, Machine, Policy};

use crate::Outcome;
use crate::job_options::JobOptions;
use crate::mpiexec::{self, Request};

/// When one rank fails, most of the others usually follow; more than this many are only counted.
const FAILURES_SHOWN: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "\
The common flags of MPICH's and Open MPI's mpiexec work too, with one dash or two: -np, -ppn, -host, -hostfile, -wdir, \
-path, -env, -genv, -x, -configfile, --stdin, --bind-to and --map-by. `-n 1 A : -n 2 B` is one job of two programs.")]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    ranks: usize,
    /// Put `[RANK] ` before each line of output
    #[arg(short, long, alias = "tag-output")]
    label: bool,
    /// Show each rank's CPUs, NUMA node and NIC before starting
    #[arg(long)]
    report_bindings: bool,
    /// Leave the other ranks running when one fails
    #[arg(long)]
    keep_going: bool,
    /// How long ranks have to end by themselves after a failure, and then after a signal [default: 2]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| selvedge::parse_time(text).map(Option::unwrap_or_default))]
    grace: Option<Duration>,
    /// The program that each rank runs, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    job: JobOptions,
}

/// `args` are what clap made of the `request`, which alone knows all the programs.
pub fn main(args: Args, request: Request) -> Outcome {
    let mut job = Launch::new(request.apps);
    (job.variables, job.deadline, job.input) = (request.variables, request.time_limit, request.input);
    if request.as_mpiexec {
        job.rank_variables = mpiexec::RANK_VARIABLES;
        job.variables
            .extend(mpiexec::SIZE_VARIABLES.iter().map(|name| (name.into(), Some(args.ranks.to_string().into()))));
    }
    job.output = if args.label { OutputMode::Labelled } else { OutputMode::Lines };
    job.keep_going = args.keep_going.then_some(|failure| say(format!("{failure}; leaving any others running")));
    job.grace = args.grace.unwrap_or(job.grace);
    launch(job, &args.job, args.report_bindings)
}

/// Runs this command again as `ranks` ranks, with `--as-rank` and `more` after its arguments.
pub fn relaunch(ranks: usize, options: &JobOptions, more: Option<OsString>) -> Outcome {
    let arguments = std::env::args_os().skip(1).chain(["--as-rank".into()]).chain(more);
    launch(Launch::new(vec![App::new(ranks, std::env::current_exe()?, arguments)]), options, false)
}

/// Runs `job` in the foreground under `options`, says what failed, and returns the culprit's status.
fn launch(mut job: Launch, options: &JobOptions, report_bindings: bool) -> Outcome {
    job.foreground = true;
    // A program that has started threads can no longer set these itself.
    let provider_settings = job_environment(&fastrand::u128(..).to_string(), job.ranks() as u32);
    job.variables.splice(..0, provider_settings.into_iter().map(|(name, value)| (name.into(), Some(value.into()))));
    for (variable, text) in options.variables() {
        if variable == "SELVEDGE_PROVIDER" {
            // With this set, libfabric would hide every other provider.
            job.variables.push(("FI_PROVIDER".into(), None));
        }
        job.variables.push((variable.into(), Some(text.into())));
    }
    // Those that `-genv` and `-x` set count here too, the last one first.
    let given =
        job.variables.iter().rev().filter_map(|(name, text)| Some((name.to_str()?, text.as_ref()?.to_str()?.into())));
    let options = selvedge::Options::from_env_and_flags(&given.collect::<Vec<_>>())?;
    options.settings()?;
    options.read_tuning()?;
    bind(&mut job, &options.policy(), report_bindings)?;
    match job.run() {
        Ok(outcome) => {
            report(&outcome);
            Ok(ExitCode::from(outcome.exit_code()))
        }
        Err(error) => {
            say(&error);
            Ok(ExitCode::from(match error {
                selvedge_job::Error::System { cause, .. } if cause.kind() == ErrorKind::NotFound => 127,
                selvedge_job::Error::System { cause, .. } if cause.kind() == ErrorKind::PermissionDenied => 126,
                _ => 1,
            }))
        }
    }
}

fn bind(job: &mut Launch, policy: &Policy, report: bool) -> Result<(), selvedge_topo::Error> {
    let bind = policy.bind != Bind::None;
    if !bind && !report {
        return Ok(());
    }
    let placements = match Machine::discover() {
        Ok(machine) => machine.place(job.ranks(), policy)?,
        Err(error) => {
            say(format!("{error}; the ranks run unbound"));
            // Or the ranks would try to bind themselves, and say it again.
            job.variables.push(("SELVEDGE_BIND".into(), Some(Bind::None.to_string().into())));
            Vec::new()
        }
    };
    if report {
        placements.iter().enumerate().for_each(|(rank, placement)| say(format!("rank {rank}: {placement}")));
    }
    job.bindings = placements.iter().filter(|_| bind).map(|placement| placement.binding()).collect();
    Ok(())
}

fn report(JobOutcome { failures, cause, leavers, joined, ranks }: &JobOutcome) {
    // Otherwise rank 0 has said it.
    if !joined {
        selvedge::unknown_variables().into_iter().for_each(say);
    }
    if !joined && failures.is_empty() && ranks.len() > 1 {
        say(
            "no rank joined the job, so each ran by itself; if the program uses MPI, build it with selvedge's mpicc, or \
             start it with its own MPI's launcher",
        );
    }
    cause.iter().for_each(say);
    for (position, failure) in failures.iter().take(FAILURES_SHOWN).enumerate() {
        say(format!("{}{failure}", if position == 0 { "" } else { "also, " }));
    }
    if failures.len() > FAILURES_SHOWN {
        say(format!("and {} more ranks failed", failures.len() - FAILURES_SHOWN));
    }
    if !failures.is_empty() && !leavers.is_empty() {
        let (plural, leavers) = (if leavers.len() > 1 { "s" } else { "" }, selvedge_topo::ranges(leavers));
        say(format!("rank{plural} {leavers} had exited with status 0, without calling finish or MPI_Finalize"));
    }
}

/// Unlike `eprintln!`, this does not panic when standard error is a closed pipe.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "selvedge: {message}");
}
