//! Small messages on a node that need no request: sent straight into the ring, and taken straight out of it.
//!
//! Each call either does the whole of its message or nothing, so the caller can always go on in the ordinary way.

use super::op::Owner;
use super::{Engine, Route};
use crate::matching::{Arrival, Body};
use crate::node::NodeLane;
use crate::wire::{Envelope, Record};
use crate::{Fold, Key, Rank, Span};

/// The first polls have no pause between them, which would outlast a line's journey. A sleeping peer is woken only
/// after these, since the fence that it takes would delay the first.
const EAGER_POLLS: u32 = 512;
/// How many gentler polls follow; and how many if ranks outnumber cores, but the sender has another.
const GENTLE_POLLS: u32 = 256;
const CROWDED_POLLS: u32 = 48;

/// Why a message could not pass at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// It has not come.
    NotYet,
    /// It needs the ordinary way.
    Unfit,
}

impl Engine {
    /// The longest message to or from `peer` that may pass at once, if any may.
    pub fn at_once_bytes(&self, peer: Rank) -> Option<usize> {
        let peer = self.peers.get(peer as usize)?;
        matches!(peer.route, Route::Node(_)).then_some(peer.eager_bytes)
    }

    /// Whether ranks outnumber cores, and `peer` may be waiting for this rank's.
    pub fn is_in_the_way_of(&self, peer: Rank) -> bool {
        let shares =
            |(route, lane): (Route, &NodeLane)| matches!(route, Route::Node(at) if lane.may_share_cpu(at as usize));
        self.crowded && self.peers.get(peer as usize).map(|peer| peer.route).zip(self.node.as_ref()).is_some_and(shares)
    }

    /// Whether the engine has nothing else to do, so that a caller may poll for one message alone.
    #[inline]
    pub fn is_at_leisure(&self) -> bool {
        self.pending == 0 && self.backlogged.is_empty() && self.accepts(Owner::Caller)
    }

    /// Sends a message, or one half of a `swap`, if it can best go eagerly now.
    /// The engine [is at leisure](Self::is_at_leisure).
    #[inline(always)]
    pub fn send_at_once(&mut self, key: Key, signature: u64, span: Span, swap: bool) -> bool {
        let sent = self.backlogged.is_empty()
            && self.shared_place(key.peer, span, swap).is_none()
            && self.try_eager(key, signature, span);
        if sent {
            self.count(key.peer, span);
        }
        sent
    }

    /// Receives a message with no wildcard, if it is eager, fits, and has come or is the next from its sender; with
    /// `polling`, also if it comes within microseconds. With a `signature`, it must have that and fill `span`. Gives
    /// its length. The engine [is at leisure](Self::is_at_leisure).
    #[inline(always)]
    pub fn recv_at_once(
        &mut self,
        key: Key,
        signature: Option<u64>,
        (span, fold): (Span, Option<&Fold>),
        polling: bool,
    ) -> Result<usize, Miss> {
        let route = self.peers.get(key.peer as usize).filter(|_| key.tag != Key::ANY_TAG).map(|peer| peer.route);
        let Some(Route::Node(position)) = route else { return Err(Miss::Unfit) };
        let (position, capacity) = (position as usize, fold.map_or(span.len(), |fold| fold.message_bytes(span)));
        let fits = |envelope: Envelope| {
            signature.map_or(envelope.len <= capacity, |ours| ours == envelope.signature && envelope.len == capacity)
        };
        if !self.unexpected.is_empty()
            && let Some(arrival) = self.unexpected.peek(key.rebuilt())
        {
            let taken = fits(arrival.envelope) && self.take_kept(arrival, span.rebuilt(), fold);
            return if taken { Ok(arrival.envelope.len) } else { Err(Miss::Unfit) };
        }
        loop {
            if !(self.node().has_record(position) || polling && self.poll_for_record(position)) {
                return Err(Miss::NotYet);
            }
            let Some((envelope, data)) = self.node().eager_record(position) else {
                if self.take_credit(position) { continue } else { return Err(Miss::Unfit) }
            };
            if !fits(envelope) || (envelope.context, envelope.tag) != (key.context, key.tag) {
                return Err(Miss::Unfit);
            }
            deliver(data, span, fold);
            self.node().consume(position, Record::Eager(envelope), data);
            self.return_budget(key.peer, data.len());
            return Ok(data.len());
        }
    }

    #[inline(always)]
    fn poll_for_record(&mut self, position: usize) -> bool {
        let (crowded, lane) = (self.crowded, self.node());
        if !crowded && lane.await_record(position, EAGER_POLLS, false) {
            return true;
        }
        lane.wake_peers();
        let polls = if crowded { CROWDED_POLLS } else { GENTLE_POLLS };
        !(crowded && lane.may_share_cpu(position)) && lane.await_record(position, polls, true)
    }

    #[inline(never)]
    fn take_credit(&mut self, position: usize) -> bool {
        matches!(self.node().record(position), Some((Record::Credit { .. }, _))) && self.take_other_record(position)
    }

    /// Delivers the oldest waiting message of its key, unless its bytes are still with its sender.
    #[inline(never)]
    fn take_kept(&mut self, arrival: Arrival, span: Span, fold: Option<&Fold>) -> bool {
        match arrival.body {
            Body::Inline(bytes) => Span::lend(&bytes[..arrival.envelope.len], |data| deliver(data, span, fold)),
            Body::Stashed(stashed) => {
                deliver(self.stash.span(stashed), span, fold);
                self.stash.free(stashed);
            }
            Body::WithSender(_) => return false,
        }
        self.unexpected.take(arrival.key());
        self.return_budget(arrival.source, arrival.envelope.len);
        true
    }
}

#[inline(always)]
fn deliver(data: Span, into: Span, fold: Option<&Fold>) {
    match fold {
        Some(fold) => fold.apply(into, 0, data),
        None => data.copy_to(0, into, 0, data.len()),
    }
}
