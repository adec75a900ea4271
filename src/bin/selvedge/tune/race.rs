//! Times several ways to run one workload against each other.
//!
//! They take turns in short batches, and each is compared with the first in the same round, so that whatever else
//! slows the machine slows them alike.

use std::error::Error;
use std::time::Duration;

use selvedge::{Comm, Result, raw};
use selvedge_fabric::Transport;

use crate::bench::measure::{batch, median, slowest};
use crate::bench::workload::Workload;

/// A gain counts if it leaves less than this of the time. Less is within the noise.
pub const CLEAR_GAIN: f64 = 0.94;
/// The rounds that a budget is divided into, and the fewest that are run however slow they are.
const ROUNDS: usize = 16;
const LEAST_ROUNDS: usize = 5;
/// One that has been this many times slower than the round's best, in each of three rounds, is not run again.
const HOPELESS: f64 = 1.4;

/// One way to run the workload.
pub struct Entrant {
    pub name: String,
    pub comm: Comm,
    pub eager_limit: Option<(Transport, usize)>,
}

impl Entrant {
    /// The slowest rank's microseconds for each of `steps` repetitions.
    fn time(&self, world: &Comm, steps: u32, mut step: impl FnMut(&Comm) -> Result<()>) -> Result<f64> {
        if let Some((transport, len_bytes)) = self.eager_limit {
            raw::core(world).replace_eager_limit(transport, len_bytes);
        }
        Ok(slowest(&batch(world, steps, || step(&self.comm))?))
    }

    /// Runs one repetition, and checks its data.
    pub fn check(&self, world: &Comm, workload: &mut Workload) -> Result<(), Box<dyn Error>> {
        workload.reset();
        self.time(world, 1, |comm| workload.step(comm))?;
        Ok(workload.check().map_err(|problem| format!("{problem}, with {}", self.name))?)
    }
}

/// Each entrant's microseconds for one repetition. All ranks of `world` get the same.
pub fn race(world: &Comm, workload: &mut Workload, entrants: &[&Entrant], budget: Duration) -> Result<Vec<f64>> {
    let mut time = |entrant: &Entrant, steps| {
        entrant.time(world, steps, |comm| {
            workload.rewrite();
            workload.step(comm)
        })
    };
    let (budget_usec, mut steps) = (budget.as_secs_f64() * 1e6, 1);
    let batch_usec = budget_usec / (ROUNDS * entrants.len()) as f64;
    while time(entrants[0], steps)? * f64::from(steps) < batch_usec / 2.0 && steps < 1 << 30 {
        steps *= 2;
    }
    let mut times = vec![Vec::new(); entrants.len()];
    let (mut running, mut shuffler): (Vec<usize>, _) = ((0..entrants.len()).collect(), fastrand::Rng::with_seed(1));
    let (mut spent, mut bests) = (0.0, Vec::new());
    while bests.len() < LEAST_ROUNDS || spent < budget_usec && bests.len() < 4 * ROUNDS && running.len() > 1 {
        shuffler.shuffle(&mut running);
        let mut best = f64::INFINITY;
        for &entrant in &running {
            let usec = time(entrants[entrant], steps)?;
            times[entrant].push(usec);
            best = best.min(usec);
        }
        // A disturbed batch does not use up the budget.
        spent += best * f64::from(steps) * running.len() as f64;
        bests.push(best);
        if bests.len() == 3 {
            running.retain(|&entrant| {
                entrant == 0 || times[entrant].iter().zip(&bests).any(|(own, best)| *own < best * HOPELESS)
            });
        }
    }
    let first = median(times[0].clone());
    Ok(times.iter().map(|own| first * relative(own, &times[0])).collect())
}

/// How many times as long `own` takes as `first`, by the quicker half of their rounds: the others were disturbed.
fn relative(own: &[f64], first: &[f64]) -> f64 {
    let mut rounds: Vec<(f64, f64)> = own.iter().zip(first).map(|(own, first)| (own * first, own / first)).collect();
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let quicker = rounds.len().div_ceil(2) | 1;
    median(rounds.into_iter().take(if own.len() > 3 { quicker } else { 1 }).map(|(_, ratio)| ratio).collect())
}

#[test]
fn neither_a_disturbed_batch_nor_a_slow_spell_changes_a_comparison() {
    assert_eq!(relative(&[2.0, 90.0, 6.0, 70.0, 2.0, 80.0, 6.0], &[1.0, 1.0, 3.0, 1.0, 1.0, 3.0, 50.0]), 2.0);
    assert_eq!(relative(&[60.0, 2.0, 70.0], &[1.0; 9]), 2.0);
}
