//! Memory that is registered, and that the node's other ranks can map.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use selvedge::raw::Region;

use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Ptr};
use crate::handles::Handle;
use crate::runtime;

static REGIONS: Mutex<BTreeMap<usize, Region>> = Mutex::new(BTreeMap::new());

pub fn alloc_mem(size: i64, hints: Handle, start: Ptr<Address>) -> Result {
    ensure!(size >= 0, ERR_ARG, "the size {size} is negative; check it for overflow");
    crate::hints::check(hints)?;
    // Each allocation needs an address of its own.
    let region = runtime::get()?.world.all.allocate(size.max(1) as usize);
    let region = region.map_err(|cause| error!(ERR_NO_MEM, "{cause}"))?;
    let address = Address::of(region.start());
    start.set(address)?;
    REGIONS.lock().insert(address.0, region);
    Ok(())
}

pub fn free_mem(start: Address) -> Result {
    let region = REGIONS.lock().remove(&start.0);
    ensure!(
        region.is_some() || start.0 == 0,
        ERR_BASE,
        "{:#x} is not from MPI_Alloc_mem, or was freed before",
        start.0
    );
    Ok(())
}
