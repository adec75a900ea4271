//! Datatypes: trees of repeated blocks, which take room by their description and never by the data that they cover.

mod data;
mod memory;
mod predefined;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use data::{Buffer, Data, FIRST_PAGE};
pub use memory::Memory;
use parking_lot::Mutex;
pub use predefined::{Arithmetic, contiguous_size};
use selvedge::raw::{Axis, Shape};

use crate::attributes::Attributes;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::handles::{Handle, Kind, Ref, Table};

pub static DATATYPES: Table<Datatype> = Table::new(Kind::Datatype);

thread_local! {
    /// The type that the program's own operation on this thread has been given, with its handle.
    static LENT: Cell<Option<(Handle, *const Datatype)>> = const { Cell::new(None) };
}

/// Types are walked and freed by recursion, on the stack of whichever thread calls.
const MAX_DEPTH: usize = 1000;

/// `blocks` runs of `items` of another type, the first at `offset` and each `stride` bytes after the last.
pub struct Part {
    pub offset: i64,
    pub blocks: usize,
    pub stride: i64,
    pub items: usize,
    pub of: Ref<Datatype>,
}

impl Part {
    pub fn block(offset: i64, items: usize, of: Ref<Datatype>) -> Self {
        Self { offset, blocks: 1, stride: 0, items, of }
    }

    /// The lowest and highest bytes that its items reach, if each reaches from `lower` to `upper`.
    fn reach(&self, lower: i64, upper: i64) -> Option<(i64, i64)> {
        let across = self.stride.checked_mul(self.blocks as i64 - 1)?;
        let within = self.of.extent.checked_mul(self.items as i64 - 1)?;
        let add = |bound: i64, pick: fn(i64, i64) -> i64| {
            bound.checked_add(self.offset)?.checked_add(pick(across, 0))?.checked_add(pick(within, 0))
        };
        Some((add(lower, i64::min)?, add(upper, i64::max)?))
    }

    fn shape(&self) -> Option<Shape> {
        repeated(repeated(self.of.shape?, self.items, self.of.extent)?, self.blocks, self.stride)
    }
}

/// `count` of a shape, `stride` apart, if that is a shape too.
fn repeated(shape: Shape, count: usize, stride: i64) -> Option<Shape> {
    let stride = if count == 1 { 0 } else { usize::try_from(stride).ok()? };
    Shape::new(shape.run(), shape.axes().iter().copied().chain([Axis { count, stride }]))
}

/// The arguments that a type was made from, which `MPI_Type_get_contents` gives back.
#[derive(Clone, Default)]
pub struct Recipe {
    pub combiner: i32,
    pub integers: Vec<i32>,
    pub addresses: Vec<i64>,
    pub counts: Vec<i64>,
    pub datatypes: Vec<Ref<Datatype>>,
}

#[derive(Default)]
pub struct Datatype {
    /// The bytes of data in an item, and the basic elements that they make up.
    pub size: usize,
    pub elements: usize,
    pub lower: i64,
    pub extent: i64,
    /// Where the data itself starts and ends.
    pub true_lower: i64,
    pub true_upper: i64,
    /// An item's data is one run of bytes, in order.
    pub dense: bool,
    pub committed: AtomicBool,
    /// What predefined operations make of it.
    pub arithmetic: Arithmetic,
    pub align: usize,
    /// The bounds were set by resizing, here or further down.
    resized: bool,
    depth: usize,
    /// Where the data lies from `true_lower`, if that is regular enough for the core to walk.
    shape: Option<Shape>,
    /// Those that have data. A basic type has none.
    parts: Vec<Part>,
    pub recipe: Recipe,
    /// The constant that names a predefined type.
    pub constant: Option<Handle>,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
}

impl Datatype {
    #[inline(always)]
    pub fn of(handle: Handle) -> Result<Ref<Self>> {
        match predefined::get(handle) {
            Some(datatype) => Ok(Ref::Predefined(datatype)),
            None => Self::made(handle).map(Ref::Made),
        }
    }

    /// A derived type.
    #[inline(never)]
    pub fn made(handle: Handle) -> Result<Arc<Self>> {
        match LENT.get() {
            // SAFETY: `lend` has a count on it, from `Arc::as_ptr`, for as long as it is there.
            Some((lent, datatype)) if lent == handle => unsafe {
                Arc::increment_strong_count(datatype);
                Ok(Arc::from_raw(datatype))
            },
            _ => DATATYPES.get(handle),
        }
    }

    /// Makes `handle` name `datatype` during `call`, even if the program has freed it.
    pub fn lend(datatype: &Ref<Self>, handle: Handle, call: impl FnOnce()) {
        let Ref::Made(datatype) = datatype else { return call() };
        let outer = LENT.replace(Some((handle, Arc::as_ptr(datatype))));
        crate::callbacks::on_unwind(call, || LENT.set(outer));
        LENT.set(outer);
    }

