//! Finds out that a peer is dead or has finished, and ends the waits that depend on it. A slow peer is no error.

use std::time::Duration;

use super::op::{End, Op, Owner, Receiving, Sending};
use super::{Engine, Presence, Route};
use crate::node::Status;
use crate::wire::Record;
use crate::{FailureKind, Rank, Span};

/// A peer on the network that is waited for and has been silent this long is asked whether it is there.
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// A dead peer's provider says "try again" for ever; a live one's watcher accepts a connection long before this.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(30);
/// Once connected, and with nothing in flight to fill its queues, it says so only while it fails to connect again.
const LOST_AFTER: Duration = Duration::from_secs(5);
/// Data that a leaving peer had sent may arrive this long after its goodbye.
const STRAGGLE: Duration = Duration::from_secs(5);
const REVIEW_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct PeerState {
    /// Its process has ended.
    pub dead: bool,
    /// Since the last round of probes: a packet has come from it; something has waited for it.
    pub heard: bool,
    awaited: bool,
    refused_since: Option<Duration>,
    gone_since: Duration,
}

#[derive(Default)]
pub(super) struct State {
    /// Some peer is no longer running.
    any_finished: bool,
    next_review: Duration,
    next_probes: Duration,
}

impl Op {
    fn is_awaited(&self) -> bool {
        self.awaited || self.owner != Owner::Caller
    }
}

impl Engine {
    /// Does what depends on time, which never runs backwards. To be called a few times a second at least.
    pub fn tick(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.poll_network_soon();
        self.inspect_neighbours();
        if self.is_running() && self.network.is_some() && now >= self.liveness.next_probes {
            self.liveness.next_probes = now + PROBE_EVERY;
            self.probe_silent_peers();
        }
        if self.is_running() && self.liveness.any_finished && now >= self.liveness.next_review {
            self.liveness.next_review = now + REVIEW_EVERY;
            self.end_hopeless_waits();
        }
    }

    fn inspect_neighbours(&mut self) {
        let Some(count) = self.node.as_ref().map(|lane| lane.peer_count()) else { return };
        while let Some(position) = self.node().next_death() {
            let peer = self.node().rank_of(position);
            self.peer(peer).liveness.dead = true;
            if matches!(self.node().status(position), Status::Running | Status::Finished) {
                let message = format!(
                    "rank {peer} died: its process ended without finishing the job; see its output, or its exit \
                     status in the launcher's"
                );
                self.fail(FailureKind::Died, peer, message);
            }
        }
        for position in 0..count {
            let presence = match self.node().status(position) {
                _ if !self.is_running() => return,
                Status::Running => continue,
                Status::Finished => Presence::Finished,
                Status::Left | Status::Closed => Presence::Gone,
                Status::Failed => {
                    self.lose_neighbour(position);
                    return;
                }
            };
            // What it sent before it finished comes first.
            while self.node().has_record(position) && self.take_record(position) {
                self.activity += 1;
            }
            self.closing.someone_left |= self.node().status(position) == Status::Left;
            let peer = self.node().rank_of(position);
            self.note_presence(peer, presence);
        }
    }

    /// Fails the job because a neighbour that this rank needs has failed or left. Always true.
    pub(super) fn lose_neighbour(&mut self, position: usize) -> bool {
        let lane = self.node();
        let peer = lane.rank_of(position);
        match (lane.status(position) == Status::Failed).then(|| lane.failure(position)).flatten() {
            Some(failure) => self.adopt(failure),
            None => self.fail_for_finished(peer),
        }
        true
    }

    fn fail_for_finished(&mut self, peer: Rank) {
        let message = format!(
            "rank {peer} has finished, but rank {} still needs it for a collective or a transfer; check that it \
             makes the same calls, and see its output for an early exit",
            self.rank
        );
        self.fail(FailureKind::Finished, peer, message);
    }

    pub(super) fn note_presence(&mut self, peer: Rank, presence: Presence) {
        let state = &mut self.peers[peer as usize];
        if presence > state.presence {
            (state.presence, state.liveness.gone_since) = (presence, self.now);
            (self.liveness.any_finished, self.liveness.next_review) = (true, Duration::ZERO);
            self.activity += 1;
        }
    }

