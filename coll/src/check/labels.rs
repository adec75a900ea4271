//! What a byte holds during a proof, and what reductions make of it.

use hashbrown::HashMap;

use super::machine::{CellArithmetic, NO_REDUCTION, StepResult};
use crate::call::ReductionTraits;
use crate::schedule::{Buffer, Form, Forms};

/// The content of one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    /// Scratch that was never written.
    Unset,
    /// What this byte of a caller's buffer held at the start.
    Initial { rank: u32, buffer: Buffer, offset: u32 },
    /// One byte of a computed value.
    Computed { value: Reduced, byte: u16, narrow: bool },
}

/// One element of some ranks' vectors, reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reduced {
    /// Below the number of ranks, that rank's contribution. Otherwise a pair of trees.
    pub tree: u32,
    pub element: u32,
    pub divisor: u32,
}

/// The trees in which operands have met. Equal trees have equal numbers.
pub(super) struct Trees {
    reduction: Option<ReductionTraits>,
    /// Where each rank's vector lies.
    inputs: Vec<Buffer>,
    pairs: Vec<[u32; 2]>,
    numbers: HashMap<[u32; 2], u32>,
}

impl Trees {
    pub fn new(reduction: Option<ReductionTraits>, inputs: Vec<Buffer>) -> Self {
        Self { reduction, inputs, pairs: Vec::new(), numbers: HashMap::new() }
    }

    pub fn pair(&mut self, left: u32, right: u32) -> u32 {
        *self.numbers.entry([left, right]).or_insert_with(|| {
            self.pairs.push([left, right]);
            (self.inputs.len() + self.pairs.len() - 1) as u32
        })
    }

    fn halves(&self, tree: u32) -> Option<[u32; 2]> {
        (tree as usize).checked_sub(self.inputs.len()).map(|index| self.pairs[index])
    }

    /// The ranks that contribute to `tree`, from left to right.
    pub fn leaves(&self, tree: u32) -> Vec<usize> {
        let (mut leaves, mut pending) = (Vec::new(), vec![tree]);
        while let Some(tree) = pending.pop() {
            match self.halves(tree) {
                Some([left, right]) => pending.extend([right, left]),
                None => leaves.push(tree as usize),
            }
        }
        leaves
    }

    /// The tree with its brackets, as in `((0 1) 2)`.
    pub fn describe(&self, tree: u32) -> String {
        let pair = |[left, right]: [u32; 2]| format!("({} {})", self.describe(left), self.describe(right));
        self.halves(tree).map_or_else(|| tree.to_string(), pair)
    }

    /// Whether values of `form` hold less precision than partial results do.
    fn is_narrow(&self, form: Form) -> bool {
        self.reduction.is_some_and(|reduction| reduction.width(form) != reduction.partial_bytes)
    }

    /// The value whose bytes are `labels`, if they are one whole value of `form`.
    pub fn value(&self, labels: &[Label], form: Form) -> Option<Reduced> {
        let reduction = self.reduction.filter(|reduction| reduction.width(form) == labels.len())?;
        match labels[0] {
            Label::Unset => None,
            Label::Initial { rank, buffer, offset } => {
                let width = reduction.element_bytes as u32;
                let whole = labels.iter().copied().eq((offset..offset + width).map(|offset| Label::Initial {
                    rank,
                    buffer,
                    offset,
                }));
                let value = Reduced { tree: rank, element: offset / width, divisor: 1 };
                (whole && offset % width == 0 && buffer == self.inputs[rank as usize]).then_some(value)
            }
            Label::Computed { value, .. } => {
                labels.iter().copied().eq(self.labels(value, form, &reduction)).then_some(value)
            }
        }
    }

    fn labels(&self, value: Reduced, form: Form, reduction: &ReductionTraits) -> impl Iterator<Item = Label> + use<> {
        let narrow = self.is_narrow(form);
        (0..reduction.width(form) as u16).map(move |byte| Label::Computed { value, byte, narrow })
    }

    /// The values of an operand, none of which may have been rounded or divided yet.
    fn operand(&self, labels: &[Label], form: Form, reduction: &ReductionTraits) -> StepResult<Vec<Reduced>> {
        let one = |labels| match self.value(labels, form) {
            None => Err("computes on bytes that are not a value of the form it names"),
            Some(value) if value.divisor != 1 => Err("computes on a value that was already divided"),
            Some(value) if self.is_narrow(form) && self.halves(value.tree).is_some() => {
                Err("computes on a partial result that was already rounded")
            }
            Some(value) => Ok(value),
        };
        labels.chunks(reduction.width(form)).map(one).collect()
    }
}

impl CellArithmetic<Label> for Trees {
    fn fused(&self) -> bool {
        self.reduction.is_some_and(|reduction| reduction.fused)
    }

    fn reduce(&mut self, left: &[Label], right: &[Label], forms: Forms) -> StepResult<Vec<Label>> {
        let reduction = self.reduction.ok_or(NO_REDUCTION)?;
        let (left, right) =
            (self.operand(left, forms.left, &reduction)?, self.operand(right, forms.right, &reduction)?);
        if !left.iter().map(|value| value.element).eq(right.iter().map(|value| value.element)) {
            return Err("reduces different elements together");
        }
        let mut result = Vec::new();
        for (left, right) in left.into_iter().zip(right) {
            let tree = self.pair(left.tree, right.tree);
            result.extend(self.labels(Reduced { tree, ..left }, forms.into, &reduction));
        }
        Ok(result)
    }

    fn convert(&mut self, from: &[Label], from_form: Form, into_form: Form, divisor: u32) -> StepResult<Vec<Label>> {
        let reduction = self.reduction.ok_or(NO_REDUCTION)?;
        let values = self.operand(from, from_form, &reduction)?.into_iter();
        Ok(values.flat_map(|value| self.labels(Reduced { divisor, ..value }, into_form, &reduction)).collect())
    }
}
