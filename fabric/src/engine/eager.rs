//! Small messages on a node that need no request: sent straight into the ring, and taken straight out of it.
//!
//! Each call either does the whole of its message or nothing, so the caller can always go on in the ordinary way.

use super::{Engine, Route};
use crate::engine::matching::{Arrival, Body};
use crate::engine::request::Owner;
use crate::transport::shm::ShmTransport;
use crate::wire::{Envelope, Record};
use crate::{Fold, MatchKey, Rank, Span};

/// The first polls have no pause between them, which would outlast a line's journey. A sleeping peer is woken only
/// after these, since the fence that it takes would delay the first.
const EAGER_POLLS: u32 = 512;
/// How many gentler polls follow; and how many if ranks outnumber cores, but the sender has another.
const GENTLE_POLLS: u32 = 256;
const OVERSUBSCRIBED_POLLS: u32 = 48;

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
    pub fn inline_bytes(&self, peer: Rank) -> Option<usize> {
        let peer = self.peers.get(peer as usize)?;
        matches!(peer.route, Route::Shm(_)).then_some(peer.eager_bytes)
    }

    /// Whether ranks outnumber cores, and `peer` may be waiting for this rank's.
    pub fn is_in_the_way_of(&self, peer: Rank) -> bool {
        let shares = |(route, transport): (Route, &ShmTransport)| matches!(route, Route::Shm(at) if transport.may_share_cpu(at as usize));
        self.oversubscribed
            && self.peers.get(peer as usize).map(|peer| peer.route).zip(self.shm.as_ref()).is_some_and(shares)
    }

    /// Whether the engine has nothing else to do, so that a caller may poll for one message alone.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending == 0 && self.backlogged.is_empty() && self.accepts(Owner::Caller)
    }

    /// Sends a message, or one half of a `swap`, if it can best go eagerly now.
    /// The engine [is idle](Self::is_idle).
    #[inline(always)]
    pub fn try_send(&mut self, key: MatchKey, signature: u64, span: Span, swap: bool) -> bool {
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
    /// its length. The engine [is idle](Self::is_idle).
    #[inline(always)]
    pub fn try_recv(
        &mut self,
        key: MatchKey,
        signature: Option<u64>,
        (span, fold): (Span, Option<&Fold>),
        polling: bool,
    ) -> Result<usize, Miss> {
        let route = self.peers.get(key.peer as usize).filter(|_| key.tag != MatchKey::ANY_TAG).map(|peer| peer.route);
        let Some(Route::Shm(position)) = route else { return Err(Miss::Unfit) };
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
            if !(self.shm().has_record(position) || polling && self.poll_for_record(position)) {
                return Err(Miss::NotYet);
            }
            let Some((envelope, data)) = self.shm().eager_record(position) else {
                if self.take_credit(position) { continue } else { return Err(Miss::Unfit) }
            };
            if !fits(envelope) || (envelope.context, envelope.tag) != (key.context, key.tag) {
                return Err(Miss::Unfit);
            }
            deliver(data, span, fold);
            self.shm().consume(position, Record::Eager(envelope), data);
            self.return_credits(key.peer, data.len());
            return Ok(data.len());
        }
    }

    #[inline(always)]
    fn poll_for_record(&mut self, position: usize) -> bool {
        let (oversubscribed, transport) = (self.oversubscribed, self.shm());
        if !oversubscribed && transport.await_record(position, EAGER_POLLS, false) {
            return true;
        }
        transport.wake_peers();
        let polls = if oversubscribed { OVERSUBSCRIBED_POLLS } else { GENTLE_POLLS };
        !(oversubscribed && transport.may_share_cpu(position)) && transport.await_record(position, polls, true)
    }

    #[inline(never)]
    fn take_credit(&mut self, position: usize) -> bool {
        matches!(self.shm().record(position), Some((Record::Credit { .. }, _))) && self.take_other_record(position)
    }

    /// Delivers the oldest waiting message of its key, unless its bytes are still with its sender.
    #[inline(never)]
    fn take_kept(&mut self, arrival: Arrival, span: Span, fold: Option<&Fold>) -> bool {
        match arrival.body {
            Body::Inline(bytes) => Span::lend(&bytes[..arrival.envelope.len], |data| deliver(data, span, fold)),
            Body::Buffered(buffered) => {
                deliver(self.unexpected_buffer.span(buffered), span, fold);
                self.unexpected_buffer.free(buffered);
            }
            Body::WithSender(_) => return false,
        }
        self.unexpected.take(arrival.key());
        self.return_credits(arrival.source, arrival.envelope.len);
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
