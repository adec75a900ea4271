//! How much of a nonblocking alltoall hides behind rank 0's computation.
//!
//! The other ranks make the blocking call. What shows of the exchange is the time by which rank 0's start,
//! computation and wait together exceed the same computation alone.

use std::error::Error;
use std::fs;
use std::hint::black_box;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use selvedge::{Job, Result};

use super::measure::median;
use super::report::Row;
use super::workload::Workload;

/// The computations' lengths, as multiples of the exchange's.
const LENGTHS: [u32; 2] = [1, 3];
const LEAST_ROUNDS: usize = 9;
const MOST_ROUNDS: usize = 1001;

/// Arithmetic that touches no memory. It is a fixed amount, so a thread that takes its CPU prolongs it.
fn compute(steps: u64) {
    black_box((0..steps).fold(black_box(1_u64), |x, _| (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)));
}

fn usec_of(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64() * 1e6)
}

/// A progress thread runs on its rank's CPUs. If rank 0 has none to spare, this moves it to rank 1's first.
fn place_progress_thread(job: &Job) -> Result<(), Box<dyn Error>> {
    let mut place = [job.node(), job.cpus().first().copied().unwrap_or(0)];
    job.world().broadcast(&mut place, 1)?;
    if job.world().rank() > 0 || job.cpus().len() > 1 || place[0] != job.node() {
        return Ok(());
    }
    let mut cpus = CpuSet::new();
    cpus.set(place[1])?;
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?;
        if fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.trim() == "selvedge-watch") {
            return Ok(sched_setaffinity(Pid::from_raw(thread.file_name().to_string_lossy().parse()?), &cpus)?);
        }
    }
    Err("rank 0 has no progress thread".into())
}

/// The exchange alone, and what shows of it beside each computation. They are rank 0's times.
pub fn measure(job: &Job, workload: &mut Workload, size: usize, budget: Duration) -> Result<Vec<Row>, Box<dyn Error>> {
    let world = job.world();
    place_progress_thread(job)?;
    let exchange = |workload: &mut Workload, steps: Option<u64>| {
        world.barrier()?;
        usec_of(|| match steps.filter(|_| world.rank() == 0) {
            Some(steps) => workload.alltoall_during(world, || compute(steps)),
            None => workload.step(world),
        })
    };
    let computation = |steps| {
        usec_of(|| {
            compute(steps);
            Ok(())
        })
    };
    exchange(workload, Some(1 << 16))?;
    workload.check()?;
    let steps_per_usec = f64::from(1 << 22) / computation(1 << 22)?;
    let (mut alone, mut shown, began) = (Vec::new(), LENGTHS.map(|_| Vec::new()), Instant::now());
    let mut more = [1_u8];
    while more[0] == 1 {
        workload.rewrite();
        alone.push(exchange(workload, None)?);
        for (length, shown) in LENGTHS.into_iter().zip(&mut shown) {
            let steps = (f64::from(length) * median(alone.clone()) * steps_per_usec) as u64;
            let computing = computation(steps)?;
            workload.rewrite();
            shown.push(exchange(workload, Some(steps))? - computing);
        }
        more[0] = u8::from(alone.len() < LEAST_ROUNDS || alone.len() < MOST_ROUNDS && began.elapsed() < budget);
        world.broadcast(&mut more, 0)?;
    }
    let alone = median(alone);
    let row = |name, usec: f64, hidden| Row { name, size, usec: vec![usec; world.size()], hidden };
    let beside = LENGTHS.into_iter().zip(shown).map(|(length, shown)| {
        let shown = median(shown).max(0.0);
        row(format!("overlap_{length}x"), shown, Some((1.0 - shown / alone).max(0.0)))
    });
    Ok([row("overlap_0x".into(), alone, None)].into_iter().chain(beside).collect())
}
