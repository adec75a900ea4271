//! The one kind of request, from its start to its end: a send, a receive, both at once, or a task.

use bytemuck::{Pod, Zeroable};

use super::{Engine, Phase, Route};
use crate::memory::Buffered;
use crate::wire::Rts;
use crate::{Fold, MatchKey, Span};

/// Names an operation until its outcome is taken. Peers use it too, and a stale one names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct RequestId {
    pub(crate) index: u32,
    generation: u32,
}

/// Who is told when an operation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Caller,
    /// Nobody: its request was dropped.
    Orphan,
    Step {
        task: u32,
        step: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The slot holds no operation.
    Vacant,
    Pending,
    Success,
    Cancelled,
    PeerFinished,
    /// The job failed, or this rank finished.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    /// It is over, or was never a send.
    No,
    /// In the outbox.
    Queued,
    RtsSent,
    Matched,
    /// The receiver will ask for no more.
    Cleared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receiving {
    /// It is over, or was never a receive.
    No,
    Posted,
    Matched,
    /// A task, whose steps do the work.
    Task,
}

/// The fields that a small message needs come first, to share cache lines.
#[repr(C, align(128))]
pub(crate) struct Request {
    pub serial: u64,
    /// Once a receive is matched, the message's.
    pub key: MatchKey,
    pub owner: Owner,
    pub end: End,
    pub sending: Sending,
    pub receiving: Receiving,
    /// It sends and receives the same bytes.
    pub swap: bool,
    pub synchronous: bool,
    /// Its caller has waited for it or tested it since the last round.
    pub awaited: bool,
    /// It needs the network polled.
    pub remote: bool,
    /// Incoming segments that hold staging.
    pub staged: u8,
    /// Outgoing segments that are granted and not complete.
    pub segments_out: u32,
    pub span: Span,
    /// Of the incoming message.
    pub message_len: usize,
    pub signature: u64,
    pub fold: Option<Fold>,

    /// This side's [`Rts::place`].
    pub place: u64,
    /// Bytes handed to the transport.
    pub sent: usize,
    /// Bytes that the send has no more need of, which a swap may therefore overwrite.
    pub settled: usize,
    /// The sender's.
    pub rts: Rts,
    /// Incoming bytes asked for on a network, seen on a node, or to be reached by a direct copy.
    pub requested: usize,
    pub received: usize,
    /// A swap's whole incoming message, until its own has gone.
    pub held: Option<Buffered>,
    /// Rounds in a row in which it was waited for and stood at the bytes `moved`.
    pub waited: u32,
    pub moved: usize,
}

impl Request {
    #[inline(always)]
    pub(crate) fn vacant() -> Self {
        Self {
            serial: 0,
            key: MatchKey { context: 0, tag: 0, peer: 0 },
            owner: Owner::Caller,
            end: End::Vacant,
            sending: Sending::No,
            receiving: Receiving::No,
            swap: false,
            synchronous: false,
            awaited: false,
            remote: false,
            staged: 0,
            segments_out: 0,
            span: Span::EMPTY,
            message_len: 0,
            signature: 0,
            fold: None,
            place: Rts::PRIVATE,
            sent: 0,
            settled: 0,
            rts: Rts::zeroed(),
            requested: 0,
            received: 0,
            held: None,
            waited: 0,
            moved: 0,
        }
    }

    pub(crate) fn is_pending_message(&self) -> bool {
        self.end == End::Pending && self.receiving != Receiving::Task
    }

    /// The longest message that a receive can take.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.fold.as_ref().map_or(self.span.len(), |fold| fold.message_bytes(self.span))
    }

    /// How much of the matched message it takes.
    #[inline]
    pub(crate) fn wanted(&self) -> usize {
        self.message_len.min(self.capacity())
    }

    /// Whether incoming bytes up to `end` may be written yet.
    #[inline]
    pub(crate) fn may_overwrite(&self, end: usize) -> bool {
        !self.swap || end <= self.settled
    }

    /// Stores or reduces the bytes of the message from `offset`, dropping what does not fit.
    #[inline(always)]
    pub(crate) fn deliver(&self, offset: usize, data: Span) {
        match &self.fold {
            Some(fold) => fold.apply(self.span, offset, data),
            None if offset < self.span.len() => {
                data.copy_to(0, self.span, offset, data.len().min(self.span.len() - offset));
            }
            None => {}
        }
    }
}

