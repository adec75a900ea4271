//! The receives that wait for a message.

use std::collections::VecDeque;

use super::MatchKey;
use super::chains::Chains;

/// How far into the line a search goes before the line is given up for the chains.
const SEARCHED: usize = 8;

/// One of `line` and `chains` is empty.
pub(crate) struct Posted {
    /// The receives in the order posted, for as long as messages come in nearly that order. That needs no hashing.
    line: VecDeque<u32>,
    chains: Chains,
    /// How many receives of each class are in `chains`, and how many in all.
    counts: [usize; MatchKey::CLASSES],
    chained: usize,
}

impl Posted {
    pub(crate) fn new() -> Self {
        let mut posted = Self { line: VecDeque::new(), chains: Chains::default(), counts: [0; _], chained: 0 };
        posted.reserve(crate::INITIAL_REQUESTS, crate::INITIAL_REQUESTS);
        posted
    }

    pub(crate) fn reserve(&mut self, receives: usize, ids: usize) {
        self.line.reserve(receives);
        self.chains.reserve(self.line.len() + receives, ids);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, id: u32, key_of: impl Fn(u32) -> MatchKey) {
        if self.chained > 0 {
            return self.chain(id, key_of);
        }
        if !self.chains.has_room(self.line.len() + 1, id) {
            self.make_room(id);
        }
        self.line.push_back(id);
    }

    /// The line may have to be chained while a persistent request waits, which must not allocate.
    #[cold]
    fn make_room(&mut self, id: u32) {
        self.chains.reserve(self.line.len() + 1, 2 * id as usize + 2);
    }

    #[inline(never)]
    fn chain(&mut self, id: u32, key_of: impl Fn(u32) -> MatchKey) {
        let wanted = key_of(id);
        self.counts[wanted.class()] += 1;
        self.chained += 1;
        self.chains.insert(id, key_of, |_| true);
    }

    /// Takes the first in the line that is `wanted`, if it is near the front. If not, a long line is chained.
    fn take_from_line(&mut self, wanted: impl Fn(u32) -> bool, key_of: impl Fn(u32) -> MatchKey) -> Option<u32> {
        if let Some(at) = self.line.iter().take(SEARCHED).position(|&id| wanted(id)) {
            return self.line.remove(at);
        }
        if self.line.len() > SEARCHED {
            while let Some(id) = self.line.pop_front() {
                self.chain(id, &key_of);
            }
        }
        None
    }

    /// Removes the oldest receive that matches `message`. `describe` gives a receive's key and when it was posted.
    #[inline(always)]
    pub(crate) fn take_match(&mut self, message: MatchKey, describe: impl Fn(u32) -> (MatchKey, u64)) -> Option<u32> {
        match self.line.front() {
            Some(&id) if describe(id).0.takes(message) => self.line.pop_front(),
            _ => self.search(message.rebuilt(), describe),
        }
    }

    #[inline(never)]
    fn search(&mut self, message: MatchKey, describe: impl Fn(u32) -> (MatchKey, u64)) -> Option<u32> {
        let key_of = |id| describe(id).0;
        if let Some(id) = self.take_from_line(|id| key_of(id).takes(message), key_of) {
            return Some(id);
        }
        let mut oldest: Option<u32> = None;
        for class in (0..MatchKey::CLASSES).filter(|&class| self.counts[class] > 0) {
            if let Some(id) = self.chains.oldest(message.widened(class), key_of)
                && oldest.is_none_or(|other| describe(id).1 < describe(other).1)
            {
                oldest = Some(id);
            }
        }
        oldest.inspect(|&id| self.unchain(key_of(id), id))
    }

    /// False only if no receive matches `message`.
    pub(crate) fn may_match(&self, message: MatchKey, key_of: impl Fn(u32) -> MatchKey) -> bool {
        let mut classes = (0..MatchKey::CLASSES).filter(|&class| self.counts[class] > 0);
        self.line.len() > SEARCHED
            || self.line.iter().any(|&id| key_of(id).takes(message))
            || (self.chained > 0 && classes.any(|class| self.chains.oldest(message.widened(class), &key_of).is_some()))
    }

    /// Whether so many wait, in no order, that each will miss in the cache.
    #[inline]
    pub(crate) fn is_vast(&self) -> bool {
        self.chained > 2048
    }

    /// The receive that `message` will probably match.
    #[inline(always)]
    pub(crate) fn foresee(&self, message: MatchKey) -> Option<u32> {
        self.chains.foresee(message)
    }

    pub(crate) fn remove(&mut self, id: u32, key_of: impl Fn(u32) -> MatchKey) {
        if self.take_from_line(|other| other == id, &key_of).is_none() {
            self.unchain(key_of(id), id);
        }
    }

    #[inline(always)]
    fn unchain(&mut self, wanted: MatchKey, id: u32) {
        self.counts[wanted.class()] -= 1;
        self.chained -= 1;
        self.chains.remove(wanted, id);
    }
}
