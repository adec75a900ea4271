//! The schedules that a communicator has used lately, keyed by the shape of the call and never by address.
#![forbid(unsafe_code)]

use super::Prepared;
use crate::call::Call;
use crate::reduction::Reduction;

const CAPACITY: usize = 16;

/// Most recently used last.
#[derive(Default)]
pub(super) struct Cache(Vec<Prepared>);

impl Cache {
    #[inline(always)]
    pub(super) fn is_latest(&mut self, call: &Call, reduction: Option<&Reduction>) -> bool {
        self.0.last_mut().is_some_and(|entry| entry.parts().serves(call, reduction))
    }

    #[inline(always)]
    pub(super) fn latest(&mut self) -> &mut Prepared {
        self.0.last_mut().expect("an entry has been put")
    }

    /// The entry for this call and true, or else false and one to rebuild: a new one, or the stalest with its arrays.
    pub(super) fn take(&mut self, call: &Call, reduction: Option<&Reduction>) -> (Option<Prepared>, bool) {
        match self.0.iter_mut().rposition(|entry| entry.parts().serves(call, reduction)) {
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
