//! Finds that a job has come to a standstill because a rank left it early, though no rank waits for that one by name.
//!
//! A wait for any rank cannot be blamed on a leaver while another rank might yet send. So the waiter asks all that
//! are still running, once a round. If for some rounds each is blocked and none departs, none ever will.

use bytemuck::Zeroable;

use super::shutdown::TELL_ALL_RANKS;
use crate::transport::{Peers, Presence};
use crate::wire::{Answer, Record, Wait};
use crate::{Failure, FailureKind, MatchKey, Rank, RequestId};

/// An answer may be a round old, and miss what a rank sent just before it began to finish.
const AGREEING_ROUNDS: u32 = 3;

#[derive(Default)]
pub(crate) struct Desertion {
    /// The ranks that were seen to be gone, in that order. The later ones may only have followed the first.
    leavers: Vec<Rank>,
    /// For each rank: whether its answer is due, and whether it has said in this round that it is blocked.
    answers: Vec<(bool, bool)>,
    is_asking: bool,
    /// Rounds in a row in which all were blocked, and [`Peers::departures`] as of the last.
    agreeing_rounds: u32,
    departures: u64,
}

impl Desertion {
    /// Once a round, with what this rank waits for. Only a small job's ranks all hear of a leaver.
    pub(crate) fn review(&mut self, peers: &mut Peers, wait: Wait) -> Result<(), Failure> {
        if peers.departures() == 0 || peers.len() > TELL_ALL_RANKS {
            return Ok(());
        }
        let (own, ranks) = (peers.own(), 0..peers.len() as Rank);
        for rank in ranks.clone().filter(|&rank| peers[rank].presence() == Presence::Gone) {
            if !self.leavers.contains(&rank) {
                self.leavers.push(rank);
            }
        }
        let running = Vec::from_iter(ranks.filter(|&rank| rank != own && peers[rank].presence() == Presence::Running));
        // With none running, the wait ends by itself, as unmatchable.
        let suspects = wait.peer == MatchKey::ANY_PEER && wait.kind & Wait::BLOCKED != 0 && !running.is_empty();
        let was_asking = std::mem::replace(&mut self.is_asking, suspects && !self.leavers.is_empty());
        if !self.is_asking {
            return Ok(());
        }
        self.answers.resize(peers.len(), (false, false));
        let is_settled = std::mem::replace(&mut self.departures, peers.departures()) == peers.departures();
        let agree = was_asking && is_settled && running.iter().all(|&rank| self.answers[rank as usize].1);
        self.agreeing_rounds = if agree { self.agreeing_rounds + 1 } else { 0 };
        if self.agreeing_rounds >= AGREEING_ROUNDS {
            let (leaver, more) = (self.leavers[0], self.leavers.len() - 1);
            let others = if more > 0 { format!(" (as have {more} more)") } else { String::new() };
            let message = format!(
                "rank {leaver} has left the job{others}, and all that remain are blocked, rank {own} on a message from \
                 any rank; see its output for an early exit"
            );
            return Err(Failure::new(FailureKind::Finished, leaver, message));
        }
        for rank in running {
            if !std::mem::replace(&mut self.answers[rank as usize], (true, false)).0 {
                peers.queue_record(
                    rank,
                    Record::Question { about: RequestId::zeroed(), context: 0, tag: 0, following: true },
                );
            }
        }
        Ok(())
    }

    pub(crate) fn on_answer(&mut self, peer: Rank, answer: Answer) {
        if let Some(state) = self.answers.get_mut(peer as usize) {
            *state = (false, answer.draining != 0 || answer.wait.kind & Wait::BLOCKED != 0);
        }
    }
}
