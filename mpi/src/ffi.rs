//! The pointers, numbers and strings that C passes in.
//!
//! The C caller vouches that a pointer which is not null is valid for what the standard says is done with it.
//! `accelerate` compiles this file too.

use std::ffi::CStr;

use crate::constants::{ERR_ARG, ERR_COUNT, UNDEFINED};
use crate::error::{Result, ensure};

/// A `void*`, or a pointer to a function. It is a number, since datatypes reach memory by adding to null.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub usize);

impl Address {
    #[inline]
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    #[inline]
    pub fn plus(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add(bytes as usize))
    }

    #[inline]
    pub fn cast<T>(self) -> Ptr<T> {
        Ptr(self.pointer())
    }

    #[inline]
    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A pointer to a value, or to an array of them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

/// Some calls take a `void**` as a `void*`.
impl From<Address> for Ptr<Address> {
    fn from(address: Address) -> Self {
        address.cast()
    }
}

impl<T: Copy> Ptr<T> {
    /// The `index`th of an array. Null stays null.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        if self.0.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn address(self) -> Address {
        Address::of(self.0)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline]
    fn checked(self) -> Result<*mut T> {
        ensure!(!self.0.is_null(), ERR_ARG, "a pointer argument is null; pass the address of a variable or an array");
        Ok(self.0)
    }

    #[inline]
    pub fn get(self) -> Result<T> {
        // SAFETY: the C caller's promise.
        self.checked().map(|pointer| unsafe { pointer.read() })
    }

    #[inline]
    pub fn set(self, value: impl Into<T>) -> Result {
        // SAFETY: the C caller's promise.
        self.checked().map(|pointer| unsafe { pointer.write(value.into()) })
    }

    /// Changes the value, unless the pointer is null, which means that the caller ignores it.
    #[inline]
    pub fn update(self, change: impl FnOnce(&mut T)) {
        // SAFETY: the C caller's promise.
        if let Some(value) = unsafe { self.0.as_mut() } {
            change(value);
        }
    }

    /// Gives `read` the first `len` of an array, unless it is null.
    #[inline(always)]
    pub fn with_slice<R>(self, len: usize, read: impl FnOnce(&[T]) -> Option<R>) -> Option<R> {
        // SAFETY: the C caller's promise.
        if self.0.is_null() { None } else { read(unsafe { std::slice::from_raw_parts(self.0, len) }) }
    }

    pub fn to_vec(self, len: impl Into<i64>) -> Result<Vec<T>> {
        (0..natural(len.into())?).map(|index| self.at(index).get()).collect()
    }

    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).set(value))
    }
}

/// A count, which must not be negative.
#[inline]
pub fn natural(count: impl Into<i64>) -> Result<usize> {
    let count = count.into();
    ensure!(count >= 0, ERR_COUNT, "the count {count} is negative; if an int overflowed, use the call that ends in _c");
    Ok(count as usize)
}

/// A number, and whether it came through a large-count call.
#[derive(Clone, Copy)]
pub struct Number {
    pub value: i64,
    pub large: bool,
}

impl From<i32> for Number {
    fn from(value: i32) -> Self {
        Self { value: value.into(), large: false }
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self { value, large: true }
    }
}

/// A pointer to numbers that are `int`s in one form of a call, and wider in the other.
#[derive(Clone, Copy)]
pub enum Numbers {
    Int(Ptr<i32>),
    Large(Ptr<i64>),
}

impl From<Ptr<i32>> for Numbers {
    #[inline]
    fn from(pointer: Ptr<i32>) -> Self {
        Self::Int(pointer)
    }
}

impl From<Ptr<i64>> for Numbers {
    #[inline]
    fn from(pointer: Ptr<i64>) -> Self {
        Self::Large(pointer)
    }
}

impl Numbers {
    #[inline]
    pub fn get(self, index: usize) -> Result<i64> {
        match self {
            Self::Int(pointer) => pointer.at(index).get().map(i64::from),
            Self::Large(pointer) => pointer.at(index).get(),
        }
    }

    /// Fills `list` with these `int`s times `size`, unless they are wider, missing or negative.
    #[inline(always)]
    pub fn scale_into(self, list: &mut [usize], size: usize) -> Option<()> {
        let Self::Int(pointer) = self else { return None };
        pointer.with_slice(list.len(), |numbers| {
            list.iter_mut().zip(numbers).try_for_each(|(entry, &number)| {
                *entry = usize::try_from(number).ok()? * size;
                Some(())
            })
        })
    }

    pub fn to_vec(self, len: impl Into<i64>) -> Result<Vec<i64>> {
        (0..natural(len)?).map(|index| self.get(index)).collect()
    }

    /// Sets the first. What an `int` cannot hold becomes `MPI_UNDEFINED`.
    pub fn set(self, value: i64) -> Result {
        match self {
            Self::Int(pointer) => pointer.set(i32::try_from(value).unwrap_or(UNDEFINED)),
            Self::Large(pointer) => pointer.set(value),
        }
    }
}

/// A `char*`. Its bytes need not be UTF-8.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(Ptr<u8>);

impl Text {
    pub fn read(self) -> Result<Vec<u8>> {
        // SAFETY: the C caller's promise that it is a string.
        self.0.checked().map(|start| unsafe { CStr::from_ptr(start.cast()) }.to_bytes().to_vec())
    }

    /// Writes as much of `text` as fits `room` bytes with its terminator, and gives that length.
    pub fn write(self, text: impl AsRef<[u8]>, room: i32) -> Result<i32> {
        let text = text.as_ref();
        let len = text.len().min(room.max(1) as usize - 1);
        self.0.set_all(text[..len].iter().copied().chain([0]))?;
        Ok(len as i32)
    }
}
