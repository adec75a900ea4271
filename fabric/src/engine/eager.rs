//! Eager messages, which need no request: the one gate that sends them, and taking them straight out of a ring.
//!
//! Each call either does the whole of its message or nothing, so the caller can always go on with a request.

use super::matching::{Arrival, Body};
use super::network::InlineReceive;
use super::{Engine, NETWORK_EAGER_BYTES, Owner, SHM_EAGER_BYTES};
use crate::memory::UnexpectedBuffer;
use crate::transport::shm::SMALL_BYTES;
use crate::transport::{Presence, Route};
use crate::wire::{Envelope, Record, Rts};
use crate::{Fold, MatchKey, Rank, Span};

/// The first polls have no pause between them, which would outlast a line's journey. A sleeping peer is woken only
/// after these, since the fence that it takes would delay the first.
const EAGER_POLLS: u32 = 512;
/// How many gentler polls follow; and how many if ranks outnumber cores, but the sender has another.
const GENTLE_POLLS: u32 = 256;
const OVERSUBSCRIBED_POLLS: u32 = 48;

/// While other requests are pending, one inline run in this many starts with a turn of the engine.
const SHARED_RUNS: u32 = 32;
/// How many other messages of its sender a receive passes before it leaves the rest to a request.
const MOST_PASSED: u32 = 8;

/// Why a message could not pass at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// It has not come.
    NotYet,
    /// It needs the ordinary way.
    Unfit,
}

/// What holding an eager message costs its receiver, beyond what its RTS would.
#[inline]
pub(crate) fn credits_for(len: usize) -> usize {
    if len <= Body::INLINE_BYTES { 0 } else { UnexpectedBuffer::block_bytes(len) }
}

impl Engine {
    /// The longest message to or from `peer` that may pass at once, if any may.
    pub fn inline_bytes(&self, peer: Rank) -> Option<usize> {
        let peer = self.peers.get(peer)?;
        match peer.route {
            Route::Loopback => None,
            Route::Shm(_) => Some(peer.eager_bytes),
            Route::Network => self.network.as_ref().map(|network| network.inline_bytes().min(peer.eager_bytes)),
        }
    }

    /// Whether ranks outnumber cores, and `peer` may be waiting for this rank's.
    pub fn is_in_the_way_of(&self, peer: Rank) -> bool {
        let (Route::Shm(position), Some(shm)) = (self.peers[peer].route, &self.shm) else { return false };
        self.oversubscribed && shm.may_share_cpu(position as usize)
    }

    /// Whether a call may poll for its own messages alone for a few microseconds. Requests that only wait are no
    /// obstacle, and now and then get a turn here. A collective asks before it is [noted](Self::note_call).
    #[inline(always)]
    pub fn may_run_inline(&mut self) -> bool {
        if self.requests.pending() == 0 {
            return self.peers.backlogged() == 0 && self.accepts(Owner::Caller);
        }
        self.inline_runs += 1;
        if self.inline_runs == SHARED_RUNS {
            self.share_turn();
        }
        self.is_idle()
    }

    #[inline(never)]
    fn share_turn(&mut self) {
        self.inline_runs = 0;
        self.progress();
    }

