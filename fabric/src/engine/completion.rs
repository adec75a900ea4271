//! What a caller does with an operation that it has started.

use std::task::Waker;

use super::{Engine, RequestId};
use crate::engine::request::{End, Owner, Receiving};
use crate::{Error, Rank};

/// The message that a receive took or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The other rank.
    pub peer: Rank,
    /// The message's tag.
    pub tag: u64,
    /// The message's length. 0 for a send or a task.
    pub len: usize,
}

/// Holds the memory of a receive that nobody waits for, and is told how many bytes have come.
pub type Delivery = Box<dyn Fn(usize) + Send>;

impl Engine {
    /// Whether the operation's memory is the caller's again. Asking tells the engine that somebody waits for it.
    #[inline(always)]
    pub fn is_done(&mut self, id: RequestId) -> bool {
        self.live(id).map(|op| op.awaited = true).is_none()
    }

    /// The same, for one that nobody waits for yet.
    #[inline]
    pub fn has_ended(&mut self, id: RequestId) -> bool {
        self.live(id).is_none()
    }

    /// The outcome of an operation that is done. Its id then names nothing.
    ///
    /// # Panics
    /// If it is not done.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Result<Status, Error> {
        self.take_success(id).ok_or_else(|| self.take_error(id))
    }

    /// The same, if it is done and has no error. Otherwise it is left as it is.
    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        assert!(self.id_of(id.index) == id, "an outcome is taken once");
        let op = &self.ops[id.index as usize];
        if op.end != End::Success || op.message_len > op.span.len() {
            return None;
        }
        let status = Status { peer: op.key.peer, tag: op.key.tag, len: op.message_len };
        self.ops.remove(id.index as usize);
        Some(status)
    }

    #[cold]
    fn take_error(&mut self, id: RequestId) -> Error {
        let op = &self.ops[id.index as usize];
        let (peer, len) = (op.key.peer, op.message_len);
        let error = match op.end {
            End::Success => Error::Truncated { sender: peer, message_bytes: len, buffer_bytes: op.span.len() },
            End::Cancelled => Error::Cancelled,
            End::PeerFinished => Error::PeerFinished(peer),
            End::Closed => self.closed_error(),
            End::Pending | End::Vacant => panic!("an outcome is taken once, when the operation is done"),
        };
        self.ops.remove(id.index as usize);
        error
    }

    /// Withdraws a receive that no message has matched, and says whether it did. Anything else runs on.
    #[inline]
    pub fn cancel(&mut self, id: RequestId) -> bool {
        let unmatched = self.live(id).is_some_and(|op| op.receiving == Receiving::Posted);
        if unmatched {
            self.withdraw(id.index, End::Cancelled);
        }
        unmatched
    }

    /// Ends an operation that its peer has not taken up.
    pub(crate) fn withdraw(&mut self, index: u32, end: End) {
        if self.op(index).receiving == Receiving::Posted {
            self.posted.remove(index, |index| self.ops[index as usize].key);
        }
        self.end(index, end);
    }

    /// Gives up on an operation: it is cancelled if it can be, and `memory` is dropped once it is done.
    pub fn abandon(&mut self, id: RequestId, memory: Box<dyn Send>) {
        self.cancel(id);
        if let Some(op) = self.live(id) {
            op.owner = Owner::Orphan;
            self.orphans.insert(id.index, memory);
            self.deferred.wakers.extend(self.wakers.remove(&id.index));
        } else {
            let _ = self.take(id);
            self.deferred.orphans.push(memory);
        }
    }

    /// Lets a receive run on without its caller. If it succeeds, `delivery` is called at once, under the engine's lock.
    pub fn detach(&mut self, id: RequestId, delivery: Delivery) {
        self.deliveries.insert(id.index, delivery);
        match self.live(id) {
            Some(op) => op.owner = Owner::Orphan,
            None => self.end_orphan(id.index),
        }
    }

    /// Clears away an operation that has ended with nobody to take its outcome.
    #[inline(never)]
    pub(crate) fn end_orphan(&mut self, index: u32) {
        if let Some(delivery) = self.deliveries.remove(&index) {
            let op = &self.ops[index as usize];
            if op.end == End::Success {
                delivery(op.wanted());
            }
            self.deferred.orphans.push(Box::new(delivery));
        }
        self.ops.remove(index as usize);
        self.deferred.orphans.extend(self.orphans.remove(&index));
    }

    /// Wakes `waker`, in place of any earlier one, when an operation that is not yet done ends.
    pub fn wake_when_done(&mut self, id: RequestId, waker: Waker) {
        // Dropping a waker runs the caller's code; waking it instead would poll the future for ever.
        if let Some(earlier) = self.wakers.insert(id.index, waker) {
            self.deferred.orphans.push(Box::new(earlier));
        }
    }

    /// Whether a future is pending, so that somebody must drive the engine.
    #[inline]
    pub(crate) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// Grows whenever an operation ends, or must be asked after again to count as waited for.
    #[inline]
    pub fn ended(&self) -> u64 {
        self.ended
    }

    /// Whether any operation is in flight.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.pending > 0
    }
}
