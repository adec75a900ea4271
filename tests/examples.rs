//! The examples, each against a serial computation of the same result.

#[path = "../examples/bfs.rs"]
mod bfs;
#[path = "../examples/experts.rs"]
mod experts;
#[path = "../examples/fft.rs"]
mod fft;
#[path = "../examples/group_by.rs"]
#[allow(dead_code, reason = "its main reads a command line")]
mod group_by;
#[path = "../examples/heat.rs"]
mod heat;
#[path = "../examples/training.rs"]
mod training;

use std::array;
use std::f64::consts::TAU;

use selvedge::testing::{Path, ranks};
use selvedge::{Comm, Complex, Sum, bf16};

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
fn the_irregular_examples_equal_their_serial_results_on_every_path() {
    for (size, path) in (1..=6).flat_map(|size| Path::ALL.iter().map(move |path| (size, path))) {
        // Each size has one path, unless everything is required.
        if *path == Path::ALL[size % Path::ALL.len()] || std::env::var_os("SELVEDGE_REQUIRE_ALL").is_some() {
            ranks(size)
                .path(path)
                .run(|job| [check_groups, check_depths, check_heat].iter().for_each(|check| check(job.world())));
        }
    }
}

/// Half the rows have one key, and some keys need quotes. Each rank writes the same file for itself.
fn check_groups(world: &Comm) {
    const BUDGET: usize = 8 << 10;
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), group_by::Groups::new());
    let mut text = String::from("key,value\r\n");
    while text.len() < 10 * BUDGET {
        let key = if random.bool() { "hot".into() } else { format!("k\u{e9}y, \"{}\"", random.u8(..) % 50) };
        let value = random.i64(..);
        text += &format!("\"{}\",{value}\r\n", key.replace('"', "\"\""));
        let (rows, sum) = expected.entry(key.into()).or_default();
        (*rows, *sum) = (*rows + 1, *sum + i128::from(value));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.trim_end()).unwrap();
    let own = Vec::from_iter(group_by::group(world, file.path(), BUDGET).unwrap());
    let mut all = world.allgather_value(&own).unwrap().concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(expected));
}

fn check_depths(world: &Comm) {
    let (vertices, start) = (301, 200);
    // Nothing leads to the first few.
    let edges = |vertex| bfs::small_world(vertices, vertex).filter(|&next| next > 4);
    let (mut expected, mut queue) = (vec![None; vertices], std::collections::VecDeque::from([(start, 0)]));
    while let Some((vertex, depth)) = queue.pop_front() {
        if expected[vertex].is_none() {
            expected[vertex] = Some(depth);
            queue.extend(edges(vertex).map(|next| (next, depth + 1)));
        }
    }
    assert_eq!(world.allgather_value(&bfs::search(world, vertices, start, edges).unwrap()).unwrap().concat(), expected);
}

fn check_heat(world: &Comm) {
    const PLATE: [usize; 2] = [23, 13];
    let initial = |[y, x]: [usize; 2]| ((y * 31 + x * 17) % 11) as f64;
    let mut expected: [[f64; PLATE[1]]; PLATE[0]] = array::from_fn(|y| array::from_fn(|x| initial([y, x])));
    for _ in 0..5 {
        let old = expected;
        let near =
            |y: usize, x: usize| [PLATE[1] - 1, 0, 1].map(|dx| old.get(y).map_or(0.0, |row| row[(x + dx) % PLATE[1]]));
        expected = array::from_fn(|y| {
            array::from_fn(|x| heat::stencil([&near(y.wrapping_sub(1), x), &near(y, x), &near(y + 1, x)]))
        });
    }
    let ([rows, columns], cells) = heat::simulate(world, PLATE, 5, initial).unwrap();
    assert_eq!(world.allreduce_one(cells.len(), Sum).unwrap(), PLATE[0] * PLATE[1]);
    assert_eq!(cells, Vec::from_iter(rows.flat_map(|y| expected[y][columns.clone()].to_vec())));
}

#[test]
fn a_streaming_shuffle_stays_within_its_budget_when_all_flood_one_slow_rank() {
    const BUDGET: usize = 256 << 10;
    const RECORDS: usize = 10 * BUDGET / 100;
    for path in [Path::NodeLane, Path::Tcp] {
        ranks(4).path(path).run(|job| {
            let mut received = 0;
            let mut on_batch = |_, batch: &[u8]| {
                received += batch.len();
                std::thread::sleep(std::time::Duration::from_micros(200));
            };
            let heap = allocation_counter::measure(|| {
                let mut shuffle = job.world().shuffler(BUDGET).unwrap();
                (0..RECORDS).for_each(|_| shuffle.push(0, &[7; 100], &mut on_batch).unwrap());
                shuffle.finish(&mut on_batch).unwrap();
            });
            assert!((1000..BUDGET as u64).contains(&heap.bytes_max), "{heap:?}");
            assert_eq!(received, if job.world().rank() == 0 { 4 * RECORDS * 100 } else { 0 });
        });
    }
}

#[test]
fn each_program_prints_what_it_found() {
    let prints = |words: &'static str| {
        ranks(4).inspect(move |exits| {
            assert!(exits.iter().all(|exit| exit.status.success()) && exits[0].stdout.contains(words), "{exits:?}");
        })
    };
    prints("the wave [25, 36, 60] peaks at [25, 36, 60]").launch(fft::main);
    prints("reached 20000 of 20000").launch(bfs::main);
    prints("the hottest cell is [40, 3]").launch(heat::main);
    prints("step 2: rank 0 got").launch(experts::main);
    prints("step 160: loss 0.").launch(training::main);
}
