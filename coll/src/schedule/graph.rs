//! A finished schedule: steps and the edges between them, in flat arrays.

use selvedge_fabric::Shape;

use super::{Buffer, Step};

/// The steps of one rank, each of which may start once its predecessors have ended.
///
/// Every edge leads to a higher index. Ready steps should start in index order.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub(super) steps: Vec<Step>,
    pub(super) room: usize,
    pub(super) shapes: Vec<Shape>,
    pub(super) waits_for: Vec<u32>,
    /// Step `i`'s successors are `successors[starts[i]..starts[i + 1]]`.
    pub(super) starts: Vec<u32>,
    pub(super) successors: Vec<u32>,
    pub(super) extents: [usize; 3],
}

impl Schedule {
    /// All steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// For a template, whose ranges change while its edges and extents stay as they are.
    pub(crate) fn steps_mut(&mut self) -> &mut [Step] {
        &mut self.steps
    }

    /// The most steps that the same call can have with other counts.
    pub fn room(&self) -> usize {
        self.room
    }

    /// The number of predecessors of each step.
    pub fn waits_for(&self) -> &[u32] {
        &self.waits_for
    }

    /// The steps that wait for `step`, ascending.
    pub fn successors(&self, step: usize) -> &[u32] {
        &self.successors[self.starts[step] as usize..self.starts[step + 1] as usize]
    }

    /// The shape that a range names.
    pub fn shape(&self, index: u32) -> &Shape {
        &self.shapes[index as usize]
    }

    /// How much scratch the steps need.
    pub fn scratch_bytes(&self) -> usize {
        self.extent(Buffer::Scratch)
    }

    /// One past the highest byte of `buffer` that any step touches.
    pub fn extent(&self, buffer: Buffer) -> usize {
        self.extents[buffer as usize]
    }

    /// Replaces the edges by `edges`, which are sorted, unique and pairs of (earlier, later).
    pub(crate) fn link(&mut self, edges: &[(u32, u32)]) {
        self.waits_for.clear();
        self.waits_for.resize(self.steps.len(), 0);
        self.starts.clear();
        self.successors.clear();
        for &(earlier, later) in edges {
            self.starts.resize(earlier as usize + 1, self.successors.len() as u32);
            self.successors.push(later);
            self.waits_for[later as usize] += 1;
        }
        self.starts.resize(self.steps.len() + 1, self.successors.len() as u32);
    }
}
