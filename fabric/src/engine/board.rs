//! Sends a collective's messages to all the node's other ranks as one [posting](crate::transport::shm::board).
//!
//! To its readers a posting is an eager message, with the same credits. One that no inline run takes is delivered by
//! the progress loop, so matching, stall reports and disagreements need know nothing of boards.

use super::eager::credits_for;
use super::{Engine, Miss};
use crate::transport::shm::board::{Boards, Part, Subject};
use crate::transport::{Fault, Route};
use crate::wire::Envelope;
use crate::{MatchKey, Rank, Span};

/// How often a receive looks at its sender's board and ring before it leaves the wait to a request.
const POLLS: u32 = 256;
/// How many postings of other calls it passes.
const MOST_PASSED: u32 = 8;

impl Engine {
    /// How many ranks share this node's boards, or 0 if it has none.
    pub fn board_seats(&self) -> usize {
        self.shm.as_ref().map_or(0, |shm| shm.board_seats())
    }

    /// The position of another rank among them.
    pub fn seat_of(&self, rank: Rank) -> Option<usize> {
        let Route::Shm(position) = self.peers.get(rank)?.route else { return None };
        self.shm.as_ref()?.seat_of(position as usize)
    }

    #[inline(always)]
    fn boards(&mut self) -> &mut Boards {
        self.shm().boards.as_mut().expect("only a node with boards has seats")
    }

    #[inline(always)]
    fn rank_at(&mut self, seat: usize) -> Rank {
        let position = seat - usize::from(seat > self.boards().seat);
        self.shm().rank_of(position)
    }

    /// Sends `parts` of `buffer`, one for each other seat and in their order, unless there is no room or credit. Each may
    /// [pass at once](Self::inline_bytes). With a `stride`, they are equally long, and so far apart from seat to seat.
    pub fn try_post(&mut self, subject: Subject, buffer: Span, parts: &[Part], stride: Option<usize>) -> bool {
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return false };
        let lengths = || parts.iter().filter_map(|part| part.len);
        let (messages, total_bytes, longest) = match stride.and(first.len) {
            Some(len) => (parts.len(), parts.len() * len, len),
            None => {
                lengths().fold((0, 0, 0), |(count, total, longest), len| (count + 1, total + len, len.max(longest)))
            }
        };
        let cost = |part: &Part| credits_for(part.len.unwrap_or(0));
        let can_pay = |engine: &mut Self, part: &Part| {
            let rank = engine.rank_at(part.seat);
            cost(part) <= engine.peers[rank].credits
        };
        // A few messages cost their readers less than a posting, which all must pass.
        if 2 * messages < parts.len() || credits_for(longest) > 0 && !parts.iter().all(|part| can_pay(self, part)) {
            return false;
        }
        let posted = match stride {
            Some(stride) => {
                let all = buffer.part(first.offset, last.offset + longest - first.offset);
                self.boards().post_evenly(subject, all, [first.seat, stride, longest])
            }
            None => {
                let spans = parts.iter().filter_map(|part| Some((part.seat, buffer.part(part.offset, part.len?))));
                self.boards().post_parts(subject, total_bytes, spans)
            }
        };
        if posted {
            self.shm().notify_all();
            for part in parts.iter().take_while(|_| credits_for(longest) > 0) {
                let rank = self.rank_at(part.seat);
                self.peers[rank].credits -= cost(part);
            }
            self.counters.postings += 1;
            self.counters.node.messages += messages as u64;
            self.counters.node.bytes += total_bytes as u64;
        }
        posted
    }

    /// Fills `parts` of `buffer` in turn, for as long as each is next on its sender's board. Returns how many it has.
    pub fn take_postings(&mut self, subject: Subject, buffer: Span, parts: &[Part]) -> usize {
        let (buffer, boards, mut taken, mut longest) = (buffer.part(0, buffer.len()), self.boards(), 0, 0);
        while let Some(&Part { seat, offset, len }) = parts.get(taken) {
            let posting = if boards.has_posting(seat) { boards.posting(seat) } else { None };
            match (posting, len) {
                (Some(posting), _) if posting.subject() == subject && posting.part.map(|part| part.len()) == len => {
                    if let Some(part) = posting.part {
                        part.copy_to(0, buffer, offset, part.len());
                        longest = longest.max(part.len());
                    }
                    boards.consume(seat, &posting);
                    if posting.is_even() {
                        taken += boards.take_alike(&posting, buffer, &parts[taken + 1..]);
                    }
                }
                (_, None) => {}
                _ => break,
            }
            taken += 1;
        }
        for part in parts[..taken].iter().take_while(|_| credits_for(longest) > 0) {
            let rank = self.rank_at(part.seat);
            self.return_credits(rank, part.len.unwrap_or(0));
        }
        taken
    }

    /// Does what [`try_recv`](Self::try_recv) does, for a `part` that may come by either way.
    pub fn try_recv_part(&mut self, subject: Subject, buffer: Span, part: Part, polling: bool) -> Result<(), Miss> {
        let key = MatchKey { context: subject.context, tag: subject.tag, peer: self.rank_at(part.seat) };
        let span = buffer.part(part.offset, part.len.unwrap_or(0));
        let (mut polls, mut passed) = (if polling && !self.is_in_the_way_of(key.peer) { POLLS } else { 0 }, 0);
        loop {
            match self.try_recv(key, Some(subject.signature), (span, None), false) {
                Err(Miss::NotYet) => self.wake_peers(),
                outcome => return outcome.map(drop),
            }
            if self.boards().has_posting(part.seat) {
                if self.take_postings(subject, buffer, &[part]) == 1 {
                    return Ok(());
                }
                passed += 1;
                if passed > MOST_PASSED || !self.deliver_posting(part.seat) || !self.is_running() {
                    return Err(Miss::Unfit);
                }
            } else if polls == 0 {
                return Err(Miss::NotYet);
            } else {
                polls -= 1;
                std::hint::spin_loop();
            }
        }
    }

    /// Treats the next posting as the eager message that it stands for.
    fn deliver_posting(&mut self, seat: usize) -> bool {
        let source = self.rank_at(seat);
        let Some(posting) = self.boards().posting(seat) else {
            self.fail_with(Fault::Garbled(source));
            return false;
        };
        if let Some(part) = posting.part {
            let Subject { context, tag, signature } = posting.subject();
            self.on_eager(source, Envelope { context, tag, len: part.len(), signature }, part);
        }
        self.boards().consume(seat, &posting);
        true
    }

    /// Delivers all that the peer at `position` has posted, which comes before anything it says about its calls.
    pub(super) fn drain_board(&mut self, position: usize) {
        let Some(seat) = self.shm().seat_of(position) else { return };
        while self.is_running() && self.boards().has_posting(seat) && self.deliver_posting(seat) {
            self.requests.activity += 1;
        }
    }

    /// Takes one posting from each active peer.
    #[inline(never)]
    pub(super) fn poll_boards(&mut self) -> bool {
        let mut worked = false;
        for word in 0..self.shm().active_words() {
            for position in self.shm().active(word) {
                let seat = self.shm().seat_of(position).filter(|&seat| self.boards().has_posting(seat));
                worked |= seat.is_some_and(|seat| self.is_running() && self.deliver_posting(seat));
            }
        }
        worked
    }
}
