//! A mixture-of-experts layer, in which the counts of the exchange change at every step.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/experts
//! ```
//!
//! Each rank has some tokens and a few of the experts. A router picks two experts for each token. `shuffle` takes the
//! tokens there, finding out the receive counts by itself, and `unshuffle` brings the results back by the same routes.

use std::array;
use std::iter::repeat_n;

use selvedge::{Comm, Result};

/// Rank r has the experts from r times this.
pub const EXPERTS_A_RANK: usize = 3;
const HIDDEN: usize = 32;

/// What the layer takes and gives, many at a time.
pub type Token = [f32; HIDDEN];

/// Passes batches of random lengths through the layer.
pub fn main() -> Result<()> {
    let job = selvedge::init()?;
    let world = job.world();
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    for step in 0..3 {
        let tokens: Vec<Token> = (0..random.usize(..500)).map(|_| array::from_fn(|_| random.f32() - 0.5)).collect();
        let (outputs, served) = layer(world, &tokens)?;
        println!("step {step}: rank {} got {} outputs, and served {served} tokens", world.rank(), outputs.len());
    }
    job.finish()
}

/// The output for each of this rank's tokens, and how many tokens its experts served.
pub fn layer(world: &Comm, tokens: &[Token]) -> Result<(Vec<Token>, usize)> {
    let mut counts = vec![0; world.size() * EXPERTS_A_RANK];
    let mut visits = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        visits.extend(route(token, counts.len()).map(|(expert, weight)| (expert, weight, position)));
    }
    visits.sort_by_key(|&(expert, ..)| expert);
    visits.iter().for_each(|&(expert, ..)| counts[expert] += 1);
    let mut rows: Vec<Token> = visits.iter().map(|&(.., position)| tokens[position]).collect();

    // With a count for each expert, and not only for each rank, the receiver knows which expert each row is for.
    let (mut guests, routes) = world.shuffle(&rows, &counts, 1)?;
    let own_experts = (world.rank() * EXPERTS_A_RANK..).take(EXPERTS_A_RANK).cycle();
    let experts = own_experts.zip(routes.received_counts()).flat_map(|(expert, &count)| repeat_n(expert, count));
    guests.iter_mut().zip(experts).for_each(|(token, expert)| *token = run_expert(expert, token));
    world.unshuffle(&guests, &routes, 1, &mut rows)?;

    let mut outputs = vec![[0.0; HIDDEN]; tokens.len()];
    for (&(_, weight, position), row) in visits.iter().zip(&rows) {
        outputs[position].iter_mut().zip(row).for_each(|(output, value)| *output += weight * value);
    }
    Ok((outputs, guests.len()))
}

/// The two experts that score a token highest, each with its share of the output.
pub fn route(token: &Token, experts: usize) -> [(usize, f32); 2] {
    let mut scores: Vec<_> = (0..experts).map(|expert| (expert, project(token, expert, HIDDEN))).collect();
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    let share = 1.0 / (1.0 + (scores[1].1 - scores[0].1).exp());
    [(scores[0].0, share), (scores[1].0, 1.0 - share)]
}

/// An expert is one dense layer.
pub fn run_expert(expert: usize, token: &Token) -> Token {
    array::from_fn(|row| project(token, expert, row).max(0.0))
}

/// A token times one row of an expert's weights, which are random here. The row after the last is the router's.
fn project(token: &Token, expert: usize, row: usize) -> f32 {
    let mut weights = fastrand::Rng::with_seed((expert * (HIDDEN + 1) + row) as u64);
    token.iter().map(|value| value * (weights.f32() - 0.5)).sum()
}