    /// Whether all that is pending waits for peers.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.accepts(Owner::Caller)
            && self.peers.backlogged() == 0
            && !self.requests.tasks.has_runnable()
            && !self.is_streaming()
    }

    /// Sends a message, or one half of a `swap`, if it can best go eagerly now.
    #[inline(always)]
    pub fn try_send(&mut self, key: MatchKey, signature: u64, span: Span, swap: bool) -> bool {
        let sent = !self.peers[key.peer].is_backlogged()
            && self.try_eager(key, signature, span, |engine| engine.place(key.peer, (span, signature), swap));
        if sent {
            self.count(key.peer, span);
        }
        sent
    }

    /// The same for a message that is next in its outbox, and would be offered at `place`.
    #[inline(always)]
    pub(super) fn try_eager(
        &mut self,
        key: MatchKey,
        signature: u64,
        span: Span,
        place: impl Fn(&Self) -> u64,
    ) -> bool {
        let (peer, len, cost) = (&self.peers[key.peer], span.len(), credits_for(span.len()));
        if peer.route == Route::Network {
            return len <= peer.eager_bytes && self.try_eager_remote(key.rebuilt(), signature, span.rebuilt());
        }
        let gains = || match peer.route {
            Route::Loopback | Route::Network => true,
            // Fragments let the receiver copy while the sender does, but in a collective both are busy anyway.
            Route::Shm(_) => (len <= SHM_EAGER_BYTES || signature != 0) && !Rts::is_shared(place(self)),
        };
        if len > peer.eager_bytes || cost > peer.credits || (len > NETWORK_EAGER_BYTES && !gains()) {
            return false;
        }
        let peer = &mut self.peers[key.peer];
        peer.credits -= cost;
        let envelope = Envelope { context: key.context, tag: key.tag, len, signature };
        let sent = match (peer.route, peer.presence()) {
            (Route::Shm(position), Presence::Running) if len <= SMALL_BYTES => {
                self.shm().try_send(position as usize, Record::Eager(envelope), span)
            }
            _ => self.emit(key.peer, Record::Eager(envelope.rebuilt()), span.rebuilt()),
        };
        if !sent {
            self.peers[key.peer].credits += cost;
        }
        sent
    }

    /// Notes that an eager message of `len` bytes is no longer held.
    #[inline(always)]
    pub(super) fn return_credits(&mut self, source: Rank, len: usize) {
        let (full, peer) = (self.peers.full_credits(), &mut self.peers[source]);
        if peer.route == Route::Network {
            return self.network.iter_mut().for_each(|network| network.return_credits(source, len));
        }
        peer.credits_due += credits_for(len);
        if peer.credits_due >= full / 4 {
            let bytes = std::mem::take(&mut peer.credits_due);
            self.tell(source, Record::Credit { bytes });
        }
    }

    /// Receives a message with no wildcard, if it is eager, fits, and has come or is the next from its sender; with
    /// `polling`, also if it comes within microseconds. With a `signature`, it must have that and fill `span`. Gives
    /// its length. The call [may run inline](Self::may_run_inline).
    #[inline(always)]
    pub fn try_recv(
        &mut self,
        key: MatchKey,
        signature: Option<u64>,
        (span, fold): (Span, Option<&Fold>),
        polling: bool,
    ) -> Result<usize, Miss> {
        let route = self.peers.get(key.peer).filter(|_| key.tag != MatchKey::ANY_TAG).map(|peer| peer.route);
        let Some(route @ (Route::Shm(_) | Route::Network)) = route else { return Err(Miss::Unfit) };
        // It has no request, but shows as much as one that the rank is not stalled.
        self.requests.ended += u64::from(signature.is_none());
        let capacity = fold.map_or(span.len(), |fold| fold.message_bytes(span));
        let fits = |envelope: Envelope| {
            signature.map_or(envelope.len <= capacity, |ours| ours == envelope.signature && envelope.len == capacity)
        };
        if !self.unexpected.is_empty()
            && let Some(arrival) = self.unexpected.peek(key.rebuilt())
        {
            let taken = fits(arrival.envelope) && self.take_unexpected_eager(arrival, span.rebuilt(), fold);
            return if taken { Ok(arrival.envelope.len) } else { Err(Miss::Unfit) };
        }
        if signature.is_none() && self.requests.receiving() > 0 && self.is_expected(key.rebuilt()) {
            return Err(Miss::Unfit);
        }
        let Route::Shm(position) = route else {
            let (key, span, outcome) = (key.rebuilt(), span.rebuilt(), Err(Miss::NotYet));
            return self.try_recv_remote(InlineReceive { key, signature, span, fold, outcome }, polling);
        };
        let position = position as usize;
        let mut passed = 0;
        loop {
            if !(self.shm().has_record(position) || polling && self.poll_for_record(position)) {
                return Err(Miss::NotYet);
            }
            match self.shm().eager_record(position) {
                Some((envelope, data)) if (envelope.context, envelope.tag) == (key.context, key.tag) => {
                    if !fits(envelope) {
                        return Err(Miss::Unfit);
                    }
                    span.accept(fold, 0, data);
                    self.shm().consume(position, data);
                    if credits_for(data.len()) > 0 {
                        self.return_credits(key.peer, data.len());
                    }
                    return Ok(data.len());
                }
                _ if passed < MOST_PASSED && self.pass_record(position) => passed += 1,
                _ => return Err(Miss::Unfit),
            }
        }
    }

    /// Whether a receive that is posted may have the first claim on a message with `key`.
    #[inline(never)]
    fn is_expected(&self, key: MatchKey) -> bool {
        self.requests.posted.may_match(key, |index| self.requests[index].key)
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

    /// Takes another eager message, or credits. Any other record could be a question about the call that is running,
    /// which has no task to be answered from.
    #[inline(never)]
    fn pass_record(&mut self, position: usize) -> bool {
        matches!(self.shm().record(position), Some((Record::Credit { .. } | Record::Wrap | Record::Eager(_), _)))
            && self.take_other_record(position)
            && self.is_running()
    }

    /// Delivers the oldest waiting message of its key, unless its bytes are still with its sender.
    #[inline(never)]
    fn take_unexpected_eager(&mut self, arrival: Arrival, span: Span, fold: Option<&Fold>) -> bool {
        if matches!(arrival.body, Body::WithSender(_) | Body::Kept(_)) {
            return false;
        }
        self.unexpected.take(arrival.key());
        self.release(arrival, |_, data| span.accept(fold, 0, data));
        true
    }

    /// Gives `take` the bytes of an eager message that is no longer unexpected, and frees them.
    #[inline(always)]
    pub(super) fn release(
        &mut self,
        Arrival { source, envelope, body, .. }: Arrival,
        take: impl FnOnce(&mut Self, Span),
    ) {
        match body {
            Body::Inline(bytes) => Span::lend(&bytes[..envelope.len], |data| take(self, data)),
            Body::Buffered(buffered) => {
                take(self, self.requests.buffer.span(buffered));
                self.requests.buffer.free(buffered);
            }
            Body::WithSender(_) | Body::Kept(_) => return,
        }
        self.return_credits(source, envelope.len);
    }
}
