//! All of a rank's requests, from their start to their end, and what that end sets off.

use std::ops::{Index, IndexMut};
use std::task::Waker;

use hashbrown::HashMap;
use slab::Slab;

use super::completion::Delivery;
use super::deferred::{Deferred, Errand};
use super::kept::Kept;
use super::matching::Posted;
use super::request::{End, Owner, Receiving, Request, RequestId, Sending};
use super::request_table::RequestTable;
use super::task::Tasks;
use crate::memory::{RegionTable, UnexpectedBuffer};
use crate::{MatchKey, ResourceError, Span};

pub(crate) struct Requests {
    pub(super) table: RequestTable,
    pub(super) posted: Posted,
    pub(super) buffer: UnexpectedBuffer,
    pub(super) wakers: HashMap<u32, Waker>,
    /// The memory of requests that were dropped in flight.
    pub(super) orphans: HashMap<u32, Box<dyn Send>>,
    pub(super) deliveries: HashMap<u32, Delivery>,
    pub(super) kept: Slab<Kept>,
    pub tasks: Tasks,
    pub regions: RegionTable,
    pub deferred: Deferred,
    /// The caller may start nothing more, and waits for all that is left.
    pub draining: bool,
    /// Grows whenever something happens that a waiting thread may care about.
    pub activity: u64,
    /// Grows whenever a request ends, or must be asked after again to count as waited for.
    pub ended: u64,
    serial: u64,
    pending: usize,
    receiving: usize,
    remote: usize,
}

impl Requests {
    pub(super) fn new() -> Result<Self, ResourceError> {
        Ok(Self {
            table: RequestTable::new(),
            posted: Posted::new(),
            buffer: UnexpectedBuffer::new()?,
            wakers: HashMap::new(),
            orphans: HashMap::new(),
            deliveries: HashMap::new(),
            tasks: Tasks::new(),
            regions: RegionTable::default(),
            deferred: Deferred::new(),
            kept: Slab::new(),
            draining: false,
            activity: 0,
            ended: 0,
            serial: 0,
            pending: 0,
            receiving: 0,
            remote: 0,
        })
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.table.reserve(requests);
        self.posted.reserve(requests, self.table.capacity());
        self.tasks.reserve(requests);
    }

    /// How many are not done.
    #[inline(always)]
    pub(crate) fn pending(&self) -> usize {
        self.pending
    }

    /// How many of those receive.
    #[inline(always)]
    pub(crate) fn receiving(&self) -> usize {
        self.receiving
    }

    /// Whether any needs the network polled.
    #[inline(always)]
    pub(super) fn any_is_remote(&self) -> bool {
        self.remote > 0
    }

