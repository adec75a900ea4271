//! The receives that wait for a message.

use super::Key;
use super::chains::Chains;

pub(crate) struct Posted {
    /// The oldest receive, if it was posted when no other waited. Most calls then need no hashing.
    first: Option<(Key, u32)>,
    chains: Chains,
    /// How many receives of each class are in `chains`.
    counts: [usize; Key::CLASSES],
}

impl Posted {
    pub(crate) fn new() -> Self {
        let mut posted = Self { first: None, chains: Chains::default(), counts: [0; _] };
        posted.reserve(crate::INITIAL_REQUESTS, crate::INITIAL_REQUESTS);
        posted
    }

    pub(crate) fn reserve(&mut self, receives: usize, ids: usize) {
        self.chains.reserve(receives, ids);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, wanted: Key, id: u32, key_of: impl Fn(u32) -> Key) {
        if self.first.is_none() && self.counts == [0; _] {
            self.first = Some((wanted, id));
        } else {
            self.counts[wanted.class()] += 1;
            self.chains.push(wanted, id, key_of);
        }
    }

    /// Removes the oldest receive that matches `message`. `describe` gives a receive's key and when it was posted.
    #[inline(always)]
    pub(crate) fn take_match(&mut self, message: Key, describe: impl Fn(u32) -> (Key, u64)) -> Option<u32> {
        if let Some((_, id)) = self.first.take_if(|(wanted, _)| message.widened(wanted.class()) == *wanted) {
            return Some(id);
        }
        let id = (0..Key::CLASSES)
            .filter(|&class| self.counts[class] > 0)
            .filter_map(|class| self.chains.oldest(message.widened(class), |id| describe(id).0))
            .min_by_key(|&id| describe(id).1)?;
        self.remove(describe(id).0, id);
        Some(id)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, wanted: Key, id: u32) {
        if self.first.take_if(|(_, first)| *first == id).is_none() {
            self.counts[wanted.class()] -= 1;
            self.chains.remove(wanted, id);
        }
    }
}
