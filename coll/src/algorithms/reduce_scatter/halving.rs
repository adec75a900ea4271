//! Reduce-scatter by halving the vector while doubling the distance, which follows the ordered tree.
//!
//! The ranks form teams whose sizes are the binary digits of P. Each team halves until its members hold a piece each,
//! adds the pieces of the next smaller team, and hands on to the next larger. The largest deals out the shares.
//! Pieces are even whatever the shares, and the longest messages go to the nearest ranks.
//!
//! Cost: log2 P + 1 rounds and one more for each further team, whose members send one message for each piece that
//! they hand on. A vector and a share sent. Scratch: half a vector, unless the caller's buffer serves.

use super::Args;
use crate::algorithm::{Algorithm, Built};
use crate::algorithms::vector::{CostInput, Interval, Operand, RankOrder, ReduceBuilder, Side, Values, distances};
use crate::call::PlanError;
use crate::schedule::Form;

pub(crate) const HALVING: Algorithm<Args> = Algorithm {
    name: "halving",
    cost: |_, Args { sizes, .. }| {
        let piece = sizes.vector / (1_usize << sizes.ranks.ilog2()) as f64;
        let deal = sizes.model.flat(if sizes.ranks.is_power_of_two() { 1.0 } else { 2.0 }, piece.max(sizes.share));
        reduce_cost(sizes) + deal + sizes.scratch(sizes.vector / 2.0 * sizes.widening)
    },
    build: |cx, args, builder| build(&mut ReduceBuilder::new(cx, builder), args),
    ..Algorithm::GENERAL
};

fn build(out: &mut ReduceBuilder, args: &Args) -> Built {
    let (rank, share) = (out.cx.rank, args.output.positions());
    let team = Team::new(out, args.partition.total());
    let common = |a: &Interval, b: &Interval| a.start.max(b.start)..a.end.min(b.end);
    let piece = team.piece(team.group.own, team.size);
    let direct = (common(&piece, &share) == piece).then_some(args.output);
    if let Some(result) = team.reduce(out, args.input, direct, args.spare)? {
        for peer in (0..out.cx.ranks).filter(|&peer| peer != rank) {
            out.send(peer, result.at(common(&piece, &args.partition.share(peer))).range);
        }
        out.builder.copy(result.at(common(&piece, &share)).range, args.output.at(common(&piece, &share)).range);
    }
    let largest = 1 << out.cx.ranks.ilog2();
    for (position, &peer) in team.group.ranks[..largest].iter().enumerate().filter(|&(_, &peer)| peer != rank) {
        out.recv(peer, args.output.at(common(&team.piece(position, largest), &share)).range);
    }
    Ok(())
}

/// The time of the messages of [`Team::reduce`], or of their mirror image, if they hold values `widening` times as
/// large as the caller's.
pub(crate) fn message_cost(sizes: &CostInput, widening: f64) -> f64 {
    let largest = 1 << sizes.ranks.ilog2();
    let halve = |distance| {
        let bytes = sizes.vector / (2 * distance) as f64;
        sizes.trade(distance, if distance == 1 { bytes } else { bytes * widening })
    };
    let teams = || distances(2 * largest).filter(|size| sizes.ranks & size != 0).map(|size| size as f64);
    let hand_on = |(size, larger): (f64, f64)| match sizes.model.nodes > 1.0 {
        true => sizes.model.network(larger / size, sizes.vector * widening / size, size.min(sizes.model.widest)),
        false => sizes.model.node(larger / size, sizes.vector * widening / size),
    };
    distances(largest).map(halve).sum::<f64>() + teams().zip(teams().skip(1)).map(hand_on).sum::<f64>()
}

/// The time of [`Team::reduce`].
pub(crate) fn reduce_cost(sizes: &CostInput) -> f64 {
    let reduce = |distance| sizes.reduce(sizes.vector * sizes.widening / (2 * distance) as f64);
    message_cost(sizes, sizes.widening) + distances(sizes.ranks).map(reduce).sum::<f64>()
}

/// The team that this rank is in.
pub(crate) struct Team {
    pub group: RankOrder,
    /// The position of its first member, a multiple of `size`.
    first: usize,
    /// A power of two.
    pub size: usize,
    total: usize,
}

impl Team {
    pub fn new(out: &ReduceBuilder, total: usize) -> Self {
        let group = RankOrder::all(out.cx, out.traits.ordered);
        let size = 1 << (group.own ^ group.size()).ilog2();
        Self { first: group.own & !(size - 1), group, size, total }
    }

    /// What `position` holds once the vector is in `pieces`, a power of two. Its low bits choose, the lowest first.
    pub fn piece(&self, position: usize, pieces: usize) -> Interval {
        let bits = pieces.ilog2();
        let index = position.reverse_bits().unbounded_shr(usize::BITS - bits);
        let start = |index: usize| ((self.total as u128 * index as u128) >> bits) as usize;
        start(index)..start(index + 1)
    }

    /// The member of the next smaller team whose piece contains this rank's, and that team's size.
    pub fn smaller(&self) -> Option<(usize, usize)> {
        let size = 1 << (self.group.size() % self.size).checked_ilog2()?;
        Some((self.group.ranks[self.first + self.size + self.group.own % size], size))
    }

    /// The members of the next larger team whose pieces make up this rank's, with those pieces.
    pub fn larger(&self) -> impl Iterator<Item = (usize, Interval)> {
        let size = self.first & self.first.wrapping_neg();
        let positions = (self.first - size + self.group.own % self.size..self.first).step_by(self.size);
        positions.map(move |position| (self.group.ranks[position], self.piece(position, size)))
    }

    /// Reduces `input` over two ranks or more. A member of the largest team gets its piece, in `output` if given.
    pub fn reduce(
        &self,
        out: &mut ReduceBuilder,
        input: Values,
        output: Option<Values>,
        mut spare: Option<Values>,
    ) -> Result<Option<Values>, PlanError> {
        let own = self.group.own;
        let mut held = input;
        let mut keep = |out: &mut ReduceBuilder, held: Values, incoming, side, ends: bool| {
            let form = if ends && self.first == 0 { Form::Element } else { Form::Partial };
            let into = out.place(held.positions(), form, output.filter(|_| form == Form::Element).or(spare))?;
            spare = Some(into);
            out.combine(Operand::Here(held), incoming, side, into).map(|()| into)
        };
        for distance in distances(self.size) {
            let (other, pieces) = (own ^ distance, 2 * distance);
            out.send(self.group.ranks[other], held.at(self.piece(other, pieces)).range);
            let incoming = Operand::From(self.group.ranks[other], held.form);
            let ends = pieces == self.group.size();
            held = keep(out, held.at(self.piece(own, pieces)), incoming, Side::of(other, own), ends)?;
        }
        if let Some((peer, size)) = self.smaller() {
            let form = if size == 1 { Form::Element } else { Form::Partial };
            held = keep(out, held, Operand::From(peer, form), Side::Right, true)?;
        }
        self.larger().for_each(|(peer, piece)| out.send(peer, held.at(piece).range));
        Ok((self.first == 0).then_some(held))
    }
}