    pub(super) fn note_awaited(&mut self, peer: Rank) {
        if let Some(peer) = self.peers.get_mut(peer as usize) {
            peer.liveness.awaited = true;
        }
    }

    /// Whether nothing more can come from a peer that has left.
    pub(super) fn has_straggled(&self, peer: Rank) -> bool {
        self.now > self.peers[peer as usize].liveness.gone_since + STRAGGLE
    }

    /// Whether the operation's peer can no longer take its part.
    fn is_hopeless(&self, op: &Op) -> bool {
        let Some(peer) = self.peers.get(op.key.peer as usize) else { return false };
        let unmatched = op.receiving == Receiving::Posted || op.sending == Sending::Announced;
        match (peer.presence, peer.route) {
            (Presence::Running, _) => false,
            _ if op.receiving == Receiving::Task => false,
            (Presence::Finished, _) => unmatched,
            (Presence::Gone, Route::Network) => {
                unmatched || op.sending == Sending::Queued || self.has_straggled(op.key.peer)
            }
            (Presence::Gone, _) => true,
        }
    }

    fn end_hopeless_waits(&mut self) {
        for index in self.pending_ops(|op| (op.is_awaited() || self.closing.draining) && self.is_hopeless(op)) {
            let op = &self.ops[index as usize];
            let begun = op.receiving == Receiving::Matched || matches!(op.sending, Sending::Matched | Sending::Granted);
            if begun || matches!(op.owner, Owner::Step { .. }) {
                return self.fail_for_finished(op.key.peer);
            }
            self.withdraw(index, End::PeerFinished);
        }
    }

    fn probe_silent_peers(&mut self) {
        if self.remote > 0 {
            for (_, op) in self.ops.pending() {
                if let Some(peer) = self.peers.get_mut(op.key.peer as usize) {
                    peer.liveness.awaited |= op.is_awaited() || self.closing.draining;
                }
            }
        }
        for rank in 0..self.peers.len() as Rank {
            let peer = self.peer(rank);
            let (awaited, heard) =
                (std::mem::take(&mut peer.liveness.awaited), std::mem::take(&mut peer.liveness.heard));
            if peer.route != Route::Network || peer.presence == Presence::Gone {
                continue;
            }
            if !heard && (awaited || self.network().is_refused(rank)) {
                let sent = self.network().try_send_urgent(rank, Some((Record::Probe, Span::EMPTY)));
                self.or_fail(sent);
            }
            let (refused, now) = (!heard && self.network().is_refused(rank), self.now);
            let lost = self.network().has_heard(rank) && !self.network().is_busy();
            let patience = if lost { LOST_AFTER } else { UNREACHABLE_AFTER };
            let since = &mut self.peer(rank).liveness.refused_since;
            *since = refused.then(|| since.unwrap_or(now));
            if since.is_some_and(|since| now - since >= patience) {
                let cause = format!("the provider has refused every packet for {} s", patience.as_secs());
                self.fail_with(crate::net::Fault { peer: Some(rank), cause });
            }
        }
    }

    /// Fails the job because a wait has lasted `waited`. `probing` is the peer, if the wait was for no operation.
    pub(crate) fn time_out(&mut self, waited: Duration, probing: Option<Rank>) {
        let waits =
            self.pending_ops(|op| op.receiving != Receiving::Task && (op.is_awaited() || self.closing.draining));
        // In a collective, a missing message says more than a send that nobody takes.
        let op = waits.iter().map(|&index| &self.ops[index as usize]).max_by_key(|op| op.receiving != Receiving::No);
        let peer = probing.or(op.map(|op| op.key.peer)).filter(|&peer| (peer as usize) < self.peers.len());
        let whom = peer.map_or("the other ranks".into(), |peer| format!("rank {peer}"));
        let message = format!(
            "rank {} waited {waited:.1?} for {whom}, which is the timeout; check that the matching call is made, or \
             raise --timeout",
            self.rank
        );
        self.fail(FailureKind::TimedOut, peer.unwrap_or(self.rank), message);
    }
}
