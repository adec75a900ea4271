//! The schedules that a communicator has used lately, keyed by the shape of the call and never by address.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};

use super::Prepared;
use crate::call::Call;
use crate::reduction::Reduction;

const CAPACITY: usize = 16;

/// Everything that a schedule and its signature depend on, written out in full: a digest could collide.
#[derive(Default)]
pub(super) struct CallKey(Vec<u64>);

/// What takes the numbers of a value that is hashed, each as a word.
trait Words {
    fn take(&mut self, words: impl ExactSizeIterator<Item = u64>);
}

impl Words for CallKey {
    fn take(&mut self, words: impl ExactSizeIterator<Item = u64>) {
        self.0.extend(words);
    }
}

/// What is left of a key that a call is compared with as it is written out, so that a hit copies nothing.
struct Comparison<'a>(Option<&'a [u64]>);

impl Words for Comparison<'_> {
    #[inline(always)]
    fn take(&mut self, words: impl ExactSizeIterator<Item = u64>) {
        let parts = self.0.and_then(|rest| rest.split_at_checked(words.len()));
        self.0 =
            parts.filter(|(kept, _)| kept.iter().zip(words).all(|(kept, word)| *kept == word)).map(|parts| parts.1);
    }
}

struct InWords<W>(W);

macro_rules! one_word_each {
    ($($write:ident: $number:ty),+) => {$(
        #[inline(always)]
        fn $write(&mut self, number: $number) {
            self.0.take(std::iter::once(number as u64));
        }
    )+};
}

impl<W: Words> Hasher for InWords<W> {
    one_word_each!(write_u8: u8, write_u16: u16, write_usize: usize, write_isize: isize);

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        self.0.take(words.iter().map(|&word| u64::from_ne_bytes(word)));
        self.0.take(rest.iter().map(|&byte| byte.into()));
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl CallKey {
    pub(super) fn set(&mut self, call: &Call, reduction: Option<&Reduction>) {
        self.0.clear();
        let mut key = InWords(std::mem::take(self));
        (call, reduction.map(Reduction::code)).hash(&mut key);
        *self = key.0;
    }

    #[inline(always)]
    fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let mut comparison = InWords(Comparison(Some(&self.0)));
        (call, reduction.map(Reduction::code)).hash(&mut comparison);
        comparison.0.0.is_some_and(<[u64]>::is_empty)
    }
}

/// Most recently used last.
#[derive(Default)]
pub(super) struct Cache(Vec<Prepared>);

impl Cache {
    #[inline(always)]
    pub(super) fn is_latest(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        self.0.last().is_some_and(|entry| entry.key().is(call, reduction))
    }

    #[inline(always)]
    pub(super) fn latest(&mut self) -> &mut Prepared {
        self.0.last_mut().expect("an entry has been put")
    }

    /// The entry for this call and true, or else false and one to rebuild: a new one, or the stalest with its arrays.
    pub(super) fn take(&mut self, call: &Call, reduction: Option<&Reduction>) -> (Option<Prepared>, bool) {
        match self.0.iter().rposition(|entry| entry.key().is(call, reduction)) {
            Some(at) => (Some(self.0.remove(at)), true),
            None => ((self.0.len() >= CAPACITY).then(|| self.0.remove(0)), false),
        }
    }

    #[inline(always)]
    pub(super) fn put(&mut self, entry: Prepared) {
        if self.0.len() >= CAPACITY {
            self.0.remove(0);
        }
        self.0.push(entry);
    }
}
