//! Small messages on a node that need no request: sent straight into the ring, and taken straight out of it.
//!
//! Each call either does the whole of its message or nothing, so the caller can always go on in the ordinary way.

use super::op::Owner;
use super::{Engine, Route};
use crate::wire::Record;
use crate::{Fold, Key, Rank, Span};

/// A sleeping peer is woken only after this many polls, since the fence that it takes would delay the first.
const POLLS_BEFORE_WAKING: u32 = 32;

impl Engine {
    /// The longest message to or from `peer` that may pass at once, if any may.
    pub fn at_once_bytes(&self, peer: Rank) -> Option<usize> {
        let peer = self.peers.get(peer as usize)?;
        matches!(peer.route, Route::Node(_)).then_some(peer.eager_bytes)
    }

    /// Whether the engine has nothing else to do, so that a caller may poll for one message alone.
    #[inline]
    pub fn is_at_leisure(&self) -> bool {
        self.pending == 0 && self.backlogged.is_empty() && self.accepts(Owner::Caller)
    }

    /// Sends a message, if it can go eagerly now. The engine [is at leisure](Self::is_at_leisure).
    #[inline(always)]
    pub fn send_at_once(&mut self, key: Key, signature: u64, span: Span) -> bool {
        let sent = self.backlogged.is_empty() && self.try_eager(key, signature, span);
        if sent {
            self.count(key.peer, span);
        }
        sent
    }

    /// Receives a message with no wildcard, if it is eager, comes next from its sender within `polls`, and fits.
    /// With a `signature`, it must have that and fill `span`. Gives its length.
    /// The engine [is at leisure](Self::is_at_leisure).
    #[inline(always)]
    pub fn recv_at_once(
        &mut self,
        key: Key,
        signature: Option<u64>,
        (span, fold): (Span, Option<&Fold>),
        polls: u32,
    ) -> Option<usize> {
        let Route::Node(position) = self.peers.get(key.peer as usize)?.route else { return None };
        if key.tag == Key::ANY_TAG || !self.unexpected.is_empty() && self.unexpected.peek(key).is_some() {
            return None;
        }
        let (position, capacity) = (position as usize, fold.map_or(span.len(), |fold| fold.message_bytes(span)));
        loop {
            let lane = self.node();
            if !lane.await_record(position, polls.min(POLLS_BEFORE_WAKING)) {
                lane.wake_peers();
                lane.await_record(position, polls.checked_sub(POLLS_BEFORE_WAKING)?).then_some(())?;
            }
            let (envelope, data) = match lane.record(position)? {
                (Record::Eager(envelope), data) => (envelope, data),
                (Record::Credit { .. }, _) if self.take_record(position) => continue,
                _ => return None,
            };
            let fits =
                signature.map_or(data.len() <= capacity, |ours| ours == envelope.signature && data.len() == capacity);
            if !fits || (envelope.context, envelope.tag) != (key.context, key.tag) {
                return None;
            }
            match fold {
                Some(fold) => fold.apply(span, 0, data),
                None => data.copy_to(0, span, 0, data.len()),
            }
            self.node().consume(position, Record::Eager(envelope), data);
            self.return_budget(key.peer, data.len());
            return Some(data.len());
        }
    }
}
