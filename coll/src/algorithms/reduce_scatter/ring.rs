//! Reduce-scatter in which each share travels once round a ring, which passes through each node once.
//!
//! Cost: P - 1 rounds of one share. About one vector leaves each node, while its ranks work. Scratch: two shares,
//! or none where the caller's buffer can hold partial results. It cannot keep rank order.

use super::{Scatterer, Task};
use crate::algorithms::vector::{Built, Flow, Group, Load, Operand, Side};
use crate::schedule::Form;

pub(crate) struct Ring;

impl Scatterer for Ring {
    const NAME: &str = "ring";
    const KEEPS_ORDER: bool = false;

    fn cost(load: &Load) -> f64 {
        let round = |bytes| load.ring_step(bytes) + load.reduce(load.share * load.widening);
        let later = (load.model.ranks - 2.0).max(0.0);
        round(load.share) + later * round(load.share * load.widening) + load.scratch(later.min(2.0) * load.share)
    }

    fn build_for_several(flow: &mut Flow, task: &Task) -> Built {
        let ring = Group::node_by_node(flow.cx, None);
        let (next, previous) = (ring.ahead(1), ring.behind(1));
        let spare = task.spare.and_then(|spare| spare.recast(Form::Partial, flow.traits));
        // One is being sent while the other is filled.
        let mut rooms = [None; 2];
        let mut outgoing = task.input.at(task.cuts.share(previous));
        for round in 2..=ring.size() {
            let share = task.cuts.share(ring.behind(round));
            let into = if round == ring.size() {
                task.output
            } else if let Some(spare) = spare {
                spare.at(share.clone())
            } else {
                flow.reuse(&mut rooms[round % 2], task.cuts.largest(), share.clone(), Form::Partial)?
            };
            flow.send(next, outgoing.range);
            let incoming = Operand::From(previous, outgoing.form);
            flow.combine(Operand::Here(task.input.at(share)), incoming, Side::Left, into)?;
            outgoing = into;
        }
        Ok(())
    }
}
