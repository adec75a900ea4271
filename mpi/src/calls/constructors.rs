//! Makes derived datatypes.

use std::sync::atomic::Ordering;

use crate::constants::*;
use crate::datatype::{DATATYPES, Datatype, Part, Recipe};
use crate::error::{Result, ensure, error};
use crate::ffi::{Number, Numbers, Ptr, natural};
use crate::handles::{Handle, Ref};

/// A type in the making, with the arguments read so far. They must be read in the order that the call takes them.
struct Making {
    recipe: Recipe,
    large: bool,
}

impl Making {
    fn new(combiner: i32, large: bool) -> Self {
        Self { recipe: Recipe { combiner, ..Recipe::default() }, large }
    }

    fn integers(&mut self, values: Vec<i64>) -> Vec<i64> {
        match self.large {
            true => self.recipe.counts.extend(&values),
            false => self.recipe.integers.extend(values.iter().map(|&value| value as i32)),
        }
        values
    }

    fn count(&mut self, count: i64) -> Result<usize> {
        natural(self.integers(vec![count])[0])
    }

    fn addresses(&mut self, values: Vec<i64>) -> Vec<i64> {
        if self.large { &mut self.recipe.counts } else { &mut self.recipe.addresses }.extend(&values);
        values
    }

    fn datatype(&mut self, handle: Handle) -> Result<Ref<Datatype>> {
        Datatype::of(handle).inspect(|datatype| self.recipe.datatypes.push(datatype.clone()))
    }

    /// Reads displacements, which are in items of `of` if that is given, and gives them in bytes.
    fn offsets(&mut self, displacements: Vec<i64>, of: Option<&Datatype>) -> Result<Vec<i64>> {
        let Some(of) = of else { return Ok(self.addresses(displacements)) };
        self.integers(displacements).into_iter().map(|items| bytes_in(items, of.extent)).collect()
    }

    fn finish(self, mut datatype: Datatype, made: Ptr<Handle>) -> Result {
        datatype.recipe = self.recipe;
        made.set(DATATYPES.insert(datatype)?)
    }
}

fn bytes_in(items: i64, extent: i64) -> Result<i64> {
    items.checked_mul(extent).ok_or_else(|| error!(ERR_COUNT, "{items} items of {extent} bytes overflow 63 bits"))
}

fn repeat(items: usize, of: Ref<Datatype>) -> Result<Datatype> {
    Datatype::new(vec![Part::block(0, items, of)])
}

pub fn type_contiguous(count: Number, of: Handle, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(COMBINER_CONTIGUOUS, count.large);
    let datatype = repeat(making.count(count.value)?, making.datatype(of)?)?;
    making.finish(datatype, made)
}

fn vector(combiner: i32, count: Number, items: i64, stride: i64, of: Handle, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(combiner, count.large);
    let (blocks, items, of) = (making.count(count.value)?, making.count(items)?, making.datatype(of)?);
    let stride = making.offsets(vec![stride], (combiner == COMBINER_VECTOR).then_some(&of))?[0];
    making.finish(Datatype::new(vec![Part { offset: 0, blocks, stride, items, of }])?, made)
}

pub fn type_vector(count: Number, items: i64, stride: i64, of: Handle, made: Ptr<Handle>) -> Result {
    vector(COMBINER_VECTOR, count, items, stride, of, made)
}

pub fn type_create_hvector(count: Number, items: i64, stride: i64, of: Handle, made: Ptr<Handle>) -> Result {
    vector(COMBINER_HVECTOR, count, items, stride, of, made)
}

/// `lens` has the length of each block, or one for all.
fn indexed(combiner: i32, count: Number, lens: Vec<i64>, starts: Numbers, of: Handle, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(combiner, count.large);
    making.count(count.value)?;
    let (lens, of) = (making.integers(lens), making.datatype(of)?);
    let in_items = matches!(combiner, COMBINER_INDEXED | COMBINER_INDEXED_BLOCK);
    let offsets = making.offsets(starts.to_vec(count.value)?, in_items.then_some(&of))?;
    let parts = offsets
        .into_iter()
        .zip(lens.iter().cycle())
        .map(|(offset, &len)| Ok(Part::block(offset, natural(len)?, of.clone())));
    making.finish(Datatype::new(parts.collect::<Result<_>>()?)?, made)
}

