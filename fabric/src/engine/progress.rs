//! One turn of the progress loop: everything that can move, moves a little.

use std::os::fd::RawFd;
use std::time::Duration;

use super::{Deferred, Engine, Phase, Route};
use crate::endpoint::Sleep;
use crate::transport::net::rendezvous::Granted;
use crate::transport::net::{Event, Fault, Packet};
use crate::transport::shm::fragments::Fragment;
use crate::wire::{Record, split_record};
use crate::{Rank, Span};

/// A network with nothing outstanding is polled once in this many turns: one poll costs three small alltoalls.
const IDLE_NETWORK_TURNS: u32 = 1024;
const RUN_RECORDS: usize = 64;
/// How long to sleep where nothing would wake the sleeper, and where something will.
const NAP: Duration = Duration::from_millis(1);
const DEEP_SLEEP: Duration = Duration::from_millis(100);

/// What to sleep on, besides the doorbell.
pub(crate) struct WaitSet {
    pub descriptors: [Option<RawFd>; 2],
    pub longest: Duration,
}

impl Engine {
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Drives everything outstanding once. False if nothing happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if !self.is_running() {
            return self.wind_down();
        }
        let mut worked = self.fall_back();
        worked |= !self.backlogged.is_empty() && self.drain_outboxes();
        worked |= self.poll_shm();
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
        let Some(transport) = self.network.as_mut().filter(|transport| transport.has_unflushed()) else { return false };
        let flushed = transport.flush_all();
        self.or_fail(flushed)
    }

    #[inline(always)]
    pub(crate) fn wake_peers(&mut self) {
        if let Some(transport) = &mut self.shm {
            transport.wake_peers();
        }
    }

    /// Takes one record from each neighbour, since looking for a second would wait for a line that is being written.
    /// With many receives posted a stream is likely, and then a run of them is taken.
    #[inline]
    pub(crate) fn poll_shm(&mut self) -> bool {
        let mut worked = false;
        let run = if self.receiving > self.peers.len() + 1 && self.streaming.is_empty() { RUN_RECORDS } else { 1 };
        for position in 0..self.shm.as_ref().map_or(0, |transport| transport.peer_count()) {
            if let Some(transport) = self.shm.as_ref().filter(|_| self.posted.is_vast()) {
                self.foresee(transport.rank_of(position), transport.upcoming(position).take(run));
            }
            for taken in 0..run {
                if !self.shm().has_record(position) || !self.take_record(position) {
                    break;
                }
                if taken > 0 {
                    self.shm().read_ahead(position);
                }
                worked = true;
            }
        }
        worked
    }

    #[inline(always)]
    fn take_record(&mut self, position: usize) -> bool {
        let transport = self.shm();
        let source = transport.rank_of(position);
        let Some((envelope, data)) = transport.eager_record(position) else { return self.take_other_record(position) };
        self.on_eager(source, envelope, data);
        self.shm().consume(position, Record::Eager(envelope), data);
        true
    }

    #[inline(never)]
    pub(crate) fn take_other_record(&mut self, position: usize) -> bool {
        let transport = self.shm();
        let source = transport.rank_of(position);
        let Some((record, payload)) = transport.record(position) else {
            self.garbled(source);
            return false;
        };
        self.handle(source, record, payload);
        self.shm().consume(position, record, payload);
        true
    }

    pub(crate) fn poll_network_soon(&mut self) {
        self.turns = 0;
    }

    pub(crate) fn poll_network(&mut self) -> bool {
        let mut worked = self.flush();
        let outstanding = self.remote > 0 || self.shm.is_none() || self.network().is_busy();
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
        let Some(transport) = &mut self.network else { return Ok(()) };
        let mut next = transport.admit(bytes, &mut self.unexpected_buffer, &mut self.counters.dropped_packets)?;
        while let Some(Packet { source, mut records, buffered }) = next {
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
            if let Some(buffered) = buffered {
                self.unexpected_buffer.free(buffered);
            }
            next = self.network.as_mut().and_then(|transport| transport.next_early(source, &self.unexpected_buffer));
        }
        Ok(())
    }

    /// Acts on one record from `source`.
    pub(crate) fn handle(&mut self, source: Rank, record: Record, payload: Span) {
        match (record, self.peer(source).route) {
            (Record::Eager(envelope), _) => self.on_eager(source, envelope, payload),
            (Record::Rts(envelope), _) => self.on_rts(source, envelope, payload.get(0)),
            (Record::Credit { bytes }, _) => {
                let (most, peer) = (self.credits, self.peer(source));
                peer.credits = peer.credits.saturating_add(bytes).min(most);
            }
            (Record::Question { about, context, tag, following }, _) => {
                self.on_question(source, about, (context, tag), following)
            }
            (Record::Answer { about, following }, _) => self.on_answer(source, about, following, payload.get(0)),
            (Record::Reported, _) => self.suppress(),
            (Record::Matched { sender }, Route::Shm(_)) => self.on_matched(source, sender),
            (Record::Fin { sender }, Route::Shm(_)) => self.on_fin(sender),
            (Record::Fragment { sender, slot, offset, len }, Route::Shm(position)) => {
                match self.shm().fragment(position as usize, slot, len) {
                    Some(data) => self.on_fragment(source, position as usize, Fragment { sender, slot, offset, data }),
                    None => self.garbled(source),
                }
            }
            (Record::Cts { sender, wire_tag, offset, len, last }, Route::Network) => {
                self.on_cts(source, Granted { sender, wire_tag, offset, len }, last);
            }
            (Record::Fetch { sender, receiver, len }, Route::Network) => self.on_fetch(source, sender, receiver, len),
            (Record::Data { receiver }, Route::Network) => self.on_data(source, receiver, payload),
            (Record::Goodbye { leaving }, Route::Network) => self.on_goodbye(source, leaving),
            (Record::Acknowledge, Route::Network) => self.on_acknowledge(source),
            (Record::Ping, Route::Network) => self.on_probe(source),
            (Record::Failure, Route::Network) => self.on_failure(source, payload),
            _ => self.garbled(source),
        }
    }

    /// Moves the large messages to and from `peer` on a little.
    pub(crate) fn stream(&mut self, peer: Rank) -> bool {
        match self.peer(peer).route {
            Route::Shm(position) => self.send_fragment(peer, position as usize),
            Route::Network => {
                let mut worked = false;
                while self.grant_segment(peer) || self.send_segment(peer) {
                    worked = true;
                }
                worked
            }
            Route::Loopback => false,
        }
    }

    fn stream_all(&mut self) -> bool {
        let mut worked = false;
        for position in (0..self.streaming.len()).rev() {
            let peer = self.streaming.take(position);
            worked |= self.stream(peer);
            if !self.peer(peer).fragments.is_idle() || !self.peer(peer).rendezvous.is_idle() {
                self.streaming.add(peer);
            }
        }
        worked
    }

    /// Whether small messages are waiting to leave this rank.
    #[inline(always)]
    pub(crate) fn is_holding_back(&self) -> bool {
        let waiting =
            !self.backlogged.is_empty() || self.network.as_ref().is_some_and(|transport| transport.has_unflushed());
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

    /// Tells the transports that this rank will sleep, unless there is work. [`disarm`](Self::disarm) follows either way.
    pub(crate) fn arm(&mut self, now: Duration) -> Option<WaitSet> {
        if let Some(transport) = &self.shm {
            transport.set_sleeping(true);
        }
        let before = self.activity;
        self.handle_timeout(now);
        if self.progress() || self.activity != before {
            return None;
        }
        let (network, attentive) = match self.network.as_mut().map(|transport| (transport.prepare_sleep(), transport)) {
            Some((Sleep::Busy, _)) => return None,
            Some((Sleep::On(descriptor), transport)) => {
                (Some(descriptor), transport.is_busy() || transport.has_unflushed())
            }
            Some((Sleep::Nap, _)) => (None, true),
            None => (None, false),
        };
        let deaths = self.shm.as_ref().filter(|_| self.is_running()).map(|transport| transport.deaths_fd());
        let longest = if attentive || !self.is_running() { NAP } else { DEEP_SLEEP };
        Some(WaitSet { descriptors: [network, deaths], longest })
    }

    pub(crate) fn disarm(&mut self) {
        self.poll_network_soon();
        if let Some(transport) = &self.shm {
            transport.set_sleeping(false);
        }
    }
}
