//! Sorts ranges into clusters, so that ranges of different clusters share no byte.

use selvedge_fabric::Shape;

use super::{Buffer, Range};

/// An interval that holds all of a range's bytes, and whose it is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub buffer: Buffer,
    pub start: usize,
    pub end: usize,
    pub shape: Option<u32>,
    /// The step or block.
    pub owner: u32,
    pub writes: bool,
}

impl Span {
    /// `None` if the range ends past the address space.
    pub fn new(range: Range, shapes: &[Shape], owner: usize, writes: bool) -> Option<Self> {
        let extent = range.shape.map_or(range.len, |shape| shapes[shape as usize].extent());
        let end = range.offset.checked_add(extent)?;
        Some(Self { buffer: range.buffer, start: range.offset, end, shape: range.shape, owner: owner as u32, writes })
    }
}

/// Calls `visit` with each cluster of two or more spans that may share bytes.
pub(super) fn for_each_cluster(spans: &mut [Span], _shapes: &[Shape], visit: &mut impl FnMut(&mut [Span])) {
    spans.sort_unstable_by_key(|span| (span.buffer, span.start));
    let mut rest = spans;
    while let Some(&Span { buffer, mut end, .. }) = rest.first() {
        let mut len = 1;
        while let Some(next) = rest.get(len).filter(|next| next.buffer == buffer && next.start < end) {
            end = end.max(next.end);
            len += 1;
        }
        let cluster;
        (cluster, rest) = rest.split_at_mut(len);
        if len > 1 {
            visit(cluster);
        }
    }
}
