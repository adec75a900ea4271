//! Finds this rank's longest wait, and once it has lasted too long, says why by following who waits for whom.
//!
//! All the ranks of a stuck job get there together. So each waits a random time more, which for most is nearly the
//! longest, and the first to report suppresses the rest.

use std::fmt::Write;
use std::time::Duration;

use bytemuck::Zeroable;
use hashbrown::HashSet;

use super::liveness::ROUND;
use super::{CallId, Checks, Liveness};
use crate::engine::{Owner, Receiving, Request, Requests};
use crate::transport::{Peers, Presence};
use crate::wire::{Answer, Record, Wait};
use crate::{Failure, FailureKind, MatchKey, Rank, RequestId, doubling_distances, ranks_at};

const LONGEST_HESITATION: Duration = Duration::from_secs(2);
/// A rank that is in the job answers long before this.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A wait seen in this many rounds has lasted at least one.
const STALLED_ROUNDS: u32 = 2;
/// A rank that has been blocked for this many rounds was so before any question of the last round was asked.
const BLOCKED_ROUNDS: u32 = 3;
const LINKS_SHOWN: usize = 6;

/// What the last rank of a chain of waits is doing.
enum Ending {
    Silent(Rank),
    Busy(Rank),
    Finished(Rank),
    /// It waits for the rank at this place in the chain.
    Cycle(usize),
    /// It waits for no rank in particular.
    Open,
}

enum Report {
    NotDue,
    DueAt(Duration),
    /// Each rank so far with its wait, and when to give up on the next.
    Following(Vec<(Rank, Wait)>, Duration),
    Made,
}

pub(crate) struct Stalls {
    checks: Checks,
    describe_signature: fn(u64) -> String,
    /// The peers that have not answered a question about a call.
    asked: HashSet<Rank>,
    /// As of the last round, with its request if it has one.
    longest: Option<(Wait, Option<RequestId>)>,
    /// A wait for no request, seen since the last round.
    idle: Option<(u32, MatchKey)>,
    idle_rounds: u32,
    report: Report,
    suppressed_until: Duration,
    /// Waits for any rank have been reviewed since the last round.
    wildcards_reviewed: bool,
    /// The caller's work as of the last round, and the rounds since it last grew.
    work: u64,
    quiet_rounds: u32,
    /// Whether a caller's thread has slept since the last round, and if so, whether it is the only one.
    slept: Option<bool>,
    blocked_rounds: u32,
}

impl Stalls {
    pub(crate) fn new(checks: Checks, describe_signature: fn(u64) -> String) -> Self {
        Self {
            checks,
            describe_signature,
            asked: HashSet::with_capacity(256),
            longest: None,
            idle: None,
            idle_rounds: 0,
            report: Report::NotDue,
            suppressed_until: Duration::ZERO,
            wildcards_reviewed: false,
            work: 0,
            quiet_rounds: 0,
            slept: None,
            blocked_rounds: 0,
        }
    }

