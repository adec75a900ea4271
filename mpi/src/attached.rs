//! The room that a program has attached for buffered sends.

use parking_lot::Mutex;

use crate::communicator::Communicator;
use crate::constants::{BUFFER_AUTOMATIC, ERR_BUFFER};
use crate::error::{Result, ensure};
use crate::ffi::Address;

pub type Attached = Mutex<Option<(Address, i64)>>;

pub static OF_PROCESS: Attached = Mutex::new(None);

pub fn check_room(comm: &Communicator, len: usize) -> Result {
    let (start, size) = comm.buffer.lock().or_else(|| *OF_PROCESS.lock()).unwrap_or((Address(0), 0));
    let fits = start == BUFFER_AUTOMATIC || len as i64 <= size;
    ensure!(fits, ERR_BUFFER, "a buffered send of {len} bytes does not fit the {size} attached; see MPI_Buffer_attach");
    Ok(())
}
