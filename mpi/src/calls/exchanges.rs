//! The collectives in which all ranks play the same part, and nothing is reduced.

use selvedge::raw::Call;

use crate::collective::{Collective, Spread, Style, Transfer, collective};
use crate::constants::*;
use crate::datatype::{Contiguous, Data, Memory};
use crate::error::{Result, ensure};
use crate::ffi::{Address, Numbers, Ptr};
use crate::handles::Handle;

/// `blocks` in a row of this rank's own data, each of which the other side of the call makes `expected` bytes.
/// `None` for `MPI_IN_PLACE`.
#[inline(always)]
pub fn own_blocks(
    (start, count, datatype): (Address, i64, Handle),
    blocks: usize,
    expected: usize,
) -> Result<Option<Memory>> {
    if start == IN_PLACE {
        return Ok(None);
    }
    let block = Data::new(start, count, datatype)?;
    let len = block.len;
    ensure!(
        len == expected,
        ERR_TRUNCATE,
        "a block has {len} bytes on one side of the call and {expected} on the other; make the counts and types agree"
    );
    Memory::of(block.times(blocks)?).map(Some)
}

#[inline(always)]
pub fn barrier(comm: Handle, style: Style) -> Result {
    collective(
        comm,
        style,
        #[inline(always)]
        |call| {
            if call.is_plain() {
                return call.run_plainly(&Call::Barrier, None, Contiguous::NONE, Contiguous::NONE);
            }
            call.run(&Call::Barrier, None, Transfer::new(Memory::NONE, Memory::NONE))
        },
    )
}

#[inline]
pub fn alltoall(
    send: Address,
    send_count: i64,
    send_type: Handle,
    recv: Address,
    recv_count: i64,
    recv_type: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective(comm, style, |call| {
        let ranks = call.comm.peers.len();
        if call.is_plain()
            && let Some(sent) = Contiguous::new(send, send_count, send_type).filter(|_| send != recv)
            && let Some(block) = Contiguous::new(recv, recv_count, recv_type).filter(|block| block.len == sent.len)
        {
            let described = Call::Alltoall { block_bytes: block.len, in_place: false };
            return call.run_plainly(&described, None, sent.times(ranks), block.times(ranks));
        }
        let block = Data::new(recv, recv_count, recv_type)?;
        if call.comm.is_inter() {
            return call.exchange(&Spread::Row(Data::new(send, send_count, send_type)?), &Spread::Row(block));
        }
        let sent = own_blocks((send, send_count, send_type), ranks, block.len)?;
        let described = Call::Alltoall { block_bytes: block.len, in_place: sent.is_none() };
        call.run_apart(&described, None, Transfer::maybe_in_place(sent, Memory::of(block.times(ranks)?)?))
    })
}

#[inline(always)]
pub fn alltoallv(
    send: Address,
    send_counts: Numbers,
    send_starts: Numbers,
    send_type: Handle,
    recv: Address,
    recv_counts: Numbers,
    recv_starts: Numbers,
    recv_type: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective(
        comm,
        style,
        #[inline(always)]
        |call| {
            if call.is_plain() {
                let (sent, received) = &mut *call.comm.lists.lock();
                if let Some(recv) = received.fill_plainly(call, (recv, recv_counts, recv_starts, recv_type)) {
                    if send == IN_PLACE {
                        let described = Call::AlltoallvInPlace { blocks: received.blocks() };
                        return call.run_plainly(&described, None, recv.times(0), recv);
                    }
                    if let Some(send) = sent.fill_plainly(call, (send, send_counts, send_starts, send_type)) {
                        let described =
                            Call::Alltoallv { send: sent.blocks(), recv: received.blocks(), largest_block_bytes: None };
                        return call.run_plainly(&described, None, send, recv);
                    }
                }
            }
            exchange_varying(
                call,
                (send, send_counts, send_starts, send_type),
                (recv, recv_counts, recv_starts, recv_type),
            )
        },
    )
}

/// A buffer, its counts and displacements, and their datatype.
type Varying = (Address, Numbers, Numbers, Handle);

#[inline(never)]
fn exchange_varying(call: &mut Collective, send: Varying, recv: Varying) -> Result {
    let spread = |(start, counts, starts, datatype): Varying| Spread::varying(start, counts, starts, datatype);
    let recv = spread(recv)?;
    if send.0 == IN_PLACE { call.exchange_in_place(&recv) } else { call.exchange(&spread(send)?, &recv) }
}

pub fn alltoallw(
    send: Address,
    send_counts: Numbers,
    send_starts: Numbers,
    send_types: Ptr<Handle>,
    recv: Address,
    recv_counts: Numbers,
    recv_starts: Numbers,
    recv_types: Ptr<Handle>,
    comm: Handle,
    style: Style,
) -> Result {
    let recv = Spread::Mixed(recv, recv_counts, recv_starts, recv_types);
    collective(comm, style, |call| match send {
        IN_PLACE => call.exchange_in_place(&recv),
        _ => call.exchange(&Spread::Mixed(send, send_counts, send_starts, send_types), &recv),
    })
}

pub fn allgather(
    send: Address,
    send_count: i64,
    send_type: Handle,
    recv: Address,
    recv_count: i64,
    recv_type: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective(comm, style, |call| {
        let block = Data::new(recv, recv_count, recv_type)?;
        if call.comm.is_inter() {
            return call.exchange(&Spread::Same(Data::new(send, send_count, send_type)?), &Spread::Row(block));
        }
        let sent = own_blocks((send, send_count, send_type), 1, block.len)?;
        let described = Call::Allgather { block_bytes: block.len, in_place: sent.is_none() };
        call.run(&described, None, Transfer::maybe_in_place(sent, Memory::of(block.times(call.comm.peers.len())?)?))
    })
}

pub fn allgatherv(
    send: Address,
    send_count: i64,
    send_type: Handle,
    recv: Address,
    recv_counts: Numbers,
    recv_starts: Numbers,
    recv_type: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective(comm, style, |call| {
        let recv = Spread::varying(recv, recv_counts, recv_starts, recv_type)?;
        if call.comm.is_inter() {
            return call.exchange(&Spread::Same(Data::new(send, send_count, send_type)?), &recv);
        }
        let (lists, _) = &mut *call.comm.lists.lock();
        let received = lists.fill(call, &recv, false)?;
        let sent = own_blocks((send, send_count, send_type), 1, lists.len_of(call.comm.rank))?;
        let described = Call::Allgatherv { recv: lists.blocks(), in_place: sent.is_none() };
        call.run(&described, None, Transfer::maybe_in_place(sent, received))
    })
}
