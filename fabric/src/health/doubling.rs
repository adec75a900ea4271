//! The pattern by which news reaches all ranks in logarithmically many steps.

/// The powers of two below `size`. Each rank deals with those that are so far from it, round the ring of ranks.
pub fn doubling_distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}

/// The ranks that are `distance` below and above `rank`.
pub fn ranks_at(distance: usize, rank: usize, size: usize) -> [usize; 2] {
    [(rank + size - distance) % size, (rank + distance) % size]
}
