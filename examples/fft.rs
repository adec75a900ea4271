//! A 3-D FFT in pencils, on a grid that need not divide evenly among the ranks.
//!
//! ```text
//! selvedge run -n 6 target/release/examples/fft
//! ```
//!
//! The ranks form rows and columns. Each holds a *pencil*: all of the grid along one axis, and a band of the other
//! two. It transforms along z, trades with its row for a pencil along y, transforms that, and trades with its column
//! for one along x. The trades are persistent plans over boxes of the arrays, so the program packs nothing.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use rustfft::{Fft, FftPlanner};
use selvedge::{Buf, Comm, Complex, Plan, Result, Subarrays, Sum};

type Value = Complex<f64>;

/// A rank's part of the grid, as a range of each axis. It is stored row-major, so z varies fastest.
pub type Pencil = [Range<usize>; 3];

/// Finds the frequencies of a few plane waves.
pub fn main() -> Result<()> {
    let job = selvedge::init()?;
    let grid = [50, 37, 61];
    let mut transform = Transform::new(job.world(), grid)?;
    for wave in [[1, 2, 3], [49, 0, 17], [25, 36, 60]] {
        let turns = |point: [usize; 3]| (0..3).map(move |a| (wave[a] * point[a]) as f64 / grid[a] as f64).sum::<f64>();
        let (pencil, spectrum) = transform.forward(|point| Value::cis(TAU * turns(point)))?;
        let peaks = points(pencil).zip(spectrum).filter(|(_, value)| value.norm() > 1.0);
        let mut found = peaks.map(|(point, _)| point).next().unwrap_or_default();
        job.world().allreduce_in_place(&mut found, Sum)?;
        if job.world().rank() == 0 {
            println!("the wave {wave:?} peaks at {found:?}");
        }
    }
    job.finish()
}

/// What a rank needs to transform one size of grid, many times. Each array is indexed by the axis that is whole.
pub struct Transform {
    pencils: [Pencil; 3],
    values: [Buf<Value>; 3],
    ffts: [Arc<dyn Fft<f64>>; 3],
    z_to_y: Plan<Value>,
    y_to_x: Plan<Value>,
}

impl Transform {
    /// Arranges the ranks as nearly in a square as their number allows, and plans the two trades.
    pub fn new(world: &Comm, grid: [usize; 3]) -> Result<Self> {
        let (rank, size) = (world.rank(), world.size());
        let width = (1..=size.isqrt()).rfind(|width| size % width == 0).unwrap_or(1);
        let row = world.split(Some(rank / width), rank)?.expect("it has a color");
        let column = world.split(Some(rank % width), rank)?.expect("it has a color");

        let own = |axis: usize, comm: &Comm| band(grid[axis], comm.rank(), comm.size());
        let x = [0..grid[0], own(1, &column), own(2, &row)];
        let y = [own(0, &column), 0..grid[1], own(2, &row)];
        let z = [own(0, &column), own(1, &row), 0..grid[2]];
        // Ranks on one node copy their boxes straight out of each other's shared buffers.
        let buffer = |pencil: &Pencil| Buf::shared(world, pencil.iter().map(Range::len).product());
        let mut planner = FftPlanner::new();
        Ok(Self {
            z_to_y: row.alltoallv_plan(&cut(&z, 2, row.size())?, &cut(&y, 1, row.size())?)?,
            y_to_x: column.alltoallv_plan(&cut(&y, 1, column.size())?, &cut(&x, 0, column.size())?)?,
            values: [buffer(&x)?, buffer(&y)?, buffer(&z)?],
            pencils: [x, y, z],
            ffts: grid.map(|len| planner.plan_fft_forward(len)),
        })
    }

    /// Transforms the grid that has these values, and returns this rank's part of the spectrum.
    pub fn forward(&mut self, value_at: impl Fn([usize; 3]) -> Value) -> Result<(&Pencil, &[Value])> {
        let [x, y, z] = &mut self.values;
        z.iter_mut().zip(points(&self.pencils[2])).for_each(|(value, point)| *value = value_at(point));
        transform_lines(z, &self.pencils[2], 2, &*self.ffts[2]);
        self.z_to_y.run(z, y)?;
        transform_lines(y, &self.pencils[1], 1, &*self.ffts[1]);
        self.y_to_x.run(y, x)?;
        transform_lines(x, &self.pencils[0], 0, &*self.ffts[0]);
        Ok((&self.pencils[0], x))
    }
}

/// A pencil's points, in the order in which they are stored.
pub fn points([x, y, z]: &Pencil) -> impl Iterator<Item = [usize; 3]> {
    x.clone().flat_map(move |x| y.clone().flat_map(move |y| z.clone().map(move |z| [x, y, z])))
}

/// One of `parts` nearly equal bands of `0..len`.
fn band(len: usize, part: usize, parts: usize) -> Range<usize> {
    len * part / parts..len * (part + 1) / parts
}

/// Cuts a pencil along its whole `axis`, into a box for each of `peers`.
fn cut(pencil: &Pencil, axis: usize, peers: usize) -> Result<Subarrays> {
    let lens = pencil.each_ref().map(Range::len);
    let boxes = (0..peers).map(|peer| {
        let mut ranges = lens.map(|len| 0..len);
        ranges[axis] = band(lens[axis], peer, peers);
        ranges
    });
    Subarrays::of::<Value>(&lens, boxes)
}

/// Transforms every line along `axis`. rustfft takes no strides, so each passes through one line of scratch.
fn transform_lines(values: &mut [Value], pencil: &Pencil, axis: usize, fft: &dyn Fft<f64>) {
    let stride: usize = pencil[axis + 1..].iter().map(Range::len).product();
    let mut line = vec![Value::ZERO; fft.len()];
    let mut scratch = vec![Value::ZERO; fft.get_inplace_scratch_len()];
    for number in 0..values.len() / fft.len() {
        let start = number / stride * stride * fft.len() + number % stride;
        line.iter_mut().enumerate().for_each(|(at, value)| *value = values[start + at * stride]);
        fft.process_with_scratch(&mut line, &mut scratch);
        line.iter().enumerate().for_each(|(at, value)| values[start + at * stride] = *value);
    }
}
