//! Lends each operation in flight a context that never moves, for the provider's own use.

use std::cell::Cell;
use std::ffi::c_void;

use selvedge_libfabric_sys::fi_context2;
use slab::Slab;

/// Contexts are added this many at a time, so that those on loan stay where they are.
const CHUNK: usize = 1024;
const SCRIBBLE: Words = [usize::from_ne_bytes([0xa5; size_of::<usize>()]); 8];

type Words = [usize; 8];
const _: () = assert!(size_of::<Words>() == size_of::<fi_context2>());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    /// Reads and writes too, which share the send queue.
    Send,
    Receive,
}

/// What is remembered of an operation. It is kept apart from the context, all of which the provider may overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Operation {
    pub token: u64,
    pub direction: Direction,
}

pub(super) struct Contexts {
    /// An operation's key is the index of its context.
    operations: Slab<Operation>,
    chunks: Vec<Vec<Cell<Words>>>,
    in_flight: [usize; 2],
    scribble: bool,
}

impl Contexts {
    /// With `scribble`, each context is overwritten as it is lent, as opx and psm2 would do.
    pub fn new(scribble: bool) -> Self {
        Self { operations: Slab::with_capacity(CHUNK), chunks: vec![chunk()], in_flight: [0; 2], scribble }
    }

    pub fn lend(&mut self, operation: Operation) -> *mut c_void {
        let key = self.operations.insert(operation);
        if key / CHUNK == self.chunks.len() {
            self.chunks.push(chunk());
        }
        self.in_flight[operation.direction as usize] += 1;
        let context = &self.chunks[key / CHUNK][key % CHUNK];
        if self.scribble {
            context.set(SCRIBBLE);
        }
        context.as_ptr().cast()
    }

    /// Takes a context back. Error entries may carry a null or foreign pointer, which gives `None`.
    pub fn take_back(&mut self, context: *mut c_void) -> Option<Operation> {
        let key = self.chunks.iter().enumerate().find_map(|(number, chunk)| {
            let offset = context.addr().wrapping_sub(chunk.as_ptr().addr());
            let index = offset / size_of::<Words>();
            (index < CHUNK && offset.is_multiple_of(size_of::<Words>())).then(|| number * CHUNK + index)
        })?;
        let operation = self.operations.try_remove(key)?;
        self.in_flight[operation.direction as usize] -= 1;
        Some(operation)
    }

    pub fn in_flight(&self, direction: Direction) -> usize {
        self.in_flight[direction as usize]
    }
}

fn chunk() -> Vec<Cell<Words>> {
    vec![Cell::default(); CHUNK]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(token: u64) -> Operation {
        Operation { token, direction: Direction::Send }
    }

    #[test]
    fn scribbled_contexts_stay_put_and_keep_their_tokens_as_the_pool_grows() {
        let mut contexts = Contexts::new(true);
        let lent: Vec<_> = (0..3000).map(|token| (token, contexts.lend(send(token)))).collect();
        assert_eq!(contexts.in_flight(Direction::Send), 3000);
        for (token, context) in lent {
            // SAFETY: the context is on loan.
            assert_eq!(unsafe { context.cast::<[u8; 64]>().read() }, [0xa5; 64]);
            assert_eq!(contexts.take_back(context), Some(send(token)));
        }
        assert_eq!(contexts.in_flight(Direction::Send), 0);
    }

    #[test]
    fn null_foreign_and_returned_contexts_belong_to_no_operation() {
        let mut contexts = Contexts::new(false);
        let context = contexts.lend(send(7));
        assert_eq!(contexts.take_back(std::ptr::null_mut()), None);
        assert_eq!(contexts.take_back(context.wrapping_byte_add(8)), None);
        assert_eq!(contexts.take_back(context), Some(send(7)));
        assert_eq!(contexts.take_back(context), None);
    }
}