    #[inline]
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.checks.timeout
    }

    /// Notes that the caller waits, with no request, for a message or for the job to finish.
    pub(crate) fn note_idle_wait(&mut self, kind: u32, key: MatchKey) {
        self.idle = Some((kind, key));
    }

    pub(crate) fn idle_key(&self) -> Option<MatchKey> {
        self.idle.map(|idle| idle.1)
    }

    fn idle_wait(&self) -> Option<Wait> {
        let rounds = self.idle_rounds.into();
        self.idle.map(|(kind, MatchKey { peer, tag, .. })| Wait { peer, kind, rounds, tag, signature: 0 })
    }

    /// Notes that a caller's thread is blocked. `is_alone` is asked once a round, and only in a stall.
    pub(crate) fn note_sleep(&mut self, is_alone: impl FnOnce() -> bool) {
        let is_stalled = self.longest.is_some();
        self.slept.get_or_insert_with(|| is_stalled && is_alone());
    }

    /// True once a round, while the longest wait is for any rank.
    pub(crate) fn take_turn_to_review_wildcards(&mut self) -> bool {
        self.longest.is_some_and(|longest| longest.0.peer == MatchKey::ANY_PEER)
            && !std::mem::replace(&mut self.wildcards_reviewed, true)
    }

    /// Notes that this drained rank waits for the others to finish.
    pub(crate) fn note_finishing(&mut self, peers: &Peers) {
        let mut others = (peers.own() + 1..peers.len() as Rank).chain(0..peers.own());
        if let Some(peer) = others.find(|&peer| peers[peer].presence() == Presence::Running) {
            self.note_idle_wait(Wait::FINISH, MatchKey { context: 0, tag: 0, peer });
        }
    }

    pub(crate) fn note_answered(&mut self, peer: Rank) {
        self.asked.remove(&peer);
    }

    /// Counts one more round for each wait in which nothing has moved, and asks about the steps among them.
    ///
    /// `started` counts the messages and collectives of the caller. While it starts or completes any, a request that it
    /// only tests is a standing one, and is not waited for.
    pub(crate) fn count_waits(
        &mut self,
        now: Duration,
        started: u64,
        requests: &mut Requests,
        peers: &mut Peers,
        liveness: &mut Liveness,
    ) -> Result<(), Failure> {
        let is_moving = |(_, it): (u32, &Request)| it.waited > 0 && it.moved != it.sent.wrapping_add(it.received);
        let has_worked = self.work != started + requests.ended || requests.iter().any(is_moving);
        self.quiet_rounds = if has_worked { 0 } else { self.quiet_rounds.saturating_add(1) };
        let slept = self.slept.take();
        self.blocked_rounds =
            if slept == Some(true) && !has_worked { self.blocked_rounds.saturating_add(1) } else { 0 };
        let mut longest: Option<u32> = None;
        for index in 0..requests.slots() {
            if !requests[index].is_pending_message() {
                continue;
            }
            let (awaited, about, request) = (requests.is_awaited(index), requests.id_of(index), &mut requests[index]);
            let moved = request.sent.wrapping_add(request.received);
            let stood = awaited && std::mem::replace(&mut request.moved, moved) == moved;
            request.waited = if stood { request.waited.saturating_add(1) } else { 0 };
            let Request { key: MatchKey { context, tag, peer }, waited, owner, .. } = *request;
            if awaited || owner != Owner::Caller {
                liveness.note_awaited(peer);
            }
            if matches!(owner, Owner::Step { .. }) && stood && waited % STALLED_ROUNDS == 0 && self.asked.insert(peer) {
                peers.queue_record(peer, Record::Question { about, context, tag, following: false });
            }
            if stood && self.weight(requests, index) > longest.map_or((0, true), |other| self.weight(requests, other)) {
                longest = Some(index);
            }
        }
        requests.forget_waits();
        self.work = started + requests.ended;
        self.idle_rounds = if self.idle.is_some() { self.idle_rounds + 1 } else { 0 };
        let idle = self.idle_wait().inspect(|wait| liveness.note_awaited(wait.peer)).map(|wait| (wait, None));
        (self.idle, self.wildcards_reviewed) = (None, false);
        let found = longest.map(|index| (self.as_wait(requests, index), Some(requests.id_of(index))));
        let mut found = found.filter(|(wait, _)| idle.is_none_or(|(idle, _)| wait.rounds >= idle.rounds)).or(idle);
        if let Some((wait, _)) = &mut found {
            let is_polled = slept.is_none() && !requests.has_wakers() && !requests.draining;
            wait.kind |=
                if self.blocked_rounds >= BLOCKED_ROUNDS { Wait::BLOCKED } else { u32::from(is_polled) * Wait::POLLED };
            liveness.note_stalled();
        }
        if found.map(|found| found.1) != self.longest.map(|longest| longest.1) {
            self.report = Report::NotDue;
        }
        self.longest = found;
        self.judge_longest_wait(now, requests, peers)
    }

    /// For how many rounds a request has been waited for. A missing message says more than a send that nobody takes.
    fn weight(&self, requests: &Requests, index: u32) -> (u32, bool) {
        let is_standing = !requests[requests.callers_part(index)].blocks && !requests.draining;
        let most = if is_standing { self.quiet_rounds.saturating_add(1) } else { u32::MAX };
        (requests[index].waited.min(most), requests[index].receiving == Receiving::Posted)
    }

    fn as_wait(&self, requests: &Requests, index: u32) -> Wait {
        let Request { key: MatchKey { peer, tag, .. }, signature, receiving, .. } = requests[index];
        let kind = if receiving == Receiving::No { Wait::SEND } else { Wait::RECEIVE };
        Wait { peer, kind, rounds: self.weight(requests, index).0.into(), tag, signature }
    }

    fn judge_longest_wait(&mut self, now: Duration, requests: &Requests, peers: &Peers) -> Result<(), Failure> {
        let Some((wait, _)) = self.longest else { return Ok(()) };
        let has_lasted = |limit: &Duration| ROUND * (wait.rounds as u32 - 1) >= ROUND.max(*limit);
        if let Some(timeout) = self.checks.timeout.filter(has_lasted) {
            return Err(self.timed_out(requests, peers.own(), timeout));
        }
        if self.checks.stall_report.as_ref().is_some_and(has_lasted) && matches!(self.report, Report::NotDue) {
            let luck = fastrand::Rng::with_seed(requests.ended ^ u64::from(peers.own()) << 32).f64();
            let share = 1.0 + luck.ln() / (peers.len() as f64 + 1.0).ln();
            self.report = Report::DueAt(now + LONGEST_HESITATION.mul_f64(share.clamp(0.0, 1.0)));
        }
        Ok(())
    }

    /// The longest wait of the last round, unless it is over.
    fn current_wait(&self, requests: &mut Requests) -> Option<Wait> {
        let (wait, request) = self.longest?;
        request.is_none_or(|id| requests.live(id).is_some()).then_some(wait)
    }

    /// What to tell a peer that asks what this rank waits for.
    pub(crate) fn stalled_wait(&self, requests: &mut Requests) -> Wait {
        self.current_wait(requests).filter(|wait| wait.rounds >= STALLED_ROUNDS.into()).unwrap_or(Wait::zeroed())
    }

    /// Moves a report on, whenever time has passed.
    pub(crate) fn advance_report(&mut self, now: Duration, requests: &mut Requests, peers: &mut Peers) {
        match &self.report {
            Report::DueAt(due) if now >= *due => {
                if let Some(wait) = self.current_wait(requests) {
                    self.follow(now, requests, peers, vec![(peers.own(), wait)]);
                }
            }
            Report::Following(chain, deadline) if now >= *deadline => {
                requests.deferred.report(self.describe(chain, Ending::Silent(chain[chain.len() - 1].1.peer)));
                self.suppress(now, peers);
            }
            _ => {}
        }
    }

    /// Asks the rank that the last of `chain` waits for, unless the chain ends there.
    fn follow(&mut self, now: Duration, requests: &mut Requests, peers: &mut Peers, chain: Vec<(Rank, Wait)>) {
        let next = chain[chain.len() - 1].1.peer;
        let ending = match peers.get(next).map(|peer| peer.presence()) {
            None => Some(Ending::Open),
            Some(Presence::Listening | Presence::Finished | Presence::Gone) => Some(Ending::Finished(next)),
            Some(Presence::Running) => chain.iter().position(|link| link.0 == next).map(Ending::Cycle),
        };
        if let Some(ending) = ending {
            requests.deferred.report(self.describe(&chain, ending));
            return self.suppress(now, peers);
        }
        self.report = Report::Following(chain, now + ANSWER_WITHIN);
        peers.queue_record(next, Record::Question { about: RequestId::zeroed(), context: 0, tag: 0, following: true });
    }

    pub(crate) fn on_answer(
        &mut self,
        now: Duration,
        requests: &mut Requests,
        peers: &mut Peers,
        peer: Rank,
        answer: Answer,
    ) {
        let Report::Following(chain, _) = &self.report else { return };
        let ending = match answer.wait.kind {
            _ if chain[chain.len() - 1].1.peer != peer => return,
            Wait::NONE if answer.draining != 0 => Ending::Finished(peer),
            Wait::NONE => Ending::Busy(peer),
            _ => return self.follow(now, requests, peers, [chain, &[(peer, answer.wait)][..]].concat()),
        };
        requests.deferred.report(self.describe(chain, ending));
        self.suppress(now, peers);
    }

    fn describe_wait(&self, Wait { peer, kind, tag, signature, .. }: Wait) -> String {
        let whom = if peer == MatchKey::ANY_PEER { "any rank".into() } else { format!("rank {peer}") };
        let tagged = if tag == MatchKey::ANY_TAG { "any tag".into() } else { format!("tag {tag}") };
        match kind & !(Wait::POLLED | Wait::BLOCKED) {
            _ if signature != 0 => {
                format!(
                    "for {whom} in collective call {}, {}",
                    CallId::number_in(tag),
                    (self.describe_signature)(signature)
                )
            }
            // A call that sends its own messages has its name for their tag.
            _ if tag.to_be_bytes().iter().all(u8::is_ascii_lowercase) => {
                format!("for {whom} in {}", tag.to_be_bytes().escape_ascii())
            }
            Wait::FINISH => format!("for {whom} to finish"),
            Wait::SEND => format!("for {whom} to receive its message with {tagged}"),
            _ => format!("for a message with {tagged} from {whom}"),
        }
    }

    fn describe(&self, chain: &[(Rank, Wait)], ending: Ending) -> String {
        let polls =
            |links: &[(Rank, Wait)]| links.iter().find(|link| link.1.kind & Wait::POLLED != 0).map(|link| link.0);
        let poller = if let Ending::Cycle(start) = ending { polls(&chain[start..]) } else { None };
        let mut text = match ending {
            Ending::Cycle(start) if poller.is_none() => {
                format!("deadlock: {} rank(s) wait for each other in a cycle:", chain.len() - start)
            }
            _ => "stall:".into(),
        };
        for (at, &(rank, wait)) in chain.iter().enumerate() {
            if at + 1 < LINKS_SHOWN || at + 1 == chain.len() {
                let seconds = ROUND.as_secs() * wait.rounds.saturating_sub(1);
                let _ = write!(text, " rank {rank} has waited {seconds} s {};", self.describe_wait(wait));
            } else if at + 1 == LINKS_SHOWN {
                let _ = write!(text, " and so on through {} more;", chain.len() - LINKS_SHOWN);
            }
        }
        let _ = match ending {
            Ending::Cycle(_) => match poller {
                Some(rank) => write!(text, " that is a cycle, unless rank {rank}, which only tests, has other work"),
                None => write!(text, " reorder these calls, or make one of them nonblocking"),
            },
            Ending::Open => write!(text, " check that some rank sends it"),
            Ending::Silent(rank) => write!(text, " rank {rank} does not answer: it is stopped, swapped out or cut off"),
            Ending::Finished(rank) => write!(text, " rank {rank} is finishing the job"),
            Ending::Busy(rank) => {
                write!(text, " rank {rank} is not waiting for anyone: it is computing, or blocked outside selvedge")
            }
        };
        text
    }

    /// Some rank has reported: this one will not for its present wait, and passes that on.
    pub(crate) fn suppress(&mut self, now: Duration, peers: &mut Peers) {
        if self.longest.is_some() {
            self.report = Report::Made;
        }
        if now >= self.suppressed_until {
            self.suppressed_until = now + LONGEST_HESITATION;
            for distance in doubling_distances(peers.len()) {
                let [_, above] = ranks_at(distance, peers.own() as usize, peers.len());
                peers.queue_record(above as Rank, Record::Reported);
            }
        }
    }

    /// The failure of `rank`, one of whose waits has lasted `timeout`.
    pub(crate) fn timed_out(&self, requests: &Requests, rank: Rank, timeout: Duration) -> Failure {
        let waits =
            requests.iter().filter(|&(at, it)| it.is_pending_message() && (it.waited > 0 || requests.is_awaited(at)));
        let longest =
            waits.map(|(at, _)| at).max_by_key(|&at| self.weight(requests, at)).map(|at| self.as_wait(requests, at));
        let wait = longest.or(self.idle_wait()).or(self.longest.map(|longest| longest.0));
        let what = wait.map_or("for the other ranks".into(), |wait| self.describe_wait(wait));
        let culprit = wait.map(|wait| wait.peer).filter(|&peer| peer != MatchKey::ANY_PEER).unwrap_or(rank);
        let message = format!(
            "rank {rank} waited {timeout:.1?} {what}, which is the timeout; check that the matching call is made, or \
             raise --timeout"
        );
        Failure::new(FailureKind::TimedOut, culprit, message)
    }
}
