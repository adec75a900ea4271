//! Finds this rank's longest wait, and once it has lasted too long, says why by following who waits for whom.
//!
//! All the ranks of a stuck job get there together. So each waits a random time more, which for most is nearly the
//! longest, and the first to report suppresses the rest.

use std::fmt::Write;
use std::time::Duration;

use bytemuck::Zeroable;

use super::liveness::ROUND;
use crate::engine::request::{Owner, Receiving, Request};
use crate::engine::send::Outgoing;
use crate::engine::{Engine, Presence, RequestId};
use crate::health::mismatches::CallId;
use crate::wire::{Answer, Record, Wait};
use crate::{FailureKind, MatchKey, Rank, Span, doubling_distances, ranks_at};

const LONGEST_HESITATION: Duration = Duration::from_secs(2);
/// A rank that is in the job answers long before this.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A wait seen in this many rounds has lasted at least one.
const STALLED_ROUNDS: u32 = 2;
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

#[derive(Default)]
enum Report {
    #[default]
    NotDue,
    DueAt(Duration),
    /// Each rank so far with its wait, and when to give up on the next.
    Following(Vec<(Rank, Wait)>, Duration),
    Made,
}

#[derive(Default)]
pub(crate) struct State {
    /// As of the last round, with its operation if it has one.
    longest: Option<(Wait, Option<RequestId>)>,
    /// A wait for no operation, seen since the last round.
    idle: Option<(u32, MatchKey)>,
    idle_rounds: u32,
    report: Report,
    suppressed_until: Duration,
    /// Waits for any rank have been reviewed since the last round.
    wildcards_reviewed: bool,
}

impl Request {
    fn as_wait(&self) -> Wait {
        let kind = if self.receiving == Receiving::No { Wait::SEND } else { Wait::RECEIVE };
        Wait { peer: self.key.peer, kind, rounds: self.waited.into(), tag: self.key.tag, signature: self.signature }
    }

    /// A missing message says more than a send that nobody takes.
    fn weight(&self) -> (u32, bool) {
        (self.waited, self.receiving == Receiving::Posted)
    }
}

impl Engine {
    /// Notes that the caller waits, with no operation, for a message or for the job to finish.
    pub(crate) fn note_idle_wait(&mut self, kind: u32, key: MatchKey) {
        self.stalls.idle = Some((kind, key));
    }

    pub(crate) fn idle_key(&self) -> Option<MatchKey> {
        self.stalls.idle.map(|idle| idle.1)
    }

    fn idle_wait(&self) -> Option<Wait> {
        let rounds = self.stalls.idle_rounds.into();
        self.stalls.idle.map(|(kind, MatchKey { peer, tag, .. })| Wait { peer, kind, rounds, tag, signature: 0 })
    }

    /// True once a round, while the longest wait is for any rank.
    pub(crate) fn take_turn_to_review_wildcards(&mut self) -> bool {
        self.stalls.longest.is_some_and(|longest| longest.0.peer == MatchKey::ANY_PEER)
            && !std::mem::replace(&mut self.stalls.wildcards_reviewed, true)
    }

    /// Notes that this drained rank waits for the others to finish.
    pub(crate) fn note_finishing(&mut self) {
        let mut others = (self.rank + 1..self.peers.len() as Rank).chain(0..self.rank);
        if let Some(peer) = others.find(|&peer| self.peers[peer as usize].presence == Presence::Running) {
            self.note_idle_wait(Wait::FINISH, MatchKey { context: 0, tag: 0, peer });
        }
    }

    /// Whether somebody has waited for the operation, or for its task, since the last round.
    pub(crate) fn is_awaited(&self, index: u32) -> bool {
        let index = match self.ops[index as usize].owner {
            Owner::Step { task, .. } => self.tasks.op_of(task),
            _ => index,
        };
        self.ops[index as usize].awaited || self.closing.draining || self.wakers.contains_key(&index)
    }

