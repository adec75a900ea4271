//! Says where each rank's block lies in a buffer.

use selvedge_coll::call;

/// One block of a buffer for each rank. A list of counts converts to it.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    counts: &'a [usize],
    displacements: Option<&'a [usize]>,
}

impl<'a> Blocks<'a> {
    /// Blocks of `counts` elements, one after another from the start of the buffer.
    #[inline]
    pub fn new(counts: &'a [usize]) -> Self {
        Self { counts, displacements: None }
    }

    /// The same blocks, starting at these elements instead, in any order. Those that are written must not overlap.
    #[inline]
    #[must_use]
    pub fn at(self, displacements: &'a [usize]) -> Self {
        Self { displacements: Some(displacements), ..self }
    }

    #[inline]
    pub(super) fn of<T>(self) -> call::Blocks<'a> {
        call::Blocks {
            element_bytes: size_of::<T>(),
            counts: self.counts,
            displacements: self.displacements,
            shapes: None,
        }
    }
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a C> for Blocks<'a> {
    #[inline]
    fn from(counts: &'a C) -> Self {
        Self::new(counts.as_ref())
    }
}
