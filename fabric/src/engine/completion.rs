//! What a caller does with a request that it has started.

use std::task::Waker;

use super::deferred::Errand;
use super::{End, Engine, Owner, Receiving, RequestId};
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
    /// Whether the request's memory is the caller's again. Asking tells the engine that somebody waits for it.
    #[inline(always)]
    pub fn is_done(&mut self, id: RequestId) -> bool {
        self.requests.live(id).map(|request| request.awaited = true).is_none()
    }

    /// The same, for one that nobody waits for yet.
    #[inline]
    pub fn has_ended(&mut self, id: RequestId) -> bool {
        self.requests.live(id).is_none()
    }

    /// Whether the caller has let go of the request, by taking its outcome or by abandoning it.
    pub fn is_released(&mut self, id: RequestId) -> bool {
        self.requests.id_of(id.index) != id || {
            let request = &self.requests[id.index];
            request.end == End::Vacant || request.owner == Owner::Orphan
        }
    }

    /// The outcome of a request that is done. Its id then names nothing.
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
        assert!(self.requests.id_of(id.index) == id, "an outcome is taken once");
        let request = &self.requests[id.index];
        if request.end != End::Success || request.message_len > request.span.len() {
            return None;
        }
        let status = Status { peer: request.key.peer, tag: request.key.tag, len: request.message_len };
        self.requests.table.remove(id.index);
        Some(status)
    }

    #[cold]
    fn take_error(&mut self, id: RequestId) -> Error {
        let request = &self.requests[id.index];
        let (peer, len) = (request.key.peer, request.message_len);
        let error = match request.end {
            End::Success => Error::Truncated {
                sender: peer,
                tag: request.key.tag,
                message_bytes: len,
                buffer_bytes: request.span.len(),
            },
            End::Cancelled => Error::Cancelled,
            End::PeerFinished => Error::PeerFinished(peer),
            End::Closed => self.closed_error(),
            End::Pending | End::Vacant => panic!("an outcome is taken once, when the request is done"),
        };
        self.requests.remove(id.index);
        error
    }

    /// Withdraws a receive that no message has matched, and says whether it did. Anything else runs on.
    #[inline]
    pub fn cancel(&mut self, id: RequestId) -> bool {
        let unmatched = self.requests.live(id).is_some_and(|request| request.receiving == Receiving::Posted);
        if unmatched {
            self.requests.withdraw(id.index, End::Cancelled);
        }
        unmatched
    }

    /// Gives up on a request: it is cancelled if it can be, and `memory` is dropped once it is done. A message that a
    /// [droppable](Self::recv_droppable) receive has matched goes to the next.
    pub fn abandon(&mut self, id: RequestId, memory: Box<dyn Send>) {
        let waker = self.requests.wakers.remove(&id.index);
        self.requests.deferred.push(waker.map(|waker| Errand::Drop(Box::new(waker))));
        self.cancel(id);
        let is_filler = self.put_back(id.index);
        self.requests.orphans.insert(id.index, memory);
        match self.requests.live(id) {
            Some(_) if is_filler => {}
            Some(request) => request.owner = Owner::Orphan,
            None => self.requests.end_orphan(id.index),
        }
    }

    /// Lets a receive run on without its caller. If it succeeds, `delivery` is called at once, under the engine's lock.
    pub fn detach(&mut self, id: RequestId, delivery: Delivery) {
        self.requests.deliveries.insert(id.index, delivery);
        match self.requests.live(id) {
            Some(request) => request.owner = Owner::Orphan,
            None => self.requests.end_orphan(id.index),
        }
    }

    /// Wakes `waker`, in place of any earlier one, when a request that is not yet done ends.
    pub fn wake_when_done(&mut self, id: RequestId, waker: Waker) {
        // Dropping a waker runs the caller's code; waking it instead would poll the future for ever.
        if let Some(earlier) = self.requests.wakers.insert(id.index, waker) {
            self.requests.deferred.push(Errand::Drop(Box::new(earlier)));
        }
    }

    /// Whether a future is pending, so that somebody must drive the engine.
    #[inline]
    pub(crate) fn has_wakers(&self) -> bool {
        self.requests.has_wakers()
    }

    /// Grows whenever a request ends, or must be asked after again to count as waited for.
    #[inline]
    pub fn ended(&self) -> u64 {
        self.requests.ended
    }

    /// Whether any request is in flight.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.requests.pending() > 0
    }
}
