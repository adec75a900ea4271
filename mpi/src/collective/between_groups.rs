//! Reductions over an inter-communicator: a rank is sent what it needs of the remote vectors, and folds them itself.

use std::ops::Range;

use selvedge::raw::{Call, Reduction};

use super::{Collective, Transfer};
use crate::datatype::Memory;
use crate::error::Result;
use crate::operation::{Reducer, apply};

/// What a rank does with the remote group's vectors, once they lie in a row.
pub struct Fold {
    reduction: Reduction,
    vector_bytes: usize,
    /// Where this rank's share starts in a vector.
    offset: usize,
    into: Memory,
}

impl Fold {
    /// `into` is to get the items from `first` on, of vectors of `count`.
    pub fn new(reducer: &Reducer, count: usize, first: usize, into: Memory) -> Self {
        Self {
            reduction: reducer.reduction.clone(),
            vector_bytes: reducer.bytes(count),
            offset: reducer.bytes(first),
            into,
        }
    }

    fn apply(&self, vectors: &Memory) {
        let starts = (self.offset..vectors.len).step_by(self.vector_bytes.max(1));
        let mut shares = starts.rev().map(|start| vectors.start.plus(start as i64));
        let Some(last) = shares.next().filter(|_| self.into.len > 0) else { return };
        // SAFETY: a share is as long as `into`, which the C caller vouched for; the vectors are the library's.
        unsafe { std::ptr::copy_nonoverlapping(last.pointer::<u8>(), self.into.start.pointer(), self.into.len) };
        shares.for_each(|share| apply(&self.reduction, share, self.into.start, self.into.len));
        self.into.unpack(self.into.len);
    }
}

impl Collective<'_> {
    /// Sends all of `send` to the peers `to`, and with a `fold`, reduces what every peer sends.
    pub fn reduce_between_groups(&mut self, send: Memory, to: Range<usize>, fold: Option<Fold>) -> Result {
        let comm = self.comm;
        let (sent, received) = &mut *comm.lists.lock();
        let vector_bytes = fold.as_ref().map_or(0, |fold| fold.vector_bytes);
        let recv = Memory::scratch(vector_bytes.saturating_mul(comm.peers.len()))?;
        sent.clear(comm.all.members().len());
        received.clear(comm.all.members().len());
        to.for_each(|peer| sent.set(comm.first_peer + peer, 0, send.len));
        (0..comm.peers.len()).for_each(|peer| received.set(comm.first_peer + peer, peer * vector_bytes, vector_bytes));
        let call = Call::Alltoallv { send: sent.blocks(), recv: received.blocks(), largest_block_bytes: None };
        let finish = fold.map(|fold| Box::new(move |vectors: &Memory| fold.apply(vectors)) as _);
        self.run(&call, None, Transfer::new(send, recv).finished_by(finish))
    }
}
