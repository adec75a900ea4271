//! Finds out that a peer is dead or has finished, and ends the waits that depend on it. A slow peer is no error.

use std::time::Duration;

use super::shutdown::TELL_ALL_RANKS;
use crate::engine::{End, Owner, Receiving, Request, Requests, Sending};
use crate::transport::net::NetTransport;
use crate::transport::shm::has_ended;
use crate::transport::{Fault, Peers, Presence, Route};
use crate::wire::Record;
use crate::{Rank, Span};

/// Waits are counted, and silent peers pinged, this often. Limits count rounds and not time, so that they stand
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
/// A wait for any rank pings one in this many of the peers that it knows, each round.
const WILDCARD_SHARE: u32 = 2;
const REVIEW_EVERY: Duration = Duration::from_millis(50);

/// When a rank gives up on a peer, or speaks of a wait.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    /// A wait that lasts this long fails the job.
    pub timeout: Option<Duration>,
    /// A wait that lasts this long is reported.
    pub stall_report: Option<Duration>,
    /// A peer on the network that answers no ping for this long is lost. `None` also ignores refused packets.
    pub silence: Option<Duration>,
}

impl Default for Checks {
    fn default() -> Self {
        let minute = Some(Duration::from_secs(60));
        Self { timeout: None, stall_report: minute, silence: minute }
    }
}

#[derive(Clone, Copy, Default)]
struct Vitals {
    /// Its process, if that is on this host.
    process: Option<i32>,
    /// A packet had come from it by the last round, so a connection has been open.
    connected: bool,
    /// Since the last round: a packet has come from it; something has waited for it.
    heard: bool,
    awaited: bool,
    /// Rounds in a row in which it was silent, and of those, the latest in which the provider refused.
    silent_rounds: u32,
    refused_rounds: u32,
    gone_rounds: u32,
}

#[derive(Default)]
pub(crate) struct Liveness {
    silence: Option<Duration>,
    vitals: Vec<Vitals>,
    /// [`Peers::departures`] at the last review.
    departures: u64,
    /// Something has waited for any rank since the last round.
    wildcard_awaited: bool,
    /// Rounds in a row in which some wait has stood still, and whether this one is among them.
    stalled_rounds: u32,
    stalled: bool,
    rounds: u32,
    next_review: Duration,
    next_round: Duration,
    /// Peers whose ping of this round the provider has not yet taken.
    unpinged: Vec<Rank>,
}

impl Liveness {
    pub(crate) fn new(size: usize, checks: Checks) -> Self {
        Self { silence: checks.silence, vitals: vec![Vitals::default(); size], ..Self::default() }
    }

    pub(crate) fn note_process(&mut self, peer: Rank, process: i32) {
        self.vitals[peer as usize].process = Some(process);
    }

    #[inline]
    pub(crate) fn note_heard(&mut self, peer: Rank) {
        self.vitals[peer as usize].heard = true;
    }

    pub(crate) fn note_awaited(&mut self, peer: Rank) {
        *self.vitals.get_mut(peer as usize).map_or(&mut self.wildcard_awaited, |vitals| &mut vitals.awaited) = true;
    }

    pub(crate) fn note_stalled(&mut self) {
        self.stalled = true;
    }

    /// Whether nothing more can come from a peer that has left.
    pub(crate) fn has_straggled(&self, peer: Rank) -> bool {
        self.vitals[peer as usize].gone_rounds > STRAGGLE_ROUNDS
    }

    /// True once a [`ROUND`].
    pub(crate) fn is_round_due(&mut self, now: Duration) -> bool {
        now >= self.next_round && (self.next_round = now + ROUND, true).1
    }

    /// Now and then, pings again whom the provider refused, and ends the waits for ranks that have finished.
    pub(crate) fn review(
        &mut self,
        now: Duration,
        requests: &mut Requests,
        peers: &Peers,
        mut network: Option<&mut NetTransport>,
    ) -> Result<(), Fault> {
        if now < self.next_review && self.departures == peers.departures() {
            return Ok(());
        }
        (self.next_review, self.departures) = (now + REVIEW_EVERY, peers.departures());
        network.as_mut().map_or(Ok(()), |network| self.retry_pings(network))?;
        if self.departures > 0 { self.end_hopeless_waits(requests, peers, network) } else { Ok(()) }
    }

    /// Whether the request's peer can no longer take its part.
    fn is_hopeless(&self, request: &Request, peers: &Peers) -> bool {
        let Some(peer) = peers.get(request.key.peer) else { return false };
        let unmatched = request.receiving == Receiving::Posted || request.sending == Sending::RtsSent;
        match (peer.presence(), peer.route) {
            (Presence::Running, _) => false,
            _ if request.receiving == Receiving::Task => false,
            // Its bytes may all be here, behind an earlier reduction.
            _ if request.after.is_some() && !unmatched => false,
            (Presence::Listening, _) if request.sending == Sending::RtsSent => {
                matches!(request.owner, Owner::Step { .. })
            }
            (Presence::Listening | Presence::Finished, _) => unmatched,
            (Presence::Gone, Route::Network) => {
                unmatched || request.sending == Sending::Queued || self.has_straggled(request.key.peer)
            }
            (Presence::Gone, _) => true,
        }
    }

