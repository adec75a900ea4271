//! The collectives that reduce, and the program's own operations.

use selvedge::raw::{Call, Shares};

use crate::collective::{Collective, Fold, SAME_BUFFERS, Style, Transfer, collective};
use crate::constants::*;
use crate::datatype::{Buffer, Memory};
use crate::error::{Result, ensure};
use crate::ffi::{Address, Numbers, Ptr, natural};
use crate::handles::Handle;
use crate::operation::{self, OPERATIONS, OwnOperation, Reducer};

/// A vector of `count` items, and room for `kept` of the result. In place, that room holds the vector.
#[inline(always)]
fn transfer(reducer: &Reducer, send: Address, count: usize, recv: Address, kept: usize) -> Result<Transfer> {
    Ok(match send {
        IN_PLACE => Transfer::maybe_in_place(None, reducer.memory(recv, count)?),
        _ => Transfer::new(reducer.memory(send, count)?, reducer.memory(recv, kept)?),
    })
}

/// Each rank gets `kept` items, from `first` on, of the reduction of the remote group's vectors.
#[inline(never)]
fn between_groups(
    call: &mut Collective,
    reducer: &Reducer,
    (send, count): (Address, usize),
    (recv, first, kept): (Address, usize, usize),
) -> Result {
    let fold = Fold::new(reducer, count, first, reducer.memory(recv, kept)?);
    call.reduce_between_groups(reducer.memory(send, count)?, 0..call.comm.peers.len(), Some(fold))
}

#[inline(always)]
pub fn allreduce(send: Address, (recv, count, datatype): Buffer, op: Handle, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        let (count, reducer) = (natural(count)?, Reducer::new(op, datatype)?);
        if call.comm.is_inter() {
            return between_groups(call, &reducer, (send, count), (recv, 0, count));
        }
        let described = Call::Allreduce {
            count: reducer.elements(count),
            reduction: reducer.reduction.traits(),
            in_place: send == IN_PLACE,
        };
        call.run_apart(&described, Some(&reducer.reduction), transfer(&reducer, send, count, recv, count)?)
    })
}

pub fn reduce(
    send: Address,
    (recv, count, datatype): Buffer,
    op: Handle,
    root: i32,
    comm: Handle,
    style: Style,
) -> Result {
    collective!(comm, style, |call| {
        if call.comm.is_inter() && root == PROC_NULL {
            return call.reduce_between_groups(Memory::NONE, 0..0, None);
        }
        let (count, reducer) = (natural(count)?, Reducer::new(op, datatype)?);
        if call.comm.is_inter() && root == ROOT {
            let fold = Fold::new(&reducer, count, 0, reducer.memory(recv, count)?);
            return call.reduce_between_groups(Memory::NONE, 0..0, Some(fold));
        }
        let (root, is_root) = call.root(root)?;
        if call.comm.is_inter() {
            return call.reduce_between_groups(reducer.memory(send, count)?, root..root + 1, None);
        }
        let transfer = match is_root {
            true => transfer(&reducer, send, count, recv, count)?,
            false => Transfer::new(reducer.memory(send, count)?, Memory::NONE),
        };
        let (count, in_place) = (reducer.elements(count), is_root && send == IN_PLACE);
        call.run_apart(
            &Call::Reduce { count, root, reduction: reducer.reduction.traits(), in_place },
            Some(&reducer.reduction),
            transfer,
        )
    })
}

/// This rank keeps `kept` items, from `first` on, of vectors of `count`.
#[inline(always)]
fn scatter_shares(
    call: &mut Collective,
    reducer: &Reducer,
    shares: Shares,
    (send, count): (Address, usize),
    (recv, first, kept): (Address, usize, usize),
) -> Result {
    if call.comm.is_inter() {
        return between_groups(call, reducer, (send, count), (recv, first, kept));
    }
    let described = Call::ReduceScatter { shares, reduction: reducer.reduction.traits(), in_place: false };
    // The core's form in place would use the rest of the vector as scratch, which programs expect to find unchanged.
    let vector = reducer.memory(if send == IN_PLACE { recv } else { send }, count)?;
    ensure!(send != recv || kept == 0, ERR_BUFFER, "{SAME_BUFFERS}");
    call.run(&described, Some(&reducer.reduction), Transfer::new(vector, reducer.memory(recv, kept)?))
}

