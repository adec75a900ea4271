//! The buffers that a program attaches for buffered sends.
//!
//! Messages are copied to memory of the library's own, so an attached buffer only bounds the length of each, and is
//! always free to be flushed or detached.

use crate::attached::{Attached, OF_PROCESS};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Numbers, Ptr};
use crate::handles::Handle;
use crate::{request, runtime};

fn attach(attached: &Attached, start: Address, size: i64) -> Result {
    let size = if start == BUFFER_AUTOMATIC { 0 } else { size };
    ensure!(size >= 0, ERR_ARG, "the size {size} is negative; check it for overflow");
    let mut attached = attached.lock();
    ensure!(attached.is_none(), ERR_BUFFER, "a buffer is attached already; detach it first");
    *attached = Some((start, size));
    Ok(())
}

fn detach(attached: &Attached, start: Ptr<Address>, size: Numbers) -> Result {
    let buffer = attached.lock().take().ok_or_else(|| error!(ERR_BUFFER, "no buffer is attached"))?;
    start.set(buffer.0).and(size.set(buffer.1))
}

pub fn buffer_attach(start: Address, size: i64) -> Result {
    attach(&OF_PROCESS, start, size)
}

pub fn buffer_detach(start: Ptr<Address>, size: Numbers) -> Result {
    detach(&OF_PROCESS, start, size)
}

pub fn buffer_flush() -> Result {
    runtime::get().map(drop)
}

pub fn buffer_iflush(request: Ptr<Handle>) -> Result {
    request.set(request::ALREADY_DONE)
}

pub fn comm_attach_buffer(comm: Handle, start: Address, size: i64) -> Result {
    attach(&Communicator::of(comm)?.buffer, start, size)
}

pub fn comm_detach_buffer(comm: Handle, start: Ptr<Address>, size: Numbers) -> Result {
    detach(&Communicator::of(comm)?.buffer, start, size)
}

pub fn comm_flush_buffer(comm: Handle) -> Result {
    Communicator::of(comm).map(drop)
}

pub fn comm_iflush_buffer(comm: Handle, request: Ptr<Handle>) -> Result {
    comm_flush_buffer(comm).and_then(|()| buffer_iflush(request))
}
