//! Tells whether a call has the very shape of an earlier one.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};

use crate::call::Call;
use crate::reduction::Reduction;

/// The integers of most calls. Each has a fixed place, so comparing it takes two instructions.
const WORDS: usize = 12;

/// Everything that a schedule and its signature depend on, as it is hashed but in full: a digest could collide.
#[derive(Default)]
pub(super) struct CallKey {
    words: [usize; WORDS],
    /// Lists, and further integers.
    rest: Vec<u8>,
}

/// Gives each integer to `word` with its place, for as long as there are places, and all else to `rest`.
struct Walk<S, W, R> {
    state: S,
    words: usize,
    word: W,
    rest: R,
}

macro_rules! as_words {
    ($($write:ident: $integer:ty),+) => {$(
        #[inline(always)]
        fn $write(&mut self, integer: $integer) {
            match self.words {
                ..WORDS => (self.word)(&mut self.state, self.words, integer as usize),
                _ => self.write(&integer.to_ne_bytes()),
            }
            self.words += 1;
        }
    )+};
}

impl<S, W: Fn(&mut S, usize, usize), R: Fn(&mut S, &[u8])> Hasher for Walk<S, W, R> {
    as_words!(write_u8: u8, write_u32: u32, write_usize: usize, write_isize: isize);

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        (self.rest)(&mut self.state, bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

#[inline(always)]
fn walk<S>(
    call: &Call,
    reduction: Option<&Reduction>,
    state: S,
    word: impl Fn(&mut S, usize, usize),
    rest: impl Fn(&mut S, &[u8]),
) -> S {
    let mut walk = Walk { state, words: 0, word, rest };
    (reduction.map_or(usize::MAX, |reduction| reduction.code().into()), call).hash(&mut walk);
    walk.state
}

impl CallKey {
    pub(super) fn set(&mut self, call: &Call, reduction: Option<&Reduction>) {
        self.rest.clear();
        walk(
            call,
            reduction,
            self,
            |key, at, word| key.words[at] = word,
            |key, bytes| key.rest.extend_from_slice(bytes),
        );
    }

    /// With this its only caller, the hashing is inlined here, and the comparison stays in registers.
    #[inline(never)]
    pub(super) fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let compare_word = |(differ, _): &mut (usize, &[u8]), at: usize, word| *differ |= self.words[at] ^ word;
        let compare_rest = |(differ, rest): &mut (usize, &[u8]), bytes: &[u8]| match rest.strip_prefix(bytes) {
            Some(after) => *rest = after,
            None => *differ = 1,
        };
        matches!(walk(call, reduction, (0, &self.rest[..]), compare_word, compare_rest), (0, []))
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
