//! Tells the calling thread of each block of an alltoallv as it arrives.
//!
//! The step that fills a block is followed by one that raises a flag in scratch, so the executor needs no hook.

use std::ops::Range as Interval;

use selvedge_fabric::{RequestId, Worker};

use super::{Buffers, CommCore, ExecError};
use crate::call::Call;
use crate::schedule::{Buffer, Builder, Range, Step};
use crate::select::PlanError;

/// Waits for an operation if it is dropped, so that unwinding cannot free memory that is in flight.
struct InFlight<'a>(&'a Worker, RequestId);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let _ = self.0.lock().wait(self.1);
    }
}

/// Each peer's bytes of the receive buffer.
fn blocks_of(call: &Call, builder: &mut Builder, ranks: usize) -> Result<Vec<Interval<usize>>, PlanError> {
    let Call::Alltoallv { recv, .. } = call else {
        return Err(PlanError::Invalid("only an alltoallv reports its blocks"));
    };
    let table = builder.blocks(Buffer::Recv, recv, ranks)?;
    let bytes = |block: Range| match block.shape {
        None => Ok(if block.len == 0 { 0..0 } else { block.offset..block.offset + block.len }),
        Some(_) => Err(PlanError::Invalid("a block with gaps cannot be handed over; receive into contiguous blocks")),
    };
    (0..ranks).map(|peer| bytes(builder.block(table, peer))).collect()
}

/// Adds a step for each block that copies the raised flag, which follows the peers' own, to its peer's.
fn add_flags(builder: &mut Builder, rank: usize, ranks: usize) -> Result<(), PlanError> {
    let flags = builder.scratch(ranks + 1)?;
    assert_eq!(flags.offset, 0, "blocks that go straight need no scratch");
    for step in 0..builder.steps().len() {
        let peer = match builder.steps()[step] {
            Step::Recv { peer, .. } => peer,
            Step::Copy { .. } => rank,
            _ => continue,
        };
        let raise = builder.copy(flags.part(ranks, 1), flags.part(peer, 1));
        builder.order(step, raise);
    }
    Ok(())
}

impl CommCore {
    /// Makes a blocking alltoallv that has no bound, and calls `arrived` once for each rank, outside all locks, with
    /// the bytes of the receive buffer that came from it. The exchange never touches those again. One that goes by
    /// nodes tells of its blocks only at its end.
    ///
    /// # Safety
    /// As for [`run`](Self::run), except that `arrived` may use the bytes that it is told of.
    pub unsafe fn run_reporting(
        &self,
        call: &Call,
        buffers: Buffers,
        mut arrived: impl FnMut(usize, Interval<usize>),
    ) -> Result<(), ExecError> {
        let (worker, ranks) = (self.worker(), self.members().len());
        let (mut prepared, blocks) = self.prepare_extended(call, |builder, by_nodes| {
            if !by_nodes {
                add_flags(builder, self.rank(), ranks)?;
            }
            blocks_of(call, builder, ranks)
        })?;
        if prepared.parts().pooled.is_some() {
            // SAFETY: the caller's promise.
            let outcome = unsafe { prepared.run(&mut worker.lock(), buffers) };
            self.recycle_scratch(&mut prepared);
            return outcome.map(|()| blocks.into_iter().enumerate().for_each(|(peer, bytes)| arrived(peer, bytes)));
        }
        let (mut ready, mut awaited): (Vec<_>, Vec<_>) = (0..ranks).partition(|&peer| blocks[peer].is_empty());
        let flags = prepared.parts().scratch.as_ref().map_or(std::ptr::null_mut(), |scratch| scratch.start());
        if !awaited.is_empty() {
            // SAFETY: a step reads the last flag, so the scratch holds them all.
            unsafe {
                flags.write_bytes(0, ranks);
                flags.add(ranks).write(1);
            }
        }
        // SAFETY: the caller's promise, and the operation is waited for here, even in a panic.
        let in_flight = InFlight(worker, unsafe { prepared.start(&mut worker.lock(), buffers) }?);
        while !ready.is_empty() || !awaited.is_empty() {
            ready.drain(..).for_each(|peer| arrived(peer, blocks[peer].clone()));
            worker.lock().wait_until(|engine| {
                // SAFETY: flags are written only under the engine's lock, which is held.
                ready.extend(awaited.extract_if(.., |peer| unsafe { flags.add(*peer).read() } != 0));
                !ready.is_empty() || awaited.is_empty() || engine.is_done(in_flight.1)
            });
            if ready.is_empty() {
                break;
            }
        }
        let id = std::mem::ManuallyDrop::new(in_flight).1;
        let outcome = worker.lock().wait(id);
        self.recycle_scratch(&mut prepared);
        Ok(outcome.map(drop)?)
    }
}
