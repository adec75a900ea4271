//! How a workload is timed: the median, over batches of repetitions, of the slowest rank's mean.

use std::error::Error;
use std::time::{Duration, Instant};

use selvedge::{Comm, Max, Result};

const MOST_BATCHES: usize = 101;
const LEAST_BATCHES: usize = 3;
/// A repetition that takes this long is not repeated.
const TOO_SLOW_USEC: f64 = 2e6;

/// One case at one size.
pub trait Timed {
    /// One timed repetition. It first rewrites all that is sent, since unchanged data flatters copy-free paths.
    fn repeat(&mut self, comm: &Comm) -> Result<()>;
    /// One repetition by itself.
    fn step(&mut self, comm: &Comm) -> Result<()>;
    /// Fails unless the first repetition delivered what the case's definition says.
    fn check(&mut self) -> Result<(), String>;
}

pub fn slowest(times: &[f64]) -> f64 {
    times.iter().copied().fold(0.0, f64::max)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Every rank's mean over `steps` repetitions, in microseconds. All ranks get the same, so all decide alike.
pub fn batch(comm: &Comm, steps: u32, mut step: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let mut times = vec![0.0; comm.size()];
    comm.barrier()?;
    let began = Instant::now();
    for _ in 0..steps {
        step()?;
    }
    times[comm.rank()] = began.elapsed().as_secs_f64() * 1e6 / f64::from(steps);
    comm.allreduce_in_place(&mut times, Max)?;
    Ok(times)
}

/// Each rank's microseconds for one repetition in the median batch. The rewrite of the send buffer is included.
pub fn measure(
    comm: &Comm,
    workload: &mut (impl Timed + ?Sized),
    budget: Duration,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let first = batch(comm, 1, || workload.step(comm))?;
    workload.check()?;
    if slowest(&first) > TOO_SLOW_USEC {
        return Ok(first);
    }
    let mut timed = |steps| batch(comm, steps, || workload.repeat(comm));
    let (budget_usec, mut steps) = (budget.as_secs_f64() * 1e6, 1);
    timed(1)?;
    while slowest(&timed(steps)?) * f64::from(steps) < budget_usec / 50.0 && steps < 1 << 30 {
        steps *= 2;
    }
    let (mut batches, mut spent) = (Vec::new(), 0.0);
    while batches.len() < MOST_BATCHES && (batches.len() < LEAST_BATCHES || spent < budget_usec) {
        let times = timed(steps)?;
        spent += slowest(&times) * f64::from(steps);
        batches.push(times);
    }
    batches.sort_by(|a, b| slowest(a).total_cmp(&slowest(b)));
    Ok(batches.swap_remove(batches.len() / 2))
}
