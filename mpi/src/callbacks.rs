//! Calls the functions that a program supplies. Whoever registered one vouched for its type.

use std::mem::transmute;

use crate::ffi::Address;
use crate::handles::Handle;

pub fn handle_error(function: Address, mut comm: Handle, mut code: i32) {
    type Function = unsafe extern "C" fn(*mut Handle, *mut i32, ...);
    // SAFETY: it is an `MPI_Comm_errhandler_function`, and not null.
    unsafe { transmute::<*mut (), Function>(function.pointer())(&mut comm, &mut code) }
}

/// The code that it returns, and the copy if it makes one.
pub fn copy_attribute(
    function: Address,
    from: Handle,
    key: i32,
    extra: Address,
    value: Address,
) -> (i32, Option<Address>) {
    type Function = unsafe extern "C" fn(Handle, i32, Address, Address, *mut Address, *mut i32) -> i32;
    let (mut copy, mut copied) = (Address(0), 0);
    // SAFETY: it is an `MPI_*_copy_attr_function`, and none of the predefined ones.
    let code =
        unsafe { transmute::<*mut (), Function>(function.pointer())(from, key, extra, value, &mut copy, &mut copied) };
    (code, (copied != 0).then_some(copy))
}

pub fn delete_attribute(function: Address, from: Handle, key: i32, extra: Address, value: Address) -> i32 {
    type Function = unsafe extern "C" fn(Handle, i32, Address, Address) -> i32;
    // SAFETY: it is an `MPI_*_delete_attr_function`, and not null.
    unsafe { transmute::<*mut (), Function>(function.pointer())(from, key, value, extra) }
}

/// Sets `count` items at `right` to those at `left` reduced with them. `N` is the function's type of count.
pub fn reduce<N>(function: Address, left: Address, right: Address, mut count: N, mut datatype: Handle) {
    type Function<N> = unsafe extern "C" fn(Address, Address, *mut N, *mut Handle);
    // SAFETY: it is an `MPI_User_function` of that kind, and not null; both addresses hold that many items.
    unsafe { transmute::<*mut (), Function<N>>(function.pointer())(left, right, &mut count, &mut datatype) }
}
