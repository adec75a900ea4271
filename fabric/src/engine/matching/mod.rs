//! Pairs messages with receives in MPI's order, in constant time however many of either wait.

mod chains;
mod posted;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use unexpected::{Arrival, Body, Unexpected};

use crate::Rank;

/// What a message is addressed with, or what a receive asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchKey {
    /// Keeps apart the traffic of communicators, and that of collectives from users'.
    pub context: u64,
    /// A receive may give [`MatchKey::ANY_TAG`].
    pub tag: u64,
    /// The other rank. A receive may give [`MatchKey::ANY_PEER`].
    pub peer: Rank,
}

impl MatchKey {
    /// Turns a context into that of its watches, and back.
    pub(crate) const WATCHING: u64 = 1 << 63;
    /// Matches a message from any rank.
    pub const ANY_PEER: Rank = Rank::MAX;
    /// Matches a message with any tag.
    pub const ANY_TAG: u64 = u64::MAX;
    /// The ways to use wildcards. Class 0 has none.
    const CLASSES: usize = 4;

    /// A copy made field by field, for the reason that a span's is.
    #[inline(always)]
    pub(crate) fn rebuilt(&self) -> Self {
        let mut copy = Self { context: 0, tag: 0, peer: 0 };
        (copy.context, copy.tag, copy.peer) = (self.context, self.tag, self.peer);
        copy
    }

    #[inline]
    fn class(&self) -> usize {
        usize::from(self.peer == Self::ANY_PEER) | usize::from(self.tag == Self::ANY_TAG) << 1
    }

    /// Whether a receive with this key matches a message with that one.
    #[inline(always)]
    fn takes(&self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == Self::ANY_TAG)
            && (self.peer == message.peer || self.peer == Self::ANY_PEER)
    }

    /// The key of `class` that matches a message with this one.
    #[inline]
    fn widened(self, class: usize) -> Self {
        Self {
            context: self.context,
            peer: if class & 1 == 0 { self.peer } else { Self::ANY_PEER },
            tag: if class & 2 == 0 { self.tag } else { Self::ANY_TAG },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Envelope;

    fn matches(wanted: MatchKey, message: MatchKey) -> bool {
        wanted.context == message.context
            && [MatchKey::ANY_PEER, message.peer].contains(&wanted.peer)
            && [MatchKey::ANY_TAG, message.tag].contains(&wanted.tag)
    }

    #[test]
    fn the_tables_pair_what_a_search_of_two_lists_does() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::new(), Unexpected::new());
            let (mut receives, mut messages) = (Vec::<(MatchKey, u32)>::new(), Vec::<(MatchKey, usize)>::new());
            let mut keys = Vec::new();
            for turn in 0..400 {
                let key = MatchKey { context: random.u64(..2), tag: random.u64(..3), peer: random.u32(..3) };
                if random.bool() {
                    let expected = receives.iter().position(|&(wanted, _)| matches(wanted, key));
                    let found = posted.take_match(key, |id| (keys[id as usize], id.into()));
                    assert_eq!(found, expected.map(|at| receives.remove(at).1), "seed {seed}");
                    if found.is_none() {
                        let envelope = Envelope { context: key.context, tag: key.tag, len: turn, signature: 0 };
                        unexpected.push(Arrival {
                            source: key.peer,
                            envelope,
                            body: Body::Inline([0; _]),
                            order: turn as u64,
                        });
                        messages.push((key, turn));
                    }
                } else if random.u8(..8) == 0 && !receives.is_empty() {
                    let (wanted, id) = receives.remove(random.usize(..receives.len()));
                    assert_eq!(keys[id as usize], wanted);
                    posted.remove(id, |id| keys[id as usize]);
                } else {
                    // Wildcards start late, when messages already wait.
                    let wanted = key.widened(if turn < 100 { 0 } else { random.usize(..MatchKey::CLASSES) });
                    let expected = messages.iter().position(|&(key, _)| matches(wanted, key));
                    // Some are taken and put back first, in any order.
                    let mut taken = Vec::from_iter((0..random.u8(..4)).filter_map(|_| unexpected.take(wanted)));
                    random.shuffle(&mut taken);
                    taken.into_iter().for_each(|arrival| unexpected.push(arrival));
                    let found = unexpected.take(wanted).map(|arrival| arrival.envelope.len);
                    assert_eq!(found, expected.map(|at| messages.remove(at).1), "seed {seed}");
                    if found.is_none() {
                        let id = keys.len() as u32;
                        keys.push(wanted);
                        posted.push(id, |id| keys[id as usize]);
                        receives.push((wanted, id));
                    }
                }
            }
        }
    }
}
