//! The halo exchange of a stencil, on the array itself.

use std::marker::PhantomData;
use std::ops::{Index, Range};
use std::{array, fmt};

use bytemuck::Pod;

use crate::error::Cause;
use crate::memory::sealed::{Elements, Token};
use crate::{Comm, Grid, InPlacePlan, Result, Subarrays, scope};

const CALL: &str = "Grid::halo";
/// With corners, this many axes give 80 neighbours.
const MOST_AXES: usize = 4;

/// A planned exchange of the ghost cells of row-major arrays with `N` axes. Made by [`Grid::halo`].
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let grid = world.grid(&[0, 0], &[true, true], true)?;
/// let mut halo = grid.halo::<f64, 2>([6, 10], [1, 1], true)?; // 4 by 8 cells of its own
/// let mut cells = vec![1.0; 6 * 10];
/// cells[0] = 0.0;
/// let sum = halo.run_while(&mut cells, |own| (1..5).flat_map(|y| own.row([y, 1])).sum::<f64>())?;
/// assert_eq!((sum, cells[0]), (32.0, 1.0));
/// # Ok::<(), selvedge::Error>(())
/// ```
pub struct Halo<T, const N: usize> {
    comm: Comm,
    plan: InPlacePlan<T>,
    shape: [usize; N],
    ghosts: [usize; N],
}

impl Grid {
    /// Plans the exchange for this rank's array of `shape`, whose outer `ghosts` layers on both sides of each axis
    /// mirror the neighbours' cells. With `corners`, the diagonal neighbours take part too.
    ///
    /// Ghost cells beyond an edge that is not periodic are left alone. Ranks may differ in their shapes, as long as
    /// their common faces match. It counts as a collective call, but sends nothing.
    ///
    /// # Errors
    /// Unless the grid has `N` axes, at most 4, and the rank owns as many layers as it has ghosts on one side.
    pub fn halo<T: Pod, const N: usize>(
        &self,
        shape: [usize; N],
        ghosts: [usize; N],
        corners: bool,
    ) -> Result<Halo<T, N>> {
        let comm = self.comm();
        let refuse = |why: fmt::Arguments| {
            comm.core().skip();
            comm.latest_call_error(CALL, Cause::invalid(why))
        };
        if N != self.dimensions().len() || N > MOST_AXES {
            let axes = self.dimensions().len();
            return Err(refuse(format_args!(
                "the array has {N} axes and the grid {axes}; give both the same, up to {MOST_AXES}"
            )));
        }
        if (0..N).any(|axis| shape[axis] / 3 < ghosts[axis]) {
            return Err(refuse(format_args!(
                "an array of {shape:?} owns too few cells for {ghosts:?} ghosts; use fewer ranks"
            )));
        }
        let steps = (0..3usize.pow(N as u32))
            .map(|code| array::from_fn(|axis| (code / 3usize.pow(axis as u32) % 3) as isize - 1));
        let is_wanted = |step: &[isize; N]| {
            let mut axes = (0..N).filter(|&axis| step[axis] != 0);
            (1..=if corners { N } else { 1 }).contains(&axes.clone().count()) && axes.all(|axis| ghosts[axis] > 0)
        };
        // The box at the side that `step` points to, which begins `depth` layers of ghosts from that side.
        let side = |step: [isize; N], depth: usize| -> [Range<usize>; N] {
            array::from_fn(|axis| match (step[axis], shape[axis], ghosts[axis]) {
                (..0, _, width) => depth * width..(depth + 1) * width,
                (0, len, width) => width..len - width,
                (1.., len, width) => len - (depth + 1) * width..len - depth * width,
            })
        };
        // Both ends list an edge by the step that its data takes, so several between two ranks match.
        let edges = |sign: isize, depth| -> Result<_> {
            let steps = steps.clone().filter(is_wanted).map(|step| step.map(|it| it * sign));
            let (ranks, boxes): (Vec<_>, Vec<_>) =
                steps.filter_map(|step| Some((self.neighbor(&step)?, side(step, depth)))).unzip();
            Ok((ranks, Subarrays::of::<T>(&shape, boxes).map_err(|error| refuse(format_args!("{}", error.message())))?))
        };
        let (destinations, sent) = edges(1, 1)?;
        let (sources, received) = edges(-1, 0)?;
        let plan = comm.neighborhood(&sources, &destinations)?.alltoallv_in_place_plan(&sent, &received)?;
        Ok(Halo { comm: comm.clone(), plan, shape, ghosts })
    }
}

