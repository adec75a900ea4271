//! The one kind of request: a send, a receive, both at once, or a task.

use bytemuck::{Pod, Zeroable};

use crate::memory::Buffered;
use crate::wire::{Envelope, Rts};
use crate::{Fold, MatchKey, Rank, Span};

/// Names a request until its outcome is taken. Peers use it too. No two are ever the same, so a stale one names
/// nothing, however long a peer holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct RequestId {
    pub(crate) index: u32,
    generation: u32,
}

/// Who is told when a request ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Caller,
    /// Nobody: its request was dropped.
    Orphan,
    /// The kept message that it fills.
    Kept(u32),
    Step {
        task: u32,
        step: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The slot holds no request.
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
    /// Until a receive is matched, when it was posted. Then, when its message arrived.
    pub order: u64,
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
    /// How many requests its slot has held.
    pub generation: u32,
    /// It is a receive whose message goes to the next if it is dropped.
    pub is_droppable: bool,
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
    /// A reduction into the same elements, which must have got past each byte before this one takes it.
    pub after: Option<RequestId>,
    /// The kept message that it has matched.
    pub kept: Option<u32>,
    /// Rounds in a row in which it was waited for and stood at the bytes `moved`.
    pub waited: u32,
    /// A thread is blocked on it alone.
    pub blocks: bool,
    pub moved: usize,
}

impl Request {
    #[inline(always)]
    pub(crate) fn vacant() -> Self {
        Self {
            order: 0,
            generation: 0,
            is_droppable: false,
            kept: None,
            after: None,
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
            blocks: false,
            moved: 0,
        }
    }

    pub(crate) fn is_pending_message(&self) -> bool {
        self.end == End::Pending && self.receiving != Receiving::Task
    }

    #[inline(always)]
    pub(super) fn note_match(&mut self, source: Rank, envelope: Envelope) {
        (self.key.peer, self.key.tag) = (source, envelope.tag);
        (self.receiving, self.message_len) = (Receiving::Matched, envelope.len);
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

    #[inline(always)]
    pub(crate) fn deliver(&self, offset: usize, data: Span) {
        self.span.accept(self.fold.as_ref(), offset, data);
    }

    pub(crate) fn deliver_bulk(&self, offset: usize, data: Span, stores: Option<crate::transport::shm::Stores>) {
        match stores {
            Some(stores) => self.span.accept_by(stores, self.fold.as_ref(), offset, data),
            None => self.deliver(offset, data),
        }
    }

    /// Its name, if it is the one at `index`.
    #[inline(always)]
    pub(super) fn id(&self, index: u32) -> RequestId {
        RequestId { index, generation: self.generation }
    }
}
