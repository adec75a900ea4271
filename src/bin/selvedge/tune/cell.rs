//! Measures one collective at one size: the automatic choice beside each algorithm that fits.

use std::error::Error;
use std::time::Duration;

use selvedge::{Comm, raw};
use selvedge_coll::schedule::{Builder, Schedule};
use selvedge_coll::select::{Collective, plan};

use super::race::{CLEAR_GAIN, Entrant, race};
use crate::bench::case::Case;
use crate::bench::workload::{Buffers, Workload};
use crate::typical::Typical;

/// The radixes and throttles that are tried beside each algorithm's own, on more ranks than that.
const PARAMETERS: [usize; 3] = [2, 4, 16];

pub struct Cell {
    pub case: Case,
    pub collective: Collective,
    pub size: usize,
    /// The algorithm that a call uses if none is forced.
    pub automatic: &'static str,
    pub automatic_usec: f64,
    /// Each forced algorithm, and its time as a multiple of the automatic choice's.
    pub forced: Vec<(String, f64)>,
}

impl Cell {
    pub fn measure(
        world: &Comm,
        (case, collective): (Case, Collective),
        size: usize,
        buffers: Buffers,
        budget: Duration,
    ) -> Result<Self, Box<dyn Error>> {
        let typical =
            Typical { collective, size, in_place: false, reproducible: false, bounded: case == Case::AlltoallvBounded };
        let chosen = |comm: &Comm| {
            let core = raw::core(comm);
            typical.with_calls(world.size(), |calls| {
                plan(&calls[0], 0, core.layout(), core.settings(), &mut Builder::default(), &mut Schedule::default())
            })
        };
        let automatic = chosen(world)?.name;
        let mut entrants = vec![Entrant { name: automatic.into(), comm: world.duplicate(), eager_limit: None }];
        for algorithm in collective.algorithms() {
            let varied = PARAMETERS.iter().filter(|&&parameter| parameter < world.size());
            for name in
                [algorithm.to_owned()].into_iter().chain(varied.map(|parameter| format!("{algorithm}:{parameter}")))
            {
                // Most algorithms take no parameter, and some do not fit the call.
                let fit =
                    world.with_algorithms(&format!("{collective}={name}")).ok().filter(|comm| chosen(comm).is_ok());
                entrants.extend(fit.map(|comm| Entrant { name, comm, eager_limit: None }));
            }
        }
        let mut workload = Workload::new(world, case, size, buffers)?;
        entrants.iter().try_for_each(|entrant| entrant.check(world, &mut workload))?;
        let times = race(world, &mut workload, &entrants.iter().collect::<Vec<_>>(), budget)?;
        let forced = entrants.iter().zip(&times).skip(1).map(|(entrant, usec)| (entrant.name.clone(), usec / times[0]));
        let mut cell = Self { case, collective, size, automatic, automatic_usec: times[0], forced: forced.collect() };
        // The best of many noisy figures flatters, so a winner has to win again, alone.
        let mut confirmed = Vec::new();
        while let Some(winner) = cell.clear_winner().filter(|winner| !confirmed.contains(winner)) {
            let times = race(world, &mut workload, &[&entrants[0], &entrants[1 + winner]], budget / 2)?;
            cell.forced[winner].1 = times[1] / times[0];
            confirmed.push(winner);
        }
        Ok(cell)
    }

    /// The position of the fastest forced algorithm.
    pub fn fastest(&self) -> usize {
        (0..self.forced.len()).min_by(|&a, &b| self.forced[a].1.total_cmp(&self.forced[b].1)).unwrap_or(0)
    }

    /// The same, if it clearly beats the automatic choice.
    pub fn clear_winner(&self) -> Option<usize> {
        Some(self.fastest()).filter(|&fastest| self.forced[fastest].1 < CLEAR_GAIN)
    }

    /// How many times as long as the fastest forced algorithm the automatic choice takes.
    pub fn lag(&self) -> f64 {
        self.forced[self.fastest()].1.recip()
    }
}
