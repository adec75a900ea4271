//! Broadcast, gather and scatter. Only the root's arguments for its many blocks are looked at.

use selvedge::raw::Call;

use super::exchanges::own_blocks;
use crate::collective::{Collective, Spread, Style, Transfer, collective};
use crate::constants::*;
use crate::datatype::{Buffer, Memory};
use crate::error::Result;
use crate::handles::Handle;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToRoot,
    FromRoot,
}

impl Direction {
    /// The root's side and the single block's, as (send, receive).
    fn order<T>(self, of_root: T, single: T) -> (T, T) {
        if self == Self::FromRoot { (of_root, single) } else { (single, of_root) }
    }
}

fn between_groups(call: &mut Collective, direction: Direction, root: i32, single: Buffer, many: Spread) -> Result {
    let (send, recv) = match root {
        PROC_NULL => (Spread::Nothing, Spread::Nothing),
        ROOT => direction.order(many, Spread::Nothing),
        _ => direction.order(Spread::Nothing, Spread::Only(call.root(root)?.0, single)),
    };
    call.exchange_between_groups(send, recv)
}

/// A gather or a scatter.
fn rooted(call: &mut Collective, direction: Direction, root: i32, single: Buffer, many: Spread) -> Result {
    if call.comm.is_inter() {
        return between_groups(call, direction, root, single, many);
    }
    let (root, is_root) = call.root(root)?;
    let (lists, _) = &mut *call.comm.lists.lock();
    let (own, all, bytes) = if is_root {
        let (all, bytes) = match many {
            Spread::Row(block) => Memory::row(block, call.comm.peers.len())?,
            _ => (lists.fill(call.peers(), many, false)?, lists.len_of(root)),
        };
        (own_blocks(single, 1, bytes)?, all, bytes)
    } else {
        Memory::row(single, 1).map(|(own, bytes)| (Some(own), Memory::NONE, bytes))?
    };
    let (in_place, blocks) = (own.is_none(), is_root.then(|| lists.blocks()));
    let described = match (direction, matches!(many, Spread::Row(_))) {
        (Direction::ToRoot, true) => Call::Gather { block_bytes: bytes, root, in_place },
        (Direction::ToRoot, false) => Call::Gatherv { bytes, recv: blocks, root, in_place },
        (Direction::FromRoot, true) => Call::Scatter { block_bytes: bytes, root, in_place },
        (Direction::FromRoot, false) => Call::Scatterv { bytes, send: blocks, root, in_place },
    };
    let transfer = match direction {
        Direction::ToRoot => Transfer::maybe_in_place(own, all),
        Direction::FromRoot => Transfer::new(all, own.unwrap_or(Memory::NONE)),
    };
    call.run(&described, None, transfer)
}

#[inline(always)]
pub fn bcast(buffer: Buffer, root: i32, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        if call.comm.is_inter() {
            return between_groups(call, Direction::FromRoot, root, buffer, Spread::Same(buffer));
        }
        let ((root, is_root), memory) = (call.root(root)?, Memory::new(buffer)?);
        let described = Call::Broadcast { bytes: memory.len, root };
        call.run(
            &described,
            None,
            if is_root { Transfer::only_read(memory) } else { Transfer::new(Memory::NONE, memory) },
        )
    })
}

pub fn gather(send: Buffer, recv: Buffer, root: i32, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| rooted(call, Direction::ToRoot, root, send, Spread::Row(recv)))
}

pub fn gatherv(send: Buffer, recv: Spread, root: i32, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| rooted(call, Direction::ToRoot, root, send, recv))
}

pub fn scatter(send: Buffer, recv: Buffer, root: i32, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| rooted(call, Direction::FromRoot, root, recv, Spread::Row(send)))
}

pub fn scatterv(send: Spread, recv: Buffer, root: i32, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| rooted(call, Direction::FromRoot, root, recv, send))
}