pub fn type_indexed(count: Number, lens: Numbers, starts: Numbers, of: Handle, made: Ptr<Handle>) -> Result {
    indexed(COMBINER_INDEXED, count, lens.to_vec(count.value)?, starts, of, made)
}

pub fn type_create_hindexed(count: Number, lens: Numbers, starts: Numbers, of: Handle, made: Ptr<Handle>) -> Result {
    indexed(COMBINER_HINDEXED, count, lens.to_vec(count.value)?, starts, of, made)
}

pub fn type_create_indexed_block(count: Number, len: i64, starts: Numbers, of: Handle, made: Ptr<Handle>) -> Result {
    indexed(COMBINER_INDEXED_BLOCK, count, vec![len], starts, of, made)
}

pub fn type_create_hindexed_block(count: Number, len: i64, starts: Numbers, of: Handle, made: Ptr<Handle>) -> Result {
    indexed(COMBINER_HINDEXED_BLOCK, count, vec![len], starts, of, made)
}

pub fn type_create_struct(count: Number, lens: Numbers, starts: Numbers, of: Ptr<Handle>, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(COMBINER_STRUCT, count.large);
    let fields = making.count(count.value)?;
    let (lens, offsets) = (making.integers(lens.to_vec(count.value)?), making.addresses(starts.to_vec(count.value)?));
    let part = |at: usize| Ok(Part::block(offsets[at], natural(lens[at])?, making.datatype(of.at(at).get()?)?));
    let parts = (0..fields).map(part).collect::<Result<_>>()?;
    making.finish(Datatype::new(parts)?.padded(), made)
}

pub fn type_create_subarray(
    count: i32,
    sizes: Numbers,
    lens: Numbers,
    starts: Numbers,
    order: i32,
    of: Handle,
    made: Ptr<Handle>,
) -> Result {
    ensure!(count > 0, ERR_DIMS, "an array has at least one dimension, not {count}");
    ensure!(matches!(order, ORDER_C | ORDER_FORTRAN), ERR_ARG, "{order} is not MPI_ORDER_C or MPI_ORDER_FORTRAN");
    let mut making = Making::new(COMBINER_SUBARRAY, matches!(sizes, Numbers::Large(_)));
    making.recipe.integers.push(count);
    let [sizes, lens, starts] =
        [sizes.to_vec(count)?, lens.to_vec(count)?, starts.to_vec(count)?].map(|list| making.integers(list));
    making.recipe.integers.push(order);
    let mut inner = making.datatype(of)?;
    for step in 0..sizes.len() {
        let axis = if order == ORDER_C { sizes.len() - 1 - step } else { step };
        let (size, len, start) = (sizes[axis], lens[axis], starts[axis]);
        let inside = (0..=size).contains(&len) && (0..=size - len).contains(&start);
        ensure!(inside, ERR_ARG, "in dimension {axis}, {len} items from {start} do not lie within {size}");
        let (offset, extent) = (bytes_in(start, inner.extent)?, bytes_in(size, inner.extent)?);
        let slab = Datatype::new(vec![Part::block(offset, len as usize, inner)])?.with_bounds(0, extent)?;
        inner = Ref::Made(slab.into());
    }
    making.finish(repeat(1, inner)?, made)
}

/// What the process at `position` among `processes` holds of `len` items, dealt out in blocks of `block`.
fn dealt(len: i64, block: i64, (position, processes): (i64, i64), of: Ref<Datatype>) -> Result<Datatype> {
    let (first, round) = (position * block, processes * block);
    let whole = if first + block <= len { (len - first - block) / round + 1 } else { 0 };
    let (last, extent) = ((first + whole * round).min(len), bytes_in(len, of.extent)?);
    let (offset, stride) = (bytes_in(first.min(len), of.extent)?, bytes_in(round.min(len), of.extent)?);
    let rest = Part::block(bytes_in(last, of.extent)?, (len - last) as usize, of.clone());
    let blocks = Part { offset, blocks: whole as usize, stride, items: block as usize, of };
    Datatype::new(vec![blocks, rest])?.with_bounds(0, extent)
}

