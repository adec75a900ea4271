//! Placing a rank that is joining a job, whoever started it.

use std::env;

use crate::binding::threads_are_placed;
use crate::nic::Rails;
use crate::{Bind, CpuSet, Error, Machine, Placement, Policy};

/// Where a joining rank ended up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OwnPlacement {
    /// Its CPUs, NUMA node and fabric device.
    pub placement: Placement,
    /// Whether it must take turns on a CPU with other ranks, and so should not spin while it waits.
    pub oversubscribed: bool,
    /// Why it runs unbound against the policy, for the caller to print once.
    pub notice: Option<String>,
    /// Which devices go unused and why, for the caller to print once if the job runs on them.
    pub idle_rails: Option<String>,
}

/// Places this process, given the [`CpuSet::of_process`] of every rank on its machine, in the order of local ranks.
///
/// Ranks that their launcher bound, or that have bound threads of their own, stay where they are. Otherwise the ranks
/// divide the set that they share, and this binds every thread of the process. Fails only for a policy or a
/// rank that does not fit: if the machine cannot be discovered or the kernel refuses, the rank runs
/// unbound with a notice.
pub fn place_self(local_rank: usize, inherited: &[CpuSet], policy: &Policy) -> Result<OwnPlacement, Error> {
    let own = inherited.get(local_rank).ok_or(Error::NoSuchRank { rank: local_rank, ranks: inherited.len() })?;
    let unbound = |placement, cause: String| OwnPlacement {
        placement,
        oversubscribed: oversubscribed(own, inherited),
        idle_rails: None,
        notice: (policy.bind != Bind::None).then(|| format!("{cause}; ranks stay on the CPUs that they inherited")),
    };
    // Open MPI may bind several ranks to one package, which the sets alone would not show.
    let launcher_bound =
        inherited.iter().any(|cpus| cpus != own) || env::var_os("OMPI_MCA_orte_bound_at_launch").is_some();
    let discovered = Machine::discover_whole().and_then(|whole| Ok((whole.within_inherited(own)?, whole)));
    let (allowed, whole) = match discovered {
        Ok(machines) => machines,
        Err(error) => return Ok(unbound(Placement::unknown(own.clone()), error.to_string())),
    };
    let idle_rails = whole.idle_rails().filter(|_| Rails::from_env() == Rails::Unknown);
    let as_inherited = || whole.describe(inherited.to_vec()).swap_remove(local_rank);
    if launcher_bound || threads_are_placed() || policy.bind == Bind::None {
        return Ok(OwnPlacement {
            placement: as_inherited(),
            oversubscribed: oversubscribed(own, inherited),
            notice: None,
            idle_rails,
        });
    }
    let mut placements = allowed.place(inherited.len(), policy)?;
    let cpus: Vec<CpuSet> = placements.iter().map(|placement| placement.cpus.clone()).collect();
    let placement = placements.swap_remove(local_rank);
    Ok(match placement.binding().apply_to_process() {
        Ok(()) => {
            OwnPlacement { oversubscribed: oversubscribed(&placement.cpus, &cpus), placement, notice: None, idle_rails }
        }
        Err(error) => OwnPlacement {
            idle_rails,
            ..unbound(as_inherited(), format!("cannot bind to CPUs {}: {error}", placement.cpus))
        },
    })
}

/// Whether the ranks that can run on `own` outnumber the CPUs that they have between them.
fn oversubscribed(own: &CpuSet, ranks: &[CpuSet]) -> bool {
    let rivals: Vec<&CpuSet> = ranks.iter().filter(|cpus| cpus.intersects(own)).collect();
    rivals.len() > rivals.iter().flat_map(|cpus| cpus.iter()).collect::<CpuSet>().len()
}
