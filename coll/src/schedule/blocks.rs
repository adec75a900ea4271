//! Checks a caller's counts, displacements and shapes, and turns them into ranges.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use selvedge_fabric::Shape;

use super::overlap::{Hull, for_each_cluster};
use super::{Buffer, Builder, Range};
use crate::call::{BlockLayout, PlanError, one_each, product, sum};

/// Names a list of ranges that a [`Builder`] keeps until it is reset.
#[derive(Clone, Copy, Debug)]
pub struct RangeTable(usize);

impl Builder {
    /// Keeps `ranges` for look-up by [`Self::block`], without allocating once the builder has grown.
    pub fn table(&mut self, ranges: impl IntoIterator<Item = Range>) -> RangeTable {
        let table = RangeTable(self.tables.len());
        self.tables.extend(ranges);
        table
    }

    /// The `index`th range of `table`.
    pub fn block(&self, table: RangeTable, index: usize) -> Range {
        self.tables[table.0 + index]
    }

    /// The blocks of `buffer` for each of `ranks`. Those of the receive buffer must be disjoint.
    pub fn blocks(&mut self, buffer: Buffer, blocks: &BlockLayout, ranks: usize) -> Result<RangeTable, PlanError> {
        let (table, ascending) = self.unchecked_blocks(buffer, blocks, ranks)?;
        let overlap = if buffer == Buffer::Recv && !ascending { self.overlap(table) } else { None };
        overlap.map_or(Ok(table), |[first, second]| Err(PlanError::Overlap { first, second }))
    }

    /// The same for blocks that may overlap, and whether they ascend, so that none does.
    #[inline]
    pub fn unchecked_blocks(
        &mut self,
        buffer: Buffer,
        blocks: &BlockLayout,
        ranks: usize,
    ) -> Result<(RangeTable, bool), PlanError> {
        let side = if buffer == Buffer::Send { "send" } else { "receive" };
        one_each(side, "counts", blocks.counts.len(), ranks)?;
        one_each(side, "displacements", blocks.displacements.map_or(ranks, <[_]>::len), ranks)?;
        one_each(side, "shapes", blocks.shapes.map_or(ranks, <[_]>::len), ranks)?;
        let table = RangeTable(self.tables.len());
        let (mut end, mut ascending) = (0, true);
        for (peer, &count) in blocks.counts.iter().enumerate() {
            let len = product(count, blocks.element_bytes)?;
            let shape = blocks.shapes.map(|shapes| &shapes[peer]);
            if let Some(shape) = shape.filter(|shape| shape.len() != len) {
                return Err(PlanError::ShapeLength { peer, shape_bytes: shape.len(), block_bytes: len });
            }
            // An empty block's displacement may be anything.
            let range = if len == 0 {
                Range::new(buffer, end, 0)
            } else {
                let offset =
                    blocks.displacements.map_or(Ok(end), |starts| product(starts[peer], blocks.element_bytes))?;
                ascending &= offset >= end;
                end = sum(offset, shape.map_or(len, |shape| shape.extent()))?;
                shape.map_or(Range::new(buffer, offset, len), |shape| self.strided(buffer, offset, *shape))
            };
            self.tables.push(range);
        }
        Ok((table, ascending))
    }

    /// Two blocks of the newest table that share a byte, the lower first.
    pub fn overlap(&mut self, table: RangeTable) -> Option<[usize; 2]> {
        let (blocks, shapes) = (&self.tables[table.0..], &self.shapes);
        self.spans.clear();
        let filled = blocks.iter().enumerate().filter(|(_, block)| block.len > 0);
        self.spans.extend(filled.filter_map(|(peer, &block)| Hull::new(block, shapes, peer, true)));
        let mut found = None;
        for_each_cluster(&mut self.spans, shapes, &mut |cluster| {
            found = found.or_else(|| first_overlap(cluster, blocks, shapes));
        });
        found.map(|(a, b)| [a.min(b), a.max(b)])
    }
}

/// Two blocks of `cluster` that share a byte, found by walking all their runs in the order of memory.
fn first_overlap(cluster: &[Hull], blocks: &[Range], shapes: &[Shape]) -> Option<(usize, usize)> {
    let run = |peer: usize, done: usize| {
        let block = blocks[peer];
        let shape = block.shape.map_or(Shape::contiguous(block.len), |shape| shapes[shape as usize]);
        let (offset, len) = shape.runs(done, block.len - done).next()?;
        Some(Reverse((block.offset + offset, len, peer, done + len)))
    };
    let mut runs: BinaryHeap<_> = cluster.iter().filter_map(|span| run(span.owner as usize, 0)).collect();
    let (mut end, mut last) = (0, 0);
    while let Some(Reverse((start, len, peer, done))) = runs.pop() {
        if start < end {
            return Some((last, peer));
        }
        (end, last) = (start + len, peer);
        runs.extend(run(peer, done));
    }
    None
}
