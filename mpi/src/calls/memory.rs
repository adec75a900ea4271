//! `MPI_Alloc_mem`: memory that is registered and that the node's other ranks can map, where that is worth its price.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;

use parking_lot::Mutex;
use selvedge::raw::Region;

use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Ptr};
use crate::handles::Handle;
use crate::{hints, runtime};

/// A region takes system calls and whole pages, and saves nothing on a message that is sent eagerly.
const LEAST_REGION_BYTES: usize = 32 << 10;
/// Each is a mapping, of which a process may usually have 65,530.
const MOST_REGIONS: usize = 8192;
const PAGE_BYTES: usize = 4096;

static REGIONS: Mutex<BTreeMap<usize, Region>> = Mutex::new(BTreeMap::new());
static BLOCKS: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

pub fn alloc_mem(size: i64, hints: Handle, start: Ptr<Address>) -> Result {
    ensure!(size >= 0, ERR_ARG, "the size {size} is negative; check it for overflow");
    start.set(Address(0))?;
    let asked = hints::get(hints, "mpi_minimum_memory_alignment")?.and_then(|bytes| bytes.parse().ok());
    let align = asked.filter(|bytes: &usize| bytes.is_power_of_two()).unwrap_or(1).max(16);
    // Each allocation needs an address of its own.
    let (len, world) = (size.max(1) as usize, &runtime::get()?.world.all);
    if len >= LEAST_REGION_BYTES && align <= PAGE_BYTES && REGIONS.lock().len() < MOST_REGIONS {
        let region = world.allocate(len).map_err(|cause| error!(ERR_NO_MEM, "{cause}"))?;
        let address = Address::of(region.start());
        REGIONS.lock().insert(address.0, region);
        return start.set(address);
    }
    // SAFETY: the size is not zero.
    let block = Layout::from_size_align(len, align).ok().map(|layout| (unsafe { alloc::alloc(layout) }, layout));
    let (block, layout) = block
        .filter(|(block, _)| !block.is_null())
        .ok_or_else(|| error!(ERR_NO_MEM, "cannot allocate {len} bytes; use less memory, or raise its limit"))?;
    BLOCKS.lock().insert(Address::of(block).0, layout);
    start.set(Address::of(block))
}

pub fn free_mem(start: Address) -> Result {
    if let Some(layout) = BLOCKS.lock().remove(&start.0) {
        // SAFETY: it was allocated with this layout, and was in the table once.
        unsafe { alloc::dealloc(start.pointer(), layout) };
        return Ok(());
    }
    let region = REGIONS.lock().remove(&start.0);
    ensure!(
        region.is_some() || start.0 == 0,
        ERR_BASE,
        "{:#x} is not from MPI_Alloc_mem, or was freed before",
        start.0
    );
    Ok(())
}
