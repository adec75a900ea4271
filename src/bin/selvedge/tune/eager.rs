//! Finds the size up to which a transport should send a message without asking first.

use std::error::Error;
use std::time::Duration;

use selvedge::{Comm, Job, Max, raw};
use selvedge_fabric::Transport;

use super::race::{CLEAR_GAIN, Entrant, race};
use crate::bench::case::Case;
use crate::bench::workload::{Buffers, Workload};

/// No limit below this is proposed: programs written for MPI often count on small sends not waiting.
const LEAST_BYTES: usize = 4 << 10;

/// Sets the limit at which an alltoall over `transport` is fastest, and returns it unless the default is as good.
pub fn tune(
    job: &Job,
    transport: Transport,
    buffers: Buffers,
    budget: Duration,
) -> Result<Option<usize>, Box<dyn Error>> {
    let world = job.world();
    let core = raw::core(world);
    let set = |len_bytes| raw::core(world).replace_eager_limit(transport, len_bytes).unwrap_or(0);
    // A rank that is alone on its node has no shared-memory transport, but takes part in every decision.
    let mut limits = [set(usize::MAX), set(usize::MAX)];
    world.allreduce_in_place(&mut limits, Max)?;
    let [usual, largest] = limits;
    let comm = match transport {
        Transport::Shm => Some(world.split_by_node()),
        Transport::Network => world.split(Some(if core.settings().shm { job.local_rank() } else { 0 }), 0)?,
    };
    let Some(comm) = comm else { return Ok(None) };
    let mut sizes: Vec<usize> = (0..8).map(|power| LEAST_BYTES << power).filter(|&size| size <= largest).collect();
    sizes.extend([usual, largest].into_iter().filter(|&size| size > LEAST_BYTES));
    sizes.sort_unstable();
    sizes.dedup();
    // The largest is often a few bytes more than a power of two.
    sizes.dedup_by(|larger, smaller| *larger < *smaller * 5 / 4 && *larger != usual);
    // For each limit, the logarithm of the time over all the sizes, relative to that of the least.
    let mut totals = vec![(LEAST_BYTES, 0.0)];
    for &size in sizes.iter().skip(1) {
        let times = time_both_ways(world, &comm, transport, size, buffers, budget)?;
        totals.push((size, totals[totals.len() - 1].1 + (times[1] / times[0]).ln()));
    }
    let standing = totals.iter().rposition(|&(size, _)| size <= usual).unwrap_or(0);
    // Each step away from the default must pay for itself.
    let merit = |at: usize| totals[at].1 - at.abs_diff(standing) as f64 * CLEAR_GAIN.ln();
    let best = (0..totals.len()).min_by(|&a, &b| merit(a).total_cmp(&merit(b))).filter(|&best| best != standing);
    let limit = best.map(|best| totals[best].0);
    set(limit.unwrap_or(usual));
    Ok(limit)
}

/// The times of an alltoall on `comm` whose messages are announced, and of one whose messages are eager.
fn time_both_ways(
    world: &Comm,
    comm: &Comm,
    transport: Transport,
    size: usize,
    buffers: Buffers,
    budget: Duration,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let mut workload = Workload::new(comm, Case::Alltoall, size, buffers)?;
    let mut entrant = |limit: usize| {
        let name = format!("an eager limit of {limit}");
        let entrant =
            Entrant { name, comm: comm.with_algorithms("alltoall=direct")?, eager_limit: Some((transport, limit)) };
        entrant.check(world, &mut workload).map(|()| entrant)
    };
    let entrants = [&entrant(size - 1)?, &entrant(size)?];
    Ok(race(world, &mut workload, &entrants, budget)?)
}
