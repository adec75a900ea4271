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

/// Hands each number of a value that is hashed to a function, as a word.
struct Words<F>(F);

macro_rules! one_word_each {
    ($($write:ident: $number:ty),+) => {$(
        #[inline(always)]
        fn $write(&mut self, number: $number) {
            self.0(number as u64);
        }
    )+};
}

impl<F: FnMut(u64)> Hasher for Words<F> {
    one_word_each!(write_u8: u8, write_u16: u16, write_usize: usize, write_isize: isize);

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.0(u64::from_ne_bytes(word)));
        rest.iter().for_each(|&byte| self.0(byte.into()));
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl CallKey {
    pub(super) fn set(&mut self, call: &Call, reduction: Option<&Reduction>) {
        self.0.clear();
        (call, reduction.map(Reduction::code)).hash(&mut Words(|word| self.0.push(word)));
    }

    #[inline(always)]
    fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let (mut words, mut same) = (self.0.iter(), true);
        (call, reduction.map(Reduction::code)).hash(&mut Words(|word| same &= words.next() == Some(&word)));
        same && words.next().is_none()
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
