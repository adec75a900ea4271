//! Heat spreads over a cylinder, by a nine-point stencil.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/heat
//! ```
//!
//! Each rank has a tile with a ring of ghost cells. It updates the tile's middle while those are in flight, and the rim
//! afterwards. The ghost cells beyond the cylinder's two ends are never written, so they keep the ends cold.

use std::ops::Range;

use selvedge::{Comm, Indexed, Max, Result, Sum};

/// Warms one cell, and says what has become of the heat.
pub fn main() -> Result<()> {
    let job = selvedge::init()?;
    let (world, plate) = (job.world(), [96, 128]);
    let ([rows, columns], cells) = simulate(world, plate, 200, |cell| if cell == [40, 3] { 1000.0 } else { 0.0 })?;
    let places = rows.flat_map(|y| columns.clone().map(move |x| y * plate[1] + x));
    let own = places.zip(&cells).map(|(index, &value)| Indexed { value, index });
    let own = own.max_by(|a, b| a.value.total_cmp(&b.value)).unwrap_or_default();
    let (Indexed { value, index }, total) =
        (world.allreduce_one(own, Max)?, world.allreduce_one(cells.iter().sum::<f64>(), Sum)?);
    if world.rank() == 0 {
        println!("the hottest cell is {:?}, with {value:.3} of {total:.1}", [index / plate[1], index % plate[1]]);
    }
    job.finish()
}

/// A cell's next temperature, from the three cells round it in each of three rows.
pub fn stencil([above, here, below]: [&[f64]; 3]) -> f64 {
    let (sides, corners) = (above[1] + below[1] + here[0] + here[2], above[0] + above[2] + below[0] + below[2]);
    0.5 * here[1] + 0.1 * sides + 0.025 * corners
}

/// This rank's rows and columns of a `plate` whose columns wrap round, and their temperatures after `steps`.
pub fn simulate(
    world: &Comm,
    plate: [usize; 2],
    steps: usize,
    initial: impl Fn([usize; 2]) -> f64,
) -> Result<([Range<usize>; 2], Vec<f64>)> {
    let grid = world.grid(&[0, 0], &[false, true], true)?;
    let tile = [0, 1].map(|axis| {
        let edge = |part: usize| plate[axis] * part / grid.dimensions()[axis];
        edge(grid.coordinates()[axis])..edge(grid.coordinates()[axis] + 1)
    });
    let [height, width] = [tile[0].len() + 2, tile[1].len() + 2];
    let owned = || (1..height - 1).flat_map(|y| (1..width - 1).map(move |x| (y, x)));
    let rim: Vec<_> = owned().filter(|&(y, x)| y == 1 || y == height - 2 || x == 1 || x == width - 2).collect();

    let mut halo = grid.halo([height, width], [1, 1], true)?;
    let (mut old, mut new) = (vec![0.0; height * width], vec![0.0; height * width]);
    owned().for_each(|(y, x)| old[y * width + x] = initial([tile[0].start + y - 1, tile[1].start + x - 1]));
    for _ in 0..steps {
        halo.run_while(&mut old, |own| {
            for y in 2..height - 2 {
                let rows = [y - 1, y, y + 1].map(|y| own.row([y, 1]));
                (2..width - 2).for_each(|x| new[y * width + x] = stencil(rows.map(|row| &row[x - 2..])));
            }
        })?;
        for &(y, x) in &rim {
            new[y * width + x] = stencil([y - 1, y, y + 1].map(|y| &old[y * width + x - 1..]));
        }
        std::mem::swap(&mut old, &mut new);
    }
    Ok((tile, owned().map(|(y, x)| old[y * width + x]).collect()))
}
