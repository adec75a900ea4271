//! Data-parallel training with sharded master weights, whose bf16 reduce-scatters overlap the backward pass.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/training
//! ```
//!
//! Every rank has the whole network in bf16, and one shard of each layer in f32. As soon as the backward pass has a
//! layer's gradient it starts that layer's reduce-scatter, and goes on to the next. Each rank then updates its shards,
//! and the ranks gather the new weights.

use selvedge::{Average, Buf, Comm, Reproducible, Result, bf16};

const LAYERS: usize = 3;
/// The size of a step of gradient descent.
pub const RATE: f32 = 0.5;
const WIDTH: usize = 47;
const WEIGHTS_A_LAYER: usize = WIDTH * WIDTH;
const BATCH: usize = 16;

/// Teaches the network to reverse its input.
pub fn main() -> Result<()> {
    let job = selvedge::init()?;
    let (_, losses) = train(job.world(), 200)?;
    if job.world().rank() == 0 {
        losses.iter().enumerate().step_by(40).for_each(|(step, loss)| println!("step {step}: loss {loss:.3}"));
    }
    job.finish()
}

/// Returns each layer's trained weights, and this rank's loss at each step.
pub fn train(world: &Comm, steps: usize) -> Result<(Vec<Vec<bf16>>, Vec<f32>)> {
    let shard = |rank| WEIGHTS_A_LAYER * rank / world.size()..WEIGHTS_A_LAYER * (rank + 1) / world.size();
    let (own, counts) = (shard(world.rank()), Vec::from_iter((0..world.size()).map(|rank| shard(rank).len())));
    let mut weights = initial_weights();
    let (mut masters, mut plans, mut buffers, mut losses) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for layer in &weights {
        masters.push(Vec::from_iter(layer[own.clone()].iter().map(|weight| weight.to_f32())));
        // The mean is taken in f32 and rounded once. Reproducible gives it the same bits on any placement.
        plans.push(world.reduce_scatter_plan::<bf16>(&counts, Reproducible(Average))?);
        buffers.push((Buf::shared(world, WEIGHTS_A_LAYER)?, Buf::new(world, own.len())?));
    }

    for step in 0..steps {
        let mut pass = Pass::forward(&weights, step, world.rank());
        losses.push(pass.loss());
        let mut in_flight = Vec::new();
        for (layer, (mut gradient, mean)) in buffers.drain(..).enumerate().rev() {
            // While this layer is computed, the later ones are on their way.
            pass.backward(&weights[layer], &mut gradient, || _ = world.progress());
            in_flight.push(plans[layer].start(gradient, mean)?);
        }
        for (layer, request) in in_flight.into_iter().rev().enumerate() {
            let (gradient, mean) = request.wait()?;
            for (at, master) in masters[layer].iter_mut().enumerate() {
                *master -= RATE * mean[at].to_f32();
                weights[layer][own.start + at] = bf16::from_f32(*master);
            }
            world.allgatherv_in_place(&mut weights[layer], &counts)?;
            buffers.push((gradient, mean));
        }
    }
    Ok((weights, losses))
}

/// The same on every rank.
pub fn initial_weights() -> Vec<Vec<bf16>> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut layer = || (0..WEIGHTS_A_LAYER).map(|_| bf16::from_f32((random.f32() - 0.5) * 0.4)).collect();
    (0..LAYERS).map(|_| layer()).collect()
}

/// One batch on its way through the network and back. Nothing here communicates.
pub struct Pass {
    /// The input, and then the output of each layer that the backward pass has not reached. A row is a sample.
    activations: Vec<Vec<f32>>,
    /// The loss's gradient with respect to the last of those.
    error: Vec<f32>,
}

impl Pass {
    /// Runs a rank's batch for this step through the network.
    pub fn forward(weights: &[Vec<bf16>], step: usize, rank: usize) -> Self {
        let mut random = fastrand::Rng::with_seed((step as u64) << 32 | rank as u64);
        let mut activations = vec![Vec::from_iter((0..BATCH * WIDTH).map(|_| random.f32() - 0.5))];
        let unit = |row: &[bf16], input: &[f32]| row.iter().zip(input).map(|(w, x)| w.to_f32() * x).sum::<f32>().tanh();
        for (at, layer) in weights.iter().enumerate() {
            let samples = activations[at].chunks(WIDTH);
            activations.push(samples.flat_map(|input| layer.chunks(WIDTH).map(|row| unit(row, input))).collect());
        }
        let targets = activations[0].chunks(WIDTH).flat_map(|input| input.iter().rev());
        let error = activations[LAYERS].iter().zip(targets).map(|(output, target)| output - target).collect();
        Self { activations, error }
    }

    fn loss(&self) -> f32 {
        self.error.iter().map(|error| error * error).sum::<f32>() / (2 * BATCH) as f32
    }

    /// Steps back through the last remaining layer and writes its gradient, calling `meanwhile` after each row.
    pub fn backward(&mut self, layer: &[bf16], gradient: &mut [bf16], mut meanwhile: impl FnMut()) {
        let output = self.activations.pop().expect("a layer remains");
        let (input, mut earlier) = (&self.activations[self.activations.len() - 1], vec![0.0; BATCH * WIDTH]);
        for row in 0..WIDTH {
            for column in 0..WIDTH {
                let mut sum = 0.0;
                for sample in (0..BATCH * WIDTH).step_by(WIDTH) {
                    let slope = self.error[sample + row] * (1.0 - output[sample + row].powi(2));
                    sum += slope * input[sample + column];
                    earlier[sample + column] += slope * layer[row * WIDTH + column].to_f32();
                }
                gradient[row * WIDTH + column] = bf16::from_f32(sum / BATCH as f32);
            }
            meanwhile();
        }
        self.error = earlier;
    }
}
