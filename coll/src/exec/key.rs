//! Tells whether a call has the very shape of an earlier one.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};

use crate::call::Call;
use crate::reduction::Reduction;

/// Everything that a schedule and its signature depend on, as it is hashed but in full: a digest could collide.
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

/// What is left of a key that a call is compared with as it is hashed, unless they have differed.
struct Rest<'a>(Option<&'a [u8]>);

impl Hasher for Rest<'_> {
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

    /// With this its only caller, the hashing is inlined here, and the comparison stays in registers.
    #[inline(never)]
    pub(super) fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let mut rest = Rest(Some(&self.0));
        (call, reduction.map(Reduction::code)).hash(&mut rest);
        rest.0.is_some_and(<[u8]>::is_empty)
    }
}

#[cfg(test)]
mod tests {
    use selvedge_fabric::Shape;

    use super::*;
    use crate::call::{BlockLayout, ReductionTraits, Shares};

    #[test]
    fn a_key_is_that_of_no_call_that_differs_in_anything() {
        let shapes = [Shape::contiguous(1), Shape::contiguous(2)];
        let plain = BlockLayout { element_bytes: 1, counts: &[1, 2], displacements: None, shapes: None };
        let blocks = [
            plain,
            BlockLayout { element_bytes: 2, ..plain },
            BlockLayout { counts: &[2, 1], ..plain },
            BlockLayout { counts: &[1], displacements: Some(&[2]), ..plain },
            BlockLayout { displacements: Some(&[]), ..plain },
            BlockLayout { displacements: Some(&[0, 1]), ..plain },
            BlockLayout { shapes: Some(&shapes), ..plain },
            BlockLayout { shapes: Some(&shapes[1..]), ..plain },
        ];
        let sum = ReductionTraits { element_bytes: 4, partial_bytes: 4, ordered: false, fused: true, average: false };
        let mut calls = vec![Call::Barrier];
        for send in blocks {
            calls.extend([Call::AlltoallvInPlace { blocks: send }, Call::Allgatherv { recv: send, in_place: false }]);
            for largest_block_bytes in [None, Some(2)] {
                calls.extend(blocks.map(|recv| Call::Alltoallv { send, recv, largest_block_bytes }));
            }
        }
        for (count, in_place) in [(0, false), (0, true), (1, false)] {
            calls.push(Call::Alltoall { block_bytes: count, in_place });
            for reduction in
                [sum, ReductionTraits { ordered: true, ..sum }, ReductionTraits { element_bytes: 2, ..sum }]
            {
                calls.push(Call::Allreduce { count, reduction, in_place });
                for shares in [Shares::Equal(count), Shares::Uneven(&plain.counts[count..])] {
                    calls.push(Call::ReduceScatter { shares, reduction, in_place });
                }
            }
        }
        let mut key = CallKey::default();
        for call in &calls {
            key.set(call, None);
            calls.iter().for_each(|other| assert_eq!(key.is(other, None), call == other, "{call:?}, {other:?}"));
        }
    }
}
