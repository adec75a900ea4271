//! Decides which of two ranks that disagree on a call is to blame, by asking others which call they made.

use std::time::Duration;

use bytemuck::Zeroable;

use super::CallStage;
use crate::transport::{Peers, Presence};
use crate::wire::Record;
use crate::{Failure, Rank, RequestId};

const MOST_WITNESSES: usize = 16;
/// How long the job's end is put off for witnesses that have not come to the call.
const HEARING: Duration = Duration::from_secs(1);

/// Two ranks' different calls.
pub(crate) struct Disagreement {
    /// What it is if no other rank has made either call.
    pub failure: Failure,
    /// The call's context and a tag of it.
    pub call: (u64, u64),
    /// Each rank and its signature, unless the calls alone say who is to blame.
    pub sides: Option<[(Rank, u64); 2]>,
}

pub(crate) struct Dispute {
    disagreement: Disagreement,
    /// Those that have not said which call they made, each with whether a question to it is unanswered.
    witnesses: Vec<(Rank, bool)>,
    votes: [usize; 2],
    deadline: Duration,
}

impl Dispute {
    pub(crate) fn new(disagreement: Disagreement, members: impl Iterator<Item = Rank>, now: Duration) -> Self {
        let is_third = |&rank: &Rank| disagreement.sides.is_some_and(|sides| sides.iter().all(|side| side.0 != rank));
        let witnesses = members.filter(is_third).take(MOST_WITNESSES).map(|rank| (rank, false)).collect();
        Self { disagreement, witnesses, votes: [0; 2], deadline: now + HEARING }
    }

    /// Asks those again that had not come to the call. The answers name no request.
    pub(crate) fn ask(&mut self, peers: &mut Peers) {
        let (about, (context, tag)) = (RequestId::zeroed(), self.disagreement.call);
        self.witnesses.retain(|&(rank, _)| peers[rank].presence() != Presence::Gone);
        for (rank, asked) in &mut self.witnesses {
            if !std::mem::replace(asked, true) {
                peers.queue_record(*rank, Record::Question { about, context, tag, following: false });
            }
        }
    }

    pub(crate) fn hear(&mut self, witness: Rank, stage: CallStage) {
        let Some(at) = self.witnesses.iter().position(|&(rank, _)| rank == witness) else { return };
        let signature = match stage {
            CallStage::NotYet => return self.witnesses[at].1 = false,
            CallStage::In(signature) => Some(signature),
            CallStage::Past(signature) => signature,
        };
        self.witnesses.swap_remove(at);
        for (votes, side) in self.votes.iter_mut().zip(self.disagreement.sides.iter().flatten()) {
            *votes += usize::from(Some(side.1) == signature);
        }
    }

    pub(crate) fn is_decided(&self, now: Duration) -> bool {
        self.votes[0].abs_diff(self.votes[1]) > self.witnesses.len()
            || self.witnesses.is_empty()
            || now >= self.deadline
    }

    pub(crate) fn verdict(self) -> Failure {
        let (Disagreement { mut failure, sides, .. }, [first, second]) = (self.disagreement, self.votes);
        if let Some(sides) = sides.filter(|_| first != second) {
            failure.culprit = sides[usize::from(first > second)].0;
            failure.message += &format!("; rank {} differs from most others that were asked", failure.culprit);
        }
        failure
    }
}
