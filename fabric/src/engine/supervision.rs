//! Gives the parts of [`health`](crate::health) their turns, and acts on what they and the transports find.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::request::End;
use super::{Engine, Owner};
use crate::health::{CallId, CallStage, Dispute, Phase};
use crate::transport::shm::RankState;
use crate::transport::{Fault, Presence, Route};
use crate::wire::{Answer, Record, Wait};
use crate::{Counters, Error, Failure, FailureKind, MatchKey, Rank, RequestId, ResourceError, Span};

impl Engine {
    /// Does what depends on time, which never runs backwards. To be called a few times a second at least.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.poll_network_soon();
        self.shm.iter_mut().for_each(|shm| shm.review(now));
        let outcome = self.inspect_node().and_then(|()| if self.is_running() { self.review() } else { Ok(()) });
        self.or_fail(outcome);
        self.dispute.iter_mut().for_each(|dispute| dispute.ask(&mut self.peers));
        self.settle_dispute(false);
    }

    fn review(&mut self) -> Result<(), Fault> {
        let Counters { node, network, collectives, .. } = self.counters();
        let started = node.messages + network.messages + collectives;
        let Self { requests, peers, liveness, stalls, calls, shutdown, network, unexpected, now, .. } = self;
        liveness.review(*now, requests, peers, network.as_mut())?;
        if requests.draining {
            self.unmatchable.end_detached_receives(requests, peers, liveness);
        }
        if liveness.is_round_due(*now) {
            calls.review_unexpected(requests, unexpected)?;
            stalls.count_waits(*now, started, requests, peers, liveness).map_err(Fault::Failed)?;
            self.desertion.review(peers, stalls.stalled_wait(requests)).map_err(Fault::Failed)?;
            shutdown.unanswered().iter().for_each(|&peer| liveness.note_awaited(peer));
            liveness.ping_silent_peers(peers, network.as_mut(), shutdown.is_leaving())?;
            network.iter_mut().filter(|_| !requests.draining).try_for_each(|network| network.recall_credits())?;
        }
        stalls.advance_report(*now, requests, peers);
        Ok(())
    }

    /// Fails the job with the verdict of the dispute, if there is one, and it is decided or must end `now`.
    fn settle_dispute(&mut self, now: bool) {
        if let Some(dispute) = self.dispute.take_if(|dispute| now || dispute.is_decided(self.now)) {
            self.fail_with(Fault::Failed(dispute.verdict()));
        }
    }

    /// Learns which of the node's ranks have died, failed, finished or left.
    fn inspect_node(&mut self) -> Result<(), Fault> {
        if let Some(peer) = self.shm.as_mut().and_then(|shm| shm.next_untimely_death()) {
            let message = format!(
                "rank {peer} died: its process ended without finishing the job; see its output, or its exit status in \
                 the launcher's"
            );
            self.fail(FailureKind::Died, peer, message);
        }
        for position in 0..self.shm.as_ref().map_or(0, |shm| shm.peer_count()) {
            let (peer, state) = (self.shm().rank_of(position), self.shm().status(position));
            let presence = match state {
                _ if !self.is_running() => break,
                RankState::Running => continue,
                RankState::Listening => Presence::Listening,
                RankState::Finished => Presence::Finished,
                RankState::Left | RankState::Closed => Presence::Gone,
                RankState::Failed => return Err(Fault::Absent(peer)),
            };
            self.shm().boards.iter_mut().for_each(|boards| boards.closed = true);
            // What it sent before it finished comes first.
            if self.shm().is_active(position) {
                self.drain_board(position);
            }
            while self.shm().is_active(position) && self.shm().has_record(position) && self.take_other_record(position)
            {
                self.requests.activity += 1;
            }
            if state == RankState::Left {
                self.shutdown.note_leaver();
            }
            self.peers.note_presence(peer, presence);
        }
        Ok(())
    }

    /// Acts on a record that is about the job, and not about a message.
    pub(super) fn on_health_record(&mut self, source: Rank, record: Record, payload: Span) -> Result<(), Fault> {
        let Self { requests, peers, stalls, calls, shutdown, now, .. } = self;
        let network = self.network.as_mut().filter(|_| peers[source].route == Route::Network);
        match (record, network) {
            (Record::Answer { about, following: false }, _) if about == RequestId::zeroed() => {
                let Answer { stage, signature, .. } = payload.get(0);
                self.dispute.iter_mut().for_each(|dispute| dispute.hear(source, CallStage::decode(stage, signature)));
                self.settle_dispute(false);
            }
            (Record::Answer { about, following: false }, _) => {
                stalls.note_answered(source);
                calls.compare_with_answer(requests, source, about, &payload.get(0))?;
            }
            (Record::Answer { .. }, _) => {
                self.desertion.on_answer(source, payload.get(0));
                stalls.on_answer(*now, requests, peers, source, payload.get(0));
            }
            (Record::Reported, _) => stalls.suppress(*now, peers),
            (Record::Goodbye { listening: true, .. }, Some(_)) => peers.note_presence(source, Presence::Listening),
            (Record::Goodbye { leaving, .. }, Some(network)) => shutdown.on_goodbye(peers, network, source, leaving),
            (Record::Acknowledge, Some(_)) => shutdown.on_acknowledge(source),
            (Record::Ping, Some(network)) => shutdown.on_ping(peers, network, source)?,
            (Record::Failure, Some(_)) => {
                self.fail_with(Failure::decode(&payload.to_vec()).map_or(Fault::Garbled(source), Fault::Failed));
                // It has heard, and waits to hear that this rank has.
                self.shutdown.on_acknowledge(source);
            }
            _ => return Err(Fault::Garbled(source)),
        }
        Ok(())
    }

    pub(super) fn try_answer(&mut self, peer: Rank, about: RequestId, call: (u64, u64), following: bool) -> bool {
        let (stage, signature) = self.calls.stage_of(&self.requests, call.0, call.1).encode();
        let wait = self.stalls.stalled_wait(&mut self.requests);
        let answer = Answer { stage, draining: self.requests.draining.into(), signature, wait };
        Span::lend(bytemuck::bytes_of(&answer), |answer| self.emit(peer, Record::Answer { about, following }, answer))
    }

    /// Says which of this host's processes a peer is, which tells a dead one from one that is slow to connect.
    pub fn note_process(&mut self, peer: Rank, process: i32) {
        self.liveness.note_process(peer, process);
    }

    /// Notes the start of a collective, before its messages or its task.
    #[inline(always)]
    pub fn note_call(&mut self, call: CallId) {
        self.calls.note(call);
    }

    /// Notes a call that was [refused](CallId::refused).
    pub fn note_refusal(&mut self, context: u64, number: u64) {
        self.calls.note_refusal(context, number);
    }

    /// Says that only `members` send under `context`, for as long as they are kept.
    pub fn note_members(&mut self, context: u64, members: &Arc<[Rank]>) {
        if members.len() < self.peers.len() {
            self.unmatchable.note_members(context, members);
        }
    }

    /// For a thread that is blocked on all that has lately been asked after: ends those waits if each is for any rank
    /// and none can be met. `is_alone` says whether no other thread can make a call meanwhile.
    pub(crate) fn end_unmatchable_waits(&mut self, is_alone: impl Fn() -> bool) -> bool {
        // Finding that out allocates, and matters only once a rank has left.
        let has_leaver = || (0..self.peers.len() as Rank).any(|rank| self.peers[rank].presence() == Presence::Gone);
        self.stalls.note_sleep(|| has_leaver() && is_alone());
        let is_due = self.accepts(Owner::Caller) && !self.has_wakers() && self.stalls.take_turn_to_review_wildcards();
        let Self { requests, peers, liveness, stalls, unmatchable, .. } = self;
        is_due && unmatchable.end_waits(requests, peers, liveness, stalls.idle_key(), is_alone)
    }

    /// Notes that a thread will do nothing else until the request is done.
    pub(crate) fn note_blocked(&mut self, id: RequestId) {
        // The rounds for which it has stood beside other work were no wait.
        if let Some(request) = self.requests.live(id).filter(|request| !request.blocks) {
            (request.blocks, request.waited) = (true, 0);
        }
    }

    /// Fails the job because a wait has lasted `timeout`.
    pub(crate) fn time_out(&mut self, timeout: Duration) {
        self.settle_dispute(true);
        self.fail_with(Fault::Failed(self.stalls.timed_out(&self.requests, self.peers.own(), timeout)));
    }

    /// Fails the whole job, unless it is over already. `message` names the ranks, the cause and the remedy.
    #[cold]
    pub fn fail(&mut self, kind: FailureKind, culprit: Rank, message: String) {
        self.fail_with(Fault::Failed(Failure::new(kind, culprit, message)));
    }

    /// Fails the job because this rank is unwinding.
    pub fn fail_for_panic(&mut self) {
        let rank = self.peers.own();
        self.fail(FailureKind::Aborted, rank, format!("rank {rank} panicked; see its output"));
    }

    #[inline(always)]
    pub(super) fn or_fail<T: Default>(&mut self, outcome: Result<T, impl Into<Fault>>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.fail_with(fault.into());
            T::default()
        })
    }

    /// Only records the failure, so that it may be called from anywhere. The next turn starts to wind down.
    #[cold]
    pub(crate) fn fail_with(&mut self, fault: Fault) {
        let failure = match fault {
            // Peers close as soon as they may, so at the end a broken connection is no news.
            Fault::Lost(peer, _)
                if self.peers[peer].presence() == Presence::Gone || self.shutdown.is_owed_nothing(&self.requests) =>
            {
                let Some(network) = &mut self.network else { return };
                return self.shutdown.forget(&mut self.peers, network, peer);
            }
            Fault::Disagreed(disagreement) if self.dispute.is_none() && self.is_running() => {
                let others = self.unmatchable.others(disagreement.call.0 & !1, &self.peers);
                self.dispute.insert(Dispute::new(*disagreement, others, self.now)).ask(&mut self.peers);
                return self.settle_dispute(false);
            }
            Fault::Disagreed(_) => return,
            // The peer's end is only a consequence.
            Fault::Absent(_) if self.dispute.is_some() => return self.settle_dispute(true),
            fault => self.explain(fault),
        };
        if self.is_running() {
            self.log(format_args!("the job has failed: {failure}"));
            self.requests.activity += 1;
            self.shm.iter_mut().for_each(|shm| shm.publish_failure(&failure));
            self.shutdown.fail(failure, self.now, &self.peers, self.network.as_ref());
        }
    }

    fn explain(&self, fault: Fault) -> Failure {
        let rank = self.peers.own();
        match fault {
            Fault::Failed(failure) => failure,
            Fault::Disagreed(disagreement) => disagreement.failure,
            Fault::Local(cause) => Failure::new(FailureKind::Local, rank, format!("rank {rank} failed: {cause}")),
            Fault::Lost(peer, cause) => {
                // A provider that cannot open or accept a connection may only refuse, as it does for a dead peer.
                if let Err(errno @ Errno::EMFILE) = EventFd::from_flags(EfdFlags::EFD_CLOEXEC) {
                    return self.explain(ResourceError::new(format_args!("reach rank {peer} ({cause})"), errno).into());
                }
                let message = format!(
                    "rank {peer} died, left early or is cut off: rank {rank} lost it ({cause}); see its output, and \
                     check the network between their nodes"
                );
                Failure::new(FailureKind::Died, peer, message)
            }
            Fault::Garbled(peer) => {
                let message = format!(
                    "rank {rank} got a record from rank {peer} that breaks the protocol; look for a stray write in either"
                );
                Failure::new(FailureKind::Local, peer, message)
            }
            Fault::Absent(peer) => {
                if let (Route::Shm(position), Some(shm)) = (self.peers[peer].route, &self.shm)
                    && let Some(failure) = shm.failure(position as usize)
                {
                    return failure;
                }
                let message = format!(
                    "rank {peer} has finished, but rank {rank} still needs it for a collective or a transfer; check \
                     that it makes the same calls, and see its output for an early exit"
                );
                Failure::new(FailureKind::Finished, peer, message)
            }
        }
    }

    /// Why the job failed, if it has.
    pub fn failure(&self) -> Option<&Arc<Failure>> {
        self.shutdown.failure()
    }

    pub(super) fn closed_error(&self) -> Error {
        self.failure().cloned().map_or(Error::Closed, Error::Failed)
    }

    /// A turn of an engine that is not running.
    #[cold]
    pub(super) fn wind_down(&mut self) -> bool {
        if self.is_closed() {
            return false;
        }
        let mut worked = false;
        if let Some(network) = &mut self.network {
            worked = self.shutdown.spread_failure(&mut self.peers, network);
            self.poll_network_soon();
            worked |= self.poll_network();
        }
        let written = self.shm.as_ref().is_some_and(|shm| shm.is_being_written(&self.requests, &self.peers));
        let may_close = self.shutdown.has_lingered(self.now, self.network.as_ref(), written);
        (may_close && self.try_close(RankState::Failed)) || worked
    }

    /// Takes all memory back from the transports and the peers, and ends every request. False if it must be tried again.
    fn try_close(&mut self, state: RankState) -> bool {
        let Self { requests, peers, shm, .. } = self;
        if requests.tasks.is_called_out()
            || shm.as_mut().is_some_and(|shm| !shm.withdraw_offers(requests, peers, state))
        {
            return false;
        }
        self.network = None;
        self.log(format_args!("closed the transports ({state:?})"));
        self.shutdown.note_closed();
        self.requests.activity += 1;
        self.requests.select(|_| true).into_iter().for_each(|index| self.requests.end(index, End::Closed));
        true
    }

    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.shutdown.phase() == Phase::Running
    }

    /// Whether the transports are closed and every request is done.
    pub fn is_closed(&self) -> bool {
        self.shutdown.phase() == Phase::Closed
    }

    /// Refuses new requests and withdraws the caller's unmatched receives, but for detached ones. The rest runs on.
    pub fn drain(&mut self) {
        self.shutdown.drain(&mut self.requests);
    }

    /// Whether every request is done, and all that they sent has left this rank.
    pub fn is_drained(&self) -> bool {
        self.shutdown.is_drained(&self.requests, &self.peers, self.network.as_ref())
    }

    /// Takes a message of 8 bytes, which a drained rank can no longer receive. `Some(None)` if it will never come.
    pub(crate) fn take_final_message(&mut self, key: MatchKey) -> Option<Option<u64>> {
        if let Some(super::matching::Body::Inline(bytes)) = self.unexpected.take(key).map(|arrival| arrival.body) {
            return Some(bytes.first_chunk().copied().map(u64::from_ne_bytes));
        }
        self.stalls.note_idle_wait(Wait::FINISH, key);
        (!self.is_running() || self.peers[key.peer].presence() != Presence::Running).then_some(None)
    }

    /// For a drained rank at the closing barrier. True if it need wait no longer, since that is `over` or some rank
    /// will not come. A collective's message that nobody took then fails the job, and any other is reported.
    pub(crate) fn is_finished(&mut self, over: bool) -> bool {
        if !over && !self.shutdown.has_anyone_left() {
            self.stalls.note_finishing(&self.peers);
            return false;
        }
        let reviewed = self.calls.review_leftovers(&mut self.requests, &self.unexpected);
        self.or_fail(reviewed);
        self.settle_dispute(true);
        true
    }

    /// Says goodbye to the peers on the network.
    pub fn leave(&mut self) {
        self.settle_dispute(true);
        self.shutdown.leave(&mut self.peers, self.network.as_ref());
    }

    /// Whether every peer has all that this leaving rank sent it, and has been told the same of its own.
    pub fn may_leave(&self) -> bool {
        self.shutdown.may_leave(&self.peers, self.network.as_ref(), &self.liveness)
    }

    /// Closes the transports of a job that has not failed. False if it must be tried again.
    pub fn close(&mut self) -> bool {
        let state = if self.shutdown.is_leaving() { RankState::Left } else { RankState::Closed };
        self.is_closed() || (self.is_running() && self.try_close(state))
    }
}