pub fn type_create_darray(
    size: i32,
    rank: i32,
    count: i32,
    lens: Numbers,
    distributions: Ptr<i32>,
    blocks: Ptr<i32>,
    grid: Ptr<i32>,
    order: i32,
    of: Handle,
    made: Ptr<Handle>,
) -> Result {
    ensure!(count > 0, ERR_DIMS, "an array has at least one dimension, not {count}");
    ensure!(matches!(order, ORDER_C | ORDER_FORTRAN), ERR_ARG, "{order} is not MPI_ORDER_C or MPI_ORDER_FORTRAN");
    ensure!((0..size).contains(&rank), ERR_RANK, "there is no rank {rank} among {size}");
    let mut making = Making::new(COMBINER_DARRAY, matches!(lens, Numbers::Large(_)));
    making.recipe.integers.extend([size, rank, count]);
    let lens = making.integers(lens.to_vec(count)?);
    let [distributions, blocks, grid] = [distributions.to_vec(count)?, blocks.to_vec(count)?, grid.to_vec(count)?];
    making.recipe.integers.extend([&distributions[..], &blocks, &grid, &[order]].concat());
    let ranks = grid.iter().try_fold(1i32, |ranks, &len| ranks.checked_mul(len).filter(|_| len > 0));
    ensure!(ranks == Some(size), ERR_ARG, "a grid of {grid:?} does not have {size} ranks");
    let mut inner = making.datatype(of)?;
    for step in 0..lens.len() {
        let axis = if order == ORDER_C { lens.len() - 1 - step } else { step };
        let (len, processes) = (natural(lens[axis])? as i64, i64::from(grid[axis]));
        // Whatever the array's order, the grid's last dimension varies fastest.
        let position = i64::from(rank / grid[axis + 1..].iter().product::<i32>()) % processes;
        let block = match (distributions[axis], blocks[axis]) {
            (DISTRIBUTE_NONE, _) if processes == 1 => len.max(1),
            (DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => (len - 1).max(0) / processes + 1,
            (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
            (DISTRIBUTE_BLOCK, block @ 1..) if i64::from(block) * processes >= len => block.into(),
            (DISTRIBUTE_CYCLIC, block @ 1..) => block.into(),
            (how, block) => {
                let cause = format!("distribution {how} in blocks of {block} cannot give {len} items to {processes}");
                return Err(error!(ERR_ARG, "in dimension {axis}, {cause}"));
            }
        };
        ensure!(len < 1 << 61, ERR_COUNT, "{len} items are more than memory can hold");
        inner = Ref::Made(dealt(len, block, (position, processes), inner)?.into());
    }
    making.finish(repeat(1, inner)?, made)
}

fn resized(of: Handle, lower: i64, extent: i64, large: bool, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(COMBINER_RESIZED, large);
    making.addresses(vec![lower, extent]);
    let datatype = repeat(1, making.datatype(of)?)?.with_bounds(lower, extent)?;
    making.finish(datatype, made)
}

pub fn type_create_resized(of: Handle, lower: i64, extent: i64, made: Ptr<Handle>) -> Result {
    resized(of, lower, extent, false, made)
}

pub fn type_create_resized_c(of: Handle, lower: i64, extent: i64, made: Ptr<Handle>) -> Result {
    resized(of, lower, extent, true, made)
}

pub fn type_dup(handle: Handle, made: Ptr<Handle>) -> Result {
    let mut making = Making::new(COMBINER_DUP, false);
    let original = making.datatype(handle)?;
    let duplicate = repeat(1, original.clone())?;
    duplicate.committed.store(original.committed.load(Ordering::Relaxed), Ordering::Relaxed);
    original.attributes.copy_to(handle, &duplicate.attributes)?;
    making.finish(duplicate, made)
}
