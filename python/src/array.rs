//! Finds the bytes of a Python array, and keeps them alive and in place.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::dlpack;
use crate::element::{Element, Kind};

/// Dropping a `Py` without the GIL only queues it, so the progress thread never waits for Python.
pub type Memory = selvedge::Foreign<Py<PyAny>>;

/// What an array's exporter says of it.
pub struct Exported {
    pub start: *mut u8,
    pub len_bytes: usize,
    pub element: Element,
    pub contiguous: bool,
    pub read_only: bool,
    /// The bytes stay where they are while it lives.
    pub owner: Py<PyAny>,
}

/// A contiguous array in host memory.
pub struct Array {
    bytes: NonNull<[u8]>,
    pub element: Element,
    owner: Py<PyAny>,
}

// SAFETY: the owner keeps the bytes alive on any thread, and they are only reached through a `Memory`.
unsafe impl Send for Array {}
// SAFETY: as above.
unsafe impl Sync for Array {}

impl Array {
    /// `written` says whether the call that it is for may write it.
    pub fn new(object: &Bound<'_, PyAny>, written: bool) -> PyResult<Self> {
        // SAFETY: the object is alive, and the GIL is held.
        let has_buffer = unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        let Exported { start, len_bytes, element, contiguous, read_only, owner } =
            if has_buffer { Buffer::export(object) } else { dlpack::export(object) }?;
        if !contiguous {
            return Err(PyValueError::new_err("the array is not C-contiguous; use a contiguous copy"));
        }
        if written && read_only {
            return Err(PyValueError::new_err("the call writes the array, which is read-only; use a writable copy"));
        }
        if element.len_bytes == 0 {
            return Err(PyTypeError::new_err("the array's elements are not whole bytes; view it as uint8"));
        }
        let start = NonNull::new(start).filter(|_| len_bytes > 0).unwrap_or(NonNull::<u128>::dangling().cast());
        Ok(Self { bytes: NonNull::slice_from_raw_parts(start, len_bytes), element, owner })
    }

    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn len(&self) -> usize {
        self.len_bytes() / self.element.len_bytes
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (start, other_start) = (self.bytes.addr().get(), other.bytes.addr().get());
        start.max(other_start) < (start + self.len_bytes()).min(other_start + other.len_bytes())
    }

    /// A copy, to be read.
    pub fn copied(&self, py: Python<'_>) -> PyResult<Self> {
        // SAFETY: the owner keeps the bytes alive.
        let copy = unsafe { PyBytes::from_ptr(py, self.bytes.as_ptr().cast(), self.len_bytes()) };
        Ok(Self { element: self.element, ..Self::new(&copy, false)? })
    }

    /// A reduction takes the bytes as numbers. Other calls take them as bytes.
    pub fn check_aligned(&self) -> PyResult<()> {
        let alignment = self.element.len_bytes / if self.element.kind == Kind::Complex { 2 } else { 1 };
        match self.bytes.addr().get().is_multiple_of(alignment) || matches!(self.element.kind, Kind::Opaque(_)) {
            true => Ok(()),
            false => Err(PyValueError::new_err("the array is not aligned for its elements; use a copy")),
        }
    }

    /// It must go to a call that writes it only if `new` was told so, and to a reduction only if it is aligned.
    pub fn memory(&self, py: Python<'_>) -> Memory {
        // SAFETY: the owner keeps the bytes in place. As in any Python extension, it is for the program to keep its
        // other threads off an array in use, and Rust makes no reference to the bytes that outlives one copy or sum.
        unsafe { Memory::new(self.bytes, self.owner.clone_ref(py)) }
    }
}

/// An export of the buffer protocol. It is a Python object so that it never moves, and is released under the GIL.
#[pyclass(frozen)]
struct Buffer(UnsafeCell<ffi::Py_buffer>);

// SAFETY: the view is filled before the object is shared, and then only released, under the GIL.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn export(object: &Bound<'_, PyAny>) -> PyResult<Exported> {
        let owner = Bound::new(object.py(), Self(UnsafeCell::new(ffi::Py_buffer::new())))?;
        let view = owner.get().0.get();
        // SAFETY: the GIL is held, and nothing else knows the view. Once filled, its format is null or a C string.
        let (view, format, contiguous) = unsafe {
            if ffi::PyObject_GetBuffer(object.as_ptr(), view, ffi::PyBUF_RECORDS_RO) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            let format = if (*view).format.is_null() { c"B" } else { CStr::from_ptr((*view).format) };
            (&*view, format, ffi::PyBuffer_IsContiguous(view, b'C' as _) != 0)
        };
        Ok(Exported {
            start: view.buf.cast(),
            len_bytes: view.len as usize,
            element: Element::of_format(format.to_bytes(), view.itemsize as usize)?,
            contiguous,
            read_only: view.readonly != 0,
            owner: owner.into_any().unbind(),
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Python frees its objects under the GIL. Releasing a view that was never filled does nothing.
        unsafe { ffi::PyBuffer_Release(self.0.get()) }
    }
}
