//! The types of arrays' elements, and the operations that reduce them.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
    Bfloat,
    Complex,
    Bool,
    /// It can be moved but not reduced. The number tells such types apart.
    Opaque(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element {
    pub kind: Kind,
    pub len_bytes: usize,
}

impl Element {
    /// From a format of the buffer protocol, which is the `struct` module's, extended.
    pub fn of_format(format: &[u8], len_bytes: usize) -> PyResult<Self> {
        let native = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format {
            [order, code @ ..] if [b'@', b'=', native].contains(order) => code,
            code => code,
        };
        let kind = match code {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Kind::Signed,
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => Kind::Unsigned,
            [b'e' | b'f' | b'd'] => Kind::Float,
            [b'Z', b'f' | b'd'] => Kind::Complex,
            [b'?'] => Kind::Bool,
            // A field's name stands between colons.
            _ if code.split(|&letter| letter == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
                return Err(PyTypeError::new_err("an array of Python objects cannot be sent; pickle them into bytes"));
            }
            _ => {
                let mut hasher = DefaultHasher::new();
                code.hash(&mut hasher);
                Kind::Opaque(hasher.finish())
            }
        };
        Ok(Self { kind, len_bytes })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            Kind::Signed => "int",
            Kind::Unsigned => "uint",
            Kind::Float => "float",
            Kind::Bfloat => "bfloat",
            Kind::Complex => "complex",
            Kind::Bool => return f.write_str("bool"),
            Kind::Opaque(_) => return write!(f, "another type of {} bytes", self.len_bytes),
        };
        write!(f, "{name}{}", 8 * self.len_bytes)
    }
}

#[cold]
pub fn cannot_reduce(element: Element, op: &str) -> PyErr {
    const NAMES: [&str; 8] = ["sum", "product", "average", "min", "max", "and", "or", "xor"];
    match NAMES.contains(&op) {
        true => PyTypeError::new_err(format!("{op:?} cannot reduce {element}; convert the array")),
        false => PyValueError::new_err(format!("there is no operation {op:?}; use one of {}", NAMES.join(", "))),
    }
}

/// Evaluates `$body` with `$op` as the named operation on the element's Rust type.
macro_rules! with_operation {
    ($element:expr, $name:expr, |$op:ident| $body:expr) => {{
        use selvedge::{Average, BitAnd, BitOr, BitXor, Complex, Max, Min, Product, Sum, bf16, f16};
        use $crate::element::Kind::*;
        with_operation!(@match $element, $name, $op, $body;
            [(Signed, 1) i8, (Signed, 2) i16, (Signed, 4) i32, (Signed, 8) i64,
             (Unsigned, 1) u8, (Unsigned, 2) u16, (Unsigned, 4) u32, (Unsigned, 8) u64]
            ["sum" Sum, "product" Product, "min" Min, "max" Max, "and" BitAnd, "or" BitOr, "xor" BitXor]
            [(Float, 2) f16, (Bfloat, 2) bf16, (Float, 4) f32, (Float, 8) f64]
            ["sum" Sum, "product" Product, "average" Average, "min" Min, "max" Max]
            [(Complex, 8) Complex<f32>, (Complex, 16) Complex<f64>]
            ["sum" Sum, "product" Product, "average" Average]
            [(Bool, 1) u8]
            ["sum" BitOr, "product" BitAnd, "min" BitAnd, "max" BitOr, "and" BitAnd, "or" BitOr, "xor" BitXor]
        )
    }};
    (@match $element:expr, $name:expr, $op:ident, $body:expr; $([$($shape:tt $type:ty),*] $operations:tt)*) => {
        match ($element.kind, $element.len_bytes) {
            $($($shape => {
                let $op: &'static dyn selvedge::Op<$type> = with_operation!(@choose $element, $name, $operations);
                $body
            })*)*
            _ => Err($crate::element::cannot_reduce($element, $name)),
        }
    };
    (@choose $element:expr, $name:expr, [$($word:literal $operation:ident),*]) => {
        match $name {
            $($word => &$operation,)*
            _ => return Err($crate::element::cannot_reduce($element, $name)),
        }
    };
}
pub(crate) use with_operation;
