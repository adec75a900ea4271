//! The collectives in which all ranks play the same part, and nothing is reduced.

use selvedge::raw::Call;

pub use self::alltoallv as alltoallw;
use crate::collective::{Spread, Style, Transfer, collective};
use crate::constants::*;
use crate::datatype::{Buffer, Memory};
use crate::error::{Result, error};
use crate::handles::Handle;

/// `blocks` in a row of this rank's own data, each of which the other side of the call makes `expected` bytes.
/// `None` for `MPI_IN_PLACE`.
#[inline(always)]
pub fn own_blocks(buffer: Buffer, blocks: usize, expected: usize) -> Result<Option<Memory>> {
    if buffer.0 == IN_PLACE {
        return Ok(None);
    }
    let (row, len) = Memory::row(buffer, blocks)?;
    let unequal = move || {
        let cause = format!("a block has {len} bytes on one side of the call and {expected} on the other");
        error!(ERR_TRUNCATE, "{cause}; make the counts and types agree")
    };
    if len == expected { Ok(Some(row)) } else { Err(unequal()) }
}

#[inline(always)]
pub fn barrier(comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| call.run(&Call::Barrier, None, Transfer::new(Memory::NONE, Memory::NONE)))
}

#[inline(always)]
pub fn alltoall(send: Buffer, recv: Buffer, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        if call.comm.is_inter() {
            return call.exchange_between_groups(Spread::Row(send), Spread::Row(recv));
        }
        let (received, block_bytes) = Memory::row(recv, call.comm.peers.len())?;
        let sent = own_blocks(send, call.comm.peers.len(), block_bytes)?;
        let described = Call::Alltoall { block_bytes, in_place: sent.is_none() };
        call.run_apart(&described, None, Transfer::maybe_in_place(sent, received))
    })
}

#[inline(always)]
pub fn alltoallv(send: Spread, recv: Spread, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| match send {
        Spread::Varying(IN_PLACE, ..) | Spread::Mixed(IN_PLACE, ..) => {
            call.comm.require_inter(false)?;
            call.exchange(None, recv)
        }
        _ => call.exchange(Some(send), recv),
    })
}

pub fn allgather(send: Buffer, recv: Buffer, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        if call.comm.is_inter() {
            return call.exchange_between_groups(Spread::Same(send), Spread::Row(recv));
        }
        let (received, block_bytes) = Memory::row(recv, call.comm.peers.len())?;
        let sent = own_blocks(send, 1, block_bytes)?;
        let described = Call::Allgather { block_bytes, in_place: sent.is_none() };
        call.run(&described, None, Transfer::maybe_in_place(sent, received))
    })
}

pub fn allgatherv(send: Buffer, recv: Spread, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        if call.comm.is_inter() {
            return call.exchange_between_groups(Spread::Same(send), recv);
        }
        let (lists, _) = &mut *call.comm.lists.lock();
        let received = lists.fill(call.peers(), recv, false)?;
        let sent = own_blocks(send, 1, lists.len_of(call.comm.rank))?;
        let described = Call::Allgatherv { recv: lists.blocks(), in_place: sent.is_none() };
        call.run(&described, None, Transfer::maybe_in_place(sent, received))
    })
}
