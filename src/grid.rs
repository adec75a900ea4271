//! Ranks as the cells of a Cartesian grid.

use std::ops::Deref;

use selvedge_coll::call::Neighbors;

use crate::error::Cause;
use crate::{Comm, Neighborhood, Result};

/// A communicator whose ranks are the cells of a row-major grid. Made by [`Comm::grid`].
///
/// It is also a [`Neighborhood`], with two blocks for each axis: that of the lower neighbour, and then that of the
/// upper. What a rank sends up arrives as the lower block, even where both neighbours are one rank.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let ring = world.grid(&[world.size()], &[true], true)?;
/// let (me, size) = (ring.comm().rank(), world.size());
/// let mut sides = [0; 2];
/// ring.allgather(&[me], &mut sides)?;
/// assert_eq!(sides, [(me + size - 1) % size, (me + 1) % size]);
/// # Ok::<(), selvedge::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Grid {
    neighborhood: Neighborhood,
    dimensions: Vec<usize>,
    periodic: Vec<bool>,
    coordinates: Vec<usize>,
}

impl Comm {
    /// The ranks as a grid of these `dimensions`, the slowest first, of which the `periodic` ones wrap round.
    ///
    /// Dimensions that are 0 are chosen, as nearly equal as can be.
    ///
    /// With `reorder`, ranks get new numbers, so that each node, and each domain within it, has a compact box.
    /// It counts as a collective call, but sends nothing.
    ///
    /// See the example of [`Grid`].
    ///
    /// # Errors
    /// `InvalidArgument` unless the grid has one cell for each rank, and `periodic` a flag for each dimension.
    #[doc(alias("MPI_Cart_create", "MPI_Dims_create"))]
    pub fn grid(&self, dimensions: &[usize], periodic: &[bool], reorder: bool) -> Result<Grid> {
        let (context, size) = (self.core().new_context(), self.size());
        let Some(dimensions) = &complete_dimensions(size, dimensions).filter(|_| periodic.len() == dimensions.len())
        else {
            let why = format_args!(
                "{dimensions:?}, periodic in {periodic:?}, is no grid of {size} ranks; give a cell for each rank and a flag for each dimension"
            );
            return Err(self.latest_call_error("grid", Cause::invalid(why)));
        };
        let order =
            if reorder { self.core().layout().order_for_grid(dimensions, periodic) } else { (0..size).collect() };
        let comm = self.permuted(context, &order);
        let (mut stride, mut coordinates, mut sides) = (size, Vec::new(), Vec::new());
        for (&len, &wraps) in dimensions.iter().zip(periodic) {
            stride /= len;
            let at = comm.rank() / stride % len;
            coordinates.push(at);
            sides.extend([(at > 0, len - 1), (at + 1 < len, 1)].map(|(inside, steps)| match inside || wraps {
                true => comm.rank() - at * stride + (at + steps) % len * stride,
                false => Neighbors::NONE,
            }));
        }
        let neighborhood = Neighborhood::new(comm, sides.clone(), sides, true);
        Ok(Grid { neighborhood, dimensions: dimensions.to_vec(), periodic: periodic.to_vec(), coordinates })
    }
}

/// `given`, with descending and nearly equal numbers for its zeros, so that its product is `ranks`, if that can be.
pub fn complete_dimensions(ranks: usize, given: &[usize]) -> Option<Vec<usize>> {
    let mut fixed = given.iter().filter(|&&len| len != 0);
    let rest = fixed.try_fold(ranks, |rest, &len| rest.is_multiple_of(len).then(|| rest / len))?;
    let low_divisors = (1..=rest.isqrt()).filter(|&low| rest.is_multiple_of(low));
    let mut divisors: Vec<usize> = low_divisors.flat_map(|low| [low, rest / low]).collect();
    divisors.sort_unstable();
    let mut chosen = factors(rest, given.iter().filter(|&&len| len == 0).count(), rest, &divisors)?.into_iter();
    given.iter().map(|&len| if len == 0 { chosen.next() } else { Some(len) }).collect()
}

/// The `count` descending factors of `product`, none over `largest`, whose first ones are as small as can be.
fn factors(product: usize, count: usize, largest: usize, divisors: &[usize]) -> Option<Vec<usize>> {
    if product == 1 || count == 0 {
        return (product == 1).then(|| vec![1; count]);
    }
    let may_lead = |&&first: &&usize| {
        first <= largest && product.is_multiple_of(first) && first.saturating_pow(count as u32) >= product
    };
    let with_rest =
        |&first: &usize| Some([vec![first], factors(product / first, count - 1, first, divisors)?].concat());
    divisors.iter().filter(may_lead).find_map(with_rest)
}

impl Grid {
    /// The cells along each axis.
    #[doc(alias("MPI_Cart_get", "MPI_Cartdim_get"))]
    pub fn dimensions(&self) -> &[usize] {
        &self.dimensions
    }

    /// This rank's cell.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// The rank that is `offsets` cells from this one. `None` beyond an edge, or unless there is an offset for each axis.
    #[doc(alias("MPI_Cart_shift", "MPI_Cart_rank"))]
    pub fn neighbor(&self, offsets: &[isize]) -> Option<usize> {
        let step = |rank: usize, axis: usize| {
            let (len, at) = (self.dimensions[axis] as i128, self.coordinates[axis] as i128 + offsets[axis] as i128);
            (self.periodic[axis] || (0..len).contains(&at)).then(|| rank * len as usize + at.rem_euclid(len) as usize)
        };
        (offsets.len() == self.dimensions.len()).then(|| (0..offsets.len()).try_fold(0, step))?
    }
}

impl Deref for Grid {
    type Target = Neighborhood;

    fn deref(&self) -> &Neighborhood {
        &self.neighborhood
    }
}
