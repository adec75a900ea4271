//! Turns an `MPI_Op` on a datatype into a reduction that the core can run.

use selvedge::raw::{Form, Forms, Operation, Reduction};

use crate::constants::*;
use crate::datatype::{Arithmetic, Data, Datatype, Memory};
use crate::error::{Result, ensure, error};
use crate::ffi::Address;
use crate::handles::{Handle, Kind, Ref, Table};
use crate::{callbacks, handler, kernels, runtime};

pub static OPERATIONS: Table<OwnOperation> = Table::new(Kind::Op);

/// The alignment that suits any C type.
const MAX_ALIGN: usize = 16;
/// The most address space that the image of one item may take. Only the pages with data are touched.
const WIDEST_ITEM: i64 = 4 << 30;

#[derive(Clone, Copy)]
pub struct OwnOperation {
    pub function: Address,
    pub commutative: bool,
    /// It takes an `MPI_Count`.
    pub large: bool,
    /// It runs in `MPI_Reduce_local`, so no other rank waits for it.
    pub local: bool,
}

#[inline]
pub fn predefined(op: Handle) -> Option<Operation> {
    Some(match op {
        SUM => Operation::Sum,
        PROD => Operation::Product,
        MIN => Operation::Min,
        MAX => Operation::Max,
        BAND => Operation::BitAnd,
        BOR => Operation::BitOr,
        BXOR => Operation::BitXor,
        LAND => Operation::LogicalAnd,
        LOR => Operation::LogicalOr,
        LXOR => Operation::LogicalXor,
        MINLOC => Operation::MinLocation,
        MAXLOC => Operation::MaxLocation,
        _ => return None,
    })
}

/// An operation on a datatype. The core sees predefined items as C lays them out, and derived ones packed.
pub struct Reducer {
    pub reduction: Reduction,
    datatype: Ref<Datatype>,
    /// How many of the reduction's elements an item has.
    elements: usize,
}

impl Reducer {
    #[inline(always)]
    pub fn new(op: Handle, handle: Handle) -> Result<Self> {
        let datatype = Datatype::committed(handle)?;
        let built_in = match (predefined(op), &datatype, datatype.arithmetic) {
            (Some(operation), Ref::Predefined(_), Arithmetic::Core(element)) => {
                Reduction::built_in(element, operation).ok()
            }
            _ => None,
        };
        match built_in {
            Some(reduction) => Ok(Self { reduction, datatype, elements: 1 }),
            None => {
                // Field by field, so that the usual case stays in registers.
                let Self { reduction, datatype, elements } = Self::unusual(op, handle, datatype, false)?;
                Ok(Self { reduction, datatype, elements })
            }
        }
    }

    /// The same outside a collective.
    pub fn local(op: Handle, handle: Handle) -> Result<Self> {
        Self::unusual(op, handle, Datatype::committed(handle)?, true)
    }

    #[cold]
    #[inline(never)]
    fn unusual(op: Handle, handle: Handle, datatype: Ref<Datatype>, local: bool) -> Result<Self> {
        let reduction = match (predefined(op), datatype.arithmetic) {
            (None, _) => OwnOperation { local, ..*OPERATIONS.get(op)? }.on(handle, datatype.clone())?,
            (Some(operation), Arithmetic::Core(element)) => Reduction::built_in(element, operation).ok(),
            (Some(operation), arithmetic) => kernels::find(arithmetic, operation),
        };
        let reduction = reduction.ok_or_else(|| {
            let name = String::from_utf8_lossy(&datatype.name.lock()).into_owned();
            let name = if name.is_empty() { "this derived datatype" } else { &name };
            error!(ERR_OP, "the operation is not defined on {name}; choose another, or make one with MPI_Op_create")
        })?;
        Ok(Self { elements: item_bytes(&datatype) / reduction.traits().element_bytes, reduction, datatype })
    }

    /// The reduction's elements in `count` items.
    #[inline]
    pub fn elements(&self, count: usize) -> usize {
        count.saturating_mul(self.elements)
    }

    pub fn bytes(&self, count: usize) -> usize {
        count.saturating_mul(item_bytes(&self.datatype))
    }

    /// `count` items at `start`, as the reduction needs them.
    #[inline(always)]
    pub fn memory(&self, start: Address, count: usize) -> Result<Memory> {
        if let Ref::Predefined(datatype) = self.datatype
            && let Some(memory) = Memory::if_usual(start, count, datatype.extent as usize)
        {
            return Ok(memory);
        }
        memory_of(start, count, self.datatype.clone()).map(Memory::rebuilt)
    }
}

