//! One turn of the progress loop: everything that can move, moves a little.

use std::os::fd::RawFd;
use std::time::Duration;

use super::pieces::Piece;
use super::rendezvous::Granted;
use super::{Deferred, Engine, Phase, Route};
use crate::endpoint::Sleep;
use crate::net::{Event, Fault, Packet};
use crate::wire::{Record, split_record};
use crate::{Rank, Span};

/// A network with nothing outstanding is polled once in this many turns: one poll costs three small alltoalls.
const IDLE_NETWORK_TURNS: u32 = 1024;
const RUN_RECORDS: usize = 64;
/// How long to sleep where nothing would wake the sleeper, and where something will.
const NAP: Duration = Duration::from_millis(1);
const DEEP_SLEEP: Duration = Duration::from_millis(100);

/// What to sleep on, besides the bell.
pub(crate) struct Bed {
    pub descriptors: [Option<RawFd>; 2],
    pub longest: Duration,
}

impl Engine {
    #[inline]
    pub(super) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Drives everything outstanding once. False if nothing happened.
    #[inline]
    pub fn turn(&mut self) -> bool {
        if !self.is_running() {
            return self.wind_down();
        }
        let mut worked = self.rouse_task();
        worked |= !self.backlogged.is_empty() && self.drain_outboxes();
        worked |= self.poll_node();
        worked |= self.network.is_some() && self.poll_network();
        worked |= !self.streaming.is_empty() && self.stream_all();
        worked |= !self.direct.is_empty() && self.advance_direct();
        if self.tasks.has_runnable() {
            // Local work comes after what the peers are waiting for.
            self.flush();
            self.run_tasks();
            worked = true;
        }
        worked |= self.closing.is_due() && self.advance_closing();
        if worked {
            self.activity += 1;
            self.flush();
        }
        self.wake_peers();
        worked
    }

