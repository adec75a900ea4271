//! The host's datatypes: which are plain bytes, what number each is, and packing the others through the host.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use selvedge::raw::ElementType::{self, *};
use selvedge::raw::Shape;

use crate::constants::{ERR_BUFFER, ERR_COUNT};
use crate::error::{Result, ensure};
use crate::ffi::{Address, natural};
use crate::host::{Function, Handle, out};
use crate::runtime::{host, private_comm};
pub use crate::shared::memory::Memory;

/// No data lies below this address.
pub const FIRST_PAGE: usize = 4096;

/// A buffer, its count and its datatype.
pub type Buffer = (Address, i64, Handle);

/// The numbers that selvedge reduces, and the names of the types that are each if they have its size.
const NUMBERS: [(&[ElementType], &str); 4] = [
    (&[I8, I16, I32, I64], "SIGNED_CHAR SHORT INT LONG LONG_LONG LONG_LONG_INT AINT COUNT OFFSET INT_T INTEGER"),
    (&[U8, U16, U32, U64], "UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG UINT_T BYTE C_BOOL"),
    (&[F32, F64], "FLOAT DOUBLE REAL DOUBLE_PRECISION"),
    (
        &[ComplexF32, ComplexF64],
        "COMPLEX DOUBLE_COMPLEX C_COMPLEX C_FLOAT_COMPLEX C_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX CXX_DOUBLE_COMPLEX",
    ),
];
const ELEMENTS: [ElementType; 12] = [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, ComplexF32, ComplexF64];

/// Predefined types without gaps, which are never freed: a handle, a place in `ELEMENTS` and a size, in 48, 8 and 8 bits.
static NAMED: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];

#[inline(always)]
fn slot(handle: Handle) -> &'static AtomicUsize {
    &NAMED[handle.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54]
}

#[inline(always)]
fn remembered(handle: Handle) -> Option<usize> {
    Some(slot(handle).load(Ordering::Relaxed)).filter(|&entry| entry >> 16 == handle.0 && entry != 0)
}

/// The size of a predefined type without gaps, from its second use on.
#[inline(always)]
pub fn contiguous_size(handle: Handle) -> Option<usize> {
    remembered(handle).map(|entry| entry & 0xff)
}

/// The bytes of data in an item.
#[inline(always)]
pub fn size(handle: Handle) -> usize {
    contiguous_size(handle).unwrap_or_else(|| Description::of(handle).size)
}

/// The number that a type is, if selvedge reduces it.
#[inline(always)]
pub fn element(handle: Handle) -> Option<ElementType> {
    ELEMENTS.get(remembered(handle).or_else(|| Description::of(handle).entry)? >> 8 & 0xff).copied()
}