    fn end_hopeless_waits(
        &self,
        requests: &mut Requests,
        peers: &Peers,
        mut network: Option<&mut NetTransport>,
    ) -> Result<(), Fault> {
        for index in requests.select(|request| self.is_hopeless(request, peers)) {
            let Request { key, owner, receiving, sending, waited, .. } = requests[index];
            let begun = receiving == Receiving::Matched || matches!(sending, Sending::Matched | Sending::Cleared);
            match owner {
                Owner::Caller if !requests.is_awaited(index) => {}
                _ if begun => return Err(Fault::Absent(key.peer)),
                // A peer that is still there is asked first: it may have made a different call.
                Owner::Step { .. } if peers[key.peer].presence() != Presence::Gone && waited < ASKED_ROUNDS => {}
                Owner::Step { .. } => return Err(Fault::Absent(key.peer)),
                _ => {
                    network.iter_mut().for_each(|network| network.unpin(index));
                    requests.withdraw(index, End::PeerFinished);
                }
            }
        }
        Ok(())
    }

    /// Once a round. A rank that is `leaving` gives up on peers even with no limit on silence.
    pub(crate) fn ping_silent_peers(
        &mut self,
        peers: &Peers,
        network: Option<&mut NetTransport>,
        leaving: bool,
    ) -> Result<(), Fault> {
        self.rounds = self.rounds.wrapping_add(1);
        self.unpinged.clear();
        let (Some(network), wildcard) = (network, std::mem::take(&mut self.wildcard_awaited)) else { return Ok(()) };
        self.stalled_rounds = if std::mem::take(&mut self.stalled) { self.stalled_rounds.saturating_add(1) } else { 0 };
        // A wait for any rank may need one that was never heard from. In a small job the waiter asks them all. In a
        // large one that could connect every pair, so each stalled rank watches the next, as all do once it is stuck.
        let (is_stalled, is_small) = (self.stalled_rounds > 1, peers.len() <= TELL_ALL_RANKS);
        let next = (peers.own() + 1) % peers.len() as Rank;
        let mut outcome = Ok(());
        for rank in 0..peers.len() as Rank {
            let (peer, vitals) = (&peers[rank], &mut self.vitals[rank as usize]);
            let (awaited, heard) = (std::mem::take(&mut vitals.awaited), std::mem::take(&mut vitals.heard));
            vitals.connected |= heard;
            vitals.gone_rounds = vitals.gone_rounds.saturating_add((peer.presence() == Presence::Gone).into());
            let its_turn = vitals.silent_rounds > 0 || rank.wrapping_add(self.rounds).is_multiple_of(WILDCARD_SHARE);
            let needed = awaited
                || (wildcard && its_turn && (network.has_heard(rank) || (is_stalled && is_small)))
                || (is_stalled && !is_small && rank == next)
                || peer.is_backlogged()
                || network.has_packets_for(rank);
            if needed && !heard && peer.route == Route::Network && peer.presence() != Presence::Gone {
                outcome = outcome.and(self.ping(network, rank, leaving));
            } else {
                (vitals.silent_rounds, vitals.refused_rounds) = (0, 0);
            }
        }
        outcome
    }

    fn send_ping(&mut self, network: &mut NetTransport, rank: Rank) -> Result<(), Fault> {
        network.try_send_urgent(rank, Some((Record::Ping, Span::EMPTY)))?;
        self.unpinged.extend(network.is_refused(rank).then_some(rank));
        Ok(())
    }

    /// A busy provider refuses now and then, which must not pass for refusing everything.
    fn retry_pings(&mut self, network: &mut NetTransport) -> Result<(), Fault> {
        for rank in std::mem::take(&mut self.unpinged) {
            if network.is_refused(rank) {
                self.send_ping(network, rank)?;
            }
            if !network.is_refused(rank) {
                self.vitals[rank as usize].refused_rounds = 0;
            }
        }
        Ok(())
    }

    fn ping(&mut self, network: &mut NetTransport, rank: Rank, leaving: bool) -> Result<(), Fault> {
        // Pings that a stopped peer leaves unread would fill a queue, so they grow rarer.
        let silent = self.vitals[rank as usize].silent_rounds;
        if silent.is_multiple_of((silent / 8).next_power_of_two()) || network.is_refused(rank) {
            self.send_ping(network, rank)?;
        }
        let (refused, vitals) = (network.is_refused(rank), &mut self.vitals[rank as usize]);
        if refused && network.is_congested() {
            return Ok(());
        }
        vitals.silent_rounds = silent.saturating_add(1);
        vitals.refused_rounds = if refused { vitals.refused_rounds.saturating_add(1) } else { 0 };
        vitals.reason_to_give_up(self.silence, leaving).map_or(Ok(()), |cause| Err(Fault::Lost(rank, cause)))
    }
}

impl Vitals {
    fn reason_to_give_up(&self, silence: Option<Duration>, leaving: bool) -> Option<String> {
        let Self { silent_rounds, refused_rounds, connected, process, .. } = *self;
        // A child that it forked may keep its connections open.
        if silent_rounds > STRAGGLE_ROUNDS && process.is_some_and(has_ended) {
            return Some("its process has ended".into());
        }
        let is_lost = refused_rounds > REFUSED_ROUNDS && connected;
        let gives_up = match silence {
            Some(_) => is_lost,
            // A leaving rank must not wait for ever for an acknowledgement that was lost when its peer closed.
            None => leaving && (is_lost || refused_rounds > CONNECTING_ROUNDS),
        };
        if gives_up {
            return Some(format!("the provider has refused every packet for {} s", refused_rounds - 1));
        }
        (ROUND * silent_rounds > silence?.max(ROUND)).then(|| {
            format!("it has answered nothing for {} s; under a debugger, set SELVEDGE_CHECKS=off", silent_rounds - 1)
        })
    }
}
