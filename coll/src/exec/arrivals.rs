//! Tells the calling thread of each block of an alltoallv as it arrives.
//!
//! The step that fills a block is followed by one that raises a flag in scratch, so the executor needs no hook.

use std::ops::Range as Interval;

use selvedge_fabric::{RequestId, Worker};

use super::{Buffers, CommCore, ExecError};
use crate::call::Call;
use crate::schedule::{Buffer, Builder, Step};
use crate::select::PlanError;

/// Waits for an operation if it is dropped, so that unwinding cannot free memory that is in flight.
struct InFlight<'a>(&'a Worker, RequestId);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let _ = self.0.lock().wait(self.1);
    }
}

/// Adds a step for each block that copies the raised flag, which follows the peers' own, to its peer's.
/// Returns each peer's bytes of the receive buffer.
fn add_flags(builder: &mut Builder, rank: usize, ranks: usize) -> Result<Vec<Interval<usize>>, PlanError> {
    let flags = builder.scratch(ranks + 1)?;
    assert_eq!(flags.offset, 0, "an alltoallv without a bound has no scratch of its own");
    let mut blocks = vec![0..0; ranks];
    for step in 0..builder.steps().len() {
        let (peer, into) = match builder.steps()[step] {
            Step::Recv { peer, into, .. } => (peer, into),
            Step::Copy { into, .. } => (rank, into),
            _ => continue,
        };
        if into.shape.is_some() {
            return Err(PlanError::Invalid("a block with gaps cannot be handed over; receive into contiguous blocks"));
        }
        debug_assert_eq!(into.buffer, Buffer::Recv);
        blocks[peer] = into.offset..into.offset + into.len;
        let raise = builder.copy(flags.part(ranks, 1), flags.part(peer, 1));
        builder.order(step, raise);
    }
    Ok(blocks)
}

impl CommCore {
    /// Makes a blocking alltoallv that has no bound, and calls `arrived` once for each rank, outside all locks, with
    /// the bytes of the receive buffer that came from it. The exchange never touches those again.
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
        let (mut prepared, blocks) = self.prepare_extended(call, |builder| add_flags(builder, self.rank(), ranks))?;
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
