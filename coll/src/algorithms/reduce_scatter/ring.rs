//! Reduce-scatter in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node, while its ranks work. Scratch: two shares,
//! or none where the caller's buffer can hold partial results. It cannot keep rank order.

use super::{ReduceScatterAlgorithm, Task};
use crate::algorithms::vector::{Built, CostInput, Operand, RankOrder, ReduceBuilder, Side};
use crate::schedule::Form;

pub(crate) struct Ring;

impl ReduceScatterAlgorithm for Ring {
    const NAME: &str = "ring";
    const KEEPS_ORDER: bool = false;

    fn cost(sizes: &CostInput) -> f64 {
        let round = |bytes| sizes.ring_step(bytes) + sizes.reduce(sizes.share * sizes.widening);
        let later = (sizes.model.ranks - 2.0).max(0.0);
        round(sizes.share) + later * round(sizes.share * sizes.widening) + sizes.scratch(later.min(2.0) * sizes.share)
    }

    fn build_for_several(out: &mut ReduceBuilder, task: &Task) -> Built {
        let ring = RankOrder::node_by_node(out.cx, None);
        let (next, previous) = (ring.ahead(1), ring.behind(1));
        let spare = task.spare.and_then(|spare| spare.recast(Form::Partial, out.traits));
        // One is being sent while the other is filled.
        let mut rooms = [None; 2];
        let mut outgoing = task.input.at(task.partition.share(previous));
        for round in 2..=ring.size() {
            let share = task.partition.share(ring.behind(round));
            let into = if round == ring.size() {
                task.output
            } else if let Some(spare) = spare {
                spare.at(share.clone())
            } else {
                out.reuse(&mut rooms[round % 2], task.partition.largest(), share.clone(), Form::Partial)?
            };
            out.send(next, outgoing.range);
            let incoming = Operand::From(previous, outgoing.form);
            out.combine(Operand::Here(task.input.at(share)), incoming, Side::Left, into)?;
            outgoing = into;
        }
        Ok(())
    }
}