impl<T: Pod + Send + Sync, const N: usize> Halo<T, N> {
    /// Fills the ghost cells of `array`. An error unless it has the planned shape's number of elements.
    pub fn run(&mut self, array: &mut [T]) -> Result<()> {
        self.check(array)?;
        self.plan.run(array)
    }

    /// The same, and meanwhile calls `compute`, which can reach only the cells that this rank owns.
    pub fn run_while<R>(&mut self, array: &mut [T], compute: impl FnOnce(&mut Interior<T, N>) -> R) -> Result<R> {
        self.check(array)?;
        scope(|scope| {
            let mut lent = scope.lend_mut(array);
            let cells = lent.elements(Token).cast();
            let request = self.plan.start(lent)?;
            let result = compute(&mut Interior { cells, shape: self.shape, ghosts: self.ghosts, array: PhantomData });
            request.wait()?;
            Ok(result)
        })
    }

    fn check(&self, array: &[T]) -> Result<()> {
        let unfit = || Cause::invalid(format_args!("{} elements are no array of {:?}", array.len(), self.shape));
        let fits = array.len() == self.shape.iter().product::<usize>();
        if fits { Ok(()) } else { Err(self.comm.fail_job(self.comm.error("Halo::run", unfit()))) }
    }
}

impl<T, const N: usize> fmt::Debug for Halo<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Halo").field("shape", &self.shape).field("ghosts", &self.ghosts).finish()
    }
}

/// The cells that a rank owns, while its ghost cells are in flight. Indexes are those of the whole array.
///
/// Reading a ghost cell, or writing a cell that is being sent, panics.
#[derive(Debug)]
pub struct Interior<'a, T, const N: usize> {
    cells: *mut T,
    shape: [usize; N],
    ghosts: [usize; N],
    array: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a mutable reference to some of the elements, and a shared one to others.
unsafe impl<T: Send + Sync, const N: usize> Send for Interior<'_, T, N> {}
// SAFETY: as above.
unsafe impl<T: Sync, const N: usize> Sync for Interior<'_, T, N> {}

impl<T, const N: usize> Interior<'_, T, N> {
    /// The owned cells from `first` to the end of its row.
    #[inline]
    #[track_caller]
    pub fn row(&self, first: [usize; N]) -> &[T] {
        // SAFETY: the exchange writes only ghost cells.
        unsafe { &*self.within(1, first) }
    }

    /// The cells from `first` on in its row that are not being sent: those two widths of ghosts from every side.
    #[inline]
    #[track_caller]
    pub fn row_mut(&mut self, first: [usize; N]) -> &mut [T] {
        // SAFETY: the exchange does not touch them.
        unsafe { &mut *self.within(2, first) }
    }

    /// The row from `first`, which must be `depth` widths of ghosts from every side, for as long as that holds.
    #[inline]
    #[track_caller]
    fn within(&self, depth: usize, first: [usize; N]) -> *mut [T] {
        let (mut offset, mut len) = (0, 1);
        for (axis, at) in first.into_iter().enumerate() {
            let (low, high) = (depth * self.ghosts[axis], self.shape[axis] - depth * self.ghosts[axis]);
            assert!(low <= at && at < high, "cell {first:?} is in flight: axis {axis} is free in {low}..{high}");
            (offset, len) = (offset * self.shape[axis] + at, high - at);
        }
        std::ptr::slice_from_raw_parts_mut(self.cells.wrapping_add(offset), len)
    }
}

impl<T, const N: usize> Index<[usize; N]> for Interior<'_, T, N> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, cell: [usize; N]) -> &T {
        &self.row(cell)[0]
    }
}
