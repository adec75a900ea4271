//! Ends a wait for any rank once no rank can send the message.
//!
//! The others must all have finished. This rank could send it too, so its only caller must be blocked, on nothing else.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::Liveness;
use crate::engine::{End, Requests};
use crate::transport::{Peers, Presence};
use crate::{MatchKey, Rank};

/// The most ranks that one round asks whether they have finished.
const MOST_ASKED: usize = 64;

#[derive(Default)]
pub(crate) struct Unmatchable {
    /// Who can send under each context. One that is not here is open to the whole job.
    members: HashMap<u64, Weak<[Rank]>>,
    /// How many of those were in use when they were last counted.
    in_use: usize,
    /// The context whose next probe for any rank is to fail.
    failing_probe: Option<u64>,
}

impl Unmatchable {
    pub(crate) fn note_members(&mut self, context: u64, members: &Arc<[Rank]>) {
        self.members.insert(context, Arc::downgrade(members));
        if self.members.len() > 2 * self.in_use + 16 {
            self.members.retain(|_, members| members.strong_count() > 0);
            self.in_use = self.members.len();
        }
    }

    /// The ranks that can send under `context`, from the one after this rank round to the one before.
    pub(crate) fn others(&self, context: u64, peers: &Peers) -> impl Iterator<Item = Rank> + Clone + use<> {
        let members =
            self.members.get(&context).or(self.members.get(&(context ^ MatchKey::WATCHING))).and_then(Weak::upgrade);
        let count = members.as_ref().map_or(peers.len(), |members| members.len());
        let member = move |at: usize| members.as_ref().map_or(at as Rank, |members| members[at]);
        let own = (0..count).position(|at| member(at) == peers.own()).unwrap_or(0);
        (own + 1..count).chain(0..own).map(member)
    }

    /// Whether all others that could send under `context` have finished. A rank on the network says so only when
    /// asked, so more are asked as more turn out to have.
    fn have_all_finished(&self, context: u64, peers: &Peers, liveness: &mut Liveness) -> bool {
        let others = self.others(context, peers);
        let count = others.clone().count() + 1;
        let running = others.filter(|&rank| peers[rank].presence() == Presence::Running);
        let left = running.clone().count();
        running.take(MOST_ASKED.min(count - left)).for_each(|rank| liveness.note_awaited(rank));
        left == 0
    }

    /// Ends the awaited requests, or else the wait that has `probed`, if each is for any rank and none can be met.
    pub(crate) fn end_waits(
        &mut self,
        requests: &mut Requests,
        peers: &Peers,
        liveness: &mut Liveness,
        probed: Option<MatchKey>,
        is_alone: impl FnOnce() -> bool,
    ) -> bool {
        // A wait for a rank that has finished is over, whatever becomes of the others.
        let probed = probed.filter(|key| peers.get(key.peer).is_none_or(|peer| peer.presence() == Presence::Running));
        // Nothing is collected yet, since a persistent request may be waiting.
        let (keys, mut last) = (requests.iter().filter(|(_, it)| it.awaited).map(|(_, it)| it.key), None);
        let mut is_unmatchable = |MatchKey { context, peer, .. }| {
            peer == MatchKey::ANY_PEER
                && (last.replace(context) == Some(context) || self.have_all_finished(context, peers, liveness))
        };
        if !keys.chain(probed).all(&mut is_unmatchable) || last.is_none() || !is_alone() {
            return false;
        }
        let awaited = requests.select(|request| request.awaited);
        self.failing_probe = probed.filter(|_| awaited.is_empty()).map(|key| key.context);
        awaited.into_iter().for_each(|index| requests.withdraw(index, End::PeerFinished));
        true
    }

    /// For a rank that drains: ends its detached receives for any rank, once all who could send have finished.
    pub(crate) fn end_detached_receives(&self, requests: &mut Requests, peers: &Peers, liveness: &mut Liveness) {
        let is_unmatchable = |&index: &u32| {
            let MatchKey { context, peer, .. } = requests[index].key;
            peer == MatchKey::ANY_PEER
                && peers[peers.own()].presence() == Presence::Listening
                && self.have_all_finished(context, peers, liveness)
        };
        for index in Vec::from_iter(requests.listeners().filter(is_unmatchable)) {
            requests.withdraw(index, End::PeerFinished);
        }
    }

    /// Whether a probe for any rank that has found nothing is to fail.
    pub(crate) fn fails_probe(&mut self, context: u64) -> bool {
        self.failing_probe.take_if(|failing| *failing == context).is_some()
    }
}