#[inline(always)]
pub fn reduce_scatter(
    send: Address,
    recv: Address,
    counts: Numbers,
    datatype: Handle,
    op: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective!(comm, style, |call| {
        let (comm, reducer) = (call.comm, Reducer::new(op, datatype)?);
        let (shares, mut total, mut own) = (&mut *comm.shares.lock(), 0usize, (recv, 0, 0));
        shares.resize(comm.local.len(), 0);
        for (rank, share) in shares.iter_mut().enumerate() {
            let count = natural(counts.get(rank)?)?;
            own = if rank == comm.rank { (recv, total, count) } else { own };
            (total, *share) = (total.saturating_add(count), reducer.elements(count));
        }
        scatter_shares(call, &reducer, Shares::Uneven(shares), (send, total), own)
    })
}

#[inline(always)]
pub fn reduce_scatter_block(
    send: Address,
    (recv, count, datatype): Buffer,
    op: Handle,
    comm: Handle,
    style: Style,
) -> Result {
    collective!(comm, style, |call| {
        let (count, reducer) = (natural(count)?, Reducer::new(op, datatype)?);
        let (total, first) = (count.saturating_mul(call.comm.local.len()), count.saturating_mul(call.comm.rank));
        scatter_shares(call, &reducer, Shares::Equal(reducer.elements(count)), (send, total), (recv, first, count))
    })
}

fn prefix(
    send: Address,
    (recv, count, datatype): Buffer,
    op: Handle,
    inclusive: bool,
    call: &mut Collective,
) -> Result {
    call.comm.require_inter(false)?;
    let (count, reducer) = (natural(count)?, Reducer::new(op, datatype)?);
    let (reduction, in_place) = (reducer.reduction.traits(), send == IN_PLACE);
    let transfer = match !inclusive && call.comm.rank == 0 && !in_place {
        // This rank gets no result, and need have no buffer for one.
        true => Transfer::only_read(reducer.memory(send, count)?),
        false => transfer(&reducer, send, count, recv, count)?,
    };
    ensure!(send != recv || count == 0, ERR_BUFFER, "{SAME_BUFFERS}");
    call.run(
        &Call::Scan { count: reducer.elements(count), reduction, inclusive, in_place },
        Some(&reducer.reduction),
        transfer,
    )
}

pub fn scan(send: Address, recv: Buffer, op: Handle, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| prefix(send, recv, op, true, call))
}

pub fn exscan(send: Address, recv: Buffer, op: Handle, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| prefix(send, recv, op, false, call))
}

pub fn reduce_local(left: Address, (right, count, datatype): Buffer, op: Handle) -> Result {
    let (count, reducer) = (natural(count)?, Reducer::local(op, datatype)?);
    let (left, right) = (reducer.memory(left, count)?, reducer.memory(right, count)?);
    ensure!(!left.overlaps(&right), ERR_BUFFER, "the two buffers are the same, or overlap");
    left.pack();
    right.pack();
    if right.len > 0 {
        operation::apply(&reducer.reduction, left.start, right.start, right.len);
    }
    right.unpack(right.len);
    Ok(())
}

fn create(function: Address, commutative: i32, large: bool, made: Ptr<Handle>) -> Result {
    ensure!(function.0 != 0, ERR_ARG, "the operation's function is null");
    made.set(OPERATIONS.insert(OwnOperation { function, commutative: commutative != 0, large, local: false })?)
}

pub fn op_create(function: Address, commutative: i32, made: Ptr<Handle>) -> Result {
    create(function, commutative, false, made)
}

pub fn op_create_c(function: Address, commutative: i32, made: Ptr<Handle>) -> Result {
    create(function, commutative, true, made)
}

pub fn op_commutative(op: Handle, flag: Ptr<i32>) -> Result {
    flag.set(operation::predefined(op).is_some() || !matches!(op, REPLACE | NO_OP) && OPERATIONS.get(op)?.commutative)
}

pub fn op_free(op: Ptr<Handle>) -> Result {
    OPERATIONS.remove(op.get()?)?;
    op.set(OP_NULL)
}
