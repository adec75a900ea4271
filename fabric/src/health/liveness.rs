//! Finds out that a peer is dead or has finished, and ends the waits that depend on it. A slow peer is no error.

use std::time::Duration;

use crate::engine::request::{End, Owner, Receiving, Request, Sending};
use crate::engine::{Engine, Presence, Route};
use crate::transport::shm::{RankState, has_ended};
use crate::wire::Record;
use crate::{FailureKind, Rank, Span};

/// Waits are counted, and silent peers probed, this often. Limits count rounds and not time, so that they stand
/// still while this rank itself is suspended.
pub(crate) const ROUND: Duration = Duration::from_secs(1);
/// A dead peer's provider says "try again" for ever. So does one that is connecting, while its peer is stopped.
const REFUSED_ROUNDS: u32 = 4;
/// How long a leaving rank tries to connect, if there is no limit on silence.
const CONNECTING_ROUNDS: u32 = 30;
/// By then a stalled step has been asked about, and answered.
const ASKED_ROUNDS: u32 = 3;
/// Data that a leaving peer had sent may arrive this long after its goodbye.
const STRAGGLE_ROUNDS: u32 = 5;
/// A wait for any rank probes one in this many of the peers that it knows, each round.
const WILDCARD_SHARE: u32 = 2;
const REVIEW_EVERY: Duration = Duration::from_millis(50);

/// When a rank gives up on a peer, or speaks of a wait.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    /// A wait that lasts this long fails the job.
    pub timeout: Option<Duration>,
    /// A wait that lasts this long is reported.
    pub stall_report: Option<Duration>,
    /// A peer on the network that answers no probe for this long is lost. `None` also ignores refused packets.
    pub silence: Option<Duration>,
}

impl Default for Checks {
    fn default() -> Self {
        let minute = Some(Duration::from_secs(60));
        Self { timeout: None, stall_report: minute, silence: minute }
    }
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// Its process has ended.
    pub dead: bool,
    /// Its process, if that is on this host.
    process: Option<i32>,
    /// A packet had come from it by the last round, so a connection has been open.
    connected: bool,
    /// Since the last round of probes: a packet has come from it; something has waited for it.
    pub heard: bool,
    awaited: bool,
    /// This rank, which is leaving, has said so to it.
    pub told_goodbye: bool,
    /// A question to it is unanswered.
    pub asked: bool,
    /// Rounds in a row in which it was silent, and of those, the latest in which the provider refused.
    silent_rounds: u32,
    refused_rounds: u32,
    gone_rounds: u32,
}

#[derive(Default)]
pub(crate) struct State {
    /// Some peer is no longer running.
    any_finished: bool,
    /// Something has waited for any rank since the last round.
    wildcard_awaited: bool,
    rounds: u32,
    next_review: Duration,
    next_round: Duration,
    /// Peers whose probe of this round the provider has not yet taken.
    unprobed: Vec<Rank>,
}

impl Engine {
    /// Says which of this host's processes a peer is, which tells a dead one from one that is slow to connect.
    pub fn note_process(&mut self, peer: Rank, process: i32) {
        self.peer(peer).liveness.process = Some(process);
    }

