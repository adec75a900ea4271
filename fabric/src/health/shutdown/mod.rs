//! Ends a rank's part in a job that has not failed, without losing what it has sent.
//!
//! A provider drops completed sends if their sender closes too early. So a rank *drains*, and then either passes a
//! barrier with all the others, or *leaves*: it says goodbye, and closes once its peers have acknowledged that.

mod failure;

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;

use super::Liveness;
use crate::engine::{End, Owner, Receiving, Requests};
use crate::transport::net::NetTransport;
use crate::transport::shm::{RankState, ShmTransport};
use crate::transport::{Fault, Outgoing, Peers, Presence, Route};
use crate::wire::Record;
use crate::{Failure, Rank, Span, doubling_distances, ranks_at};

/// In a job of up to this many, a rank that leaves tells all the others, so that none takes it for dead. In a larger
/// one that could open a connection for every pair.
pub(super) const TELL_ALL_RANKS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// The job has failed, and this rank is passing on the cause.
    Failing,
    /// The transports touch no memory any more, and every request is done.
    Closed,
}

#[derive(Default)]
pub(crate) struct Shutdown {
    phase: Phase,
    failure: Option<Arc<Failure>>,
    /// All receives are done, and peers may know it.
    finished: bool,
    leaving: bool,
    /// Some rank will not come to the closing barrier.
    someone_left: bool,
    told_goodbye: HashSet<Rank>,
    /// Leaving peers whose goodbye is acknowledged once their data is in.
    unacknowledged: Vec<Rank>,
    /// Peers that have not answered this rank's goodbye or its notice of failure.
    unanswered: Vec<Rank>,
    /// Peers for which the endpoint has not yet taken the notice of failure.
    untold: Vec<Rank>,
    /// When a failing rank stops waiting for them.
    deadline: Duration,
}

/// The peers on the network that must hear of this rank's end: those it has dealt with, and those a power of two away,
/// through whom the news reaches everyone. Or else `all`.
fn acquaintances(peers: &Peers, network: Option<&NetTransport>, all: bool) -> impl Iterator<Item = Rank> {
    let (size, rank) = (peers.len(), peers.own() as usize);
    let near = move |peer| doubling_distances(size).any(|far| ranks_at(far, rank, size).contains(&(peer as usize)));
    let present = |&peer: &Rank| peers[peer].route == Route::Network && peers[peer].presence() != Presence::Gone;
    let known = move |peer| network.is_some_and(|network| network.has_contacted(peer));
    (0..size as Rank).filter(present).filter(move |&peer| all || near(peer) || known(peer))
}