    /// Sends the small messages that were waiting for more to join them.
    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        let Some(lane) = self.network.as_mut().filter(|lane| lane.has_unflushed()) else { return false };
        let flushed = lane.flush_all();
        self.or_fail(flushed)
    }

    #[inline(always)]
    pub(crate) fn wake_peers(&mut self) {
        if let Some(lane) = &mut self.node {
            lane.wake_peers();
        }
    }

    /// Takes one record from each neighbour, since looking for a second would wait for a line that is being written.
    /// With many receives posted a stream is likely, and then a run of them is taken.
    #[inline]
    pub(super) fn poll_node(&mut self) -> bool {
        let mut worked = false;
        let run = if self.receiving > self.peers.len() + 1 && self.streaming.is_empty() { RUN_RECORDS } else { 1 };
        for position in 0..self.node.as_ref().map_or(0, |lane| lane.peer_count()) {
            if let Some(lane) = self.node.as_ref().filter(|_| self.posted.is_vast()) {
                self.foresee(lane.rank_of(position), lane.upcoming(position).take(run));
            }
            for taken in 0..run {
                if !self.node().has_record(position) || !self.take_record(position) {
                    break;
                }
                if taken > 0 {
                    self.node().read_ahead(position);
                }
                worked = true;
            }
        }
        worked
    }

    #[inline(always)]
    fn take_record(&mut self, position: usize) -> bool {
        let lane = self.node();
        let source = lane.rank_of(position);
        let Some((envelope, data)) = lane.eager_record(position) else { return self.take_other_record(position) };
        self.on_eager(source, envelope, data);
        self.node().consume(position, Record::Eager(envelope), data);
        true
    }

    #[inline(never)]
    pub(super) fn take_other_record(&mut self, position: usize) -> bool {
        let lane = self.node();
        let source = lane.rank_of(position);
        let Some((record, payload)) = lane.record(position) else {
            self.garbled(source);
            return false;
        };
        self.handle(source, record, payload);
        self.node().consume(position, record, payload);
        true
    }

    pub(super) fn poll_network_soon(&mut self) {
        self.turns = 0;
    }

    pub(super) fn poll_network(&mut self) -> bool {
        let mut worked = self.flush();
        let outstanding = self.remote > 0 || self.node.is_none() || self.network().is_busy();
        if !outstanding && self.turns > 0 {
            self.turns -= 1;
            return worked;
        }
        self.turns = IDLE_NETWORK_TURNS;
        let polled = self.network().poll();
        self.or_fail(polled);
        while let Some(event) = self.network().next_event() {
            worked = true;
            self.poll_network_soon();
            match event {
                Event::Packet { slot, bytes } => {
                    let read = self.read_packet(bytes);
                    self.or_fail(read);
                    self.network().repost(slot);
                }
                Event::Transferred(transfer) if self.is_running() => self.on_transferred(transfer),
                Event::Fault(fault) => self.fail_with(fault),
                Event::Transferred(_) | Event::Nothing => {}
            }
        }
        worked
    }

    fn read_packet(&mut self, bytes: Span) -> Result<(), Fault> {
        let Some(lane) = &mut self.network else { return Ok(()) };
        let mut next = lane.admit(bytes, &mut self.stash, &mut self.counters.dropped_packets)?;
        while let Some(Packet { source, mut records, stashed }) = next {
            self.peer(source).liveness.heard = true;
            if self.posted.is_vast() {
                let all = std::iter::successors(split_record(records), |&(.., rest)| split_record(rest));
                self.foresee(
                    source,
                    all.filter_map(
                        |(record, ..)| if let Record::Eager(envelope) = record { Some(envelope) } else { None },
                    ),
                );
            }
            while let Some((record, payload, rest)) = split_record(records) {
                if self.is_running() || record == Record::Failure {
                    self.handle(source, record, payload);
                }
                records = rest;
            }
            if let Some(stashed) = stashed {
                self.stash.free(stashed);
            }
            next = self.network.as_mut().and_then(|lane| lane.next_early(source, &self.stash));
        }
        Ok(())
    }

    /// Acts on one record from `source`.
    pub(super) fn handle(&mut self, source: Rank, record: Record, payload: Span) {
        match (record, self.peer(source).route) {
            (Record::Eager(envelope), _) => self.on_eager(source, envelope, payload),
            (Record::Announce(envelope), _) => self.on_announce(source, envelope, payload.get(0)),
            (Record::Credit { bytes }, _) => {
                let (most, peer) = (self.budget, self.peer(source));
                peer.budget = peer.budget.saturating_add(bytes).min(most);
            }
            (Record::Question { about, context, tag, following }, _) => {
                self.on_question(source, about, (context, tag), following)
            }
            (Record::Answer { about, following }, _) => self.on_answer(source, about, following, payload.get(0)),
            (Record::Reported, _) => self.hush(),
            (Record::Matched { sender }, Route::Node(_)) => self.on_matched(source, sender),
            (Record::Taken { sender }, Route::Node(_)) => self.on_taken(sender),
            (Record::Piece { sender, slot, offset, len }, Route::Node(position)) => {
                match self.node().piece(position as usize, slot, len) {
                    Some(data) => self.on_piece(source, position as usize, Piece { sender, slot, offset, data }),
                    None => self.garbled(source),
                }
            }
            (Record::Grant { sender, wire_tag, offset, len, last }, Route::Network) => {
                self.on_grant(source, Granted { sender, wire_tag, offset, len }, last);
            }
            (Record::Fetch { sender, receiver, len }, Route::Network) => self.on_fetch(source, sender, receiver, len),
            (Record::Data { receiver }, Route::Network) => self.on_data(source, receiver, payload),
            (Record::Goodbye { leaving }, Route::Network) => self.on_goodbye(source, leaving),
            (Record::Acknowledge, Route::Network) => self.on_acknowledge(source),
            (Record::Probe, Route::Network) => self.on_probe(source),
            (Record::Failure, Route::Network) => self.on_failure(source, payload),
            _ => self.garbled(source),
        }
    }

    /// Moves the large messages to and from `peer` on a little.
    pub(super) fn stream(&mut self, peer: Rank) -> bool {
        match self.peer(peer).route {
            Route::Node(position) => self.send_piece(peer, position as usize),
            Route::Network => {
                let mut worked = false;
                while self.grant_segment(peer) || self.send_segment(peer) {
                    worked = true;
                }
                worked
            }
            Route::Own => false,
        }
    }

    fn stream_all(&mut self) -> bool {
        let mut worked = false;
        for position in (0..self.streaming.len()).rev() {
            let peer = self.streaming.take(position);
            worked |= self.stream(peer);
            if !self.peer(peer).pieces.is_idle() || !self.peer(peer).rendezvous.is_idle() {
                self.streaming.add(peer);
            }
        }
        worked
    }

    /// Whether small messages are waiting to leave this rank.
    #[inline(always)]
    pub(crate) fn is_holding_back(&self) -> bool {
        let waiting = !self.backlogged.is_empty() || self.network.as_ref().is_some_and(|lane| lane.has_unflushed());
        waiting && self.is_running() || self.phase == Phase::Failing
    }

    #[inline]
    pub(crate) fn activity(&self) -> u64 {
        self.activity
    }

    #[inline(always)]
    pub(crate) fn has_deferred(&self) -> bool {
        let Deferred { wakers, orphans, callouts, reports } = &self.deferred;
        !(reports.is_empty() && wakers.is_empty() && orphans.is_empty() && callouts.is_empty())
    }

    pub(crate) fn deferred(&mut self) -> &mut Deferred {
        &mut self.deferred
    }

    /// Runs wakers, drops and callouts here and now, for an engine that is behind no lock, and gives what it reports.
    pub fn run_deferred(&mut self) -> Vec<String> {
        self.deferred.wakers.drain(..).for_each(|waker| waker.wake());
        self.deferred.orphans.clear();
        while let Some(mut callout) = self.deferred.callouts.pop() {
            let outcome = callout.run();
            self.end_callout(callout, outcome);
        }
        std::mem::take(&mut self.deferred.reports)
    }

    /// Tells the lanes that this rank will sleep, unless there is work. [`rise`](Self::rise) follows either way.
    pub(crate) fn lie_down(&mut self, now: Duration) -> Option<Bed> {
        if let Some(lane) = &self.node {
            lane.set_sleeping(true);
        }
        let before = self.activity;
        self.tick(now);
        if self.turn() || self.activity != before {
            return None;
        }
        let (network, attentive) = match self.network.as_mut().map(|lane| (lane.prepare_sleep(), lane)) {
            Some((Sleep::Busy, _)) => return None,
            Some((Sleep::On(descriptor), lane)) => (Some(descriptor), lane.is_busy() || lane.has_unflushed()),
            Some((Sleep::Nap, _)) => (None, true),
            None => (None, false),
        };
        let deaths = self.node.as_ref().filter(|_| self.is_running()).map(|lane| lane.deaths_fd());
        let longest = if attentive || !self.is_running() { NAP } else { DEEP_SLEEP };
        Some(Bed { descriptors: [network, deaths], longest })
    }

    pub(crate) fn rise(&mut self) {
        self.poll_network_soon();
        if let Some(lane) = &self.node {
            lane.set_sleeping(false);
        }
    }
}
