//! Makes a nonblocking receive safe to drop: the message that it had matched is *kept*, and goes to the next one.
//!
//! A kept message is unexpected again, in its old place in the order of arrival. If its bytes are still coming, the
//! request that they are coming to runs on as its *filler*, and a receive that matches it waits for that one.

use super::matching::{Arrival, Body};
use super::{End, Engine, Owner, Receiving, Request, Requests};
use crate::transport::Fault;
use crate::wire::Envelope;
use crate::{MatchKey, Span};

pub(super) struct Kept {
    /// Has room for the whole message, and is empty until that has come.
    bytes: Vec<u8>,
    is_whole: bool,
    /// The receive that has matched it.
    taker: Option<u32>,
}

impl Requests {
    /// `None` if there is no memory for it.
    fn keep(&mut self, len: usize) -> Option<u32> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).ok()?;
        Some(self.kept.insert(Kept { bytes, is_whole: false, taker: None }) as u32)
    }

    /// Takes the message from a request that has all of it.
    pub(super) fn fill_kept(&mut self, kept: u32, filler: u32) {
        let (Request { span, message_len, .. }, message) = (&self.table[filler], &mut self.kept[kept as usize]);
        // Otherwise they have come straight to it.
        if message.bytes.len() < *message_len {
            span.part(0, *message_len).append_to(&mut message.bytes);
        }
        message.is_whole = true;
        if let Some(taker) = message.taker {
            self.take_kept(taker, kept);
        }
    }

    /// Gives a receive the kept message that it has matched, now or once that has come.
    pub(super) fn take_kept(&mut self, index: u32, kept: u32) {
        let (receive, message) = (&mut self.table[index], &mut self.kept[kept as usize]);
        (message.taker, receive.kept) = (Some(index), Some(kept));
        if message.is_whole {
            Span::lend(&message.bytes, |bytes| receive.deliver(0, bytes));
            // One that is too short may be dropped in its turn.
            if receive.message_len <= receive.span.len() {
                self.forget_kept(index);
            }
            self.end_receiving(index);
        }
    }

    /// Frees the kept message of a receive, if it has one, and will not be dropped.
    pub(super) fn forget_kept(&mut self, index: u32) {
        self[index].kept.take().map(|kept| self.kept.remove(kept as usize));
    }
}

impl Engine {
    /// Gives the request that is to receive a message which is too long for the receive at `index`.
    #[cold]
    pub(super) fn spill(&mut self, index: u32) -> u32 {
        let Request { key, message_len, .. } = self.requests[index];
        let Some(kept) = self.requests.keep(message_len) else { return index };
        let bytes = &mut self.requests.kept[kept as usize].bytes;
        bytes.resize(message_len, 0);
        // SAFETY: nothing reads, moves or frees a kept message's bytes until its filler has ended.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), message_len) };
        let filler = self.insert(key, 0, span, Owner::Kept(kept), Receiving::Matched).index;
        self.requests[filler].message_len = message_len;
        self.requests.take_kept(index, kept);
        filler
    }

    /// Puts back the message, if any, of a receive that is being dropped. True if it runs on as the filler.
    pub(super) fn put_back(&mut self, index: u32) -> bool {
        let Request { key: MatchKey { context, tag, peer }, message_len: len, order, end, kept, .. } =
            self.requests[index];
        if !(self.requests[index].is_droppable && self.is_running() && matches!(end, End::Pending | End::Success)) {
            return false;
        }
        let is_whole = len <= self.requests[index].span.len();
        let Some(message) = kept.or_else(|| is_whole.then(|| self.requests.keep(len)).flatten()) else {
            let cause =
                format!("no memory to keep the {len} bytes from rank {peer} that a dropped receive had matched");
            self.fail_with(Fault::Local(cause));
            return false;
        };
        match (kept, end) {
            (Some(_), _) => {
                (self.requests[index].kept, self.requests.kept[message as usize].taker) = (None, None);
                if end == End::Pending {
                    self.requests.end(index, End::Cancelled);
                }
            }
            (None, End::Pending) => self.requests[index].owner = Owner::Kept(message),
            (None, _) => self.requests.fill_kept(message, index),
        }
        let envelope = Envelope { context, tag, len, signature: 0 };
        self.requests.activity += 1;
        self.on_arrival(Arrival { source: peer, envelope, body: Body::Kept(message), order });
        kept.is_none() && end == End::Pending
    }
}