impl Shutdown {
    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn note_closed(&mut self) {
        self.phase = Phase::Closed;
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub(crate) fn unanswered(&self) -> &[Rank] {
        &self.unanswered
    }

    pub(crate) fn note_leaver(&mut self) {
        self.someone_left = true;
    }

    pub(crate) fn has_anyone_left(&self) -> bool {
        self.someone_left
    }

    pub(crate) fn is_owed_nothing(&self, requests: &Requests) -> bool {
        self.phase != Phase::Running || self.leaving || (self.finished && requests.pending() == 0)
    }

    pub(crate) fn drain(&mut self, requests: &mut Requests) {
        requests.draining = true;
        requests.activity += 1;
        let unmatched =
            requests.select(|it| it.receiving == Receiving::Posted && !matches!(it.owner, Owner::Step { .. }));
        let listeners = HashSet::<u32>::from_iter(requests.listeners());
        for index in unmatched.into_iter().filter(|index| !listeners.contains(index)) {
            requests.withdraw(index, End::Closed);
        }
    }

    pub(crate) fn is_drained(&self, requests: &Requests, peers: &Peers, network: Option<&NetTransport>) -> bool {
        let sending = network.is_some_and(|network| network.is_sending_packets() || network.has_open_packets());
        self.finished && requests.pending() == 0 && peers.backlogged() == 0 && !sending
    }

    /// Whether [`advance`](Self::advance) has work.
    #[inline]
    pub(crate) fn is_due(&self, requests: &Requests) -> bool {
        requests.draining != self.finished || !self.unacknowledged.is_empty()
    }

    pub(crate) fn advance(
        &mut self,
        (requests, peers): (&Requests, &mut Peers),
        (shm, network): (Option<&mut ShmTransport>, Option<&mut NetTransport>),
        liveness: &Liveness,
    ) -> bool {
        let is_quiet = requests.draining && !self.finished && peers.backlogged() == 0;
        let (state, presence) = match requests.receiving() {
            0 => (RankState::Finished, Presence::Finished),
            _ => (RankState::Listening, Presence::Listening),
        };
        let finishes = is_quiet
            && peers[peers.own()].presence() < presence
            && requests.receiving() == requests.listeners().count();
        if finishes {
            self.finished = presence == Presence::Finished;
            shm.into_iter().for_each(|shm| shm.set_status(state));
            peers.note_presence(peers.own(), presence);
        }
        let (Some(network), before) = (network, self.unacknowledged.len()) else { return finishes };
        self.unacknowledged.retain(|&peer| {
            let acknowledgement = Some((Record::Acknowledge, Span::EMPTY));
            let unsent =
                network.expects_data(peer) || matches!(network.try_send_urgent(peer, acknowledgement), Ok(false));
            unsent && !liveness.has_straggled(peer)
        });
        finishes || self.unacknowledged.len() < before
    }

    pub(crate) fn on_ping(&mut self, peers: &mut Peers, network: &mut NetTransport, peer: Rank) -> Result<(), Fault> {
        if peers[peer].presence() == Presence::Gone {
            return Ok(());
        }
        if self.leaving {
            self.say_goodbye(peers, peer);
        } else if peers[peers.own()].presence() != Presence::Running {
            peers.queue_record(peer, Record::Goodbye { leaving: false, listening: !self.finished });
        }
        // Any packet shows that this rank is there. If many ask at once, the last would be refused every time.
        if !network.try_send_urgent(peer, None)? && !peers[peer].is_backlogged() {
            peers.queue(
                peer,
                Outgoing::Answer { about: bytemuck::Zeroable::zeroed(), context: 0, tag: 0, following: true },
            );
        }
        Ok(())
    }

    fn say_goodbye(&mut self, peers: &mut Peers, peer: Rank) {
        if self.told_goodbye.insert(peer) {
            self.unanswered.push(peer);
            peers.queue_record(peer, Record::Goodbye { leaving: true, listening: false });
        }
    }

    pub(crate) fn on_goodbye(&mut self, peers: &mut Peers, network: &mut NetTransport, peer: Rank, leaving: bool) {
        peers.note_presence(peer, Presence::Finished);
        if leaving {
            self.unacknowledged.push(peer);
            self.forget(peers, network, peer);
        }
    }

    pub(crate) fn on_acknowledge(&mut self, peer: Rank) {
        self.unanswered.retain(|&other| other != peer);
    }

    /// Stops dealing with a peer on the network that takes no more traffic.
    pub(crate) fn forget(&mut self, peers: &mut Peers, network: &mut NetTransport, peer: Rank) {
        peers.note_presence(peer, Presence::Gone);
        self.note_leaver();
        self.on_acknowledge(peer);
        network.abandon(peer);
    }

    pub(crate) fn leave(&mut self, peers: &mut Peers, network: Option<&NetTransport>) {
        if self.phase == Phase::Running {
            self.leaving = true;
            let told = Vec::from_iter(acquaintances(peers, network, peers.len() <= TELL_ALL_RANKS));
            told.into_iter().for_each(|peer| self.say_goodbye(peers, peer));
        }
    }

    pub(crate) fn may_leave(&self, peers: &Peers, network: Option<&NetTransport>, liveness: &Liveness) -> bool {
        let sends = |peer| network.is_some_and(|network| network.is_sending_to(peer)) && !liveness.has_straggled(peer);
        let answered = self.unanswered.is_empty() && self.unacknowledged.is_empty();
        answered && peers.backlogged() == 0 && !(0..peers.len() as Rank).any(sends)
    }
}
