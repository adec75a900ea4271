//! The built-in types and operations, and which pairs of them are defined.

use std::fmt;

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = $text] $variant,)*
        }

        impl $name {
            /// All of them, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named_enum! {
    /// A type that built-in operations work on. One "with an index" is the C struct of that value and an `int`.
    ElementType {
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        I8 = "i8",
        I16 = "i16",
        I32 = "i32",
        I64 = "i64",
        F16 = "f16",
        Bf16 = "bf16",
        F32 = "f32",
        F64 = "f64",
        ComplexF32 = "complex f32",
        ComplexF64 = "complex f64",
        IndexedI16 = "i16 with an index",
        IndexedI32 = "i32 with an index",
        IndexedI64 = "i64 with an index",
        IndexedF32 = "f32 with an index",
        IndexedF64 = "f64 with an index",
    }
}

named_enum! {
    /// A built-in operation. The logical ones give 0 or 1, and a location is the lowest index with the extreme value.
    Operation {
        Sum = "sum",
        Product = "product",
        Average = "average",
        Min = "minimum",
        Max = "maximum",
        BitAnd = "bitwise and",
        BitOr = "bitwise or",
        BitXor = "bitwise xor",
        LogicalAnd = "logical and",
        LogicalOr = "logical or",
        LogicalXor = "logical xor",
        MinLocation = "minimum and its location",
        MaxLocation = "maximum and its location",
    }
}

#[derive(PartialEq)]
enum Class {
    Integer,
    Float,
    Complex,
    Indexed,
}

impl ElementType {
    /// Bytes in one element, padding included.
    #[inline]
    pub const fn bytes(self) -> usize {
        use ElementType::*;
        match self {
            U8 | I8 => 1,
            U16 | I16 | F16 | Bf16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | ComplexF32 | IndexedI16 | IndexedI32 | IndexedF32 => 8,
            ComplexF64 | IndexedI64 | IndexedF64 => 16,
        }
    }

    #[inline]
    fn class(self) -> Class {
        use ElementType::*;
        match self {
            U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => Class::Integer,
            F16 | Bf16 | F32 | F64 => Class::Float,
            ComplexF32 | ComplexF64 => Class::Complex,
            IndexedI16 | IndexedI32 | IndexedI64 | IndexedF32 | IndexedF64 => Class::Indexed,
        }
    }
}

impl Operation {
    #[inline]
    pub(super) fn is_defined_on(self, element: ElementType) -> bool {
        use Operation::*;
        let class = element.class();
        match self {
            Sum | Product => class != Class::Indexed,
            // An integer sum may have wrapped, and dividing it would give a wrong average in silence.
            Average => matches!(class, Class::Float | Class::Complex),
            Min | Max => matches!(class, Class::Integer | Class::Float),
            BitAnd | BitOr | BitXor | LogicalAnd | LogicalOr | LogicalXor => class == Class::Integer,
            MinLocation | MaxLocation => class == Class::Indexed,
        }
    }

    /// Whether results are rounded, and so depend on the order of the operands.
    #[inline]
    pub(super) fn rounds(self, element: ElementType) -> bool {
        matches!(self, Self::Sum | Self::Product | Self::Average) && element.class() != Class::Integer
    }

    #[inline]
    pub(super) fn partial_bytes(self, element: ElementType) -> usize {
        if self.rounds(element) { element.bytes().max(size_of::<f32>()) } else { element.bytes() }
    }
}
