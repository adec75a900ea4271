//! Ends a failed job: the cause goes out to the peers, the transports close, and only then do requests fail.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::eventfd::EfdFlags;

use crate::engine::request::End;
use crate::engine::{Engine, Phase, Presence, Route};
use crate::transport::net::Fault;
use crate::transport::shm::RankState;
use crate::wire::Record;
use crate::{Error, Failure, FailureKind, Rank, ResourceError, Span, doubling_distances, ranks_at};

/// How long a failing rank waits for its peers to hear of it, and for a neighbour to stop writing to it.
const LINGER: Duration = Duration::from_secs(1);

impl Engine {
    /// Fails the whole job, unless it is over already. `message` names the ranks, the cause and the remedy.
    #[cold]
    pub fn fail(&mut self, kind: FailureKind, culprit: Rank, message: String) {
        self.adopt(Failure { kind, culprit, message });
    }

    /// Fails the job because this rank is unwinding.
    pub fn fail_for_panic(&mut self) {
        self.fail(FailureKind::Aborted, self.rank, format!("rank {} panicked; see its output", self.rank));
    }

    /// Only records the failure, so that it may be called from anywhere. The next turn starts to wind down.
    #[cold]
    pub(crate) fn adopt(&mut self, failure: Failure) {
        if !self.is_running() {
            return;
        }
        tracing::debug!(rank = self.rank, %failure, "the job has failed");
        self.phase = Phase::Failing;
        self.activity += 1;
        if let Some(transport) = &mut self.shm {
            transport.publish_failure(&failure);
        }
        let unreachable = (failure.kind == FailureKind::Died).then_some(failure.culprit);
        self.closing.unanswered = self.acquaintances(false).filter(|&peer| Some(peer) != unreachable).collect();
        self.closing.untold = self.closing.unanswered.clone();
        self.closing.deadline = self.now + LINGER;
        self.failure = Some(Arc::new(failure));
    }

    /// The peers on the network that must hear of this rank's end: those it has dealt with, and those a power of
    /// two away, through whom the news reaches everyone. Or else `all`.
    pub(crate) fn acquaintances(&self, all: bool) -> impl Iterator<Item = Rank> + '_ {
        let (size, rank) = (self.peers.len(), self.rank as usize);
        let near = move |peer| all || doubling_distances(size).any(|far| ranks_at(far, rank, size).contains(&peer));
        let known =
            move |peer: usize| self.network.as_ref().is_some_and(|transport| transport.has_contacted(peer as Rank));
        let present =
            |peer: &usize| self.peers[*peer].route == Route::Network && self.peers[*peer].presence != Presence::Gone;
        (0..size).filter(present).filter(move |&peer| near(peer) || known(peer)).map(|peer| peer as Rank)
    }

    #[inline]
    pub(crate) fn or_fail<T: Default>(&mut self, outcome: Result<T, Fault>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.fail_with(fault);
            T::default()
        })
    }

    #[cold]
    pub(crate) fn fail_with(&mut self, Fault { peer, cause }: Fault) {
        let rank = self.rank;
        let Some(peer) = peer else {
            return self.fail(FailureKind::Local, rank, format!("rank {rank} failed: {cause}"));
        };
        // Peers close as soon as they may, so at the end a broken connection is no news.
        if !self.is_running()
            || self.peer(peer).presence == Presence::Gone
            || self.closing.is_owed_nothing(self.pending)
        {
            return self.forget(peer);
        }
        // A provider that cannot open or accept a connection may only refuse, as it does for a dead peer.
        if let Err(errno @ Errno::EMFILE) = nix::sys::eventfd::EventFd::from_flags(EfdFlags::EFD_CLOEXEC) {
            return self.fail_with(ResourceError::new(format_args!("reach rank {peer} ({cause})"), errno).into());
        }
        let message = format!(
            "rank {peer} died, left early or is cut off: rank {rank} lost it ({cause}); see its output, and check the network \
             between their nodes"
        );
        self.fail(FailureKind::Died, peer, message);
    }

    #[cold]
    pub(crate) fn garbled(&mut self, peer: Rank) {
        let message = format!(
            "rank {} got a record from rank {peer} that breaks the protocol; look for a stray write in either",
            self.rank
        );
        self.fail(FailureKind::Local, peer, message);
    }

    pub(crate) fn on_failure(&mut self, source: Rank, payload: Span) {
        match Failure::decode(&payload.to_vec()) {
            Some(failure) => self.adopt(failure),
            None => self.garbled(source),
        }
        // It has heard, and waits to hear that this rank has.
        self.closing.unanswered.retain(|&peer| peer != source);
    }

    /// A turn of an engine that is not running.
    #[cold]
    pub(crate) fn wind_down(&mut self) -> bool {
        if self.phase == Phase::Closed {
            return false;
        }
        let notice = self.failure.as_ref().map(|failure| failure.encode()).unwrap_or_default();
        let mut worked = false;
        if self.network.is_some() {
            for peer in std::mem::take(&mut self.closing.untold) {
                let transport = self.network();
                match Span::lend(&notice, |notice| transport.try_send_urgent(peer, Some((Record::Failure, notice)))) {
                    Ok(true) => worked = true,
                    Ok(false) => self.closing.untold.push(peer),
                    Err(_) => self.forget(peer),
                }
            }
            self.poll_network_soon();
            worked |= self.poll_network();
        }
        let heard = self.closing.untold.is_empty() && self.closing.unanswered.is_empty();
        let sending = self.network.as_ref().is_some_and(|transport| transport.is_sending_packets());
        if (heard && !sending && self.claimed_swaps().is_empty()) || self.now >= self.closing.deadline {
            worked |= self.try_close(RankState::Failed);
        }
        worked
    }

    /// Takes all memory back from the transports and the peers, and ends every request. False if it must be tried again.
    pub(crate) fn try_close(&mut self, status: RankState) -> bool {
        if self.tasks.is_called_out() {
            return false;
        }
        if let Some(transport) = &mut self.shm {
            transport.set_status(status);
        }
        if !self.shut_out_writers() {
            return false;
        }
        self.network = None;
        tracing::debug!(rank = self.rank, ?status, "closed the transports");
        self.phase = Phase::Closed;
        self.activity += 1;
        for index in self.pending_ops(|_| true) {
            self.end(index, End::Closed);
        }
        true
    }

    /// Whether the transports are closed and every request is done.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Why the job failed, if it has.
    pub fn failure(&self) -> Option<&Arc<Failure>> {
        self.failure.as_ref()
    }

    pub(crate) fn closed_error(&self) -> Error {
        self.failure.clone().map_or(Error::Closed, Error::Failed)
    }
}