    /// Does what depends on time, which never runs backwards. To be called a few times a second at least.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.poll_network_soon();
        self.inspect_neighbours();
        if self.is_running() && now >= self.liveness.next_review {
            self.liveness.next_review = now + REVIEW_EVERY;
            self.retry_probes();
            if self.liveness.any_finished {
                self.end_hopeless_waits();
            }
        }
        if self.is_running() && now >= self.liveness.next_round {
            self.liveness.next_round = now + ROUND;
            self.review_unexpected();
            self.count_waits();
            self.probe_silent_peers();
        }
        if self.is_running() {
            self.advance_report();
        }
    }

    fn inspect_neighbours(&mut self) {
        let Some(count) = self.shm.as_ref().map(|transport| transport.peer_count()) else { return };
        while let Some(position) = self.shm().next_death() {
            let peer = self.shm().rank_of(position);
            self.peer(peer).liveness.dead = true;
            if matches!(self.shm().status(position), RankState::Running | RankState::Finished) {
                let message = format!(
                    "rank {peer} died: its process ended without finishing the job; see its output, or its exit \
                     status in the launcher's"
                );
                self.fail(FailureKind::Died, peer, message);
            }
        }
        for position in 0..count {
            let presence = match self.shm().status(position) {
                _ if !self.is_running() => return,
                RankState::Running => continue,
                RankState::Finished => Presence::Finished,
                RankState::Left | RankState::Closed => Presence::Gone,
                RankState::Failed => {
                    self.lose_neighbour(position);
                    return;
                }
            };
            // What it sent before it finished comes first.
            while self.shm().has_record(position) && self.take_other_record(position) {
                self.activity += 1;
            }
            self.closing.someone_left |= self.shm().status(position) == RankState::Left;
            let peer = self.shm().rank_of(position);
            self.note_presence(peer, presence);
        }
    }

    /// Fails the job because a neighbour that this rank needs has failed or left. Always true.
    pub(crate) fn lose_neighbour(&mut self, position: usize) -> bool {
        let transport = self.shm();
        let peer = transport.rank_of(position);
        match (transport.status(position) == RankState::Failed).then(|| transport.failure(position)).flatten() {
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

    pub(crate) fn note_presence(&mut self, peer: Rank, presence: Presence) {
        let state = &mut self.peers[peer as usize];
        if presence > state.presence {
            tracing::trace!(rank = self.rank, peer, ?presence, "a peer has moved on");
            state.presence = presence;
            (self.liveness.any_finished, self.liveness.next_review) = (true, Duration::ZERO);
            self.activity += 1;
        }
    }

    pub(crate) fn note_awaited(&mut self, peer: Rank) {
        match self.peers.get_mut(peer as usize) {
            Some(peer) => peer.liveness.awaited = true,
            None => self.liveness.wildcard_awaited = true,
        }
    }

    /// Whether nothing more can come from a peer that has left.
    pub(crate) fn has_straggled(&self, peer: Rank) -> bool {
        self.peers[peer as usize].liveness.gone_rounds > STRAGGLE_ROUNDS
    }

    /// Whether the operation's peer can no longer take its part.
    fn is_hopeless(&self, op: &Request) -> bool {
        let Some(peer) = self.peers.get(op.key.peer as usize) else { return false };
        let unmatched = op.receiving == Receiving::Posted || op.sending == Sending::RtsSent;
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
        let minded = |index: u32| self.ops[index as usize].owner != Owner::Caller || self.is_awaited(index);
        let hopeless = self.ops.pending().filter(|&(index, op)| self.is_hopeless(op) && minded(index));
        for index in hopeless.map(|(index, _)| index).collect::<Vec<_>>() {
            let op = &self.ops[index as usize];
            let begun = op.receiving == Receiving::Matched || matches!(op.sending, Sending::Matched | Sending::Cleared);
            let (peer, is_step, waited) = (op.key.peer, matches!(op.owner, Owner::Step { .. }), op.waited);
            // A peer that is still there is asked first: it may have made a different call.
            if is_step && !begun && self.peers[peer as usize].presence == Presence::Finished && waited < ASKED_ROUNDS {
                continue;
            }
            if begun || is_step {
                return self.fail_for_finished(peer);
            }
            self.withdraw(index, End::PeerFinished);
        }
    }

    fn probe_silent_peers(&mut self) {
        self.liveness.rounds = self.liveness.rounds.wrapping_add(1);
        self.liveness.unprobed.clear();
        let wildcard = std::mem::take(&mut self.liveness.wildcard_awaited);
        for position in 0..self.closing.unanswered.len() {
            self.note_awaited(self.closing.unanswered[position]);
        }
        for rank in 0..if self.network.is_some() { self.peers.len() as Rank } else { 0 } {
            let (Some(transport), peer) = (&self.network, &mut self.peers[rank as usize]) else { return };
            let state = &mut peer.liveness;
            let (awaited, heard) = (std::mem::take(&mut state.awaited), std::mem::take(&mut state.heard));
            state.connected |= heard;
            state.gone_rounds = state.gone_rounds.saturating_add((peer.presence == Presence::Gone).into());
            let its_turn =
                state.silent_rounds > 0 || rank.wrapping_add(self.liveness.rounds).is_multiple_of(WILDCARD_SHARE);
            let needed = awaited
                || (wildcard && its_turn && transport.has_heard(rank))
                || !peer.outbox.is_empty()
                || transport.has_packets_for(rank);
            if needed && !heard && peer.route == Route::Network && peer.presence != Presence::Gone {
                self.probe_peer(rank);
            } else {
                (state.silent_rounds, state.refused_rounds) = (0, 0);
            }
        }
    }

    fn send_probe(&mut self, rank: Rank) {
        let sent = self.network().try_send_urgent(rank, Some((Record::Ping, Span::EMPTY)));
        self.or_fail(sent);
        if self.network().is_refused(rank) {
            self.liveness.unprobed.push(rank);
        }
    }

    /// A busy provider refuses now and then, which must not pass for refusing everything.
    fn retry_probes(&mut self) {
        for rank in std::mem::take(&mut self.liveness.unprobed) {
            if self.network().is_refused(rank) {
                self.send_probe(rank);
            }
            if !self.network().is_refused(rank) {
                self.peer(rank).liveness.refused_rounds = 0;
            }
        }
    }

    fn probe_peer(&mut self, rank: Rank) {
        // Probes that a stopped peer leaves unread would fill a queue, so they grow rarer.
        let silent = self.peer(rank).liveness.silent_rounds;
        if silent.is_multiple_of((silent / 8).next_power_of_two()) || self.network().is_refused(rank) {
            self.send_probe(rank);
        }
        let refused = self.network().is_refused(rank);
        if refused && self.network().is_congested() {
            return;
        }
        let state = &mut self.peer(rank).liveness;
        state.silent_rounds = silent.saturating_add(1);
        state.refused_rounds = if refused { state.refused_rounds.saturating_add(1) } else { 0 };
        if let Some(cause) = self.reason_to_give_up(rank) {
            self.fail_with(crate::transport::net::Fault { peer: Some(rank), cause });
        }
    }

    fn reason_to_give_up(&mut self, rank: Rank) -> Option<String> {
        let PeerState { silent_rounds, refused_rounds, connected, process, .. } = self.peer(rank).liveness;
        let is_lost = refused_rounds > REFUSED_ROUNDS && (connected || process.is_some_and(has_ended));
        let gives_up = match self.checks.silence {
            Some(_) => is_lost,
            // A leaving rank must not wait for ever for an acknowledgement that was lost when its peer closed.
            None => self.closing.leaving && (is_lost || refused_rounds > CONNECTING_ROUNDS),
        };
        if gives_up {
            return Some(format!("the provider has refused every packet for {} s", refused_rounds - 1));
        }
        (ROUND * silent_rounds > self.checks.silence?.max(ROUND)).then(|| {
            format!("it has answered nothing for {} s; under a debugger, set SELVEDGE_CHECKS=off", silent_rounds - 1)
        })
    }
}