#[cold]
#[inline(never)]
fn memory_of(start: Address, count: usize, datatype: Ref<Datatype>) -> Result<Memory> {
    match Data::typed(start, count, datatype)? {
        Data { datatype: Ref::Predefined(datatype), .. } => Ok(Memory::direct(start, count * datatype.extent as usize)),
        data => Memory::of(data),
    }
}

/// Sets `len` bytes at `right` to those at `left` reduced with them. Both are parts of a [`Memory`] of the reduction's.
pub fn apply(reduction: &Reduction, left: Address, right: Address, len: usize) {
    let forms = Forms { left: Form::Element, right: Form::Element, into: Form::Element };
    let count = len / reduction.traits().element_bytes;
    // SAFETY: the C caller vouched for both, and MPI forbids them to overlap.
    unsafe { reduction.reduce(forms, right.pointer(), left.pointer(), right.pointer(), count) }
}

fn item_bytes(datatype: &Ref<Datatype>) -> usize {
    if let Ref::Predefined(datatype) = datatype { datatype.extent as usize } else { datatype.size }
}

impl OwnOperation {
    fn call(self, left: Address, right: Address, count: usize, (datatype, handle): (&Ref<Datatype>, Handle)) {
        let reduce = || {
            if self.large {
                return callbacks::reduce(self.function, left, right, count as i64, handle);
            }
            for first in (0..count).step_by(i32::MAX as usize) {
                let (offset, count) = (first as i64 * datatype.extent, (count - first).min(i32::MAX as usize) as i32);
                callbacks::reduce(self.function, left.plus(offset), right.plus(offset), count, handle);
            }
        };
        let give_up = || {
            if !self.local {
                let cause =
                    "an exception left the program's own operation in the middle of a collective; catch it there";
                handler::handle(None, ERR_OTHER, &format!("rank {}: {cause}", runtime::rank().unwrap_or(0)), None);
            }
        };
        Datatype::lend(datatype, handle, || callbacks::on_unwind(reduce, give_up));
    }

    fn on(self, handle: Handle, datatype: Ref<Datatype>) -> Result<Option<Reduction>> {
        let bytes = item_bytes(&datatype).max(1);
        if datatype.extent == bytes as i64 && (datatype.dense || matches!(datatype, Ref::Predefined(_))) {
            let (back, align) = (-datatype.true_lower, datatype.align.min(1 << bytes.trailing_zeros()));
            let apply = move |left: &[u8], right: &mut [u8]| {
                let (from, into) = (Address::of(left.as_ptr()), Address::of(right.as_mut_ptr()));
                self.call(from.plus(back), into.plus(back), left.len() / bytes, (&datatype, handle));
            };
            return Ok(Reduction::own(bytes, align, self.commutative, apply).ok());
        }
        // The function expects items as they lie in the program, so each pair is laid out like that again.
        // It may copy a whole struct, gaps and all, so the type's bounds count too, unless they lie apart from the data,
        // as those of a type for `MPI_BOTTOM` may.
        let (mut lower, mut upper, end) = (datatype.true_lower, datatype.true_upper, datatype.lower + datatype.extent);
        if datatype.lower <= upper && lower <= end && datatype.extent <= WIDEST_ITEM {
            (lower, upper) = (lower.min(datatype.lower), upper.max(end));
        }
        lower &= !(MAX_ALIGN as i64 - 1);
        let span = upper.saturating_sub(lower);
        ensure!(
            span <= WIDEST_ITEM,
            ERR_TYPE,
            "one item spans {span} bytes, too many to copy; keep its fields together"
        );
        let apply = move |left: &[u8], right: &mut [u8]| {
            let mut images = [(); 2].map(|()| vec![0u128; (span as usize).div_ceil(MAX_ALIGN)]);
            let [from, into] =
                images.each_mut().map(|image| Data::item(Address::of(image.as_mut_ptr()).plus(-lower), &datatype));
            for (left, right) in left.chunks(bytes).zip(right.chunks_mut(bytes)) {
                from.unpack(Address::of(left.as_ptr()), bytes);
                into.unpack(Address::of(right.as_ptr()), bytes);
                self.call(from.start, into.start, 1, (&datatype, handle));
                into.pack(Address::of(right.as_mut_ptr()));
            }
        };
        Ok(Reduction::own(bytes, 1, self.commutative, apply).ok())
    }
}