impl Engine {
    /// Whether `owner` may start an operation. A task goes on while its rank finishes.
    #[inline]
    pub(crate) fn accepts(&self, owner: Owner) -> bool {
        self.phase == Phase::Running && (owner != Owner::Caller || !self.closing.draining)
    }

    /// A new operation, which sends nothing unless the caller goes on to say so.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        key: MatchKey,
        signature: u64,
        span: Span,
        owner: Owner,
        receiving: Receiving,
    ) -> RequestId {
        self.serial += 1;
        self.activity += 1;
        let remote = self.network.is_some()
            && receiving != Receiving::Task
            && self.peers.get(key.peer as usize).is_none_or(|peer| peer.route == Route::Network);
        self.pending += 1;
        self.remote += usize::from(remote);
        self.receiving += usize::from(receiving != Receiving::No);
        let index = self.ops.vacant();
        let op = &mut self.ops[index as usize];
        *op = Request::vacant();
        (op.serial, op.key, op.signature, op.span) = (self.serial, key.rebuilt(), signature, span.rebuilt());
        (op.owner, op.end, op.receiving, op.remote) = (owner, End::Pending, receiving, remote);
        RequestId { index, generation: self.serial as u32 }
    }

    /// An operation that [`accepts`](Self::accepts) refused, which is over before it began.
    #[cold]
    pub(crate) fn refuse(&mut self, key: MatchKey, owner: Owner) -> RequestId {
        let id = self.insert(key, 0, Span::EMPTY, owner, Receiving::No);
        self.end(id.index, End::Closed);
        id
    }

    #[inline]
    pub(crate) fn op(&mut self, index: u32) -> &mut Request {
        &mut self.ops[index as usize]
    }

    #[inline(always)]
    pub(crate) fn id_of(&self, index: u32) -> RequestId {
        RequestId { index, generation: self.ops[index as usize].serial as u32 }
    }

    /// The operation, unless it has ended.
    #[inline(always)]
    pub(crate) fn live(&mut self, id: RequestId) -> Option<&mut Request> {
        self.ops.get_mut(id.index as usize).filter(|op| op.serial as u32 == id.generation && op.end == End::Pending)
    }

    /// Every operation that has not ended and that `wanted` picks.
    pub(crate) fn pending_ops(&self, wanted: impl Fn(&Request) -> bool) -> Vec<u32> {
        self.ops.pending().filter(|(_, op)| wanted(op)).map(|(index, _)| index).collect()
    }

    #[inline]
    pub(crate) fn end_sending(&mut self, index: u32) {
        let op = self.op(index);
        (op.sending, op.settled) = (Sending::No, op.span.len());
        if op.receiving == Receiving::No {
            self.end(index, End::Success);
        } else {
            self.resume_swap(index);
        }
    }

    #[inline(always)]
    pub(crate) fn end_receiving(&mut self, index: u32) {
        self.receiving -= 1;
        let op = self.op(index);
        op.receiving = Receiving::No;
        if op.sending == Sending::No {
            self.end(index, End::Success);
        }
    }

    /// Ends an operation whose memory no transport or peer will touch again.
    #[inline(always)]
    pub(crate) fn end(&mut self, index: u32, end: End) {
        let op = &mut self.ops[index as usize];
        op.end = end;
        self.pending -= 1;
        self.ended += 1;
        self.activity += 1;
        self.remote -= usize::from(op.remote);
        self.receiving -= usize::from(op.receiving != Receiving::No);
        if op.owner != Owner::Caller || !self.wakers.is_empty() {
            self.tell_owner(index, end);
        }
    }

    #[inline(never)]
    fn tell_owner(&mut self, index: u32, end: End) {
        match self.ops[index as usize].owner {
            Owner::Caller => self.deferred.wakers.extend(self.wakers.remove(&index)),
            Owner::Orphan => self.end_orphan(index),
            Owner::Step { task, step } => {
                self.ops.remove(index as usize);
                if end == End::Success {
                    self.tasks.finish_step(task, step);
                }
            }
        }
    }
}
