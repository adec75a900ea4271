//! Where the bytes of a strided block lie, such as a sub-array of a larger array.

/// One level of repetition in a [`Shape`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Axis {
    /// How many times the level below repeats.
    pub count: usize,
    /// Bytes from the start of one repeat to the start of the next.
    pub stride: usize,
}

/// Runs of contiguous bytes, repeated along nested axes. No byte is covered twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    run: usize,
    /// Innermost first. Unused ones have a count of 1.
    axes: [Axis; Shape::MAX_AXES],
    len: usize,
    extent: usize,
}

impl Shape {
    /// The most axes that remain once contiguous ones are merged.
    pub const MAX_AXES: usize = 4;

    /// A shape of `len` bytes without gaps.
    pub fn contiguous(len: usize) -> Self {
        let axes = [Axis { count: 1, stride: 0 }; Self::MAX_AXES];
        Self { run: len, axes, len, extent: len }
    }

    /// Runs of `run` bytes along `axes`, innermost first.
    /// `None` if repeats overlap, sizes overflow, or too many axes remain.
    pub fn new(run: usize, axes: impl IntoIterator<Item = Axis>) -> Option<Self> {
        let mut shape = Self::contiguous(run);
        let mut used = 0;
        for axis in axes {
            if axis.count == 0 || shape.len == 0 {
                return Some(Self::contiguous(0));
            }
            if axis.count == 1 {
                continue;
            }
            if axis.stride < shape.extent {
                return None;
            }
            shape.extent = axis.stride.checked_mul(axis.count - 1)?.checked_add(shape.extent)?;
            shape.len *= axis.count;
            if used == 0 && axis.stride == shape.run {
                shape.run = shape.len;
            } else {
                *shape.axes.get_mut(used)? = axis;
                used += 1;
            }
        }
        Some(shape)
    }

    /// Bytes covered.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no byte is covered.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Bytes from the first one covered to just past the last.
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// Bytes in each run.
    pub fn run(&self) -> usize {
        self.run
    }

    /// The axes along which runs repeat, innermost first.
    pub fn axes(&self) -> &[Axis] {
        &self.axes[..self.axes.partition_point(|axis| axis.count > 1)]
    }

    /// Whether there are no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.len == self.extent
    }

    /// The (offset, length) in memory of each run that holds the covered bytes `start..start + len`.
    pub fn runs(&self, start: usize, len: usize) -> impl Iterator<Item = (usize, usize)> + '_ {
        let run = self.run.max(1);
        let (mut skip, mut index, mut left) = (start % run, start / run, len);
        let mut position = [0; Self::MAX_AXES];
        let mut offset = 0;
        for (at, axis) in position.iter_mut().zip(&self.axes) {
            *at = index % axis.count;
            index /= axis.count;
            offset += *at * axis.stride;
        }
        std::iter::from_fn(move || {
            if left == 0 {
                return None;
            }
            let found = (offset + skip, left.min(run - skip));
            left -= found.1;
            skip = 0;
            for (at, axis) in position.iter_mut().zip(&self.axes) {
                if *at + 1 < axis.count {
                    *at += 1;
                    offset += axis.stride;
                    break;
                }
                offset -= *at * axis.stride;
                *at = 0;
            }
            Some(found)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(count: usize, stride: usize) -> Axis {
        Axis { count, stride }
    }

    #[test]
    fn any_part_of_a_shape_visits_the_bytes_that_nested_loops_do() {
        let shape = Shape::new(3, [axis(2, 5), axis(1, 0), axis(3, 20)]).unwrap();
        let all: Vec<usize> =
            (0..3).flat_map(|z| (0..2).flat_map(move |y| (0..3).map(move |x| 20 * z + 5 * y + x))).collect();
        assert_eq!((shape.len(), shape.extent()), (18, 48));
        for start in 0..=18 {
            for end in start..=18 {
                let seen: Vec<usize> = shape.runs(start, end - start).flat_map(|(at, len)| at..at + len).collect();
                assert_eq!(seen, all[start..end]);
            }
        }
    }

    #[test]
    fn gapless_axes_merge_and_unsound_ones_are_refused() {
        assert_eq!(Shape::new(4, [axis(2, 4), axis(3, 8)]), Some(Shape::contiguous(24)));
        assert_eq!(Shape::new(4, [axis(2, 3)]), None);
        assert_eq!(Shape::new(4, [axis(usize::MAX, 8)]), None);
    }
}
