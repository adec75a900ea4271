//! One turn of the progress loop: everything that can move, moves a little.

use std::os::fd::RawFd;
use std::time::Duration;

use super::{Deferred, Engine};
use crate::endpoint::Sleep;
use crate::health::Phase;
use crate::transport::{Fault, Outgoing, Route};
use crate::wire::Record;
use crate::{Rank, Span};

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
    /// Drives everything outstanding once. False if nothing happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if !self.is_running() {
            return self.wind_down();
        }
        let mut worked = self.fall_back();
        worked |= self.peers.backlogged() > 0 && self.drain_outboxes();
        worked |= self.poll_shm();
        worked |= self.network.is_some() && self.poll_network();
        worked |= self.is_streaming() && self.stream();
        if self.requests.tasks.has_runnable() {
            // Local work comes after what the peers are waiting for.
            self.flush();
            self.run_tasks();
            worked = true;
        }
        if self.shutdown.is_due(&self.requests) {
            let transports = (self.shm.as_mut(), self.network.as_mut());
            worked |= self.shutdown.advance((&self.requests, &mut self.peers), transports, &self.liveness);
        }
        if worked {
            self.requests.activity += 1;
            self.flush();
        }
        self.wake_peers();
        worked
    }

    #[inline(always)]
    pub(crate) fn wake_peers(&mut self) {
        if let Some(transport) = &mut self.shm {
            transport.wake_peers();
        }
    }

    /// Takes one record from each active ring, since looking for a second would wait for a line that is being written.
    /// With many receives posted a stream is likely, and then a run of them is taken.
    #[inline]
    pub(crate) fn poll_shm(&mut self) -> bool {
        let mut worked = self.shm.as_ref().is_some_and(|shm| shm.boards.is_some()) && self.poll_boards();
        for word in 0..self.shm.as_ref().map_or(0, |shm| shm.active_words()) {
            for position in self.shm().active(word) {
                worked |= self.shm().has_record(position) && self.take_records(position);
            }
        }
        worked
    }

    #[inline(always)]
    fn take_records(&mut self, position: usize) -> bool {
        let is_stream = self.requests.receiving() > self.peers.len() + 1 && !self.is_streaming();
        let mut left = if is_stream { RUN_RECORDS } else { 1 };
        if let Some(shm) = self.shm.as_ref().filter(|_| is_stream && self.requests.posted.is_vast()) {
            self.foresee(shm.rank_of(position), shm.upcoming(position).take(left));
        }
        while self.take_record(position) {
            left -= 1;
            if left == 0 || !self.shm().has_record(position) {
                break;
            }
            self.shm().read_ahead(position);
        }
        true
    }

    #[inline(always)]
    fn take_record(&mut self, position: usize) -> bool {
        let transport = self.shm();
        let source = transport.rank_of(position);
        let Some((envelope, data)) = transport.eager_record(position) else { return self.take_other_record(position) };
        self.on_eager(source, envelope, data);
        self.shm().consume(position, data);
        true
    }

    #[inline(never)]
    pub(crate) fn take_other_record(&mut self, position: usize) -> bool {
        let transport = self.shm();
        let source = transport.rank_of(position);
        let Some((record, payload)) = transport.record(position) else {
            self.fail_with(Fault::Garbled(source));
            return false;
        };
        if !matches!(record, Record::Eager(_) | Record::Credit { .. }) {
            self.drain_board(position);
        }
        self.handle(source, record, payload);
        self.shm().consume(position, payload);
        true
    }

    /// Acts on one record from `source`.
    pub(crate) fn handle(&mut self, source: Rank, record: Record, payload: Span) {
        let Self { requests, peers, .. } = self;
        let outcome = match (record, peers[source].route, &mut self.shm) {
            (Record::Eager(envelope), ..) => return self.on_eager(source, envelope, payload),
            (Record::Rts(envelope), ..) => return self.on_rts(source, envelope, payload.get(0)),
            (Record::Credit { bytes }, ..) => {
                return peers[source].credits = peers[source].credits.saturating_add(bytes).min(peers.full_credits());
            }
            (Record::Question { about, context, tag, following }, ..) => {
                return self.say(source, Outgoing::Answer { about, context, tag, following });
            }
            (
                Record::Matched { .. }
                | Record::Declined { .. }
                | Record::Fragment { .. }
                | Record::Fin { .. }
                | Record::Wrap,
                Route::Shm(at),
                Some(shm),
            ) => shm.on_record(requests, at as usize, record),
            _ => self.on_health_record(source, record, payload),
        };
        self.or_fail(outcome);
    }

    #[inline(always)]
    pub(super) fn is_streaming(&self) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.is_streaming())
            || self.network.as_ref().is_some_and(|network| network.is_streaming())
    }

    /// Moves the large messages on a little.
    fn stream(&mut self) -> bool {
        let Self { requests, peers, .. } = self;
        let near = self.shm.as_mut().map_or(Ok(false), |shm| shm.stream(requests, peers));
        let far = self.network.as_mut().map_or(Ok(false), |network| network.stream(requests));
        self.or_fail(near) | self.or_fail(far)
    }

    /// Whether small messages are waiting to leave this rank.
    #[inline(always)]
    pub(crate) fn is_holding_back(&self) -> bool {
        let waiting =
            self.peers.backlogged() > 0 || self.network.as_ref().is_some_and(|transport| transport.has_unflushed());
        waiting && self.is_running() || self.shutdown.phase() == Phase::Failing
    }

    #[inline]
    pub(crate) fn activity(&self) -> u64 {
        self.requests.activity + self.peers.departures()
    }

    #[inline(always)]
    pub(crate) fn has_deferred(&self) -> bool {
        !self.requests.deferred.is_empty()
    }

    pub(crate) fn deferred(&mut self) -> &mut Deferred {
        &mut self.requests.deferred
    }

    /// Logs at the level `DEBUG`, from another thread: the subscriber may block or panic.
    pub fn log(&mut self, text: std::fmt::Arguments) {
        self.requests.deferred.log(tracing::Level::DEBUG, format_args!("rank {}: {text}", self.peers.own()));
    }

    /// Runs wakers, drops and callouts here and now, for an engine that is behind no lock.
    #[cfg(feature = "sim")]
    pub fn run_deferred(&mut self) {
        while let Some(errand) = self.requests.deferred.next(|_| true) {
            if !matches!(errand, super::Errand::Report(_))
                && let Some((callout, outcome)) = errand.run(false)
            {
                self.end_callout(callout, outcome);
            }
        }
    }

    /// Tells the transports that this rank will sleep, unless there is work. [`disarm`](Self::disarm) follows either way.
    pub(crate) fn arm(&mut self, now: Duration) -> Option<WaitSet> {
        if let Some(transport) = &self.shm {
            transport.set_sleeping(true);
        }
        let before = self.activity();
        self.handle_timeout(now);
        if self.progress() || self.activity() != before {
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