    #[inline(always)]
    pub fn committed(handle: Handle) -> Result<Ref<Self>> {
        let datatype = Self::of(handle)?;
        let committed = matches!(datatype, Ref::Predefined(_)) || datatype.committed.load(Ordering::Relaxed);
        ensure!(committed, ERR_TYPE, "the datatype is not committed; call MPI_Type_commit first");
        Ok(datatype)
    }

    pub fn new(mut parts: Vec<Part>) -> Result<Self> {
        let depth = parts.iter().map(|part| part.of.depth + 1).max().unwrap_or(0);
        parts.retain(|part| part.blocks > 0 && part.items > 0);
        ensure!(depth <= MAX_DEPTH, ERR_TYPE, "datatypes nest at most {MAX_DEPTH} deep; join more parts at each level");
        let made =
            Self::measure(parts).ok_or_else(|| error!(ERR_COUNT, "the datatype's size or extent overflows 63 bits"))?;
        Ok(Self { depth, ..made })
    }

    fn measure(mut parts: Vec<Part>) -> Option<Self> {
        let widen = |all: Option<(i64, i64)>, (lower, upper): (i64, i64)| {
            Some(all.map_or((lower, upper), |all| (all.0.min(lower), all.1.max(upper))))
        };
        let resized = parts.iter().any(|part| part.of.resized);
        let mut bounds = None;
        for part in parts.iter().filter(|part| if resized { part.of.resized } else { part.of.size > 0 }) {
            bounds = widen(bounds, part.reach(part.of.lower, part.of.lower + part.of.extent)?);
        }
        parts.retain(|part| part.of.size > 0);
        let (mut size, mut elements, mut dense, mut data) = (0usize, 0, true, None::<(i64, i64)>);
        for part in &parts {
            let items = part.blocks.checked_mul(part.items)?;
            size = size.checked_add(items.checked_mul(part.of.size)?).filter(|&size| size <= i64::MAX as usize)?;
            elements += items * part.of.elements;
            let reach = part.reach(part.of.true_lower, part.of.true_upper)?;
            dense &=
                part.shape().is_some_and(|shape| shape.is_contiguous()) && data.is_none_or(|data| data.1 == reach.0);
            data = widen(data, reach);
        }
        let ((lower, upper), (true_lower, true_upper)) = (bounds.unwrap_or_default(), data.unwrap_or_default());
        true_upper.checked_sub(true_lower)?;
        let arithmetic = parts.first().map(|first| first.of.arithmetic.when_packed());
        let uniform = |arithmetic: &Arithmetic| parts.iter().all(|part| part.of.arithmetic == *arithmetic);
        Some(Self {
            size,
            elements,
            lower,
            extent: upper.checked_sub(lower)?,
            true_lower,
            true_upper,
            dense,
            arithmetic: arithmetic.filter(uniform).unwrap_or_default(),
            align: parts.iter().map(|part| part.of.align).max().unwrap_or(1),
            resized,
            shape: match &parts[..] {
                _ if dense => Some(Shape::contiguous(size)),
                [only] => only.shape(),
                _ => None,
            },
            parts,
            ..Self::default()
        })
    }

    /// With the padding that a C compiler puts at the end of a struct.
    pub fn padded(self) -> Self {
        let padding = if self.resized { 0 } else { (-self.extent).rem_euclid(self.align as i64) };
        Self { extent: self.extent.saturating_add(padding), ..self }
    }

    pub fn with_bounds(self, lower: i64, extent: i64) -> Result<Self> {
        ensure!(lower.checked_add(extent).is_some(), ERR_ARG, "the upper bound, {lower} + {extent}, overflows");
        Ok(Self { lower, extent, resized: true, ..self })
    }

    /// The basic elements in the first `len` bytes of data, unless that ends inside one.
    pub fn elements_in(&self, len: usize) -> Option<usize> {
        let Some(whole) = len.checked_div(self.size) else { return (len == 0).then_some(0) };
        let (mut elements, mut rest) = (whole * self.elements, len % self.size);
        for part in &self.parts {
            let taken = rest.min(part.blocks * part.items * part.of.size);
            elements += if taken == 0 { break } else { part.of.elements_in(taken)? };
            rest -= taken;
        }
        (rest == 0).then_some(elements)
    }

    /// The bytes of data in the first `count` basic elements.
    pub fn bytes_of(&self, count: usize) -> usize {
        let Some(whole) = count.checked_div(self.elements) else { return 0 };
        let (mut len, mut rest) = (whole.saturating_mul(self.size), count % self.elements);
        for part in &self.parts {
            let taken = rest.min(part.blocks * part.items * part.of.elements);
            len = len.saturating_add(if taken == 0 { break } else { part.of.bytes_of(taken) });
            rest -= taken;
        }
        len
    }
}
