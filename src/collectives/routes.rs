//! What a shuffle has learnt of who sent how much.

use crate::Blocks;

/// The counts of a [`shuffle`](crate::Comm::shuffle), in both directions.
///
/// With them the exchange can be repeated, or [reversed](crate::Comm::unshuffle), without counting again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    received_counts: Vec<usize>,
    /// Rows for each rank.
    sent: Vec<usize>,
    /// Rows from each rank.
    received: Vec<usize>,
    width: usize,
}

impl Routes {
    pub(super) fn new(ranks: usize, sent_counts: &[usize], received_counts: &[usize], width: usize) -> Self {
        let totals = |counts: &[usize]| counts.chunks(counts.len() / ranks).map(|one| one.iter().sum()).collect();
        let (sent, received) = (totals(sent_counts), totals(received_counts));
        Self { received_counts: received_counts.to_vec(), sent, received, width }
    }

    /// The counts that the ranks gave for this one, rank by rank. The rows lie in this order.
    pub fn received_counts(&self) -> &[usize] {
        &self.received_counts
    }

    /// How many elements arrived. They are at the front of the buffer.
    pub fn received_len(&self) -> usize {
        self.received.iter().sum::<usize>() * self.width
    }

    /// Where the rows for each rank lay, for an [`alltoallv`](crate::Comm::alltoallv) in any style.
    pub fn sent_blocks(&self) -> Blocks<'_> {
        Blocks::new(&self.sent).width(self.width)
    }

    /// Where the rows from each rank lie.
    pub fn received_blocks(&self) -> Blocks<'_> {
        Blocks::new(&self.received).width(self.width)
    }
}
