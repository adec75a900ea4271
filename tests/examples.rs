//! The FFT, expert routing and training examples, each against a serial computation of the same result.

#[path = "../examples/experts.rs"]
mod experts;
#[path = "../examples/fft.rs"]
mod fft;
#[path = "../examples/training.rs"]
mod training;

use std::array;
use std::f64::consts::TAU;

use selvedge::testing::{Path, ranks};
use selvedge::{Complex, Sum, bf16};

/// Rank counts that make squares, oblongs and lines, on each transport.
const JOBS: [(usize, Path); 5] =
    [(1, Path::NodeLane), (3, Path::Tcp), (4, Path::NodeLane), (5, Path::TwoNodes), (6, Path::TwoNodes)];

#[test]
fn the_fft_equals_the_definition_at_every_point() {
    for (size, path) in JOBS {
        ranks(size).path(path).run(|job| {
            // The second leaves some ranks empty pencils. The third has boxes too large to be sent eagerly.
            for grid in [[7, 10, 9], [2, 1, 5], [25, 22, 31]] {
                let mut transform = fft::Transform::new(job.world(), grid).unwrap();
                for seed in 0..2 {
                    let mut random = fastrand::Rng::with_seed(seed);
                    let input = Vec::from_iter((0..grid.iter().product()).map(|_| Complex::cis(random.f64() * TAU)));
                    let expected = (0..3).fold(input.clone(), |values, axis| dft_along(&values, grid, axis));
                    let at = |[x, y, z]: [usize; 3]| (x * grid[1] + y) * grid[2] + z;

                    let (pencil, spectrum) = transform.forward(|point| input[at(point)]).unwrap();
                    let mut holders = vec![0u8; input.len()];
                    for (point, value) in fft::points(pencil).zip(spectrum) {
                        assert!((value - expected[at(point)]).norm() < 1e-9, "{point:?} of {grid:?}");
                        holders[at(point)] += 1;
                    }
                    job.world().allreduce_in_place(&mut holders, Sum).unwrap();
                    assert!(holders.iter().all(|&count| count == 1));
                }
            }
        });
    }
}

fn dft_along(values: &[Complex<f64>], grid: [usize; 3], axis: usize) -> Vec<Complex<f64>> {
    let (len, stride) = (grid[axis], grid[axis + 1..].iter().product::<usize>());
    let roots = Vec::from_iter((0..len).map(|k| Complex::cis(-TAU * k as f64 / len as f64)));
    let sum = |at: usize| {
        let k = at / stride % len;
        (0..len).map(|j| values[at - k * stride + j * stride] * roots[j * k % len]).sum()
    };
    (0..values.len()).map(sum).collect()
}

#[test]
fn routed_tokens_equal_those_computed_at_home() {
    for (size, path) in JOBS {
        ranks(size).path(path).run(|job| {
            let mut random = fastrand::Rng::with_seed(job.world().rank() as u64);
            for step in 0..8 {
                // Each rank has a step with no tokens, and in step 1 all tokens want the same two experts.
                let len = if step == job.world().rank() { 0 } else { random.usize(..400) };
                let mut value = |_| if step == 1 { 0.25 } else { random.f32() - 0.5 };
                let tokens: Vec<experts::Token> = (0..len).map(|_| array::from_fn(&mut value)).collect();
                let at_home = tokens.iter().map(|token| {
                    let chosen = experts::route(token, size * experts::EXPERTS_A_RANK);
                    let [a, b] = chosen.map(|(expert, share)| experts::run_expert(expert, token).map(|x| share * x));
                    array::from_fn(|at| a[at] + b[at])
                });
                assert!(experts::layer(job.world(), &tokens).unwrap().0.into_iter().eq(at_home), "step {step}");
            }
        });
    }
}

#[test]
fn sharded_training_gives_the_bits_of_serial_training() {
    for (size, path) in JOBS {
        ranks(size).path(path).run(|job| {
            let (weights, losses) = training::train(job.world(), 20).unwrap();
            assert!(weights == train_serially(size, 20));
            assert!(losses[19] < losses[0] * 0.75, "it does not learn: {losses:?}");
        });
    }
}

/// Takes each rank's batch in turn, and keeps all the master weights.
fn train_serially(batches: usize, steps: usize) -> Vec<Vec<bf16>> {
    let mut weights = training::initial_weights();
    let mut masters: Vec<Vec<f32>> = weights.iter().map(|layer| layer.iter().map(|w| w.to_f32()).collect()).collect();
    for step in 0..steps {
        let mut passes = Vec::from_iter((0..batches).map(|rank| training::Pass::forward(&weights, step, rank)));
        for (layer, masters) in weights.iter_mut().zip(&mut masters).rev() {
            let mut gradients = vec![layer.clone(); batches];
            passes.iter_mut().zip(&mut gradients).for_each(|(pass, gradient)| pass.backward(layer, gradient, || ()));
            for (at, master) in masters.iter_mut().enumerate() {
                *master -= training::RATE * bf16::from_f32(tree_sum(&gradients, at) / batches as f32).to_f32();
                layer[at] = bf16::from_f32(*master);
            }
        }
    }
    weights
}

/// Adds in the order that docs/reductions.md promises.
fn tree_sum(vectors: &[Vec<bf16>], at: usize) -> f32 {
    if let [only] = vectors {
        return only[at].to_f32();
    }
    let (low, high) = vectors.split_at(vectors.len().next_power_of_two() / 2);
    tree_sum(low, at) + tree_sum(high, at)
}

#[test]
fn each_program_prints_what_it_found() {
    let prints = |words: &'static str| {
        ranks(4).inspect(move |exits| {
            assert!(exits.iter().all(|exit| exit.status.success()) && exits[0].stdout.contains(words), "{exits:?}");
        })
    };
    prints("the wave [25, 36, 60] peaks at [25, 36, 60]").launch(fft::main);
    prints("step 2: rank 0 got").launch(experts::main);
    prints("step 160: loss 0.").launch(training::main);
}
