//! The host's datatypes: which are plain bytes, what number each is, and packing the others through the host.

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

/// The low half of a predefined type's handle in MPICH, and its name in Open MPI.
type Constant = (usize, &'static str);

/// The numbers that selvedge reduces, and the types that are each if they have its size.
#[rustfmt::skip]
const NUMBERS: [(&[ElementType], &[Constant]); 4] = [
    (&[I8, I16, I32, I64], &[
        (0x0118, "signed_char"), (0x0203, "short"), (0x0405, "int"), (0x0807, "long"),
        (0x0809, "long_long_int"), (0x0137, "int8_t"), (0x0238, "int16_t"), (0x0439, "int32_t"),
        (0x083a, "int64_t"), (0x0843, "aint"), (0x0844, "offset"), (0x0845, "count"),
        (0x041b, "integer"), (0x012d, "integer1"), (0x022f, "integer2"), (0x0430, "integer4"),
        (0x0831, "integer8"),
    ]),
    (&[U8, U16, U32, U64], &[
        (0x0102, "unsigned_char"), (0x0204, "unsigned_short"), (0x0406, "unsigned"), (0x0808, "unsigned_long"),
        (0x0819, "unsigned_long_long"), (0x013b, "uint8_t"), (0x023c, "uint16_t"), (0x043d, "uint32_t"),
        (0x083e, "uint64_t"), (0x010d, "byte"), (0x013f, "c_bool"),
    ]),
    (&[F32, F64], &[
        (0x040a, "float"), (0x080b, "double"), (0x041c, "real"), (0x0427, "real4"),
        (0x0829, "real8"), (0x081f, "dblprec"),
    ]),
    (&[ComplexF32, ComplexF64], &[
        (0x0840, "c_float_complex"), (0x1041, "c_double_complex"), (0x0834, "cxx_cplex"), (0x1035, "cxx_dblcplex"),
        (0x081e, "cplex"), (0x1022, "dblcplex"), (0x0828, "complex8"), (0x102a, "complex16"),
    ]),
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

/// It goes by the handle, since one rank may give a predefined type another name.
fn element_of(handle: Handle, size: usize) -> Option<ElementType> {
    let is_it = |&(low, name): &Constant| host().family.constant(0x4c00_0000 | low, name) == Some(handle);
    let (elements, _) = NUMBERS.iter().find(|(_, constants)| constants.iter().any(is_it))?;
    elements.iter().copied().find(|element| element.bytes() == size)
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
            let place = element_of(handle, size).and_then(|own| ELEMENTS.iter().position(|&element| element == own));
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

    /// Calls `copy([start, count, datatype], [packed, len])` for runs of items whose lengths fit an `int`.
    fn for_runs(&self, packed: Address, copy: impl Fn([usize; 3], [usize; 2])) {
        let (mpi, most) = (&host().mpi, i32::MAX as usize / self.size.max(1));
        for first in (0..if self.len == 0 { 0 } else { self.count }).step_by(most.max(1)) {
            let (start, count) = (self.start.plus(first as i64 * self.extent), most.clamp(1, self.count - first));
            let packed = [packed.0 + first * self.size, count * self.size];
            if start.0 != 0 {
                copy([start.0, count, self.datatype.0], packed);
                continue;
            }
            // MPICH packs nothing from `MPI_BOTTOM`, so the same items are described from another address.
            let (mut len, mut back, mut moved) = (count as i32, -(FIRST_PAGE as i64), Handle(0));
            mpi.Type_create_hindexed.call([1, out(&mut len), out(&mut back), self.datatype.0, out(&mut moved)]);
            mpi.Type_commit.call([out(&mut moved)]);
            copy([FIRST_PAGE, 1, moved.0], packed);
            mpi.Type_free.call([out(&mut moved)]);
        }
    }

    /// Copies all the data to `packed`, which has room for it. Both families pack to the bare bytes.
    pub fn pack(&self, packed: Address) {
        self.for_runs(packed, |[start, count, datatype], [packed, len]| {
            host().mpi.Pack.call([start, count, datatype, packed, len, out(&mut 0), private_comm().0]);
        });
    }

    /// Fills in all the data from `packed`.
    pub fn unpack(&self, packed: Address, _len: usize) {
        self.for_runs(packed, |[start, count, datatype], [packed, len]| {
            host().mpi.Unpack.call([packed, len, out(&mut 0), start, count, datatype, private_comm().0]);
        });
    }
}