    /// A new request, which sends nothing unless the caller goes on to say so.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        (key, signature, span): (MatchKey, u64, Span),
        owner: Owner,
        receiving: Receiving,
        remote: bool,
    ) -> RequestId {
        self.serial += 1;
        self.activity += 1;
        self.pending += 1;
        self.remote += usize::from(remote);
        self.receiving += usize::from(receiving != Receiving::No);
        let index = self.table.vacant();
        let new = &mut self.table[index];
        let generation = new.generation + 1;
        *new = Request::vacant();
        new.generation = generation;
        (new.order, new.key, new.signature, new.span) = (self.serial, key.rebuilt(), signature, span.rebuilt());
        (new.owner, new.end, new.receiving, new.remote) = (owner, End::Pending, receiving, remote);
        new.id(index)
    }

    /// A request that is over before it began.
    #[inline]
    pub(super) fn insert_ended(&mut self, key: MatchKey, owner: Owner, end: End) -> RequestId {
        let id = self.insert((key, 0, Span::EMPTY), owner, Receiving::No, false);
        self.end(id.index, end);
        id
    }

    #[inline(always)]
    pub(crate) fn id_of(&self, index: u32) -> RequestId {
        self[index].id(index)
    }

    /// The request, unless it has ended.
    #[inline(always)]
    pub(crate) fn live(&mut self, id: RequestId) -> Option<&mut Request> {
        self.table.get_mut(id.index).filter(|request| request.id(id.index) == id && request.end == End::Pending)
    }

    /// One more than the highest index.
    pub(crate) fn slots(&self) -> u32 {
        self.table.slots()
    }

    /// Those that have not ended.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Request)> {
        (0..self.slots()).map(|index| (index, &self[index])).filter(|(_, request)| request.end == End::Pending)
    }

    /// Those of them that `wanted` picks.
    pub(crate) fn select(&self, wanted: impl Fn(&Request) -> bool) -> Vec<u32> {
        self.iter().filter(|(_, request)| wanted(request)).map(|(index, _)| index).collect()
    }

    /// Whether a future is pending, so that somebody must drive the engine.
    #[inline]
    pub(crate) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// The request that the caller knows: for a step, its task's.
    pub(crate) fn callers_part(&self, index: u32) -> u32 {
        if let Owner::Step { task, .. } = self[index].owner { self.tasks.request_of(task) } else { index }
    }

    /// Whether somebody has waited for the request, or for its task, since the last round.
    pub(crate) fn is_awaited(&self, index: u32) -> bool {
        let index = self.callers_part(index);
        self[index].awaited || self.draining || self.wakers.contains_key(&index)
    }

    /// The detached receives that no message has matched. They outlast draining, until none can.
    pub(crate) fn listeners(&self) -> impl Iterator<Item = u32> {
        self.deliveries.keys().copied().filter(|&index| self[index].receiving == Receiving::Posted)
    }

    /// Starts a round, in which each request must be asked after again to count as waited for.
    pub(crate) fn forget_waits(&mut self) {
        (0..self.slots()).for_each(|index| self[index].awaited = false);
        self.ended += 1;
    }

    /// Ends a receive with all of its message, or keeps that until a swap's own has gone.
    #[inline(always)]
    pub(crate) fn deliver_whole(&mut self, index: u32, data: Span) -> Result<(), ResourceError> {
        let request = &self[index];
        if !request.may_overwrite(data.len()) {
            return self.hold_whole(index, data.rebuilt());
        }
        request.deliver(0, data);
        self.end_receiving(index);
        Ok(())
    }

    #[inline(never)]
    fn hold_whole(&mut self, index: u32, data: Span) -> Result<(), ResourceError> {
        (self[index].requested, self[index].held) = (data.len(), Some(self.buffer.put(data)?));
        Ok(())
    }

    /// True for a swap that still receives. Its transport may then deliver what it has held back.
    #[inline]
    pub(crate) fn end_sending(&mut self, index: u32) -> bool {
        let request = &mut self.table[index];
        (request.sending, request.settled) = (Sending::No, request.span.len());
        if request.receiving == Receiving::No {
            self.end(index, End::Success);
        } else if let Some(held) = request.held.take() {
            request.deliver(0, self.buffer.span(held));
            self.buffer.free(held);
            self.end_receiving(index);
        } else {
            return true;
        }
        false
    }

    #[inline(always)]
    pub(crate) fn end_receiving(&mut self, index: u32) {
        self.receiving -= 1;
        self[index].receiving = Receiving::No;
        if self[index].sending == Sending::No {
            self.end(index, End::Success);
        }
    }

    /// Ends a request that its peer has not taken up.
    pub(crate) fn withdraw(&mut self, index: u32, end: End) {
        if self[index].receiving == Receiving::Posted {
            self.posted.remove(index, |index| self.table[index].key);
        }
        self.end(index, end);
    }

    /// Ends a request whose memory no transport or peer will touch again.
    #[inline(always)]
    pub(crate) fn end(&mut self, index: u32, end: End) {
        let request = &mut self.table[index];
        request.end = end;
        self.pending -= 1;
        self.ended += 1;
        self.activity += 1;
        self.remote -= usize::from(request.remote);
        self.receiving -= usize::from(request.receiving != Receiving::No);
        if request.owner != Owner::Caller || !self.wakers.is_empty() {
            self.tell_owner(index, end);
        }
    }

    #[inline(never)]
    fn tell_owner(&mut self, index: u32, end: End) {
        match self[index].owner {
            Owner::Caller => self.deferred.push(self.wakers.remove(&index).map(Errand::Wake)),
            Owner::Orphan => self.end_orphan(index),
            Owner::Kept(kept) => {
                if end == End::Success {
                    self.fill_kept(kept, index);
                }
                self.end_orphan(index);
            }
            Owner::Step { task, step } => {
                self.table.remove(index);
                if end == End::Success {
                    self.tasks.finish_step(task, step);
                }
            }
        }
    }

    /// Frees the slot of a request that has ended.
    pub(super) fn remove(&mut self, index: u32) {
        // Otherwise its kept message may still be being filled.
        if self[index].end == End::Success {
            self.forget_kept(index);
        }
        self.table.remove(index);
    }

    /// Clears away a request that has ended with nobody to take its outcome.
    #[inline(never)]
    pub(super) fn end_orphan(&mut self, index: u32) {
        if let Some(delivery) = self.deliveries.remove(&index) {
            if self[index].end == End::Success {
                delivery(self[index].wanted());
            }
            self.deferred.push(Errand::Drop(Box::new(delivery)));
        }
        self.remove(index);
        self.deferred.push(self.orphans.remove(&index).map(Errand::Drop));
    }
}

impl Index<u32> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, index: u32) -> &Request {
        &self.table[index]
    }
}

impl IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Request {
        &mut self.table[index]
    }
}
