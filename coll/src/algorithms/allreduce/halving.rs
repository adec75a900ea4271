//! Allreduce after Rabenseifner: the halving of the reduce-scatter of that name, and then its steps in reverse.
//!
//! Cost: 2 log2 P rounds, and two more for each further team. Two vectors sent, mostly to near ranks.
//! No scratch, or half a vector of wide partial results.

use super::{Allreduce, Args};
use crate::algorithms::reduce_scatter::halving::{Team, message_cost, reduce_cost};
use crate::algorithms::vector::{Flow, Operand, distances};
use crate::plan::Method;

pub(super) const HALVING: Method<Allreduce> = Method {
    name: "halving",
    unfit: |_, _| None,
    cost: |_, Args { load, .. }| {
        (reduce_cost(load) + message_cost(load, 1.0) + load.scratch(load.vector / 2.0)) * load.neighbourly_share()
    },
    build: |cx, &Args { ref cuts, ref load, input, output }, builder| {
        let flow = &mut Flow::new(cx, builder, load.traits);
        if cx.ranks == 1 {
            return flow.deliver(Operand::Here(input), output);
        }
        let team = Team::new(flow, cuts.total());
        let own = team.group.own;
        team.reduce(flow, input, Some(output), Some(output))?;
        team.larger().for_each(|(peer, piece)| flow.recv(peer, output.at(piece).range));
        if let Some((peer, _)) = team.smaller() {
            flow.send(peer, output.at(team.piece(own, team.size)).range);
        }
        for distance in distances(team.size).rev() {
            let peer = team.group.ranks[own ^ distance];
            flow.send(peer, output.at(team.piece(own, 2 * distance)).range);
            flow.recv(peer, output.at(team.piece(own ^ distance, 2 * distance)).range);
        }
        Ok(())
    },
};
