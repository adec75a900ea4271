//! The MPI 5.0 standard C ABI, as a shell over selvedge's type-erased core.
//!
//! `abi/functions.txt` lists the functions. Each export calls its namesake in `calls`, and gives any error to the
//! communicator's handler. A panic ends the job.
//!
//! What C passes arrives as the types of `ffi`, whose methods are safe
//! because the C caller vouches for its pointers.
#![allow(clippy::too_many_arguments, reason = "the standard fixes them")]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("MPI_Aint is taken to have 64 bits");

mod attached;
mod attributes;
mod callbacks;
mod calls;
mod collective;
mod communicator;
mod datatype;
mod error;
mod ffi;
mod handler;
mod handles;
mod hints;
mod kernels;
mod members;
mod operation;
mod request;
mod runtime;
mod status;
mod topology;

#[expect(dead_code, reason = "many serve only C")]
mod constants {
    use crate::ffi::Address;
    use crate::handles::Handle;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[expect(non_snake_case, unused_variables, reason = "generated")]
#[allow(clippy::useless_conversion, clippy::redundant_closure, reason = "generated")]
mod exports {
    use crate::calls;
    use crate::collective::{Spread, Style};
    use crate::constants::COMM_NULL;
    use crate::ffi::{Address, Ptr, Text};
    use crate::handler::{guard, refuse};
    use crate::handles::Handle;
    use crate::status::Status;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
