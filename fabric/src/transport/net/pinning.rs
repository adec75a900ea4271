//! Finds or makes the registration under which a request's own bytes travel. Without one they are staged.
//!
//! A [region](crate::Region) has its own. A collective registers each of its buffers once, when a step first needs it.
//! Any other request registers its span until it ends, so that its key is open no longer than that.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::NetTransport;
use crate::Span;
use crate::endpoint::{Access, Registered, Registration};
use crate::engine::{Owner, Receiving, Request, Requests};

/// Where registering pins, no more requests than this have a registration of their own. A provider's cache holds 1,024.
const MOST_REGISTERED: usize = 512;
/// How many spans are remembered as having been staged lately.
const SEEN: usize = 256;

#[derive(Default)]
struct CallBuffer {
    /// Until a step has needed it.
    untried: Option<(Span, Access)>,
    registration: Option<Registration>,
}

pub(super) struct Pinning {
    /// By request.
    own: HashMap<u32, Registration>,
    /// By task.
    calls: Vec<[CallBuffer; 2]>,
    /// First addresses, which are only a hint: nothing is registered by them.
    seen: VecDeque<usize>,
}

impl Pinning {
    pub(super) fn new() -> Self {
        let (own, calls) = (HashMap::with_capacity(MOST_REGISTERED), Vec::with_capacity(64));
        Self { own, calls, seen: VecDeque::with_capacity(SEEN) }
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.own.reserve(requests);
        self.calls.reserve(requests);
    }

    /// Whether the span has been used lately, so that the provider's cache is likely to keep it until its next use.
    fn is_reused(&mut self, start: *mut u8) -> bool {
        let is_seen = self.seen.contains(&start.addr());
        if !is_seen {
            self.seen.truncate(SEEN - 1);
            self.seen.push_front(start.addr());
        }
        is_seen
    }
}

/// The buffers of its call that a step may use. Their extents can overlap, and the first is registered for reading only.
fn sides(step: &Request) -> std::ops::Range<usize> {
    usize::from(step.receiving != Receiving::No && !step.swap)..2
}

impl NetTransport {
    /// Whether registering is dear.
    #[inline]
    pub(crate) fn pins(&self) -> bool {
        self.limits.pins
    }

    /// Says what a task reads, and what it writes, until [`end_call`](Self::end_call).
    pub(crate) fn start_call(&mut self, task: u32, [send, recv]: [Span; 2]) {
        let calls = &mut self.pinning.calls;
        calls.resize_with(calls.len().max(task as usize + 1), Default::default);
        for (buffer, lent) in calls[task as usize].iter_mut().zip([(send, Access::Read), (recv, Access::ReadWrite)]) {
            buffer.untried = Some(lent).filter(|_| buffer.registration.is_none());
        }
    }

    pub(crate) fn end_call(&mut self, task: u32) {
        let buffers = self.pinning.calls.get_mut(task as usize).map(std::mem::take).into_iter().flatten();
        buffers.filter_map(|buffer| buffer.registration).for_each(|ended| self.endpoint.deregister(ended));
    }

    /// Once for a request: has the first `len > 0` bytes of its span registered, if that can be done and pays.
    pub(super) fn pin(&mut self, requests: &Requests, index: u32, len: usize, access: Access) -> bool {
        let Some(start) = requests[index].span.contiguous() else { return false };
        let span = requests[index].span.prefix(len);
        if self.pinned(requests, index, span).is_some() || self.pin_call(requests, index, span) {
            return true;
        }
        // To stage a short span costs less than to pin it for one use.
        let is_short = len <= self.staging.block_bytes();
        if self.pins() && (self.pinning.own.len() >= MOST_REGISTERED || (is_short && !self.pinning.is_reused(start))) {
            return false;
        }
        // It fails for read-only pages on verbs, and at the limit on pinned memory.
        self.register(span, access).map(|registration| self.pinning.own.insert(index, registration)).is_ok()
    }

    fn pin_call(&mut self, requests: &Requests, index: u32, span: Span) -> bool {
        let Owner::Step { task, .. } = requests[index].owner else { return false };
        let Some(buffers) = self.pinning.calls.get_mut(task as usize) else { return false };
        let Some(side) =
            sides(&requests[index]).find(|&side| buffers[side].untried.is_some_and(|lent| lent.0.contains(span)))
        else {
            return false;
        };
        // A buffer may have holes that are not mapped. Its steps then register their own spans.
        let registration = buffers[side].untried.take().and_then(|(buffer, access)| self.register(buffer, access).ok());
        let buffer = &mut self.pinning.calls[task as usize][side];
        buffer.registration = registration;
        buffer.registration.is_some()
    }

    /// The registration of a contiguous `part` of the request's span, if it has one.
    pub(super) fn pinned(&self, requests: &Requests, index: u32, part: Span) -> Option<Registered> {
        let slice = |registration: &Registration| registration.slice(part.contiguous()?, part.len());
        let of_call = || {
            let Owner::Step { task, .. } = requests[index].owner else { return None };
            let buffers = self.pinning.calls.get(task as usize)?;
            sides(&requests[index]).find_map(|side| slice(buffers[side].registration.as_ref()?))
        };
        self.pinning.own.get(&index).and_then(slice).or_else(of_call).or_else(|| requests.regions.registered(part))
    }

    /// Closes the request's own key. No transfer of its bytes is in flight, and its peer will start none.
    pub(crate) fn unpin(&mut self, index: u32) {
        if let Some(registration) = self.pinning.own.remove(&index) {
            self.endpoint.deregister(registration);
        }
    }
}
