//! Splits a communicator by the hardware that its ranks share.

use selvedge::raw::{self, Resource};

use super::{info, splitting};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Result, ensure};
use crate::ffi::Ptr;
use crate::handles::Handle;
use crate::{hints, runtime};

const TYPE_KEY: &str = "mpi_hw_resource_type";
const NONE: i64 = -1;

/// From the largest, with hwloc's name and then those that MPICH and Open MPI also take. `None` is the node.
const LEVELS: [(Option<Resource>, &[&str]); 6] = [
    (None, &["Machine", "mpi_shared_memory", "node", "host"]),
    (Some(Resource::Package), &["Package", "socket"]),
    (Some(Resource::Numa), &["NUMANode", "numa"]),
    (Some(Resource::Cache), &["L3Cache", "l3", "l3ucache"]),
    (Some(Resource::Core), &["Core"]),
    (Some(Resource::Cpu), &["PU", "hwthread"]),
];

/// A number for the one such resource of the job that this rank is confined to, if it is.
fn color_at(level: usize) -> Result<i64> {
    let world = &runtime::get()?.world.all;
    let instance = LEVELS[level].0.map_or(Some(0), raw::own_resource);
    Ok(instance.map_or(NONE, |instance| (world.layout().node_of(world.rank()) as i64) << 32 | i64::from(instance)))
}

fn guided_color(kind: i32, hints: Handle) -> Result<i64> {
    if let Some(set) = hints::get(hints, "mpi_pset_name")?.filter(|_| kind == COMM_TYPE_RESOURCE_GUIDED) {
        return Ok(match &*set {
            "mpi://world" => 0,
            "mpi://self" => runtime::get()?.world.rank as i64,
            _ => NONE,
        });
    }
    let name = hints::get(hints, TYPE_KEY)?.unwrap_or_default();
    let is_named = |known: &&str| known.eq_ignore_ascii_case(name.trim_start_matches("hwloc://"));
    LEVELS.iter().position(|(_, names)| names.iter().any(is_named)).map_or(Ok(NONE), color_at)
}

/// This rank's color at each level that the split may use.
fn colors(kind: i32, hints: Handle) -> Result<Vec<i64>> {
    hints::check(hints)?;
    match kind {
        COMM_TYPE_SHARED => Ok(vec![color_at(0)?]),
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED => Ok(vec![guided_color(kind, hints)?]),
        COMM_TYPE_HW_UNGUIDED => (0..LEVELS.len()).map(color_at).collect(),
        _ => {
            ensure!(kind == UNDEFINED, ERR_ARG, "{kind} is none of the MPI_COMM_TYPE_ kinds");
            Ok(Vec::new())
        }
    }
}

pub fn comm_split_type(comm: Handle, kind: i32, key: i32, hints: Handle, made: Ptr<Handle>) -> Result {
    // A rank whose arguments are wrong still takes part, so that the others do not wait for it.
    let (comm, colors) = (Communicator::of(comm)?, colors(kind, hints));
    let mut own = [NONE; LEVELS.len() + 1];
    own.iter_mut().zip(colors.iter().flatten()).for_each(|(own, color)| *own = *color);
    own[LEVELS.len()] = key.into();
    let all = splitting::allgather(&comm, own)?;
    let divides = |&level: &usize| all.iter().any(|(_, theirs)| theirs[level] != all[0].1[level]);
    let level = if kind == COMM_TYPE_HW_UNGUIDED { (0..LEVELS.len()).find(divides) } else { Some(0) };
    let all = all.iter().map(|(rank, theirs)| (*rank, [theirs[level.unwrap_or(0)], theirs[LEVELS.len()]])).collect();
    made.set(splitting::split(&comm, level.map_or(NONE, |level| own[level]), all)?)?;
    if let (COMM_TYPE_HW_UNGUIDED, Some(level), Ok(hints)) = (kind, level, hints::INFOS.get(hints)) {
        hints::set(&mut hints.lock(), TYPE_KEY.into(), format!("hwloc://{}", LEVELS[level].1[0]).into());
    }
    colors.map(drop)
}

pub fn get_hw_resource_info(made: Ptr<Handle>) -> Result {
    let entry = |level: usize| Ok((format!("hwloc://{}", LEVELS[level].1[0]), (color_at(level)? != NONE).to_string()));
    made.set(info::of_pairs((0..LEVELS.len()).map(entry).collect::<Result<Vec<_>>>()?)?)
}
