//! The `selvedge` command: reads the command line and hands over to a subcommand.

mod accelerate;
mod bench;
mod check;
mod explain;
mod info;
mod job_options;
mod mpiexec;
mod run;
mod topo;
mod tune;
mod typical;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// How a subcommand ends: with an exit status, or with an error that `main` prints.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Starts, inspects and measures selvedge jobs.
#[derive(Parser)]
#[command(name = "selvedge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the providers and devices, what a job would choose and why, and what is wrong
    Info(info::Args),
    /// Start, bind and supervise the ranks of a job on this machine
    Run(run::Args),
    /// Test and time the job's nodes and links, and write a report that names the slow and the broken
    Check(check::Args),
    /// Time messages and collectives, and check their data
    Bench(bench::Args),
    /// Measure the algorithms and eager limits in this job, and write a tuning file for later jobs
    Tune(tune::Args),
    /// Show where ranks would run, on this machine or a described one
    Topo(topo::Args),
    /// Show which algorithm a collective would use on a described job, and why
    Explain(explain::Args),
    /// Become a program that was built with another MPI, and take over its exchanges
    Accelerate(accelerate::Args),
}

impl Command {
    fn execute(self, request: mpiexec::Request) -> Outcome {
        match self {
            Self::Info(args) => info::main(args),
            Self::Run(args) => run::main(args, request),
            Self::Check(args) => check::main(args),
            Self::Bench(args) => bench::main(args),
            Self::Tune(args) => tune::main(args),
            Self::Topo(args) => topo::main(args),
            Self::Accelerate(args) => accelerate::main(args),
            Self::Explain(args) => explain::main(args),
        }
    }
}

/// Sends events at the level that `SELVEDGE_LOG` names, and graver ones, to standard error.
fn start_log() -> Result<(), Box<dyn Error>> {
    let level = std::env::var("SELVEDGE_LOG").unwrap_or_default();
    if !level.trim().is_empty() {
        let level: LevelFilter = level.trim().parse().map_err(|error| format!("SELVEDGE_LOG: {error}"))?;
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    Ok(())
}

/// Reads the command line. One that starts a job is first put into the spelling that clap knows.
fn parse() -> (Command, mpiexec::Request) {
    let subcommand = std::env::args_os().nth(1).filter(|name| name == "run" || name == "mpiexec");
    let Some((subcommand, run)) = subcommand.zip(Cli::command().find_subcommand("run").cloned()) else {
        return (Cli::parse().command, mpiexec::Request::default());
    };
    let request = mpiexec::Request::read(std::env::args_os().skip(2).collect(), subcommand == "mpiexec", &run);
    let request = request.unwrap_or_else(|problem| {
        eprintln!("selvedge: {problem}");
        std::process::exit(2)
    });
    let start = ["selvedge", if request.wants_version { "--version" } else { "run" }].map(Into::into);
    (Cli::parse_from(start.into_iter().chain(request.own_words())).command, request)
}

fn main() -> ExitCode {
    let (command, request) = parse();
    start_log().and_then(|()| command.execute(request)).unwrap_or_else(|error| {
        eprintln!("selvedge: {error}");
        ExitCode::FAILURE
    })
}
