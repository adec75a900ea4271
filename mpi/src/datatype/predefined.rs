//! The datatypes that the standard names. Fortran's have the sizes that its compilers give by default.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use selvedge::raw::ElementType::{self, *};
use selvedge::raw::Shape;

use super::{Datatype, Part, Recipe};
use crate::constants::*;
use crate::handles::{Handle, Ref};

/// By their distance from `MPI_DATATYPE_NULL`. Each is made when it is first used.
static PREDEFINED: [OnceLock<Option<Box<Datatype>>>; 256] = [const { OnceLock::new() }; 256];
/// The sizes of those that have been made and have no gaps, and otherwise 0.
static SIZES: [AtomicU8; 256] = [const { AtomicU8::new(0) }; 256];

/// The kind of number that predefined operations take a type's elements for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Arithmetic {
    #[default]
    None,
    Core(ElementType),
    LongDouble,
    LongComplex,
    LongIndexed,
    Quad,
    QuadComplex,
    HalfComplex,
    Integer128,
    FloatPair,
    DoublePair,
}

impl Arithmetic {
    /// The kernels for pairs expect C's padding, which a derived type's packed items lack.
    pub(super) fn when_packed(self) -> Self {
        match self {
            Self::Core(IndexedI16 | IndexedI64 | IndexedF64) | Self::LongIndexed => Self::None,
            other => other,
        }
    }
}

#[inline(always)]
pub(super) fn get(handle: Handle) -> Option<&'static Datatype> {
    PREDEFINED.get(handle.0.wrapping_sub(DATATYPE_NULL.0))?.get_or_init(|| make(handle).map(Box::new)).as_deref()
}

/// The size of a predefined type without gaps, from its second use on.
#[inline(always)]
pub fn contiguous_size(handle: Handle) -> Option<usize> {
    Some(SIZES.get(handle.0.wrapping_sub(DATATYPE_NULL.0))?.load(Ordering::Relaxed).into()).filter(|&size| size > 0)
}

fn basic(size: usize, align: usize, arithmetic: Arithmetic) -> Datatype {
    let (extent, shape) = (size as i64, Some(Shape::contiguous(size)));
    Datatype {
        size,
        elements: 1,
        extent,
        true_upper: extent,
        dense: true,
        arithmetic,
        align,
        shape,
        ..Datatype::default()
    }
}

fn number(element: ElementType) -> Datatype {
    let parts = if matches!(element, ComplexF32 | ComplexF64) { 2 } else { 1 };
    basic(element.bytes(), element.bytes() / parts, Arithmetic::Core(element))
}

/// The C struct of two basic types.
fn pair(value: Handle, index: Handle, arithmetic: Arithmetic) -> Option<Datatype> {
    let (value, index) = (get(value)?, get(index)?);
    let parts = [(0, value), (value.size.max(index.align) as i64, index)];
    let parts = parts.map(|(offset, of)| Part::block(offset, 1, Ref::Predefined(of)));
    Some(Datatype { arithmetic, ..Datatype::new(parts.into()).ok()?.padded() })
}

#[cold]
fn make(handle: Handle) -> Option<Datatype> {
    macro_rules! named {
        ($($($constant:ident)|+ => $datatype:expr,)+) => {
            match handle {
                $($($constant => (concat!("MPI_", stringify!($constant)), $datatype),)+)+
                _ => return None,
            }
        };
    }
    let character = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };
    let (name, datatype) = named! {
        // The standard defines no arithmetic on MPI_CHAR, but programs rely on it.
        CHAR | CHARACTER => number(character),
        SIGNED_CHAR | INT8_T | INTEGER1 | LOGICAL1 => number(I8),
        BYTE | UNSIGNED_CHAR | UINT8_T | C_BOOL | CXX_BOOL => number(U8),
        SHORT | INT16_T | INTEGER2 | LOGICAL2 => number(I16),
        UNSIGNED_SHORT | UINT16_T => number(U16),
        INT | INT32_T | INTEGER | INTEGER4 | LOGICAL | LOGICAL4 => number(I32),
        UNSIGNED | UINT32_T => number(U32),
        LONG | LONG_LONG_INT | INT64_T | AINT | COUNT | OFFSET | INTEGER8 | LOGICAL8 => number(I64),
        UNSIGNED_LONG | UNSIGNED_LONG_LONG | UINT64_T => number(U64),
        REAL2 => number(F16),
        FLOAT | REAL | REAL4 => number(F32),
        DOUBLE | DOUBLE_PRECISION | REAL8 => number(F64),
        C_FLOAT_COMPLEX | CXX_FLOAT_COMPLEX | COMPLEX | COMPLEX8 => number(ComplexF32),
        C_DOUBLE_COMPLEX | CXX_DOUBLE_COMPLEX | DOUBLE_COMPLEX | COMPLEX16 => number(ComplexF64),
        LONG_DOUBLE => basic(16, 16, Arithmetic::LongDouble),
        C_LONG_DOUBLE_COMPLEX | CXX_LONG_DOUBLE_COMPLEX => basic(32, 16, Arithmetic::LongComplex),
        PACKED => basic(1, 1, Arithmetic::None),
        WCHAR => basic(4, 4, Arithmetic::None),
        COMPLEX4 => basic(4, 2, Arithmetic::HalfComplex),
        INTEGER16 | LOGICAL16 => basic(16, 16, Arithmetic::Integer128),
        REAL16 => basic(16, 16, Arithmetic::Quad),
        COMPLEX32 => basic(32, 16, Arithmetic::QuadComplex),
        SHORT_INT => pair(SHORT, INT, Arithmetic::Core(IndexedI16))?,
        _2INT | _2INTEGER => pair(INT, INT, Arithmetic::Core(IndexedI32))?,
        LONG_INT => pair(LONG, INT, Arithmetic::Core(IndexedI64))?,
        FLOAT_INT => pair(FLOAT, INT, Arithmetic::Core(IndexedF32))?,
        DOUBLE_INT => pair(DOUBLE, INT, Arithmetic::Core(IndexedF64))?,
        LONG_DOUBLE_INT => pair(LONG_DOUBLE, INT, Arithmetic::LongIndexed)?,
        _2REAL => pair(REAL, REAL, Arithmetic::FloatPair)?,
        _2DOUBLE_PRECISION => pair(DOUBLE, DOUBLE, Arithmetic::DoublePair)?,
    };
    if datatype.extent == datatype.size as i64 {
        SIZES[handle.0 - DATATYPE_NULL.0].store(datatype.size as u8, Ordering::Relaxed);
    }
    Some(Datatype {
        committed: true.into(),
        recipe: Recipe { combiner: COMBINER_NAMED, ..Recipe::default() },
        constant: Some(handle),
        name: name.replace("__", "_").into_bytes().into(),
        ..datatype
    })
}