    /// Counts one more round for each wait in which nothing has moved, and asks about the steps among them.
    pub(crate) fn count_waits(&mut self) {
        let mut longest: Option<u32> = None;
        for index in 0..if self.pending > 0 { self.ops.slots() } else { 0 } {
            if !self.ops[index as usize].is_pending_message() {
                continue;
            }
            let (awaited, id) = (self.is_awaited(index), self.id_of(index));
            let op = self.op(index);
            op.awaited = false;
            let moved = op.sent.wrapping_add(op.received);
            op.waited = if awaited && std::mem::replace(&mut op.moved, moved) == moved {
                op.waited.saturating_add(1)
            } else {
                0
            };
            let (key, waited, is_step) = (op.key, op.waited, matches!(op.owner, Owner::Step { .. }));
            if awaited || op.owner != Owner::Caller {
                self.note_awaited(key.peer);
            }
            if is_step
                && waited > 0
                && waited % STALLED_ROUNDS == 0
                && !std::mem::replace(&mut self.peer(key.peer).liveness.asked, true)
            {
                self.tell(
                    key.peer,
                    Record::Question { about: id, context: key.context, tag: key.tag, following: false },
                );
            }
            if waited > 0
                && longest.is_none_or(|other| self.ops[index as usize].weight() > self.ops[other as usize].weight())
            {
                longest = Some(index);
            }
        }
        if self.pending > 0 {
            // A task's mark stands for all its steps, so it goes last.
            self.tasks.ops().for_each(|index| self.ops[index as usize].awaited = false);
            // A wait for any of many looks at them all again, which marks them anew.
            self.ended += 1;
        }
        self.stalls.idle_rounds = if self.stalls.idle.is_some() { self.stalls.idle_rounds + 1 } else { 0 };
        let idle = self.idle_wait().map(|wait| (wait, None));
        idle.iter().for_each(|(wait, _)| self.note_awaited(wait.peer));
        (self.stalls.idle, self.stalls.wildcards_reviewed) = (None, false);
        let found = longest.map(|index| (self.ops[index as usize].as_wait(), Some(self.id_of(index)))).or(idle);
        if found.map(|found| found.1) != self.stalls.longest.map(|longest| longest.1) {
            self.stalls.report = Report::NotDue;
        }
        self.stalls.longest = found;
        self.judge_longest_wait();
    }

    fn judge_longest_wait(&mut self) {
        let Some((wait, _)) = self.stalls.longest else { return };
        let lasted = ROUND * (wait.rounds as u32 - 1);
        if let Some(timeout) = self.checks.timeout.filter(|&timeout| lasted >= timeout.max(ROUND)) {
            return self.time_out(timeout);
        }
        let is_due = self.checks.stall_report.is_some_and(|after| lasted >= after.max(ROUND));
        if is_due && matches!(self.stalls.report, Report::NotDue) {
            let luck = fastrand::Rng::with_seed(self.serial ^ u64::from(self.rank) << 32).f64();
            let share = 1.0 + luck.ln() / (self.peers.len() as f64 + 1.0).ln();
            self.stalls.report = Report::DueAt(self.now + LONGEST_HESITATION.mul_f64(share.clamp(0.0, 1.0)));
        }
    }

    /// The longest wait of the last round, unless it is over.
    fn current_wait(&mut self) -> Option<Wait> {
        let (wait, op) = self.stalls.longest?;
        op.is_none_or(|id| self.live(id).is_some()).then_some(wait)
    }

    /// Moves a report on, at each tick.
    pub(crate) fn advance_report(&mut self) {
        match &self.stalls.report {
            Report::DueAt(due) if self.now >= *due => {
                if let Some(wait) = self.current_wait() {
                    self.follow(Vec::new(), self.rank, wait);
                }
            }
            Report::Following(chain, deadline) if self.now >= *deadline => {
                let chain = chain.clone();
                self.report(&chain, Ending::Silent(chain[chain.len() - 1].1.peer));
            }
            _ => {}
        }
    }

    fn follow(&mut self, mut chain: Vec<(Rank, Wait)>, rank: Rank, wait: Wait) {
        chain.push((rank, wait));
        let ending = match self.peers.get(wait.peer as usize).map(|peer| peer.presence) {
            None => Some(Ending::Open),
            Some(Presence::Finished | Presence::Gone) => Some(Ending::Finished(wait.peer)),
            Some(Presence::Running) => chain.iter().position(|link| link.0 == wait.peer).map(Ending::Cycle),
        };
        if let Some(ending) = ending {
            return self.report(&chain, ending);
        }
        self.stalls.report = Report::Following(chain, self.now + ANSWER_WITHIN);
        self.tell(wait.peer, Record::Question { about: RequestId::zeroed(), context: 0, tag: 0, following: true });
    }

    pub(crate) fn on_question(&mut self, peer: Rank, about: RequestId, (context, tag): (u64, u64), following: bool) {
        self.say(peer, Outgoing::Answer { about, context, tag, following });
    }