fn element_named(name: &str, size: usize) -> Option<ElementType> {
    let stem = name.strip_prefix("MPI_")?.replace(|c: char| c.is_ascii_digit(), "");
    // `MPI_2INT` is a pair.
    let (elements, _) = NUMBERS.iter().find(|(_, names)| names.split(' ').any(|known| known == stem))?;
    elements.iter().copied().find(|element| element.bytes() == size && !name.starts_with("MPI_2"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combiner {
    Named,
    /// `MPI_Type_dup` or `MPI_Type_contiguous`, with `int`s.
    Repeated,
    Other,
}

fn combiner(handle: Handle) -> Combiner {
    let (host, mut lens, mut combiner) = (host(), [0usize; 4], 0i32);
    let [integers, addresses, datatypes, counts] = lens.each_mut().map(out);
    match host.type_get_envelope_c {
        Some(function) => {
            Function::call(function, [handle.0, integers, addresses, counts, datatypes, out(&mut combiner)])
        }
        None => host.mpi.Type_get_envelope.call([handle.0, integers, addresses, datatypes, out(&mut combiner)]),
    };
    match combiner - host.either(1, 0) {
        0 => Combiner::Named,
        1 | 2 if lens[3] == 0 => Combiner::Repeated,
        _ => Combiner::Other,
    }
}

#[derive(Clone, Copy)]
struct Description {
    size: usize,
    extent: i64,
    combiner: Combiner,
    /// For `NAMED`.
    entry: Option<usize>,
}

impl Description {
    #[cold]
    fn of(handle: Handle) -> Self {
        let (host, mut lower, mut extent) = (host(), 0i64, 0i64);
        let (size, combiner) = (host.ask(host.mpi.Type_size_x, handle), combiner(handle));
        host.mpi.Type_get_extent.call([handle.0, out(&mut lower), out(&mut extent)]);
        let is_plain = combiner == Combiner::Named && extent == size as i64 && (1..256).contains(&size);
        let entry = is_plain.then(|| {
            let (mut name, mut len) = ([0u8; 256], 0);
            host.mpi.Type_get_name.call([handle.0, out(&mut name), out(&mut len)]);
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
            let place = ELEMENTS.iter().position(|&element| Some(element) == element_named(&name, size));
            let entry = handle.0 << 16 | place.unwrap_or(0xff) << 8 | size;
            slot(handle).store(if entry >> 16 == handle.0 { entry } else { 0 }, Ordering::Relaxed);
            entry
        });
        Self { size, extent, combiner, entry }
    }

    /// Whether items are their bytes in order. Size and extent would not tell: a struct may list its fields backwards.
    fn is_contiguous(self, handle: Handle) -> bool {
        if self.combiner != Combiner::Repeated || self.extent != self.size as i64 {
            return self.entry.is_some();
        }
        let (host, mut count, mut inner) = (host(), 0, Handle(0));
        host.mpi.Type_get_contents.call([handle.0, 1, 0, 1, out(&mut count), out(&mut 0i64), out(&mut inner)]);
        if contiguous_size(inner).is_some() {
            return true;
        }
        let description = Self::of(inner);
        let contiguous = description.is_contiguous(inner);
        if description.combiner != Combiner::Named {
            host.mpi.Type_free.call([out(&mut inner)]);
        }
        contiguous
    }
}

/// `count` items at `start`. The program vouches for their memory.
#[derive(Clone)]
pub struct Data {
    start: Address,
    count: usize,
    datatype: Handle,
    size: usize,
    extent: i64,
    contiguous: bool,
    /// The bytes of data.
    pub len: usize,
}

impl Data {
    pub fn new((start, count, datatype): Buffer) -> Result<Self> {
        let (size, extent, contiguous) = contiguous_size(datatype).map_or_else(
            || {
                let description = Description::of(datatype);
                (description.size, description.extent, description.is_contiguous(datatype))
            },
            |size| (size, size as i64, true),
        );
        Self { start, count: 1, datatype, size, extent, contiguous, len: size }.times(natural(count)?)
    }

    pub fn bytes(start: Address, len: usize) -> Result<Self> {
        Self::new((start, len as i64, host().byte))
    }

    /// A row of `blocks` such blocks.
    pub fn times(&self, blocks: usize) -> Result<Self> {
        let (count, len) = (self.count.saturating_mul(blocks), self.len.saturating_mul(blocks));
        ensure!(len <= i64::MAX as usize, ERR_COUNT, "{count} items of this datatype are more than memory can hold");
        ensure!(len == 0 || !self.contiguous || self.start.0 >= FIRST_PAGE, ERR_BUFFER, "a buffer with data is null");
        let packable = len == 0 || self.contiguous || self.size <= i32::MAX as usize;
        ensure!(packable, ERR_COUNT, "one item has gaps and over 2 GiB of data; set SELVEDGE_ACCELERATE=host");
        Ok(Self { count, len, ..*self })
    }

    /// As many again, `items` further on.
    pub fn shifted(self, items: i64) -> Self {
        Self { start: self.start.plus(items.wrapping_mul(self.extent)), ..self }
    }

    /// Of data that is contiguous.
    pub fn first_byte(&self) -> Address {
        self.start
    }

    pub fn is_contiguous(&self) -> bool {
        self.contiguous || self.len == 0
    }

    /// The host does not say where the data of other types lies.
    pub fn shape(&self) -> Option<Shape> {
        None
    }

    /// Calls `copy([start, count], [packed, len])` for runs of items whose lengths fit an `int`.
    fn for_runs(&self, packed: Address, copy: impl Fn([usize; 2], [usize; 2])) {
        let most = i32::MAX as usize / self.size.max(1);
        for first in (0..if self.len == 0 { 0 } else { self.count }).step_by(most.max(1)) {
            let (start, count) = (self.start.plus(first as i64 * self.extent), most.clamp(1, self.count - first));
            copy([start.0, count], [packed.0 + first * self.size, count * self.size]);
        }
    }

    /// Copies all the data to `packed`, which has room for it. Both families pack to the bare bytes.
    pub fn pack(&self, packed: Address) {
        self.for_runs(packed, |[start, count], [packed, len]| {
            host().mpi.Pack.call([start, count, self.datatype.0, packed, len, out(&mut 0), private_comm().0]);
        });
    }

    /// Fills in all the data from `packed`.
    pub fn unpack(&self, packed: Address, _len: usize) {
        self.for_runs(packed, |[start, count], [packed, len]| {
            host().mpi.Unpack.call([packed, len, out(&mut 0), start, count, self.datatype.0, private_comm().0]);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_known_by_its_name_and_its_size() {
        assert_eq!(element_named("MPI_UINT16_T", 2), Some(U16));
        assert_eq!(element_named("MPI_INTEGER", 8), Some(I64));
        assert_eq!(element_named("MPI_COMPLEX16", 16), Some(ComplexF64));
        for (name, size) in [("MPI_2INT", 8), ("MPI_2REAL", 8), ("MPI_REAL16", 16), ("MPI_LOGICAL", 4), ("INT", 4)] {
            assert_eq!(element_named(name, size), None, "{name}");
        }
    }
}
