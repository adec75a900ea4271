//! Ends a rank's part in a job that has not failed, without losing what it has sent.
//!
//! A provider drops completed sends if their sender closes too early. So a rank *drains*, and then either passes a
//! barrier with all the others, or *leaves*: it says goodbye, and closes once its peers have acknowledged that.

use std::time::Duration;

use crate::engine::matching::Body;
use crate::engine::request::{End, Owner, Receiving};
use crate::engine::{Engine, Presence, Route};
use crate::transport::net::NetTransport;
use crate::transport::shm::RankState;
use crate::wire::{Record, Wait};
use crate::{MatchKey, Rank};

/// In a job of up to this many, a rank that leaves tells all the others, so that none takes it for dead. In a larger
/// one that could open a connection for every pair.
const TELL_ALL_RANKS: usize = 64;

#[derive(Default)]
pub(crate) struct State {
    /// The caller may start nothing more.
    pub draining: bool,
    /// All receives are done, and peers may know it.
    finished: bool,
    pub leaving: bool,
    /// Some rank will not come to the closing barrier.
    pub someone_left: bool,
    /// Leaving peers whose goodbye is acknowledged once their data is in.
    unacknowledged: Vec<Rank>,
    /// Peers that have not answered this rank's goodbye or its notice of failure.
    pub unanswered: Vec<Rank>,
    /// Peers for which the endpoint has not yet taken the notice of failure.
    pub untold: Vec<Rank>,
    /// When a failing rank stops waiting for them.
    pub deadline: Duration,
}

impl State {
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.draining != self.finished || !self.unacknowledged.is_empty()
    }

    pub(crate) fn is_owed_nothing(&self, pending: usize) -> bool {
        self.leaving || (self.finished && pending == 0)
    }
}

impl Engine {
    /// Refuses new operations and withdraws the caller's unmatched receives. The rest runs on.
    pub fn drain(&mut self) {
        if !std::mem::replace(&mut self.closing.draining, true) {
            tracing::debug!(rank = self.rank, pending = self.pending, "finishing");
        }
        self.activity += 1;
        for index in self.pending_ops(|op| op.receiving == Receiving::Posted && !matches!(op.owner, Owner::Step { .. }))
        {
            self.withdraw(index, End::Closed);
        }
    }

    /// Whether every operation is done, and all that they sent has left this rank.
    pub fn is_drained(&self) -> bool {
        let sending = self
            .network
            .as_ref()
            .is_some_and(|transport| transport.is_sending_packets() || transport.has_open_packets());
        self.closing.finished && self.pending == 0 && self.backlogged.is_empty() && !sending
    }

    pub(crate) fn advance_closing(&mut self) -> bool {
        let mut worked = false;
        if self.closing.draining && !self.closing.finished && self.receiving == 0 && self.backlogged.is_empty() {
            self.closing.finished = true;
            if let Some(transport) = &mut self.shm {
                transport.set_status(RankState::Finished);
            }
            self.note_presence(self.rank, Presence::Finished);
            worked = true;
        }
        for peer in std::mem::take(&mut self.closing.unacknowledged) {
            let sent = if self.peer(peer).rendezvous.grants == 0 {
                self.network().try_send_urgent(peer, Some((Record::Acknowledge, crate::Span::EMPTY)))
            } else {
                Ok(false)
            };
            match sent {
                Ok(false) if !self.has_straggled(peer) => self.closing.unacknowledged.push(peer),
                _ => worked = true,
            }
        }
        worked
    }

    pub(crate) fn on_probe(&mut self, peer: Rank) {
        if self.peer(peer).presence == Presence::Gone {
            return;
        }
        if self.closing.leaving && !std::mem::replace(&mut self.peer(peer).liveness.told_goodbye, true) {
            self.closing.unanswered.push(peer);
            self.tell(peer, Record::Goodbye { leaving: true });
        } else if self.closing.finished && !self.closing.leaving {
            self.tell(peer, Record::Goodbye { leaving: false });
        }
        // Any packet shows that this rank is there. If this one is refused, the peer asks again.
        let sent = self.network().try_send_urgent(peer, None);
        self.or_fail(sent);
    }

    pub(crate) fn on_goodbye(&mut self, peer: Rank, leaving: bool) {
        if leaving {
            self.closing.unacknowledged.push(peer);
            self.forget(peer);
        } else {
            self.note_presence(peer, Presence::Finished);
        }
    }

    pub(crate) fn on_acknowledge(&mut self, peer: Rank) {
        self.closing.unanswered.retain(|&other| other != peer);
    }

    /// Stops dealing with a peer on the network that takes no more traffic.
    pub(crate) fn forget(&mut self, peer: Rank) {
        debug_assert_eq!(self.peer(peer).route, Route::Network);
        self.note_presence(peer, Presence::Gone);
        self.closing.someone_left = true;
        self.on_acknowledge(peer);
        self.network().abandon(peer);
    }

    /// Takes a message of 8 bytes, which a drained rank can no longer receive. `Some(None)` if it will never come.
    pub(crate) fn take_final_message(&mut self, key: MatchKey) -> Option<Option<u64>> {
        if let Some(Body::Inline(bytes)) = self.unexpected.take(key).map(|arrival| arrival.body) {
            return Some(bytes.first_chunk().copied().map(u64::from_ne_bytes));
        }
        self.note_idle_wait(Wait::FINISH, key);
        (!self.is_running() || self.peer(key.peer).presence != Presence::Running).then_some(None)
    }

    /// Whether some rank will not come to the closing barrier, so that this one must leave instead.
    pub(crate) fn has_anyone_left(&self) -> bool {
        self.closing.someone_left
    }

    /// Says goodbye to the peers on the network.
    pub fn leave(&mut self) {
        if !self.is_running() {
            return;
        }
        self.closing.leaving = true;
        self.closing.unanswered = self.acquaintances(self.peers.len() <= TELL_ALL_RANKS).collect();
        for peer in self.closing.unanswered.clone() {
            self.peer(peer).liveness.told_goodbye = true;
            self.tell(peer, Record::Goodbye { leaving: true });
        }
    }

    /// Whether every peer has all that this leaving rank sent it, and has been told the same of its own.
    pub fn may_leave(&self) -> bool {
        let acknowledging = |transport: &NetTransport| {
            (0..self.peers.len() as Rank).any(|peer| transport.is_sending_to(peer) && !self.has_straggled(peer))
        };
        let sending = self.network.as_ref().is_some_and(acknowledging);
        self.closing.unanswered.is_empty()
            && self.closing.unacknowledged.is_empty()
            && self.backlogged.is_empty()
            && !sending
    }

    /// Closes the transports of a job that has not failed. False if it must be tried again.
    pub fn close(&mut self) -> bool {
        let status = if self.closing.leaving { RankState::Left } else { RankState::Closed };
        self.is_closed() || (self.is_running() && self.try_close(status))
    }
}
