//! Reads a DLPack capsule. The capsule is never consumed, so it frees its tensor by itself.

use std::ffi::c_void;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};

use crate::array::Exported;
use crate::element::{Element, Kind};

/// `DLTensor`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// The CPU's memory, and that which CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
/// Read-only, or a copy, which the caller would never see written.
const NOT_WRITABLE: u64 = 0b11;

fn capsule_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if object.is_exact_instance_of::<PyCapsule>() {
        return Ok(object.clone());
    }
    let Some(export) = object.getattr_opt(intern!(object.py(), "__dlpack__"))? else {
        let name = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("expected an array with the buffer protocol or DLPack, not {name}")));
    };
    match export.call((), Some(&[("max_version", (1, 0))].into_py_dict(object.py())?)) {
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => export.call0(),
        exported => exported,
    }
}

pub fn export(object: &Bound<'_, PyAny>) -> PyResult<Exported> {
    let capsule = capsule_of(object)?;
    // SAFETY: the GIL is held, and a capsule's name promises what it points to, for as long as it lives.
    let (tensor, flags) = unsafe {
        let named = |name: &std::ffi::CStr| {
            let valid = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
            valid.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        match (named(c"dltensor"), named(c"dltensor_versioned")) {
            (Some(managed), _) => (&*managed.cast::<Tensor>(), 0),
            (_, Some(managed)) if *managed.cast::<u32>() == 1 => {
                let managed = &*managed.cast::<Versioned>();
                (&managed.tensor, managed.flags)
            }
            _ => return Err(PyTypeError::new_err("expected an unused capsule of DLPack 0 or 1")),
        }
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(PyValueError::new_err("the array is in a device's memory; copy it to the host"));
    }
    let (mut len, mut contiguous) = (1i64, true);
    for axis in (0..tensor.ndim.max(0) as usize).rev() {
        // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
        let (extent, stride) =
            unsafe { (*tensor.shape.add(axis), (!tensor.strides.is_null()).then(|| *tensor.strides.add(axis))) };
        contiguous &= extent == 1 || stride.is_none_or(|stride| stride == len);
        len = len.saturating_mul(extent);
    }
    let kind = match (tensor.code, tensor.lanes) {
        (0, 1) => Kind::Signed,
        (1, 1) => Kind::Unsigned,
        (2, 1) => Kind::Float,
        (4, 1) => Kind::Bfloat,
        (5, 1) => Kind::Complex,
        (6, 1) => Kind::Bool,
        (code, _) => Kind::Opaque(code.into()),
    };
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    let element = Element { kind, len_bytes: if bits.is_multiple_of(8) { bits / 8 } else { 0 } };
    Ok(Exported {
        start: tensor.data.wrapping_add(tensor.byte_offset as usize),
        len_bytes: (len as usize).saturating_mul(element.len_bytes),
        element,
        contiguous: contiguous || len == 0,
        read_only: flags & NOT_WRITABLE != 0,
        owner: capsule.unbind(),
    })
}
