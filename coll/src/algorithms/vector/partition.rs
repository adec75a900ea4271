//! How a vector is cut into one share for each rank.

use std::rc::Rc;

use super::Interval;
use crate::call::{PlanError, sum};

/// Shares that follow each other in rank order, in elements.
#[derive(Clone)]
pub(crate) struct Partition {
    ranks: usize,
    total: usize,
    largest: usize,
    /// Where each share starts, and the last ends. Without them, shares differ by at most 1, the longer first.
    starts: Option<Rc<Vec<usize>>>,
}

impl Partition {
    /// Shares as even as `total` allows.
    pub fn even(total: usize, ranks: usize) -> Self {
        Self { ranks, total, largest: total.div_ceil(ranks), starts: None }
    }

    /// Shares of these lengths.
    pub fn listed(counts: impl ExactSizeIterator<Item = usize>) -> Result<Self, PlanError> {
        let ranks = counts.len();
        let mut starts = Vec::with_capacity(ranks + 1);
        let (mut total, mut largest) = (0, 0);
        for count in counts {
            starts.push(total);
            (total, largest) = (sum(total, count)?, count.max(largest));
        }
        starts.push(total);
        Ok(Self { ranks, total, largest, starts: Some(Rc::new(starts)) })
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn largest(&self) -> usize {
        self.largest
    }

    fn start(&self, rank: usize) -> usize {
        match &self.starts {
            Some(starts) => starts[rank],
            None => rank * (self.total / self.ranks) + rank.min(self.total % self.ranks),
        }
    }

    pub fn share(&self, rank: usize) -> Interval {
        self.shares(rank..rank + 1)
    }

    pub fn shares(&self, ranks: Interval) -> Interval {
        self.start(ranks.start)..self.start(ranks.end)
    }

    /// The shares of `len` ranks from `first`, counted round the circle: those before the wrap, and those after.
    pub fn around(&self, first: usize, len: usize) -> [Interval; 2] {
        let (first, end) = (first % self.ranks, first % self.ranks + len);
        [self.shares(first..end.min(self.ranks)), self.shares(0..end.saturating_sub(self.ranks))]
    }

    /// With the vector dealt into `slices` runs of whole shares, of about equal length, the one that has `rank`'s.
    pub fn slice_of(&self, rank: usize, slices: usize) -> usize {
        ((self.start(rank) as u128 * slices as u128 / self.total.max(1) as u128) as usize).min(slices - 1)
    }

    /// The ranks whose shares make up `slice`, by [`Self::slice_of`].
    pub fn ranks_in(&self, slice: usize, slices: usize) -> Interval {
        let first_from = |slice| {
            let (mut low, mut high) = (0, self.ranks);
            while low < high {
                let middle = low.midpoint(high);
                if self.slice_of(middle, slices) < slice { low = middle + 1 } else { high = middle }
            }
            low
        };
        first_from(slice)..first_from(slice + 1)
    }
}
