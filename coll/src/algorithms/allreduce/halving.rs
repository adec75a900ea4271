//! Allreduce after Rabenseifner: the halving of the reduce-scatter of that name, and then its steps in reverse.
//!
//! Cost: 2 log2 P rounds, and two more for each further team. Two vectors sent, mostly to near ranks.
//! No scratch, or half a vector of wide partial results.

use super::Args;
use crate::algorithm::Algorithm;
use crate::algorithms::reduce_scatter::halving::{Team, message_cost, reduce_cost};
use crate::algorithms::vector::{Operand, ReduceBuilder, distances};

pub(super) const HALVING: Algorithm<Args> = Algorithm {
    name: "halving",
    cost: |_, Args { sizes, .. }| {
        (reduce_cost(sizes) + message_cost(sizes, 1.0) + sizes.scratch(sizes.vector / 2.0)) * sizes.neighbourly_share()
    },
    build: |cx, &Args { input, output, .. }, builder| {
        let out = &mut ReduceBuilder::new(cx, builder);
        if cx.ranks == 1 {
            return out.deliver(Operand::Here(input), output);
        }
        let team = Team::new(out, input.positions().len());
        let own = team.group.own;
        team.reduce(out, input, Some(output), Some(output))?;
        team.larger().for_each(|(peer, piece)| out.recv(peer, output.at(piece).range));
        if let Some((peer, _)) = team.smaller() {
            out.send(peer, output.at(team.piece(own, team.size)).range);
        }
        for distance in distances(team.size).rev() {
            let peer = team.group.ranks[own ^ distance];
            out.send(peer, output.at(team.piece(own, 2 * distance)).range);
            out.recv(peer, output.at(team.piece(own ^ distance, 2 * distance)).range);
        }
        Ok(())
    },
    ..Algorithm::GENERAL
};
