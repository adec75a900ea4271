//! Times selvedge beside the installed MPI libraries, prints how many times faster it is, and draws that.

mod peers;
mod plots;
mod race;
mod samples;
mod summary;
mod tuned;

use std::error::Error;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use clap::Parser;
use samples::{Case, Lane, Samples};
use summary::Summary;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Times selvedge beside the installed MPI libraries, in turns, in a network namespace that has only loopback.
///
/// It finds mpicc and mpiexec on PATH, Debian's Open MPI and MPICH, and those named below. Their own variables, such
/// as OMPI_MCA_*, override the settings that it gives them, and selvedge's apply too.
#[derive(Parser)]
struct Args {
    /// What to time, with commas between
    #[arg(value_name = "CASE", value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(default_value = "pingpong,stream,alltoall,alltoallv_inplace,reduce_scatter,allreduce")]
    cases: Vec<Case>,
    /// Shared memory, or tcp on loopback
    #[arg(long, value_enum, ignore_case = true, default_value_t = Lane::Shm)]
    lane: Lane,
    /// The number of ranks
    #[arg(short = 'n', long, default_value_t = 2)]
    ranks: usize,
    /// As for `selvedge bench` [default: 8,4K,64K,1M; for reqs 1000,10000]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = |text: &str| selvedge::parse_size(text).map(|bytes| bytes as u64))]
    sizes: Vec<u64>,
    /// How many times each library runs each case
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each of those runs times each size for
    #[arg(long, value_name = "MS", default_value_t = 50)]
    budget_ms: u32,
    /// End a run after this long. A peer that is ended or fails is not run again for that case
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    timeout: u32,
    /// selvedge uses `Buf::shared`
    #[arg(long, conflicts_with = "c_abi")]
    shared: bool,
    /// selvedge runs the peers' C program, on what `mpi/install PREFIX` installed
    #[arg(long, value_name = "PREFIX")]
    c_abi: Option<PathBuf>,
    /// selvedge is the one peer, under the `selvedge accelerate` that `mpi/install PREFIX` installed
    #[arg(long, value_name = "PREFIX", conflicts_with_all = ["shared", "c_abi"])]
    accelerate: Option<PathBuf>,
    /// Keep only the samples taken while the two ranks' cores shared no cache, and take their median
    #[arg(long, requires = "c_abi", conflicts_with = "ranks")]
    far: bool,
    /// The counts of alltoallv and alltoallv_inplace change in each call
    #[arg(long)]
    vary: bool,
    /// An unrelated receive stays posted
    #[arg(long)]
    pending: bool,
    /// Each rank reads its whole result after each call
    #[arg(long)]
    read: bool,
    /// Also the Open MPI, MPICH or Intel MPI that is installed there, as by conda or pip
    #[arg(long, value_name = "FOLDER", value_delimiter = ',')]
    prefix: Vec<PathBuf>,
    /// Also any other library: a name, its compiler, and a shell's words to which `-n N PROGRAM` is added
    #[arg(long, num_args = 3, value_names = ["NAME", "MPICC", "LAUNCH"])]
    peer: Vec<String>,
    /// Only these peers, as --list names them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Build the peers' programs and list them, and time nothing
    #[arg(long)]
    list: bool,
    /// The selvedge command [default: build this project's for release]
    #[arg(long, value_name = "FILE")]
    selvedge: Option<PathBuf>,
    /// Where samples.json and the plots go [default: compare, in cargo's target folder]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Add to the samples that are there, instead of replacing them
    #[arg(long)]
    append: bool,
    /// Time nothing: print and draw these saved samples
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["cases", "append", "list"])]
    from: Vec<PathBuf>,
    /// Print a row for each case, without spreads and the peers' names
    #[arg(long)]
    brief: bool,
    /// This process is in the namespace.
    #[arg(long, hide = true)]
    isolated: bool,
}

impl Args {
    /// Whether selvedge's side is `selvedge bench`, and not the peers' C program.
    fn runs_bench(&self) -> bool {
        self.c_abi.is_none() && self.accelerate.is_none()
    }
}

/// The standard output of `command`, which must succeed.
fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Builds what is needed, and becomes this command again in a new network namespace.
fn isolate(args: &Args) -> Result<()> {
    if args.selvedge.is_none() && args.runs_bench() && !args.list {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "-p", "selvedge", "--bin", "selvedge"]);
        if !cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success() {
            return Err("cannot build selvedge".into());
        }
    }
    let mut unshare = Command::new("unshare");
    unshare.arg("--net").args((output_of(Command::new("id").arg("-u"))?.trim() != "0").then_some("--map-root-user"));
    unshare.args(["sh", "-c", r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#, "sh"]);
    let error = unshare.arg(env::current_exe()?).args(env::args_os().skip(1)).arg("--isolated").exec();
    Err(format!("cannot run unshare: {error}; install util-linux").into())
}

fn measure(args: &Args, target: &Path, out: &Path) -> Result<Samples> {
    let programs = target.join("compare-programs");
    let peers = peers::find(args, &programs)?;
    let ours = peers::ours(args, &peers, &target.join("release/selvedge"), &programs)?;
    if args.list {
        peers.iter().try_for_each(|peer| writeln!(io::stdout(), "{}", peer.name))?;
        return Ok(Samples::default());
    }
    let file = out.join("samples.json");
    let mut samples = if args.append && file.exists() { Samples::read(&file)? } else { Samples::default() };
    for &case in &args.cases {
        samples.add(race::run(args, case, &ours, &peers)?);
        samples.write(&file)?;
    }
    Ok(samples)
}

fn compare(args: &Args) -> Result<()> {
    let own = env::current_exe()?;
    let target = own.ancestors().nth(2).unwrap_or(Path::new("."));
    let out = args.out.clone().unwrap_or_else(|| target.join("compare"));
    fs::create_dir_all(&out).map_err(|error| format!("cannot make {}: {error}", out.display()))?;
    let mut samples = match (args.from.is_empty(), args.isolated) {
        (true, false) => return isolate(args),
        (true, true) => measure(args, target, &out)?,
        (false, _) => Samples::default(),
    };
    for file in &args.from {
        Samples::read(file)?.series.into_iter().for_each(|series| samples.add(series));
    }
    if args.list {
        return Ok(());
    }
    let summaries: Vec<Summary> = samples.series.iter().map(Summary::of).collect();
    writeln!(io::stdout(), "{}", if args.brief { summary::brief(&summaries) } else { summary::report(&summaries) })?;
    plots::draw(&summaries, &out)?;
    Ok(writeln!(io::stdout(), "\nlatency.svg, bandwidth.svg and speedup.svg are in {}", out.display())?)
}

fn main() -> ExitCode {
    match compare(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}
