//! Generates `mpi.h`, the constants and the exported functions from the tables in `abi/`.

mod exports;
mod header;
mod tables;

use std::path::Path;

fn main() {
    let out = std::env::var_os("OUT_DIR").expect("cargo names the output folder");
    let (constants, functions) = (tables::constants(), tables::functions());
    for (name, text) in [
        ("mpi.h", header::write(&constants, &functions)),
        ("constants.rs", exports::constants(&constants)),
        ("exports.rs", exports::functions(&functions)),
    ] {
        std::fs::write(Path::new(&out).join(name), text).expect("the output folder is writable");
    }
    cc::Build::new().file("src/kernels.c").compile("kernels");
    println!("cargo::rerun-if-changed=src/kernels.c");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
}
