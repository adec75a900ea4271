//! Scratch cut into equal slots, through which the algorithms that combine messages forward blocks.

use selvedge_fabric::{Axis, Shape};

use crate::algorithms::exchange::BlockOf;
use crate::call::PlanError;
use crate::schedule::{Builder, Range};

/// Each slot holds one block at its front.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub range: Range,
    pub slot_bytes: usize,
}

impl Slots {
    /// `count` slots from `first` on.
    pub fn run(&self, first: usize, count: usize) -> Range {
        self.range.part(first * self.slot_bytes, count * self.slot_bytes)
    }

    /// `rows` runs of `width` slots, the first at `first` and each `pitch` slots after the one before.
    pub fn columns(
        &self,
        builder: &mut Builder,
        first: usize,
        width: usize,
        rows: usize,
        pitch: usize,
    ) -> Result<Range, PlanError> {
        let shape = Shape::new(width * self.slot_bytes, [Axis { count: rows, stride: pitch * self.slot_bytes }]);
        Ok(builder.strided(self.range.buffer, self.run(first, 0).offset, shape.ok_or(PlanError::Overflow)?))
    }
}

/// Copies the block for each of `peers` into the next slot.
pub(super) fn pack(builder: &mut Builder, slots: Slots, peers: impl Iterator<Item = usize>, block: impl BlockOf) {
    for_each_stretch(builder, slots, peers, block, |builder, blocks, slots| builder.copy(blocks, slots));
}

/// Copies the next slot to the block of each of `peers`.
pub(super) fn unpack(builder: &mut Builder, slots: Slots, peers: impl Iterator<Item = usize>, block: impl BlockOf) {
    for_each_stretch(builder, slots, peers, block, |builder, blocks, slots| builder.copy(slots, blocks));
}

/// Pairs blocks with their slots, and joins the pairs that follow each other on both sides.
fn for_each_stretch<T>(
    builder: &mut Builder,
    slots: Slots,
    peers: impl Iterator<Item = usize>,
    block: impl BlockOf,
    visit: impl Fn(&mut Builder, Range, Range) -> T,
) {
    let mut pending = (Range::EMPTY, Range::EMPTY);
    for (index, peer) in peers.enumerate() {
        let block = block(builder, peer);
        let slot = slots.run(index, 1).part(0, block.len);
        if pending.0.is_followed_by(block) && pending.1.is_followed_by(slot) {
            pending.0.len += block.len;
            pending.1.len += block.len;
        } else {
            visit(builder, pending.0, pending.1);
            pending = (block, slot);
        }
    }
    visit(builder, pending.0, pending.1);
}