    /// Answers as things stand when there is room to, which is after all that this rank sent before.
    pub(crate) fn try_answer(
        &mut self,
        peer: Rank,
        about: RequestId,
        (context, tag): (u64, u64),
        following: bool,
    ) -> bool {
        let (stage, signature) = self.stage_of(context, tag).encode();
        let wait = self.current_wait().filter(|wait| wait.rounds >= STALLED_ROUNDS.into()).unwrap_or(Wait::zeroed());
        let answer = Answer { stage, draining: self.closing.draining.into(), signature, wait };
        Span::lend(bytemuck::bytes_of(&answer), |answer| self.emit(peer, Record::Answer { about, following }, answer))
    }

    pub(crate) fn on_answer(&mut self, peer: Rank, about: RequestId, following: bool, answer: Answer) {
        if !following {
            self.peer(peer).liveness.asked = false;
            return self.compare_with_answer(peer, about, &answer);
        }
        let Report::Following(chain, _) = &mut self.stalls.report else { return };
        if chain.last().is_none_or(|link| link.1.peer != peer) {
            return;
        }
        let chain = std::mem::take(chain);
        match answer.wait.kind {
            Wait::NONE if answer.draining != 0 => self.report(&chain, Ending::Finished(peer)),
            Wait::NONE => self.report(&chain, Ending::Busy(peer)),
            _ => self.follow(chain, peer, answer.wait),
        }
    }

    fn describe_wait(&self, Wait { peer, kind, tag, signature, .. }: Wait) -> String {
        let whom = if peer == MatchKey::ANY_PEER { "any rank".into() } else { format!("rank {peer}") };
        let tagged = if tag == MatchKey::ANY_TAG { "any tag".into() } else { format!("tag {tag}") };
        match kind {
            _ if signature != 0 => {
                format!(
                    "for {whom} in collective call {}, {}",
                    CallId::number_in(tag),
                    (self.describe_signature)(signature)
                )
            }
            Wait::FINISH => format!("for {whom} to finish"),
            Wait::SEND => format!("for {whom} to receive its message with {tagged}"),
            _ => format!("for a message with {tagged} from {whom}"),
        }
    }

    fn report(&mut self, chain: &[(Rank, Wait)], ending: Ending) {
        let mut text = match ending {
            Ending::Cycle(start) => {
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
            Ending::Cycle(_) => write!(text, " reorder these calls, or make one of them nonblocking"),
            Ending::Open => write!(text, " check that some rank sends it"),
            Ending::Silent(rank) => write!(text, " rank {rank} does not answer: it is stopped, swapped out or cut off"),
            Ending::Finished(rank) => write!(text, " rank {rank} is finishing the job"),
            Ending::Busy(rank) => {
                write!(text, " rank {rank} is not waiting for anyone: it is computing, or blocked outside selvedge")
            }
        };
        self.deferred.reports.push(text);
        self.suppress();
    }

    /// Some rank has reported: this one will not for its present wait, and passes that on.
    pub(crate) fn suppress(&mut self) {
        if self.stalls.longest.is_some() {
            self.stalls.report = Report::Made;
        }
        if self.now >= self.stalls.suppressed_until {
            self.stalls.suppressed_until = self.now + LONGEST_HESITATION;
            let (rank, size) = (self.rank as usize, self.peers.len());
            for distance in doubling_distances(size) {
                let [_, above] = ranks_at(distance, rank, size);
                self.tell(above as Rank, Record::Reported);
            }
        }
    }

    /// Fails the job because a wait has lasted `timeout`.
    pub(crate) fn time_out(&mut self, timeout: Duration) {
        let waits = self
            .ops
            .pending()
            .filter(|(index, op)| op.is_pending_message() && (op.waited > 0 || self.is_awaited(*index)));
        let longest = waits.map(|(_, op)| op).max_by_key(|op| op.weight()).map(Request::as_wait);
        let wait = longest.or(self.idle_wait()).or(self.stalls.longest.map(|longest| longest.0));
        let what = wait.map_or("for the other ranks".into(), |wait| self.describe_wait(wait));
        let culprit = wait.map(|wait| wait.peer).filter(|&peer| peer != MatchKey::ANY_PEER).unwrap_or(self.rank);
        let message = format!(
            "rank {} waited {timeout:.1?} {what}, which is the timeout; check that the matching call is made, or raise \
             --timeout",
            self.rank
        );
        self.fail(FailureKind::TimedOut, culprit, message);
    }
}
