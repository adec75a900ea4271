//! Calls the functions that a program supplies. Whoever registered one vouched for its type.
//!
//! Any of them may throw a C++ exception, which passes through the library to the program's own `catch`.

use std::mem::transmute;

use crate::constants::SUCCESS;
use crate::error::{Result, error};
use crate::ffi::Address;
use crate::handles::Handle;
use crate::status::Status;

/// Runs `body`, and `cleanup` only if a panic or an exception leaves that.
#[inline(always)]
pub fn on_unwind<R>(body: impl FnOnce() -> R, cleanup: impl FnMut()) -> R {
    struct Guard<F: FnMut()>(F);
    impl<F: FnMut()> Drop for Guard<F> {
        fn drop(&mut self) {
            self.0();
        }
    }
    let guard = Guard(cleanup);
    let result = body();
    std::mem::forget(guard);
    result
}

pub fn handle_error(function: Address, mut comm: Handle, mut code: i32) {
    type Function = unsafe extern "C-unwind" fn(*mut Handle, *mut i32, ...);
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
    type Function = unsafe extern "C-unwind" fn(Handle, i32, Address, Address, *mut Address, *mut i32) -> i32;
    let (mut copy, mut copied) = (Address(0), 0);
    // SAFETY: it is an `MPI_*_copy_attr_function`, and none of the predefined ones.
    let code =
        unsafe { transmute::<*mut (), Function>(function.pointer())(from, key, extra, value, &mut copy, &mut copied) };
    (code, (copied != 0).then_some(copy))
}

pub fn delete_attribute(function: Address, from: Handle, key: i32, extra: Address, value: Address) -> i32 {
    type Function = unsafe extern "C-unwind" fn(Handle, i32, Address, Address) -> i32;
    // SAFETY: it is an `MPI_*_delete_attr_function`, and not null.
    unsafe { transmute::<*mut (), Function>(function.pointer())(from, key, value, extra) }
}

/// Sets `count` items at `right` to those at `left` reduced with them. `N` is the function's type of count.
pub fn reduce<N>(function: Address, left: Address, right: Address, mut count: N, mut datatype: Handle) {
    type Function<N> = unsafe extern "C-unwind" fn(Address, Address, *mut N, *mut Handle);
    // SAFETY: it is an `MPI_User_function` of that kind, and not null; both addresses hold that many items.
    unsafe { transmute::<*mut (), Function<N>>(function.pointer())(left, right, &mut count, &mut datatype) }
}

/// The functions of a generalised request, and their argument.
#[derive(Clone, Copy)]
pub struct Generalized {
    pub query: Address,
    pub free: Address,
    pub cancel: Address,
    pub state: Address,
}

impl Generalized {
    pub fn query(self, status: &mut Status) -> Result {
        type Function = Option<unsafe extern "C-unwind" fn(Address, *mut Status) -> i32>;
        // SAFETY: it is an `MPI_Grequest_query_function`, or null.
        let code = unsafe { transmute::<*mut (), Function>(self.query.pointer()).map(|it| it(self.state, status)) };
        returned(code.unwrap_or(SUCCESS), "the request's query function")
    }

    pub fn free(self) -> Result {
        type Function = Option<unsafe extern "C-unwind" fn(Address) -> i32>;
        // SAFETY: it is an `MPI_Grequest_free_function`, or null.
        let code = unsafe { transmute::<*mut (), Function>(self.free.pointer()).map(|it| it(self.state)) };
        returned(code.unwrap_or(SUCCESS), "the request's free function")
    }

    pub fn cancel(self, complete: bool) -> Result {
        type Function = Option<unsafe extern "C-unwind" fn(Address, i32) -> i32>;
        let complete = complete.into();
        // SAFETY: it is an `MPI_Grequest_cancel_function`, or null.
        let code = unsafe { transmute::<*mut (), Function>(self.cancel.pointer()).map(|it| it(self.state, complete)) };
        returned(code.unwrap_or(SUCCESS), "the request's cancel function")
    }
}

/// Makes the code that one of the program's functions has returned the result of the call.
pub fn returned(code: i32, function: impl std::fmt::Display) -> Result {
    if code == SUCCESS {
        return Ok(());
    }
    let mut error = error!(code, "{function} returned {code}");
    error.0.verbatim = true;
    Err(error)
}
