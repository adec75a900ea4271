//! Starting and ending, and questions about the library, the machine and the time.

use nix::time::{ClockId, clock_getres, clock_gettime};
use selvedge::raw;

use super::info;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Ptr, Text};
use crate::handles::Handle;
use crate::runtime;

pub fn init(_: Ptr<i32>, _: Ptr<Ptr<Text>>) -> Result {
    runtime::start(THREAD_SINGLE)
}

/// Every level costs the same, so the program gets the one that it asks for.
pub fn init_thread(_: Ptr<i32>, _: Ptr<Ptr<Text>>, level: i32, provided: Ptr<i32>) -> Result {
    let known = matches!(level, THREAD_SINGLE | THREAD_FUNNELED | THREAD_SERIALIZED | THREAD_MULTIPLE);
    ensure!(known, ERR_ARG, "{level} is none of the MPI_THREAD_ levels; pass one by its name");
    provided.set(level)?;
    runtime::start(level)
}

pub fn finalize() -> Result {
    let runtime = runtime::get()?;
    runtime.alone.attributes.clear(COMM_SELF)?;
    runtime.world.attributes.clear(COMM_WORLD)?;
    runtime::finish().map_err(|error| error.on(&crate::handles::Ref::Predefined(runtime.fallback())))
}

pub fn initialized(flag: Ptr<i32>) -> Result {
    flag.set(runtime::has_started())
}

pub fn finalized(flag: Ptr<i32>) -> Result {
    flag.set(runtime::has_started() && runtime::get().is_err())
}

pub fn abort(_: Handle, code: i32) -> Result {
    runtime::abort(code)
}

pub fn query_thread(level: Ptr<i32>) -> Result {
    level.set(runtime::get()?.thread_level)
}

pub fn is_thread_main(flag: Ptr<i32>) -> Result {
    flag.set(runtime::get()?.main_thread == nix::unistd::gettid())
}

pub fn get_version(version: Ptr<i32>, subversion: Ptr<i32>) -> Result {
    version.set(VERSION).and(subversion.set(SUBVERSION))
}

pub fn abi_get_version(version: Ptr<i32>, subversion: Ptr<i32>) -> Result {
    version.set(ABI_VERSION).and(subversion.set(ABI_SUBVERSION))
}

pub fn abi_get_info(made: Ptr<Handle>) -> Result {
    made.set(info::of_pairs(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, "8".into())))?)
}

pub fn get_library_version(text: Text, len: Ptr<i32>) -> Result {
    len.set(text.write(concat!("selvedge ", env!("CARGO_PKG_VERSION")), MAX_LIBRARY_VERSION_STRING)?)
}

/// The host's name, and the node's number if the ranks of a host are treated as several nodes.
pub fn get_processor_name(text: Text, len: Ptr<i32>) -> Result {
    let mut name = nix::unistd::gethostname().map_err(|cause| error!(ERR_OTHER, "the host has no name: {cause}"))?;
    let world = raw::core(&runtime::get()?.everyone);
    if world.layout().node_count() > 1 && std::env::var_os("SELVEDGE_NODES").is_some_and(|nodes| !nodes.is_empty()) {
        name.push(format!("-node{}", world.layout().node_of(world.rank())));
    }
    len.set(text.write(name.as_encoded_bytes(), MAX_PROCESSOR_NAME)?)
}

fn seconds(time: nix::Result<nix::sys::time::TimeSpec>) -> f64 {
    time.map_or(0.0, |time| time.tv_sec() as f64 + time.tv_nsec() as f64 * 1e-9)
}

pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::CLOCK_MONOTONIC))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::CLOCK_MONOTONIC))
}

/// The standard leaves its meaning to profilers, and has the library do nothing.
pub fn pcontrol(_: i32) -> Result {
    Ok(())
}

pub fn get_address(location: Address, address: Ptr<i64>) -> Result {
    address.set(location.0 as i64)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(address: i64, base: i64) -> i64 {
    address.wrapping_sub(base)
}
