//! Criterion benchmarks with real ranks behind them. Rank 0 runs criterion, and tells the others what to repeat.
//!
//! `SELVEDGE_BENCH_RANKS` sets the number of ranks, 2 by default. The job options' variables apply, so that
//! `SELVEDGE_PROVIDER=tcp cargo bench --bench ranks` times tcp.

mod collectives;
mod messages;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use selvedge::{Comm, Job, Max, Result};
use selvedge_job::{Identity, Protocol};

/// A rank's part in a benchmark: given a size and a number of repetitions, it times them and checks the data.
type Body = fn(&Comm, usize, u64) -> Result<Duration>;

struct Case {
    name: &'static str,
    sizes: &'static [usize],
    /// What one repetition moves, given the size and the number of ranks.
    throughput: fn(usize, usize) -> Throughput,
    body: Body,
}

/// In place of a case's position, tells the other ranks that there are no more.
const NO_MORE: usize = usize::MAX;

fn cases() -> impl Iterator<Item = &'static Case> {
    messages::CASES.iter().chain(collectives::CASES)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    if Identity::peek()?.protocol == Protocol::Alone {
        let ranks = env::var("SELVEDGE_BENCH_RANKS").unwrap_or_else(|_| "2".into());
        let mut launcher = Command::new(env!("CARGO_BIN_EXE_selvedge"));
        launcher.args(["run", "-n", ranks.trim(), "--"]).arg(env::current_exe()?).args(env::args_os().skip(1));
        return Err(launcher.exec().into());
    }
    let job = selvedge::init()?;
    match (job.world().rank(), job.world().size()) {
        (_, 1) => return Err("the benchmarks need two ranks or more".into()),
        (0, _) => lead(&job)?,
        _ => while run(job.world(), [0; 3])?.is_some() {},
    }
    Ok(job.finish()?)
}

fn lead(job: &Job) -> Result<()> {
    let world = job.world();
    let criterion = Criterion::default().warm_up_time(Duration::from_millis(300)).sample_size(20);
    let mut criterion = criterion.measurement_time(Duration::from_millis(1500)).configure_from_args();
    // Criterion compares each result with the last of that name, which must be of a like job.
    let setting = format!("{}-{}x{}", job.provider().unwrap_or("node"), job.node_count(), job.local_size());
    for (position, case) in cases().enumerate() {
        let mut group = criterion.benchmark_group(case.name);
        for &size in case.sizes {
            group.throughput((case.throughput)(size, world.size()));
            group.bench_function(BenchmarkId::new(&setting, size), |bencher| {
                bencher.iter_custom(|repetitions| match run(world, [position, size, repetitions as usize]) {
                    Ok(time) => time.unwrap_or_default(),
                    Err(error) => panic!("{error}"),
                });
            });
        }
    }
    criterion.final_summary();
    run(world, [NO_MORE, 0, 0]).map(drop)
}

/// Runs what rank 0 orders, and gives the slowest rank's time.
fn run(world: &Comm, mut order: [usize; 3]) -> Result<Option<Duration>> {
    world.broadcast(&mut order, 0)?;
    let [position, size, repetitions] = order;
    let Some(case) = cases().nth(position) else { return Ok(None) };
    let mut nanoseconds = [(case.body)(world, size, repetitions as u64)?.as_nanos() as u64];
    world.allreduce_in_place(&mut nanoseconds, Max)?;
    Ok(Some(Duration::from_nanos(nanoseconds[0])))
}

/// Times `repetitions` of `step`, after two that fault in the buffers and open the connections.
fn time(world: &Comm, repetitions: u64, mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    (0..2).try_for_each(|_| step())?;
    world.barrier()?;
    let started = Instant::now();
    (0..repetitions).try_for_each(|_| step())?;
    Ok(started.elapsed())
}

/// What rank `from` sends to rank `to`.
fn pattern(from: usize, to: usize, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |at| ((at + 31 * from + 7 * to) % 251) as u8)
}

fn bytes(len_bytes: usize) -> Throughput {
    Throughput::Bytes(len_bytes as u64)
}
