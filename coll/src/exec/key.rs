//! Tells whether a call has the very shape of an earlier one.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};

use crate::call::{BlockLayout, Call, ReductionTraits, Shares};
use crate::reduction::Reduction;

/// Everything that a schedule and its signature depend on, written out in full: a digest could collide.
#[derive(Default)]
pub(super) struct CallKey(Vec<usize>);

/// What a call is written out to. It goes by value, so that a comparison stays in registers.
trait Words: Sized + Default {
    fn then(self, words: &[usize]) -> Self;

    #[inline(always)]
    fn then_list(self, list: Option<&[usize]>) -> Self {
        self.then(&[list.map_or(usize::MAX, <[usize]>::len)]).then(list.unwrap_or_default())
    }

    #[inline(always)]
    fn then_blocks(self, BlockLayout { element_bytes, counts, displacements, shapes }: &BlockLayout) -> Self {
        let words = self.then(&[*element_bytes]).then_list(Some(counts)).then_list(*displacements);
        if shapes.is_some() { words.then(&[1]).then_hashed(shapes) } else { words.then(&[0]) }
    }

    #[inline(always)]
    fn then_traits(self, traits: &ReductionTraits) -> Self {
        let &ReductionTraits { element_bytes, partial_bytes, ordered, fused, average } = traits;
        self.then(&[element_bytes, partial_bytes, ordered.into(), fused.into(), average.into()])
    }

    #[inline(never)]
    fn then_hashed(self, value: &impl Hash) -> Self {
        let mut hasher = InWords(self);
        value.hash(&mut hasher);
        hasher.0
    }

    /// The calls that are made most often, and with least data, are spelt out. The rest go as they are hashed.
    #[inline(always)]
    fn then_call(self, call: &Call, reduction: Option<&Reduction>) -> Self {
        let words = self.then(&[reduction.map_or(usize::MAX, |reduction| reduction.code().into())]);
        match call {
            &Call::Alltoall { block_bytes, in_place } => words.then(&[0, block_bytes, in_place.into()]),
            Call::Alltoallv { send, recv, largest_block_bytes: None } => {
                words.then(&[1]).then_blocks(send).then_blocks(recv)
            }
            Call::AlltoallvInPlace { blocks } => words.then(&[2]).then_blocks(blocks),
            Call::ReduceScatter { shares: Shares::Uneven(counts), reduction, in_place } => {
                words.then(&[3, (*in_place).into()]).then_traits(reduction).then_list(Some(counts))
            }
            Call::Allreduce { count, reduction, in_place } => {
                words.then(&[4, *count, (*in_place).into()]).then_traits(reduction)
            }
            other => words.then(&[5]).then_hashed(other),
        }
    }
}

impl Words for CallKey {
    fn then(mut self, words: &[usize]) -> Self {
        self.0.extend_from_slice(words);
        self
    }
}

/// What is left of a key that a call is compared with as it is written out, unless they have differed.
impl Words for Option<&[usize]> {
    #[inline(always)]
    fn then(self, words: &[usize]) -> Self {
        let (front, rest) = self?.split_at_checked(words.len())?;
        front.iter().zip(words).all(|(kept, word)| kept == word).then_some(rest)
    }
}

struct InWords<W>(W);

impl<W: Words> Hasher for InWords<W> {
    #[inline(always)]
    fn write_usize(&mut self, word: usize) {
        self.0 = std::mem::take(&mut self.0).then(&[word]);
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.write_usize(usize::from_ne_bytes(word)));
        rest.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl CallKey {
    pub(super) fn set(&mut self, call: &Call, reduction: Option<&Reduction>) {
        self.0.clear();
        *self = std::mem::take(self).then_call(call, reduction);
    }

    #[inline(always)]
    pub(super) fn is(&self, call: &Call, reduction: Option<&Reduction>) -> bool {
        Some(&self.0[..]).then_call(call, reduction).is_some_and(<[usize]>::is_empty)
    }
}

#[cfg(test)]
mod tests {
    use selvedge_fabric::Shape;

    use super::*;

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
