//! Sorts ranges into clusters, so that ranges of different clusters share no byte.
//!
//! Strided ranges that interleave, like the columns of an array, are told apart by folding: two ranges that share
//! a byte also share its position modulo any period.

use selvedge_fabric::{Axis, Shape};

use super::{Buffer, Range};

/// An interval that holds all of a range's bytes, and whose it is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hull {
    buffer: Buffer,
    pub start: usize,
    pub end: usize,
    /// The step or block.
    pub owner: u32,
    pub writes: bool,
    shape: Option<u32>,
    /// How many of the shape's outer axes have been folded away.
    folds: u8,
    /// The interval that is left after them.
    folded_start: usize,
    folded_len: usize,
}

impl Hull {
    /// `None` if the range ends past the address space.
    pub fn new(range: Range, shapes: &[Shape], owner: usize, writes: bool) -> Option<Self> {
        let Range { buffer, offset: start, len, shape } = range;
        let extent = shape.map_or(len, |shape| shapes[shape as usize].extent());
        let end = start.checked_add(extent)?;
        Some(Self {
            buffer,
            start,
            end,
            owner: owner as u32,
            writes,
            shape,
            folds: 0,
            folded_start: start,
            folded_len: extent,
        })
    }

    fn outer_axis(&self, shapes: &[Shape]) -> Option<Axis> {
        shapes[self.shape? as usize].axes().iter().rev().nth(self.folds.into()).copied()
    }

    /// The span modulo `period`, counted from `origin`, unless it would wrap round.
    fn fold(mut self, shapes: &[Shape], origin: usize, period: usize) -> Option<Self> {
        if let Some(axis) = self.outer_axis(shapes).filter(|axis| axis.stride == period) {
            self.folded_len -= (axis.count - 1) * period;
            self.folds += 1;
        }
        self.folded_start = (self.folded_start - origin) % period;
        (self.folded_len <= period - self.folded_start).then_some(self)
    }
}

/// Calls `visit` with each cluster of two or more spans that may share bytes.
pub(super) fn for_each_cluster(spans: &mut [Hull], shapes: &[Shape], visit: &mut impl FnMut(&mut [Hull])) {
    spans.sort_unstable_by_key(|span| (span.buffer, span.folded_start));
    let mut rest = spans;
    while let Some(&Hull { buffer, folded_start: origin, folded_len, .. }) = rest.first() {
        let (mut len, mut end) = (1, origin + folded_len);
        while let Some(next) = rest.get(len).filter(|next| next.buffer == buffer && next.folded_start < end) {
            end = end.max(next.folded_start + next.folded_len);
            len += 1;
        }
        let cluster;
        (cluster, rest) = rest.split_at_mut(len);
        if len == 1 {
            continue;
        }
        let period = cluster.iter().filter_map(|span| span.outer_axis(shapes)).map(|axis| axis.stride).max();
        match period.filter(|&period| cluster.iter().all(|span| span.fold(shapes, origin, period).is_some())) {
            Some(period) => {
                cluster.iter_mut().for_each(|span| *span = span.fold(shapes, origin, period).unwrap_or(*span));
                for_each_cluster(cluster, shapes, visit);
            }
            None => visit(cluster),
        }
    }
}
