//! Says where each rank's block lies in a buffer.

use std::ops::Range;

use selvedge_coll::call;
use selvedge_fabric::{Axis, Shape};

use crate::Result;
use crate::error::Cause;

/// One block of a buffer for each rank. A list of counts converts to it, and so do [`Subarrays`].
///
/// # Errors
/// A call refuses them with `InvalidArgument` unless they have a count, and a displacement if any, for each rank or
/// neighbour. It also does if a block ends beyond its buffer, or two that are written overlap. A buffer may be longer
/// than its blocks need.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    pub(super) counts: &'a [usize],
    pub(super) displacements: Option<&'a [usize]>,
    pub(super) shapes: Option<&'a [Shape]>,
    pub(super) width: usize,
    pub(super) bound: Option<usize>,
}

impl<'a> Blocks<'a> {
    /// Blocks of `counts` elements, one after another from the start of the buffer.
    #[inline]
    pub fn new(counts: &'a [usize]) -> Self {
        Self { counts, displacements: None, shapes: None, width: 1, bound: None }
    }

    /// The same blocks, starting at these elements instead, in any order. Those that are written must not overlap.
    #[inline]
    #[must_use]
    pub fn at(self, displacements: &'a [usize]) -> Self {
        Self { displacements: Some(displacements), ..self }
    }

    /// Takes the counts, the displacements and the bound to be in rows of `width` elements.
    #[inline]
    #[must_use]
    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// Promises that no block of an [`alltoallv`](crate::Comm::alltoallv), on any rank, has a count above `bound`.
    ///
    /// Small blocks can then share messages between nodes. All ranks give the same bound, with their send blocks, their
    /// receive blocks or both. A block over it is refused. Other collectives take no notice of it.
    #[inline]
    #[must_use]
    pub fn at_most(self, bound: usize) -> Self {
        Self { bound: Some(bound), ..self }
    }

    #[inline]
    pub(super) fn of<T>(self) -> call::BlockLayout<'a> {
        let Self { counts, displacements, shapes, width, .. } = self;
        call::BlockLayout { element_bytes: size_of::<T>().saturating_mul(width), counts, displacements, shapes }
    }

    #[inline]
    pub(super) fn bound_bytes<T>(self) -> Option<usize> {
        self.bound.map(|bound| bound.saturating_mul(self.of::<T>().element_bytes))
    }
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a C> for Blocks<'a> {
    #[inline]
    fn from(counts: &'a C) -> Self {
        Self::new(counts.as_ref())
    }
}

/// Blocks that are boxes within one row-major array, each of its own shape. A reference converts to [`Blocks`].
///
/// A block travels in row-major order, so the two ends of a message need agree only on its number of elements.
///
/// ```
/// use selvedge::Subarrays;
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// // From a band of rows of a 10 by 7 matrix to a band of columns, however unevenly those divide.
/// let band = |len: usize, rank: usize| len * rank / world.size()..len * (rank + 1) / world.size();
/// let (rows, columns) = (band(10, world.rank()).len(), band(7, world.rank()).len());
/// let outgoing = Subarrays::of::<f64>(&[rows, 7], (0..world.size()).map(|peer| [0..rows, band(7, peer)]))?;
/// let incoming = Subarrays::of::<f64>(&[10, columns], (0..world.size()).map(|peer| [band(10, peer), 0..columns]))?;
/// let (by_rows, mut by_columns) = (vec![1.0; rows * 7], vec![0.0; 10 * columns]);
/// world.alltoallv(&by_rows, &outgoing, &mut by_columns, &incoming)?;
/// # Ok::<(), selvedge::Error>(())
/// ```
#[doc(alias = "MPI_Type_create_subarray")]
#[derive(Clone, Debug)]
pub struct Subarrays {
    pub(super) counts: Vec<usize>,
    pub(super) starts: Vec<usize>,
    pub(super) shapes: Vec<Shape>,
}

impl Subarrays {
    /// One of `boxes` for each rank, in an array of `T` with these `dimensions`, the slowest first.
    ///
    /// A box has a range of indexes for each dimension. An error if one leaves the array, or if it has gaps along more
    /// than four dimensions, which takes at least six.
    pub fn of<T>(dimensions: &[usize], boxes: impl IntoIterator<Item: AsRef<[Range<usize>]>>) -> Result<Self> {
        let refuse = |why: std::fmt::Arguments| Cause::invalid(why).of("Subarrays::of", None);
        let element_bytes = size_of::<T>().max(1);
        if dimensions.iter().try_fold(element_bytes, |bytes, &len| bytes.checked_mul(len.max(1))).is_none() {
            return Err(refuse(format_args!("an array of {dimensions:?} does not fit in memory")));
        }
        let mut all = Self { counts: Vec::new(), starts: Vec::new(), shapes: Vec::new() };
        for (rank, ranges) in boxes.into_iter().enumerate() {
            let ranges = ranges.as_ref();
            let inside = |(range, len): (&Range<usize>, &usize)| range.start <= range.end && range.end <= *len;
            if ranges.len() != dimensions.len() || !ranges.iter().zip(dimensions).all(inside) {
                return Err(refuse(format_args!(
                    "rank {rank}'s box {ranges:?} is not within an array of {dimensions:?}"
                )));
            }
            let (mut start, mut pitch, mut axes) = (0usize, 1, Vec::new());
            for (range, len) in ranges.iter().zip(dimensions).rev() {
                axes.push(Axis { count: range.len(), stride: pitch * element_bytes });
                // Only an empty box, whose start is not used, can begin past the array's end.
                start = start.saturating_add(range.start * pitch);
                pitch *= len;
            }
            let empty = ranges.iter().any(Range::is_empty).then(|| Shape::contiguous(0));
            let Some(shape) = empty.or_else(|| Shape::new(element_bytes, axes)) else {
                return Err(refuse(format_args!("rank {rank}'s box {ranges:?} has too many dimensions; merge some")));
            };
            all.counts.push(shape.len() / element_bytes);
            all.starts.push(start);
            all.shapes.push(shape);
        }
        Ok(all)
    }
}

impl<'a> From<&'a Subarrays> for Blocks<'a> {
    fn from(boxes: &'a Subarrays) -> Self {
        Self { shapes: Some(&boxes.shapes), ..Self::new(&boxes.counts).at(&boxes.starts) }
    }
}
