//! Ends a wait for any rank once no rank can send the message.
//!
//! The others must all have finished. This rank could send it too, so its only caller must be blocked, on nothing else.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use crate::engine::request::{End, Owner};
use crate::engine::{Engine, Presence};
use crate::{MatchKey, Rank};

/// The most ranks that one round asks whether they have finished.
const MOST_ASKED: usize = 64;

#[derive(Default)]
pub(crate) struct State {
    /// Who can send under each context. One that is not here is open to the whole job.
    members: HashMap<u64, Weak<[Rank]>>,
    /// How many of those were in use when they were last counted.
    in_use: usize,
    /// The context whose next probe for any rank is to fail.
    unmatchable_probe: Option<u64>,
}

impl Engine {
    /// Says that only `members` send under `context`, for as long as they are kept.
    pub fn note_members(&mut self, context: u64, members: &Arc<[Rank]>) {
        let State { members: all, in_use, .. } = &mut self.unmatchable;
        if members.len() < self.peers.len() {
            all.insert(context, Arc::downgrade(members));
        }
        if all.len() > 2 * *in_use + 16 {
            all.retain(|_, members| members.strong_count() > 0);
            *in_use = all.len();
        }
    }

    /// Whether all others that could match `key` have finished. A rank on the network says so only when asked, so
    /// more are asked as more turn out to have.
    fn is_unmatchable(&mut self, key: MatchKey) -> bool {
        if key.peer != MatchKey::ANY_PEER {
            return false;
        }
        let members = self.unmatchable.members.get(&key.context).and_then(Weak::upgrade);
        let count = members.as_ref().map_or(self.peers.len(), |members| members.len());
        let member = |at: usize| members.as_ref().map_or(at as Rank, |members| members[at]);
        let own = (0..count).position(|at| member(at) == self.rank).unwrap_or(0);
        let others = (own + 1..count).chain(0..own).map(member);
        let is_running = |engine: &Self, rank: Rank| engine.peers[rank as usize].presence == Presence::Running;
        let running = others.clone().filter(|&rank| is_running(self, rank)).count();
        let mut questions = MOST_ASKED.min(count - running);
        for rank in others {
            if questions > 0 && is_running(self, rank) {
                questions -= 1;
                self.note_awaited(rank);
            }
        }
        running == 0
    }

    /// For a thread that is blocked on all that has lately been asked after: ends those waits if each is for any rank
    /// and none can be met. `is_alone` says whether no other thread can make a call meanwhile.
    pub(crate) fn end_unmatchable_waits(&mut self, is_alone: impl FnOnce() -> bool) -> bool {
        if !self.accepts(Owner::Caller) || self.has_wakers() || !self.take_turn_to_review_wildcards() {
            return false;
        }
        // A wait for a rank that has finished is over, whatever becomes of the others.
        let is_open =
            |key: &MatchKey| self.peers.get(key.peer as usize).is_none_or(|peer| peer.presence == Presence::Running);
        let (probed, mut last) = (self.idle_key().filter(is_open), None);
        // Nothing is collected yet, since a persistent request may be waiting.
        for index in 0..=self.ops.slots() {
            let op =
                self.ops.get_mut(index as usize).filter(|op| op.end == End::Pending && op.awaited).map(|op| op.key);
            let Some(key) = (if index == self.ops.slots() { probed } else { op }) else { continue };
            let key = MatchKey { tag: 0, ..key };
            if last.replace(key) != Some(key) && !self.is_unmatchable(key) {
                return false;
            }
        }
        if last.is_none() || !is_alone() {
            return false;
        }
        let awaited = self.pending_ops(|op| op.awaited);
        self.unmatchable.unmatchable_probe = probed.filter(|_| awaited.is_empty()).map(|key| key.context);
        awaited.into_iter().for_each(|index| self.withdraw(index, End::PeerFinished));
        true
    }

    /// Whether a probe that has found nothing is to fail.
    pub(crate) fn probe_is_unmatchable(&mut self, key: MatchKey) -> bool {
        self.unmatchable
            .unmatchable_probe
            .take_if(|&mut context| key.peer == MatchKey::ANY_PEER && context == key.context)
            .is_some()
    }
}
