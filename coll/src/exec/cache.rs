//! The schedules that a communicator has used lately, keyed by the shape of the call and never by address.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};

use super::Prepared;
use crate::call::Call;
use crate::reduction::Reduction;

const CAPACITY: usize = 16;

/// Everything that a schedule and its signature depend on, written out in full: a digest could collide.
#[derive(Default)]
pub(super) struct CallKey(Vec<u8>);

impl Hasher for CallKey {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

/// Compares a call with a key as it is written out, so that a hit copies nothing.
struct Comparison<'a>(Option<&'a [u8]>);

impl Hasher for Comparison<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = self.0.and_then(|rest| rest.strip_prefix(bytes));
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl CallKey {
    pub(super) fn set(&mut self, call: &Call, reduction: Option<&Reduction>) {
        self.0.clear();
        (call, reduction.map(Reduction::code)).hash(self);
    }

    #[inline(always)]
    fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let mut comparison = Comparison(Some(&self.0));
        (call, reduction.map(Reduction::code)).hash(&mut comparison);
        comparison.0.is_some_and(<[u8]>::is_empty)
    }
}

/// Most recently used last.
#[derive(Default)]
pub(super) struct Cache(Vec<Prepared>);

impl Cache {
    /// The entry for this call and true, or else false and one to rebuild: a new one, or the stalest with its arrays.
    #[inline(always)]
    pub(super) fn take(&mut self, call: &Call, reduction: Option<&Reduction>) -> (Option<Prepared>, bool) {
        match self.0.iter().rposition(|entry| entry.key().is(call, reduction)) {
            Some(at) if at + 1 == self.0.len() => (self.0.pop(), true),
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
